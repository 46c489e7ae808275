"""Fills in settings that a new run's config leaves open: its backend and its layer widths.

The widths are filled in only if the run starts from another run's weights, so that those fit.
"""

from marl.config.layers import was_given
from marl.config.loading import load_config
from marl.config.schema import Config, NetworkConfig
from marl.core.backends import choose_backend
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from marl.system.launch import detect_launch

_WIDTHS = [
    key
    for key in NetworkConfig.model_fields
    if key.endswith(("layers", "channels", "units", "heads"))
]


def with_backend(config: Config) -> Config:
    """A copy of `config` with `backend` set to "torch" or "tensorflow".

    A distributed launch decides it (torchrun, or TF_CONFIG for TensorFlow), and a config that
    disagrees is refused. Otherwise it is the config's own choice, or the default if there is none.
    """
    launch = detect_launch()
    if launch and config.backend not in (None, launch.backend):
        launcher = "torchrun" if launch.backend == "torch" else "TF_CONFIG"
        raise MarlError(f"a launch under {launcher} needs --backend {launch.backend}")
    return load_config(config, backend=choose_backend(launch.backend if launch else config.backend))


def with_inherited_layers(config: Config) -> Config:
    """For a run that starts from an earlier run's weights, copy that run's layer widths.

    Returns `config` with the widths filled in, so that the weights fit. `config.init` names the
    earlier run. Widths that the user set explicitly are kept. Nothing changes if there is no
    earlier run, if it has another kind of encoder, or if the network is the user's own.
    """
    if not config.init or config.network.factory:
        return config
    try:
        inherited = RunFolder.open(config.init).read_config().network
    except MarlError:  # a sweep's finished runs need no init run, and a new run reports it later
        return config
    if inherited.encoder != config.network.encoder:
        return config
    unset = (key for key in _WIDTHS if not was_given(config, "network", key))
    return load_config(config, network={key: getattr(inherited, key) for key in unset})
