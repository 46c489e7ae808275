"""Finds and loads a backend. Neither framework is imported until it is asked for."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from marl.errors import MarlError, suggest
from marl.interfaces import Backend, Placement
from marl.process import child_environment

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
    backend: Backend = importlib.import_module(f"marl.{name}").Backend(placement or Placement())
    return backend


def worker_environment(name: str | None) -> dict[str, str]:
    """Variables for a process that must compute bit for bit what this one would on that backend.

    The worker calls `own_process` before it loads the backend.
    """
    distributed = importlib.import_module(f"marl.{choose_backend(name)}.distributed")
    return child_environment(distributed.worker_variables())


def backend_function(backend: str, name: str) -> Callable[..., Any]:
    """One of two built-in twins, by a name such as "mfq:q_loss"."""
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(f"marl.{backend}.{module}"), function)
