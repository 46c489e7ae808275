"""Lets acting and learning overlap, without letting timing change the result.

Gradient updates are sent off several at a time. Their effects (any new weights to act with, and
each row's error, for replay priorities) are always applied when the next updates are sent, wherever
and however fast they were computed.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from marl.config.schema import LearnerConfig
from marl.core.batches import Batch
from marl.core.interfaces import Model, State
from marl.core.specs import Weights
from marl.learners.messages import (
    MODEL_SPEC,
    Add,
    Executor,
    GetState,
    GetWeights,
    Job,
    Message,
    SetState,
    Train,
)

MAX_JOBS = 8  # in one message; it bounds the memory that waiting batches take
Report = Callable[[np.ndarray, np.ndarray], None]


class LearnerGroup:
    """Collects every network's batches, sends them to an executor, and applies what comes back."""

    def __init__(self, executor: Executor, settings: LearnerConfig) -> None:
        self._executor, self.work = executor, executor.work
        # A large team makes few updates for its steps. If they fit one message, acting never waits.
        self._max_jobs = max(MAX_JOBS, (settings.steps_per_update or 1) // settings.batch_size)
        self._networks: dict[str, Model] = {}
        self._reports: dict[str, Report] = {}
        self._jobs: list[Job] = []
        self._rows: list[State] = []  # for each job, its learner and its rows' keys
        self._sent: list[State] = []  # as `_rows`, for the jobs that are under way
        self._effects: State | None = None  # of finished jobs, yet to be applied

    def add(self, name: str, network: Model, report: Report) -> None:
        """Add a learner `name` that trains a copy of `network`. The original acts, and is synced.

        `report(keys, errors)` is called with the error of each row of each batch.
        """
        self._networks[name], self._reports[name] = network, report
        self._ask(
            Add(
                name, MODEL_SPEC.dump_python(network.model_spec, mode="json"), network.get_weights()
            )
        )

    def update(self, name: str, batch: Batch, keys: np.ndarray, steps: int) -> None:
        """Queue one update of the learner `name` on `batch`.

        `keys` identify the batch's rows when their errors are reported later.
        """
        if len(self._jobs) == self._max_jobs:
            self.dispatch()
        self._jobs.append(Job(name, batch, steps))
        self._rows.append({"learner": name, "keys": keys})

    def dispatch(self) -> None:
        """Send off the waiting updates, and apply the effects of those sent before."""
        if self._jobs:
            self._executor.send(Train(self._jobs))
        self._collect()
        if effects := self._effects:
            for name, weights in effects["weights"].items():
                self._networks[name].set_weights(weights)
            for rows, errors in zip(effects["rows"], effects["errors"], strict=True):
                self._reports[rows["learner"]](rows["keys"], errors)
        self._sent, self._effects, self._jobs, self._rows = self._rows, None, [], []

    def wait(self) -> None:
        """Wait for the updates under way. Their effects are applied only at the next `dispatch`."""
        self._collect()
        self._effects = deepcopy(self._effects)  # the executor may reuse their arrays

    def newest_weights(self, name: str) -> Weights:
        """The latest weights of the learner `name`. Its agents act with slightly older ones."""
        weights: Weights = self._ask(GetWeights(name))
        return weights

    def get_state(self) -> State:
        learners = self._ask(GetState())
        acting = {name: network.get_weights() for name, network in self._networks.items()}
        if self._effects:
            for weights in self._effects["weights"].values():
                weights |= {name: np.asarray(x) for name, x in weights.items()}  # from any device
        return {"learners": learners, "acting": acting, "effects": self._effects}

    def set_state(self, state: State) -> None:
        for name, network in self._networks.items():
            network.set_weights(state["acting"][name])
        self._ask(SetState(state["learners"]))
        self._effects = state["effects"]

    def _collect(self) -> None:
        if self._sent:
            errors, weights, _ = self._executor.receive()
            self._effects, self._sent = (
                {"errors": errors, "weights": weights, "rows": self._sent},
                [],
            )

    def _ask(self, message: Message) -> Any:
        self.wait()
        self._executor.send(message)
        return deepcopy(self._executor.receive())
