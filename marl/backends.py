"""Finds and loads a backend. Neither framework is imported until it is asked for."""

import importlib
import importlib.util
import logging
import os

from marl.errors import MarlError, suggest
from marl.interfaces import Backend, Placement

BACKENDS = ("torch", "tensorflow")
_ALIASES = {"pytorch": "torch", "tf": "tensorflow"}


def canonical_name(name: str) -> str:
    lowered = name.strip().lower()
    return _ALIASES.get(lowered, lowered)


def is_installed(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None  # a bare folder of that name has none


def installed_or_none(name: str | None) -> str | None:
    """A run plays on the backend that trained it, or else on whichever is here."""
    return name if name and is_installed(name) else None


def choose_backend(name: str | None) -> str:
    """The backend of that name, or the first one installed."""
    candidates = BACKENDS if name is None else (canonical_name(name),)
    if candidates[0] not in BACKENDS:
        raise MarlError(f"unknown backend '{name}': {suggest(candidates[0], BACKENDS)}")
    for candidate in candidates:
        if is_installed(candidate):
            return candidate
    missing = "no backend is" if name is None else f"the {candidates[0]} backend is not"
    commands = " or ".join(f'pip install ".[{candidate}]"' for candidate in candidates)
    raise MarlError(f"{missing} installed. In a checkout of this project, run: {commands}")


def load_backend(name: str | None, placement: Placement | None = None) -> Backend:
    name = choose_backend(name)
    if name == "tensorflow":
        _quieten_tensorflow()
    backend: Backend = importlib.import_module(f"marl.{name}").Backend(placement or Placement())
    return backend


def _quieten_tensorflow() -> None:
    """Silence its start-up, unless the user chose a level. This must precede the import."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # its notice ignores the level
        logging.getLogger("tensorflow").addFilter(lambda record: record.levelno > logging.ERROR)
