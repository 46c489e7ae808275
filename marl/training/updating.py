"""Chooses where a run's updates are made. Run as a module, it is the process that makes them."""

import os
import zlib
from contextlib import ExitStack, closing
from typing import Any

from marl.backends import load_backend, worker_environment
from marl.callbacks import Callback, Dispatcher
from marl.config.schema import Config
from marl.interfaces import Backend, Placement
from marl.learners.executors import Executor, Inline, Subprocess, Trial, warn_of_no_overlap
from marl.learners.host import Host
from marl.learners.messages import TYPES, Open
from marl.learners.scheduled import ScheduledLearner, optimizer_of
from marl.machine import usable_cores
from marl.parts import Parts, own_parts
from marl.specs import NetworkSpec, Weights
from marl.workers.process import Worker, serve


def open_executor(
    config: Config,
    parts: Parts,
    backend: Backend,
    callbacks: Dispatcher,
    stack: ExitStack,
    needed: tuple[str, ...],
) -> Executor:
    """A second process, when a spare core would otherwise idle. Updates read the `needed` parts."""
    host = _host(config, parts, backend, callbacks)
    is_alone = config.replicas == backend.cluster.size == config.threads == 1
    has_spare_core = os.name == "posix" and usable_cores() > 1 and backend.cluster.is_on_cpu
    # Such a callback must run just before the update, and so in the same process.
    is_watched = callbacks.overrides("on_update_start")
    if not (config.overlap and is_alone and has_spare_core) or is_watched:
        return Inline(host)
    if stranded := parts.unsendable(config, needed):
        warn_of_no_overlap(f"it cannot import {stranded[0]}, as it could from a module of its own")
        return Inline(host)
    variables, job = worker_environment(config.backend), "makes the updates"
    worker = Worker("marl.training.updating", job, TYPES, variables, config.worker_timeout)
    stack.enter_context(closing(worker))
    worker.send(Open(config.model_dump(mode="json", exclude={"env"})))
    worker.receive()
    return (
        Trial(host, worker, callbacks)
        if own_parts(config, needed)
        else Subprocess(worker, callbacks)
    )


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
    serve(_Server(), TYPES)
