"""Computes gradient updates in the calling process, as opposed to `remote.py`'s second process."""

import zlib
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

from marl.agents.device import Device
from marl.callbacks import Callback
from marl.core.interfaces import Backend
from marl.core.models import ModelSpec
from marl.core.specs import Weights
from marl.learners.messages import (
    MODEL_SPEC,
    Add,
    GetState,
    GetWeights,
    Job,
    Message,
    SetState,
    Train,
    Trained,
    UpdateSettings,
)
from marl.learners.scheduled import ScheduledLearner, optimizer_of
from marl.registry import Parts


class Inline:
    """Computes a run's gradient updates in the main process, as opposed to a second one.

    It holds the networks in training and their optimisers. By default, an update is computed as
    soon as it is requested. If the constructor's `defers` argument is true, it is put off until the
    environments are stepping, so that the two overlap. Nothing then waits for the GPU until the
    results are needed. Up to `threads` threads share a large batch, if the loss is `separable`.
    """

    def __init__(
        self,
        settings: UpdateSettings,
        parts: Parts,
        backend: Backend,
        callback: Callback,
        defers: bool = False,
        device: Device | None = None,
        threads: int = 1,
    ) -> None:
        self._settings, self._parts, self._backend = settings, parts, backend
        self._callback, self._device, self._threads = callback, device, threads
        self._learners: dict[str, ScheduledLearner] = {}
        self._defers, self._answers = defers, deque[Any]()
        self._waiting: Train | None = None
        self._finish: Callable[[], Trained] | None = None

    def send(self, message: Message) -> None:
        self._settle()
        if self._defers and isinstance(message, Train):
            self._waiting = message
        else:
            self._answers.append(self.answer(message))

    def work(self) -> None:
        if self._waiting:
            self._finish, self._waiting = self._submit(self._waiting.jobs, waits=False), None

    def receive(self) -> Any:
        if not self._answers:
            self._settle()
        return self._answers.popleft()

    def answer(self, message: Message) -> Any:
        """Carry out one request from the training loop at once, and return the reply.

        A `Train` message makes gradient updates and returns their results. `GetWeights` returns one
        network's weights, and `GetState` every network's weights and optimiser state. `Add`
        (register a network) and `SetState` (restore a checkpoint) return None.
        """
        match message:
            case Train(jobs):
                return self._submit(jobs, waits=True)()
            case Add(name, spec, weights):
                self._learners[name] = self._make(name, MODEL_SPEC.validate_python(spec), weights)
            case GetWeights(name):
                return self._learners[name].network.get_weights()
            case GetState():
                return {name: learner.get_state() for name, learner in self._learners.items()}
            case SetState(state):
                for name, learner in self._learners.items():
                    learner.set_state(state[name])
        return None

    def _make(self, name: str, spec: ModelSpec, weights: Weights) -> ScheduledLearner:
        run, backend, parts = self._settings, self._backend, self._parts
        loss = parts.loss(run.algorithm, run.options, run.learner, backend.name)
        code = parts.model_code(spec, run.algorithm, run.options, run.mean_action, backend.name)
        seed = zlib.crc32(f"{run.seed} {name}".encode())
        optimizer = optimizer_of(run.learner)
        learner = backend.learner(spec, weights, loss, optimizer, code, seed, self._threads)
        return ScheduledLearner(name, learner, run.learner, run.steps, self._callback)

    def _acting_weights(self, name: str) -> Weights:
        model = self._learners[name].network
        return self._device.weights(model) if self._device else model.get_weights()

    def _submit(self, jobs: list[Job], waits: bool) -> Callable[[], Trained]:
        """Start the gradient updates in `jobs`, and return a function that waits for their results.

        With `waits`, each update finishes, and its callbacks run, before the next one starts.
        """
        results, due = [], set()
        for name, batch, steps, statistics in jobs:
            learner = self._learners[name]
            if statistics:
                learner.set_statistics(statistics)
            results.append(cache(learner.submit(batch, steps)))
            if waits:
                results[-1]()
            if learner.updates % learner.settings.refresh_period == 0:
                due.add(name)

        def finish() -> Trained:
            reports = [result() for result in results]
            return Trained(
                errors=[update.errors for update, _ in reports],
                weights={
                    name: self._acting_weights(name) for name in self._learners if name in due
                },
                events=[vars(event) for _, event in reports],
            )

        return finish

    def _settle(self) -> None:
        self.work()
        if finish := self._finish:
            self._finish = None
            self._answers.append(finish())
