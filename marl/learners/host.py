"""A run's learners, in whichever process they live."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from marl.learners.messages import Add, GetState, GetWeights, Job, Message, SetState, Train, Trained
from marl.learners.scheduled import ScheduledLearner
from marl.specs import NetworkSpec, Weights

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
