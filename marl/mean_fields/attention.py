"""A mean in which neighbours count as much as they matter (GAMFQ, arXiv 2304.12653)."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from marl.backends import backend_function
from marl.config.section import Count
from marl.mean_fields.base import MeanField, dense_shapes
from marl.mean_fields.crowd import Crowd
from marl.specs import Shapes


class Attention(MeanField):
    """Teammates' actions, weighted by a query on one's own observation and a key on theirs."""

    neighbours: Annotated[Count, Field(le=256)] = 16  # the most that an agent attends to
    units: Count = 16
    observation_size: Count = 16  # a longer observation is projected to this

    def estimate(self, crowd: Crowd) -> dict[str, np.ndarray]:
        seen, others = crowd.observations(self.observation_size), crowd.neighbours(self.neighbours)
        rows = crowd.rows[others]
        return {
            "own": seen,
            "others": seen[others],
            "actions": crowd.actions()[rows, : crowd.widths[0]],
            "counted": (others >= 0) & (crowd.scene.actions[rows] >= 0),
        }

    def weights(self, inputs: Shapes) -> Shapes:
        sizes = (inputs["own"][0], self.units)
        return dense_shapes("query", *sizes) | dense_shapes("key", *sizes)

    def width(self, inputs: Shapes) -> int:
        return inputs["actions"][1]

    def layer(self, backend: str) -> Callable[..., Any]:
        return backend_function(backend, "estimators:attention_layer")
