"""The messages between a LearnerGroup and the executor that makes its gradient updates."""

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
    """The part of a run's config that decides its updates."""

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
    """The first message to the update process, which says what backend and settings to use."""

    backend: str
    settings: State  # UpdateSettings


class Add(NamedTuple):
    """Asks the executor to create a learner with this name, model spec and initial weights."""

    learner: str
    spec: State  # a ModelSpec
    weights: Weights


class Job(NamedTuple):
    """One gradient update: the learner's name, its batch, and the run's step count."""

    learner: str
    batch: Any  # a Batch, or Packed
    steps: int


class Train(NamedTuple):
    """Asks the executor to make the gradient updates in `jobs`, in order."""

    jobs: list[Job]


class Trained(NamedTuple):
    """The executor's answer to a `Train` message."""

    errors: list[np.ndarray]  # of each job's rows
    weights: dict[str, Weights]  # of the learners whose acting network is due a refresh
    events: list[State]  # each job's UpdateEvent


class GetWeights(NamedTuple):
    """Asks the executor for a learner's latest weights."""

    learner: str


class GetState(NamedTuple):
    """Asks the executor for the state of every learner, by name."""

    pass


class SetState(NamedTuple):
    """Asks the executor to restore every learner from an answer to `GetState`."""

    state: State


Message = Add | Train | GetWeights | GetState | SetState
TYPES = (Open, Add, Job, Packed, Train, Trained, GetWeights, GetState, SetState)


class Executor(Protocol):
    """Carries out a LearnerGroup's messages in order. At most two may await their answers."""

    def send(self, message: Message) -> None: ...

    def work(self) -> None:
        """Start any deferred updates. It is called while the games are being stepped."""

    def receive(self) -> Any: ...
