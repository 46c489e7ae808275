"""Chooses where a run's updates are made. Run as a module, it is the process that makes them."""

import os
import zlib
from contextlib import ExitStack, closing
from typing import Any

from marl.callbacks import Callback, Dispatcher
from marl.config.schema import Config
from marl.core.backends import load_backend, worker_variables
from marl.core.interfaces import Backend, Placement
from marl.core.specs import NetworkSpec, Weights
from marl.learners.executors import Executor, Host, Inline, Subprocess, Trial, warn_of_no_overlap
from marl.learners.messages import TYPES, Open
from marl.learners.scheduled import ScheduledLearner, optimizer_of
from marl.registry import Parts, own_parts
from marl.system.launch import detect_launch
from marl.system.machine import usable_cores
from marl.system.worker import Worker, serve


def overlaps(config: Config, callbacks: Dispatcher) -> bool:
    """Whether updates may be made while the games step."""
    # Such a callback must run just before the update, and replicas must update in step.
    is_free = not (callbacks.overrides("on_update_start") or detect_launch())
    return config.overlap and config.replicas == 1 and is_free


def wants_process(config: Config, callbacks: Dispatcher) -> bool:
    """Whether updates on the CPU go to a second process."""
    has_spare_core = os.name == "posix" and usable_cores() > 1 and config.threads == 1
    return overlaps(config, callbacks) and has_spare_core


class Updating:
    """A second process, when a spare core would otherwise idle. Updates read the `needed` parts."""

    def __init__(
        self,
        config: Config,
        device: str,
        parts: Parts,
        needed: tuple[str, ...],
        callbacks: Dispatcher,
        stack: ExitStack,
    ) -> None:
        self._config, self._parts, self._needed = config, parts, needed
        self._callbacks, self._stack = callbacks, stack
        self._wants_worker = wants_process(config, callbacks)
        self._stranded = parts.unsendable(config, needed)
        is_sure = self._wants_worker and device == "cpu" and not self._stranded
        self._worker = self._spawn() if is_sure else None

    def executor(self, backend: Backend) -> Executor:
        config, callbacks, worker = self._config, self._callbacks, self._worker
        host = _host(config, self._parts, backend, callbacks)
        wants_worker = self._wants_worker and backend.cluster.is_on_cpu
        if wants_worker and self._stranded:
            why = f"it cannot import {self._stranded[0]}, as it could from a module of its own"
            warn_of_no_overlap(why)
        if not wants_worker or self._stranded:
            return Inline(host, defers=overlaps(config, callbacks))
        if worker and worker.variables != worker_variables(backend.name):
            worker.close()  # it was started on a wrong guess
            worker = None
        worker = worker or self._spawn()
        worker.receive()
        if own_parts(config, self._needed):
            return Trial(host, worker, callbacks)
        return Subprocess(worker, callbacks)

    def _spawn(self) -> Worker:
        config = self._config
        variables = worker_variables(str(config.backend))
        job = "makes the updates"
        worker = Worker(__name__, lambda _: job, TYPES, variables, config.worker_timeout)
        self._stack.enter_context(closing(worker))
        worker.send(Open(config.model_dump(mode="json", exclude={"env"})))
        return worker


def _host(config: Config, parts: Parts, backend: Backend, callback: Callback) -> Host:
    def make(name: str, spec: NetworkSpec, weights: Weights) -> ScheduledLearner:
        settings = config.learner
        loss = parts.loss(config.algorithm, config.options, settings, backend.name)
        code = parts.network_code(spec, config.mean_action, backend.name)
        seed = zlib.crc32(f"{config.seed} {name}".encode())
        learner = backend.learner(spec, weights, loss, optimizer_of(settings), code, seed)
        return ScheduledLearner(name, learner, settings, config.steps, callback)

    return Host(make)


class _Server:
    def __call__(self, message: Any) -> Any:
        if not isinstance(message, Open):
            return self._host.answer(message)
        config = Config.model_validate(message.config)
        backend = load_backend(config.backend, Placement(device="cpu", threads=1))
        self._host: Host = _host(config, Parts(), backend, Callback())
        return None


if __name__ == "__main__":
    serve(lambda _: _Server(), TYPES)
