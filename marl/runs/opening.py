"""Where a trained run computes when it is played."""

from marl.config.loading import load_config
from marl.config.schema import Config
from marl.core.backends import installed_or_none, load_backend
from marl.core.interfaces import Backend, Placement


def playback_backend(
    config: Config,
    backend: str | None,
    device: str | None,
    dense_width: int = 0,
    threads: int | None = None,
) -> Backend:
    """The caller's backend and device, or else the run's own as far as this machine has them."""
    if device is None:
        device = "cpu" if config.device_for(dense_width) == "cpu" else "auto"
    placement = Placement(device=load_config(device=device).device, threads=threads)
    return load_backend(backend or installed_or_none(config.backend), placement)
