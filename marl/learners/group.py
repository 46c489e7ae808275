"""Lets gradient updates run while agents act, without letting their timing change the run.

Updates are sent off several at a time. Their outputs (new weights to act with, and each sample's
error, for replay priorities) are always applied when the next updates are sent, wherever and
however fast they were computed.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from marl.config.schema import LearnerConfig
from marl.core.batches import Batch
from marl.core.interfaces import Model, State
from marl.core.specs import STATISTICS, Weights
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
    """Queues the gradient updates of all of a run's networks, and applies their results.

    Updates are made to copies of the networks, so that agents can keep acting meanwhile. The
    constructor's `executor` computes them, in this process or a second one. Afterwards the new
    weights are copied back, and each sample's error is reported, to set its replay priority.
    """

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
        """Register `network` for training, under the name `name`.

        A copy of it is trained. `network` itself chooses actions, and periodically gets the copy's
        weights. After each batch, `report(keys, errors)` is called with the samples' identifiers,
        as passed to `update`, and their errors (such as TD errors), to set replay priorities.
        """
        self._networks[name], self._reports[name] = network, report
        self._ask(
            Add(
                name, MODEL_SPEC.dump_python(network.model_spec, mode="json"), network.get_weights()
            )
        )

    def update(self, name: str, batch: Batch, keys: np.ndarray, steps: int) -> None:
        """Queue one gradient update on `batch` for the network that was added as `name`.

        `keys` identify the batch's samples in the replay buffer, and are passed back with their
        errors. `steps` is the run's step count, which sets the learning rate. If the batch has
        "statistics", new running means and scales, the networks take those first.
        """
        if len(self._jobs) == self._max_jobs:
            self.dispatch()
        samples = {key: x for key, x in batch.items() if key != STATISTICS}
        self._jobs.append(Job(name, samples, steps, batch.get(STATISTICS, {})))
        self._rows.append({"learner": name, "keys": keys})

    def dispatch(self) -> None:
        """Start the queued gradient updates, and apply the results of those started last time.

        Applying them gives new weights to the networks that choose actions, and reports each
        sample's error, to set its replay priority.
        """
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
        """Wait for the gradient updates in progress to finish, without applying their results.

        The new weights and replay priorities are held until the next updates are started, so that
        waiting does not change what the run learns.
        """
        self._collect()
        self._effects = deepcopy(self._effects)  # the executor may reuse their arrays

    def newest_weights(self, name: str) -> Weights:
        """The latest trained weights of the network added as `name`. Agents act with older ones."""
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
