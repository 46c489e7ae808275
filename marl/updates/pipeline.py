"""Lets acting and learning overlap, without letting timing change the result.

Updates are sent off in flights. A flight's effects, any new weights to act with and the rows' new
priorities, always arrive when the next one leaves, wherever and however fast it was computed.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from marl.batches import Batch
from marl.interfaces import Network, State
from marl.specs import LossSpec, Weights
from marl.updates.workshop import SPECS, Line

FLIGHT_SIZE = 8  # updates; it bounds the memory that waiting batches take
OnErrors = Callable[[np.ndarray, np.ndarray], None]


class Pipeline:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._networks: dict[str, Network] = {}
        self._listeners: dict[str, OnErrors] = {}
        self._jobs: list[State] = []
        self._tickets: list[State] = []  # for each job, whose rows it holds
        self._flying: list[State] = []  # the tickets of the flight that is out
        self._landed: State | None = None

    def register(
        self, name: str, network: Network, loss: LossSpec, on_errors: OnErrors | None
    ) -> None:
        """Train a copy of `network`, and keep the original, which acts, up to date with it."""
        self._networks[name] = network
        if on_errors:
            self._listeners[name] = on_errors
        specs = SPECS.dump_python((network.spec, loss), mode="json")
        self._ask("hire", name, specs, network.get_weights())

    def add(self, name: str, batch: Batch, keys: np.ndarray, steps: int) -> None:
        if len(self._jobs) == FLIGHT_SIZE:
            self.dispatch()
        self._jobs.append({"learner": name, "batch": batch, "steps": steps})
        self._tickets.append({"learner": name, "keys": keys})

    def dispatch(self) -> None:
        """Send off the waiting updates, and apply the effects of those sent before."""
        if self._jobs:
            self._line.call("run", self._jobs)
        self._land()
        if landed := self._landed:
            for name, vector in landed["vectors"].items():
                self._networks[name].set_vector(vector)
            for ticket, errors in zip(landed["tickets"], landed["errors"], strict=True):
                if listener := self._listeners.get(ticket["learner"]):
                    listener(ticket["keys"], errors)
        self._flying, self._landed, self._jobs, self._tickets = self._tickets, None, [], []

    def wait(self) -> None:
        """Let the flight that is out finish and be reported. Its effects still wait their turn."""
        self._land()
        self._landed = deepcopy(self._landed)  # its arrays are on loan from the line

    def _land(self) -> None:
        if self._flying:
            self._landed, self._flying = self._line.answer() | {"tickets": self._flying}, []

    def _ask(self, method: str, *arguments: Any) -> Any:
        self.wait()
        self._line.call(method, *arguments)
        return deepcopy(self._line.answer())

    def newest_weights(self, name: str) -> Weights:
        weights: Weights = self._ask("get_weights", name)
        return weights

    def get_state(self) -> State:
        learners = self._ask("get_state")
        acting = {name: network.get_weights() for name, network in self._networks.items()}
        return {"learners": learners, "acting": acting, "landed": self._landed}

    def set_state(self, state: State) -> None:
        for name, network in self._networks.items():
            network.set_weights(state["acting"][name])
        self._ask("set_state", state["learners"])
        self._landed = state["landed"]
