"""Where a LearnerGroup's messages are answered: in this process, or in a second one.

A thread would not do: an update is many short calls, and each would queue for the interpreter.
"""

import warnings
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import numpy as np
from pydantic import TypeAdapter

from marl.callbacks import Callback, UpdateEvent
from marl.core.batches import pack
from marl.core.specs import NetworkSpec, Weights
from marl.errors import MarlError
from marl.learners.messages import Add, GetState, GetWeights, Job, Message, SetState, Train, Trained
from marl.learners.scheduled import ScheduledLearner
from marl.system.worker import Worker

NETWORK_SPEC = TypeAdapter(NetworkSpec)


class Host:
    def __init__(self, make: Callable[[str, NetworkSpec, Weights], ScheduledLearner]) -> None:
        self._make = make
        self._learners: dict[str, ScheduledLearner] = {}

    def answer(self, message: Message) -> Any:
        match message:
            case Train(jobs):
                return self.submit(jobs, waits=True)()
            case Add(name, spec, weights):
                self._learners[name] = self._make(name, NETWORK_SPEC.validate_python(spec), weights)
            case GetWeights(name):
                return self._learners[name].network.get_weights()
            case GetState():
                return {name: learner.get_state() for name, learner in self._learners.items()}
            case SetState(state):
                for name, learner in self._learners.items():
                    learner.set_state(state[name])
        return None

    def submit(self, jobs: list[Job], waits: bool) -> Callable[[], Trained]:
        """Start the jobs, each after the last has been reported if it `waits`."""
        results, due = [], set()
        for name, batch, steps in jobs:
            learner = self._learners[name]
            results.append(cache(learner.submit(batch, steps)))
            if waits:
                results[-1]()
            if learner.updates % learner.settings.refresh_period == 0:
                due.add(name)

        def finish() -> Trained:
            reports, own = [result() for result in results], self._learners
            return Trained(
                errors=[update.errors for update, _ in reports],
                weights={name: own[name].network.get_weights() for name in own if name in due},
                events=[vars(event) for _, event in reports],
            )

        return finish


class Executor(Protocol):
    """Answers come in order. At most two messages may await theirs."""

    def send(self, message: Message) -> None: ...

    def work(self) -> None:
        """Now is a good time to compute: the games are being stepped."""

    def receive(self) -> Any: ...


class Inline:
    """One that `defers` starts updates at `work`, and waits for the device only for its answer."""

    def __init__(self, host: Host, defers: bool = False) -> None:
        self._host, self._defers, self._answers = host, defers, deque[Any]()
        self._waiting: Train | None = None
        self._finish: Callable[[], Trained] | None = None

    def send(self, message: Message) -> None:
        self._settle()
        if self._defers and isinstance(message, Train):
            self._waiting = message
        else:
            self._answers.append(self._host.answer(message))

    def work(self) -> None:
        if self._waiting:
            self._finish, self._waiting = self._host.submit(self._waiting.jobs, waits=False), None

    def receive(self) -> Any:
        if not self._answers:
            self._settle()
        return self._answers.popleft()

    def _settle(self) -> None:
        self.work()
        if finish := self._finish:
            self._finish = None
            self._answers.append(finish())


class Subprocess:
    def __init__(self, worker: Worker, callback: Callback) -> None:
        self._worker, self._callback = worker, callback

    def send(self, message: Message) -> None:
        self._worker.send(_packed(message))

    def work(self) -> None:
        """The other process needs no prompting."""

    def receive(self) -> Any:
        answer = self._worker.receive()
        for event in answer.events if isinstance(answer, Trained) else ():
            self._callback.on_update_end(UpdateEvent(**event))
        return answer


class Trial:
    """For the user's code, which a second process imports afresh and may not find, or find changed.

    Both processes answer until the first updates, and the second takes over only if they agree.
    """

    def __init__(self, host: Host, worker: Worker, callback: Callback) -> None:
        self._inline, self._worker, self._callback = Inline(host), worker, callback
        self._chosen: Executor | None = None
        self._answers = deque[Any]()

    def send(self, message: Message) -> None:
        if self._chosen:
            self._chosen.send(message)
            return
        self._worker.send(_packed(message))
        self._inline.send(message)
        self._answers.append(ours := self._inline.receive())
        try:
            theirs = self._worker.receive()
            if isinstance(message, Train) and not _agree(ours, theirs):
                raise MarlError("your code gives other results when it is imported afresh")
        except MarlError as error:
            warn_of_no_overlap(str(error))
            self._worker.close()
            self._chosen = self._inline
        else:
            if isinstance(message, Train):
                self._chosen = Subprocess(self._worker, self._callback)

    def work(self) -> None:
        """Neither of its choices defers."""

    def receive(self) -> Any:
        return (
            self._chosen.receive()
            if self._chosen and not self._answers
            else self._answers.popleft()
        )


def warn_of_no_overlap(reason: str) -> None:
    warnings.warn(
        f"updates are made inline, which is slower and gives the same result, since a second "
        f"process cannot make them: {reason}. overlap=false silences this",
        stacklevel=1,
    )


def _packed(message: Message) -> Message:
    """Batches are packed by the sender, since the other process is the busier of the two."""
    if not isinstance(message, Train):
        return message
    return Train([job._replace(batch=pack(job.batch)) for job in message.jobs])


def _agree(ours: Trained, theirs: Trained) -> bool:
    pairs = zip(ours.errors, theirs.errors, strict=True)
    figures = [[list(e["metrics"].values())[:2] for e in side.events] for side in (ours, theirs)]
    return figures[0] == figures[1] and all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
