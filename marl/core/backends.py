"""Finds and loads a backend, PyTorch or TensorFlow. Neither is imported until it is asked for."""

import gc
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from marl.core.interfaces import Backend, Placement
from marl.errors import MarlError, suggest
from marl.process import TF_DECIDES, TF_ONEDNN, TF_THREADS, Setting, applied, owns_process

BACKENDS = ("torch", "tensorflow")
_ALIASES = {"pytorch": "torch", "tf": "tensorflow"}


def canonical_name(name: str) -> str:
    lowered = name.strip().lower()
    return _ALIASES.get(lowered, lowered)


def is_installed(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None  # a bare folder of that name has none


def installed_or_none(name: str | None) -> str | None:
    """Return `name`, such as "torch", if that backend is installed, and otherwise None."""
    return name if name and is_installed(name) else None


def choose_backend(name: str | None) -> str:
    """The canonical name of the backend `name`, or of the first installed one if it is None.

    Raises a MarlError if the backend is unknown or not installed.
    """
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
    """Import and set up the backend `name`, such as "torch", or the first installed if it is None.

    `placement` says which device and how many threads and replicas to use. None means the defaults:
    one replica, on a device that is chosen automatically.
    """
    name = choose_backend(name)
    # A framework makes a million objects that never die, which the collector would keep visiting.
    paused = [Setting(gc.isenabled, lambda is_on: gc.enable() if is_on else gc.disable(), False)]
    if owns_process() and name == "tensorflow" and not importlib.util.find_spec("tf_keras"):
        # TensorFlow then puts off importing Keras, a third of its start-up, until it is used.
        paused.append(Setting.variable("TF_USE_LEGACY_KERAS", "1"))
    is_new = name not in sys.modules
    with applied(*paused):
        importlib.import_module(f"marl.{name}")
        if is_new and owns_process():
            gc.freeze()
    cluster, *classes = (
        backend_function(name, part)
        for part in ("distributed:Cluster", "networks:Network", "models:Model", "learner:Learner")
    )
    return Backend(name, cluster(placement or Placement()), *classes)


def worker_variables(name: str) -> dict[str, str]:
    """Return the environment variables that give a worker process this one's numerical results.

    `name` is the backend. PyTorch needs no variables. TensorFlow's floating-point rounding depends
    on its thread settings and on whether it uses the oneDNN library, so those are passed on. If
    this process has not imported TensorFlow yet, they are a guess.

    Before it loads the backend, the worker must call `marl.process.own_process`, which allows marl
    to change process-wide settings.
    """
    if name in sys.modules:
        return importlib.import_module(f"marl.{name}.distributed").worker_variables()
    onednn, threads = os.environ.get(TF_ONEDNN, TF_DECIDES), str(int(owns_process()))
    return {TF_ONEDNN: onednn, TF_THREADS: threads} if name == "tensorflow" else {}


def backend_function(backend: str, name: str) -> Callable[..., Any]:
    """Import a function or class from `marl.torch` or `marl.tensorflow`, as `backend` says.

    `name` is "module:attribute", such as "learner:Learner".
    """
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(f"marl.{backend}.{module}"), function)


def backend_module(backend: str) -> Any:
    """The package `marl.torch` or `marl.tensorflow`, for "torch" or "tensorflow".

    Both have the same losses and helper functions for losses, under the same names.
    """
    return importlib.import_module(f"marl.{backend}")
