"""What a LearnerGroup asks of its executor."""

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
    """The first message to a second process."""

    backend: str
    settings: State  # UpdateSettings


class Add(NamedTuple):
    learner: str
    spec: State  # a ModelSpec
    weights: Weights


class Job(NamedTuple):
    learner: str
    batch: Any  # a Batch, or Packed
    steps: int


class Train(NamedTuple):
    jobs: list[Job]


class Trained(NamedTuple):
    errors: list[np.ndarray]  # of each job's rows
    weights: dict[str, Weights]  # of the learners whose acting network is due a refresh
    events: list[State]  # each job's UpdateEvent


class GetWeights(NamedTuple):
    learner: str


class GetState(NamedTuple):
    pass


class SetState(NamedTuple):
    state: State


Message = Add | Train | GetWeights | GetState | SetState
TYPES = (Open, Add, Job, Packed, Train, Trained, GetWeights, GetState, SetState)


class Executor(Protocol):
    """Carries out a LearnerGroup's messages in order. At most two may await their answers."""

    def send(self, message: Message) -> None: ...

    def work(self) -> None:
        """Now is a good time to compute: the games are being stepped."""

    def receive(self) -> Any: ...
