"""A control variate for values that are backed up along a sample of the noise's histories."""

import numpy as np

from marl.envs.games.model import Model
from marl.equilibria.histories import Tree

RATE = 0.2  # at which the means follow new values


class NoiseBaseline:
    """The running mean value of each place, by step and noise, as `means`: [steps, noises, places].

    A sampled history goes on by only some of the noises that might come. The means stand in for the
    luck of that draw, which removes most of its variance and adds no bias.
    """

    def __init__(self, model: Model) -> None:
        self._moves = [model.noise_moves(time) for time in range(model.horizon - 1)]
        self.means = np.zeros((model.horizon, model.noises, model.places))

    def offsets(self, tree: Tree) -> np.ndarray:
        """The next step's expected mean value less its sampled one, as [nodes, places]."""
        offsets, branching = np.zeros((len(tree), self.means.shape[2])), np.array(tree.branching)
        for time, moves in enumerate(self._moves):
            nodes, children, means = tree.levels[time], tree.levels[time + 1], self.means[time + 1]
            offsets[nodes] = moves[tree.noises[nodes]] @ means
            sampled = branching[children, None] * means[tree.noises[children]]
            np.subtract.at(offsets, tree.parents[children], sampled)
        return offsets

    def update(self, tree: Tree, values: np.ndarray) -> None:
        """Move the means towards `values`, [nodes, places], which were found along `tree`."""
        sums, weights = np.zeros(self.means.shape), np.zeros((*self.means.shape[:2], 1))
        at = np.array(tree.times), tree.noises
        np.add.at(sums, at, tree.probabilities[:, None] * values)
        np.add.at(weights, at, tree.probabilities[:, None])
        self.means += RATE * (sums - weights * self.means) / np.where(weights, weights, 1)
