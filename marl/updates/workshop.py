"""A run's learners, behind calls that take and return plain trees."""

from collections import deque
from typing import Any, Protocol

from pydantic import TypeAdapter

from marl.callbacks import Callback
from marl.config.schema import Config
from marl.interfaces import Backend, State
from marl.specs import LossSpec, NetworkSpec, Weights
from marl.updates.updater import Updater

SPECS = TypeAdapter(tuple[NetworkSpec, LossSpec])


class Workshop:
    def __init__(self, config: Config, backend: Backend, callback: Callback) -> None:
        self._config, self._backend, self._callback = config, backend, callback
        self._updaters: dict[str, Updater] = {}

    def hire(self, name: str, specs: Any, weights: Any) -> None:
        network, loss = SPECS.validate_python(specs)
        self._updaters[name] = Updater(
            name, self._config, self._backend, network, weights, loss, self._callback
        )

    def run(self, jobs: list[State]) -> State:
        """Each job's row errors, and the last weights of the learners that are due a refresh."""
        settings, errors, due = self._config.learner, [], {}
        for job in jobs:
            updater = self._updaters[job["learner"]]
            errors.append(updater.update(job["batch"], job["steps"]).errors)
            if updater.updates % settings.sync_period == 0:
                updater.learner.sync_target(settings.sync_tau)
            if updater.updates % settings.refresh_period == 0:
                due[updater.name] = updater.network
        vectors = {name: network.get_vector() for name, network in due.items()}
        return {"errors": errors, "vectors": vectors}

    def get_weights(self, name: str) -> Weights:
        return self._updaters[name].network.get_weights()

    def get_state(self) -> State:
        return {name: updater.get_state() for name, updater in self._updaters.items()}

    def set_state(self, state: State) -> None:
        for name, updater in self._updaters.items():
            updater.set_state(state[name])


class Line(Protocol):
    """Calls to a Workshop, answered in order. At most two may await their answers."""

    def call(self, method: str, *arguments: Any) -> None: ...

    def answer(self) -> Any: ...

    def close(self) -> None: ...


class DirectLine:
    """To a workshop in this process."""

    def __init__(self, workshop: Workshop) -> None:
        self._workshop, self._answers = workshop, deque[Any]()

    def call(self, method: str, *arguments: Any) -> None:
        self._answers.append(getattr(self._workshop, method)(*arguments))

    def answer(self) -> Any:
        return self._answers.popleft()

    def close(self) -> None:
        """There is nothing to release."""
