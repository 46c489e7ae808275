"""The settings of `marl.solve`, and the way in which the table that it finds chooses actions."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from marl.algorithms import Algorithm, Columns, Count, LearnerConfig, Loss, Positive
from marl.errors import MarlError

_OF_LEARNING = "learner replay exploration inertia mean_action frames network self_play teams"
_OF_TRAINING = "init evaluation replicas on_device capture env.games"


class Solver(Algorithm):
    """Computes a table of logits from a `MeanFieldGame`'s model. A step is one iteration."""

    uses_mean_field: ClassVar[bool] = False
    is_stochastic: ClassVar[bool] = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "steps": 2000,
        "log_steps": 5,
        "network.encoder": "table",
        "exploration.temperature": 1.0,
        "exploration.epsilon": 0.0,
        "learner.gamma": 1.0,
    }
    unread: ClassVar[tuple[str, ...]] = (*_OF_LEARNING.split(), *_OF_TRAINING.split())

    goal: Literal["equilibrium", "optimum"] = "equilibrium"
    tolerance: Annotated[Positive, Field(ge=1e-8, le=1)] = 1e-6
    starts: Annotated[Count, Field(le=1000)] | None = None  # of the search for an optimum

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(self.goal == "optimum", "the goal is the optimum", "starts")
        return self

    def outputs(self, actions: int) -> dict[str, int]:
        return {}

    def actor_outputs(self, actions: int) -> dict[str, int]:
        return {"logits": actions}

    def scores(self, outputs: Columns, scale: float) -> np.ndarray:
        return outputs["logits"] * scale

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        raise MarlError("the solver computes with a game's model, so it has no loss")
