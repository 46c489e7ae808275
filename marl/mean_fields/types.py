"""A mean for each type of agent (MTMFQ, arXiv 2002.02513)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from marl.backends import backend_function
from marl.config.section import Count, Layers, Share
from marl.jit import jit
from marl.mean_fields.base import MeanField, dense_shapes
from marl.mean_fields.crowd import Crowd
from marl.specs import Shapes

ITERATIONS = 5


class Types(MeanField):
    """Each type's mean action goes through a branch of its own. Enemies count too."""

    clusters: Annotated[Count, Field(le=64)] | None = None  # of recent actions, in place of teams
    decay: Share = 0.8  # of an agent's past actions, for clustering
    layers: Annotated[Layers, Field(min_length=1)] = (64, 32)

    def estimate(self, crowd: Crowd) -> dict[str, np.ndarray]:
        means = (
            crowd.means_by(self._types(crowd, self.clusters), self.clusters)
            if self.clusters
            else crowd.means_by()
        )
        return {f"type{index}": mean for index, mean in enumerate(means)}

    def _types(self, crowd: Crowd, clusters: int) -> np.ndarray:
        latest, has_acted = crowd.actions(), crowd.scene.actions >= 0
        latest = np.column_stack([latest, has_acted])  # whose sum makes the others a mean
        sums = self.decay * crowd.recall("habits", latest.shape[1:], everyone=True) + latest
        crowd.remember("habits", sums, everyone=True)
        habits, types = sums[:, :-1] / np.maximum(sums[:, -1:], 1), np.zeros(len(sums), np.int64)
        rows = np.flatnonzero(has_acted)
        for own in np.split(rows, np.flatnonzero(np.diff(crowd.scene.games[rows])) + 1):
            types[own] = k_means(habits[own], clusters) if len(own) else 0
        return types

    def weights(self, inputs: Shapes) -> Shapes:
        shapes: Shapes = {}
        for name, (width,) in inputs.items():
            for index, sizes in enumerate(pairwise((width, *self.layers))):
                shapes |= dense_shapes(f"{name}/{index}", *sizes)
        return shapes

    def width(self, inputs: Shapes) -> int:
        return len(inputs) * self.layers[-1]

    def layer(self, backend: str) -> Callable[..., Any]:
        return backend_function(backend, "estimators:types_layer")


@jit
def k_means(points: np.ndarray, count: int) -> np.ndarray:
    """Clusters are numbered from the steadiest habit down, so that a number keeps its meaning."""
    centres = np.zeros((count, points.shape[1]))
    gaps = (points * points).sum(axis=1).astype(np.float64)
    for cluster in range(count):  # each starts as far as can be from those before
        centres[cluster] = points[gaps.argmax()]
        own = ((points - centres[cluster]) ** 2).sum(axis=1)
        gaps = np.minimum(gaps, own) if cluster else own
    types = np.zeros(len(points), np.int64)
    for _ in range(ITERATIONS):
        sums, heads = np.zeros_like(centres), np.zeros(count)
        for row in range(len(points)):
            types[row] = ((centres - points[row]) ** 2).sum(axis=1).argmin()
            sums[types[row]] += points[row]
            heads[types[row]] += 1
        centres = sums / np.maximum(heads, 1).reshape(-1, 1)
    return np.argsort(np.argsort(-(centres * centres).sum(axis=1)))[types]
