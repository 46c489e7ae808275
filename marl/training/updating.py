"""Chooses whether a run's gradient updates are computed in this process or in a second one."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing

from marl.agents.device import Device
from marl.callbacks import Dispatcher
from marl.config.schema import Config
from marl.core.backends import backend_function, worker_variables
from marl.core.capture import is_capturable
from marl.core.interfaces import Backend, Model
from marl.learners.inline import Inline
from marl.learners.messages import Executor, UpdateSettings
from marl.learners.remote import Remote, spawn, warn_of_no_overlap
from marl.process import owns_process
from marl.registry import Parts, user_parts
from marl.system.launch import detect_launch
from marl.system.machine import usable_cores
from marl.system.worker import Worker


def overlaps(config: Config, callbacks: Dispatcher) -> bool:
    """Whether gradient updates may run while the environments are being stepped.

    That needs `config.overlap`, a run that is not distributed, and no `on_update_start` hook in
    `callbacks`.
    """
    # `on_update_start` must run just before its update, and replicas must update in step.
    is_free = not (callbacks.overrides("on_update_start") or detect_launch())
    return config.overlap and config.replicas == 1 and is_free


def spare_threads(config: Config) -> int:
    """The number of threads that may share a large batch, in acting or in a `separable` update.

    It is one for each usable core if `config.overlap` allows spare cores to be used, the
    framework's own `threads` is 1, and the run is not distributed. Otherwise it is 1.
    """
    is_alone = config.threads == config.replicas == 1 and not detect_launch()
    return usable_cores() if config.overlap and is_alone else 1


def wants_process(config: Config, callbacks: Dispatcher, is_on_policy: bool) -> bool:
    """Whether a run that trains on the CPU should compute its gradient updates in a second process.

    It should if a CPU core is spare, and `config` and `callbacks` allow updates to run while the
    environments step. It should not if the algorithm `is_on_policy`, since acting must then wait
    for the updates anyway, or if `config.on_device` is true, which keeps the replay buffer in this
    process's torch tensors.
    """
    has_spare_core = os.name == "posix" and spare_threads(config) > 1
    is_apt = not is_on_policy and config.on_device is not True
    return overlaps(config, callbacks) and has_spare_core and is_apt


class Updating:
    """Chooses whether gradient updates run in this process or a second one, and sets that up.

    If a core is spare, the constructor starts the second process early. Its `needed` argument names
    the components that an update uses, such as "network" or "loss", which that process must be able
    to import.
    """

    def __init__(
        self,
        config: Config,
        device: str,
        parts: Parts,
        needed: tuple[str, ...],
        is_on_policy: bool,
        callbacks: Dispatcher,
        stack: ExitStack,
    ) -> None:
        self._config, self._parts = config, parts
        self._was_loaded = config.backend == "tensorflow" and "tensorflow" in sys.modules
        self._callbacks, self._stack = callbacks, stack
        self._wants_worker = wants_process(config, callbacks, is_on_policy)
        self._unsendable = parts.unsendable(config, needed)
        self._is_built_in = not user_parts(config, needed)
        is_sure = self._wants_worker and device == "cpu" and self._is_built_in
        self._worker = self._spawn() if is_sure else None

    def executor(
        self, backend: Backend, device: Device | None, models: Sequence[Model]
    ) -> Executor:
        """Return the object that will compute the gradient updates of `models`.

        It works in a second process where that is possible and useful, and in this process
        otherwise. A custom loss or network may read Python state that a callback changes. So unless
        it is marked as safe with the `capturable` decorator, its updates are made immediately, in
        this process. `device` is the helper that keeps the replay buffer and action sampling on the
        GPU, or None.
        """
        config, callbacks, worker = self._config, self._callbacks, self._worker
        loss = self._parts.loss(config.algorithm, config.options, config.learner, backend.name)
        is_marked = is_capturable(loss) and all(model.capturable for model in models)
        defers = is_marked and overlaps(config, callbacks)
        settings, threads = UpdateSettings.of(config), spare_threads(config)
        inline = Inline(settings, self._parts, backend, callbacks, defers, device, threads)
        wants_worker = is_marked and self._wants_worker and backend.cluster.is_on_cpu
        if wants_worker and self._unsendable:
            why = f"it cannot import {self._unsendable[0]}, as it could from a module of its own"
            warn_of_no_overlap(why)
        if not wants_worker or self._unsendable:
            return inline
        if worker and worker.variables != worker_variables(backend.name):
            worker.close()  # it was started early, with the wrong environment variables
            worker = None
        worker = worker or self._spawn()
        worker.receive()
        # A program may have changed environment variables after TensorFlow had read them.
        is_alike = self._is_built_in and (owns_process() or not self._was_loaded)
        witness = None if is_alike else inline
        return Remote(
            worker, backend_function(backend.name, "tensors:sparse_form"), callbacks, witness
        )

    def _spawn(self) -> Worker:
        config = self._config
        worker = spawn(UpdateSettings.of(config), str(config.backend), config.worker_timeout)
        return self._stack.enter_context(closing(worker))
