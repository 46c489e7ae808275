"""What algorithms that compute with a game's model share, and the settings of the table solver."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from marl.algorithms import Algorithm, Columns, Count, LearnerConfig, Loss, Positive
from marl.errors import MarlError

Tolerance = Annotated[Positive, Field(ge=1e-8, le=1)]
OF_SAMPLING: tuple[str, ...] = (
    *("replay", "exploration", "inertia", "frames", "self_play", "teams", "init", "evaluation"),
    *("replicas", "on_device", "env.games"),
)


class Solving(Algorithm):
    """The base class of the algorithms that `marl.solve` runs. A step is one iteration."""

    is_stochastic: ClassVar[bool] = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "exploration.temperature": 1.0,
        "exploration.epsilon": 0.0,
        "learner.gamma": 1.0,
    }

    goal: Literal["equilibrium", "optimum"] = "equilibrium"
    tolerance: Tolerance = 1e-6

    def outputs(self, actions: int) -> dict[str, int]:
        return {}

    def actor_outputs(self, actions: int) -> dict[str, int]:
        return {"logits": actions}

    def scores(self, outputs: Columns, scale: float) -> np.ndarray:
        return outputs["logits"] * scale


class Solver(Solving):
    """Computes a table of logits from a `MeanFieldGame`'s model."""

    uses_mean_field: ClassVar[bool] = False
    defaults: ClassVar[Mapping[str, Any]] = {
        **Solving.defaults,
        "steps": 2000,
        "log_steps": 5,
        "network.encoder": "table",
    }
    unread: ClassVar[tuple[str, ...]] = (
        *OF_SAMPLING,
        "learner",
        "mean_action",
        "network",
        "capture",
    )

    starts: Annotated[Count, Field(le=1000)] | None = None  # of the search for an optimum

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(self.goal == "optimum", "the goal is the optimum", "starts")
        return self

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        raise MarlError("the solver computes with a game's model, so it has no loss")
