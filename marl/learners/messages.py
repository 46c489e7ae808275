"""The requests and replies between the training loop and the code that computes its updates.

A `LearnerGroup` sends the requests, and an `Executor` answers them, possibly in another process.
"""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from pydantic import TypeAdapter

from marl.config.schema import Config, LearnerConfig, MeanActionConfig
from marl.config.section import Section
from marl.core.batches import Packed
from marl.core.interfaces import State
from marl.core.models import ModelSpec
from marl.core.specs import Weights

MODEL_SPEC = TypeAdapter(ModelSpec)


class UpdateSettings(Section):
    """The settings, copied from a run's config, that are needed to compute its gradient updates."""

    algorithm: str
    options: dict[str, Any]
    mean_action: MeanActionConfig
    learner: LearnerConfig
    seed: int
    steps: int

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(**{key: getattr(config, key) for key in cls.model_fields})


class Open(NamedTuple):
    """The first message to the process that computes gradient updates: its backend and settings."""

    backend: str
    settings: State  # UpdateSettings


class Add(NamedTuple):
    """A request to set up a network for training, with its own target network and optimiser.

    `learner` is the name by which later requests refer to it, `spec` its architecture as plain
    data, and `weights` its initial weights.
    """

    learner: str
    spec: State  # a ModelSpec
    weights: Weights


class Job(NamedTuple):
    """One gradient update to make: the network's name, its batch, and the run's step count.

    `statistics` holds any new running means and scales, which the networks take before the update.
    """

    learner: str
    batch: Any  # a Batch, or Packed
    steps: int
    statistics: Weights


class Train(NamedTuple):
    """A request to compute the gradient updates in `jobs`, in order. The reply is a `Trained`."""

    jobs: list[Job]


class Trained(NamedTuple):
    """The results of a sequence of gradient updates, as sent back to the training loop.

    `errors` has one array per update, with each sample's error, for replay priorities. `events` has
    each update's details, for callbacks. `weights` has the new weights, by network name, of those
    networks whose copy for choosing actions is due to be refreshed.
    """

    errors: list[np.ndarray]  # of each job's rows
    weights: dict[str, Weights]  # of the learners whose acting network is due a refresh
    events: list[State]  # each job's UpdateEvent


class GetWeights(NamedTuple):
    """A request for the latest weights of the network that is trained under the name `learner`."""

    learner: str


class GetState(NamedTuple):
    """A request for every trained network's weights and optimiser state, for a checkpoint."""

    pass


class SetState(NamedTuple):
    """A request to restore every network and optimiser from `state`, a reply to `GetState`."""

    state: State


Message = Add | Train | GetWeights | GetState | SetState
TYPES = (Open, Add, Job, Packed, Train, Trained, GetWeights, GetState, SetState)


class Executor(Protocol):
    """The interface of whatever computes gradient updates, in this process or in a second one.

    `send` takes a request such as `Train`, and `receive` returns the replies in the same order. At
    most two requests may be waiting for their replies.
    """

    def send(self, message: Message) -> None: ...

    def work(self) -> None:
        """Start any gradient updates that have been requested but not yet begun.

        The training loop calls this while the environments are stepping, so that the two overlap.
        """

    def receive(self) -> Any: ...
