"""A separate mean action for each type of agent (multi-type mean-field Q, arXiv 2002.02513)."""

from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from marl.config.section import Count, Layers, Share
from marl.core.backends import backend_function
from marl.core.specs import Shapes, Weights, dense_shapes
from marl.mean_fields.base import MeanField
from marl.mean_fields.crowd import Crowd

if TYPE_CHECKING:
    from marl.onnx import Graph

ITERATIONS = 3


class Types(MeanField):
    """Estimates a separate mean action for each type of agent (MTMFQ, arXiv 2002.02513).

    By default the types are the teams, enemies included. If the field `clusters` is set, they are
    that many k-means clusters of the agents' recent actions. Each type's mean action passes through
    its own learned dense layers.
    """

    clusters: Annotated[Count, Field(le=64)] | None = None  # None makes each team a type
    decay: Share = 0.8  # multiplies an agent's past actions at each step, for clustering
    layers: Annotated[Layers, Field(min_length=1)] = (64, 32)

    def estimate(self, crowd: Crowd) -> dict[str, np.ndarray]:
        means = (
            crowd.means_by(self._types(crowd, self.clusters), self.clusters)
            if self.clusters
            else crowd.means_by()
        )
        return {f"type{n}": crowd.scale(mean, self._team(n)) for n, mean in enumerate(means)}

    def _team(self, kind: int) -> int:
        """Return the team whose action bounds are used to rescale one agent type's mean action.

        `kind` is the type's index, and teams are numbered from the policy's own, which is 0. When
        each team is a type, the result is `kind` itself. When the types are k-means clusters, it is
        always 0.
        """
        return 0 if self.clusters else kind

    def _types(self, crowd: Crowd, clusters: int) -> np.ndarray:
        """Return a type for every living agent of every team, by clustering their recent actions.

        The types, from 0 to `clusters` - 1, are k-means clusters of each agent's exponential moving
        average of its own actions. This call also updates those averages, which `crowd` keeps
        between steps. An agent that has not yet acted has type 0.
        """
        has_acted = crowd.scene.actions >= 0
        latest = crowd.scale(crowd.actions()) * has_acted[:, None]
        latest = np.column_stack([latest, has_acted])  # the last column counts the actions
        sums = self.decay * crowd.recall("habits", latest.shape[1:], everyone=True) + latest
        crowd.remember("habits", sums, everyone=True)
        recent, types = sums[:, :-1] / np.maximum(sums[:, -1:], 1), np.zeros(len(sums), np.int64)
        if has_acted.any():
            types[has_acted] = k_means(recent[has_acted], crowd.scene.games[has_acted], clusters)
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

    def onnx_inputs(self, graph: "Graph", inputs: Shapes, seen: str, width: int) -> dict[str, str]:
        ends = list(accumulate((shape[0] for shape in inputs.values()), initial=0))
        means = graph.input("mean_action", (ends[-1],))
        return {
            name: graph.scale(graph.columns(means, start, stop), stop - start, self._team(kind))
            for kind, (name, (start, stop)) in enumerate(zip(inputs, pairwise(ends), strict=True))
        }

    def onnx_layer(self, graph: "Graph", weights: Weights, inputs: Mapping[str, str]) -> str:
        branches: dict[str, str] = {}
        for layer in (name.removesuffix("/bias") for name in weights if name.endswith("bias")):
            branches.setdefault(kind := layer.partition("/")[0], inputs[kind])
            branches[kind] = graph.op("Relu", graph.dense(weights, layer, branches[kind]))
        return graph.join(list(branches.values()))


def k_means(points: np.ndarray, games: np.ndarray, count: int) -> np.ndarray:
    """Cluster `points`, [N, width], into `count` clusters by k-means, separately in each game.

    `games` gives the index of each point's parallel environment, in ascending order. Returns each
    point's cluster number, as [N]. Clusters are numbered by falling norm of their centres, so that
    a number keeps its meaning from step to step: if the points are agents' mean one-hot actions,
    cluster 0 has the agents that repeat one action most.
    """
    starts = np.flatnonzero(np.diff(games, prepend=-1))
    game = np.cumsum(np.diff(games, prepend=games[0]) > 0)
    centres = np.zeros((len(starts), count, points.shape[1]), np.float32)

    def gaps(known: int) -> np.ndarray:
        return ((points[:, None] - centres[game, :known]) ** 2).sum(axis=2)

    for cluster in range(count):  # start farthest from the earlier centres, or from the origin
        farthest = np.lexsort((-gaps(max(cluster, 1)).min(axis=1), game))[starts]
        centres[:, cluster] = points[farthest]
    for _ in range(ITERATIONS):
        members = gaps(count).argmin(axis=1)[:, None, None] == np.arange(count)[:, None]
        sizes = np.add.reduceat(members, starts, dtype=np.float32)
        centres[:] = np.add.reduceat(members * points[:, None], starts) / np.maximum(sizes, 1)
    numbers = np.argsort(np.argsort(-(centres**2).sum(axis=2), kind="stable"))
    return numbers[game, members[..., 0].argmax(axis=1)]
