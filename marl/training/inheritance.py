"""A run that starts from another's weights needs that one's layers."""

from marl.config.loading import load_config, was_given
from marl.config.schema import Config, NetworkConfig
from marl.errors import MarlError
from marl.runs.folder import RunFolder

_WIDTHS = [
    key for key in NetworkConfig.model_fields if key.endswith(("layers", "channels", "units"))
]


def with_inherited_layers(config: Config) -> Config:
    """The widths that a config leaves unsaid are those of its `init`."""
    if not config.init or config.network.factory:
        return config
    try:
        theirs = RunFolder.open(config.init).read_config().network
    except MarlError:  # a sweep's finished runs no longer need it, and a new run will say so
        return config
    if theirs.encoder != config.network.encoder:
        return config
    unsaid = (key for key in _WIDTHS if not was_given(config, "network", key))
    return load_config(config, network={key: getattr(theirs, key) for key in unsaid})
