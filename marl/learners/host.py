"""A run's learners, in whichever process they live."""

from collections.abc import Callable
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
                return self._train(jobs)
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

    def _train(self, jobs: list[Job]) -> Trained:
        errors, events, due = [], [], {}
        for name, batch, steps in jobs:
            learner = self._learners[name]
            update, event = learner.update(batch, steps)
            errors.append(update.errors)
            events.append(vars(event))
            if learner.updates % learner.settings.refresh_period == 0:
                due[name] = learner.network
        return Trained(
            errors, {name: network.get_weights() for name, network in due.items()}, events
        )
