"""Estimates the mean action from a Dirichlet belief, for agents that see only a few neighbours.

This is the estimator of partially observable mean-field Q-learning (POMFQ, arXiv 2012.15791).
"""

import numpy as np

from marl.config.section import Count, Share
from marl.errors import MarlError
from marl.mean_fields.base import MeanField
from marl.mean_fields.crowd import Crowd


class Dirichlet(MeanField):
    """A mean-field estimator that samples the mean action from each agent's Dirichlet belief.

    The belief is a uniform prior plus the counts of the neighbours' actions that the agent has seen
    in this episode. The method is partially observable mean-field Q-learning (POMFQ, arXiv
    2012.15791), which averages `draws` samples from the belief. This class instead takes a single
    sample that has the same mean and covariance as that average.
    """

    draws: Count = 100
    decay: Share = 1.0  # multiplies earlier counts at each step, for a population that changes

    def estimate(self, crowd: Crowd) -> np.ndarray:
        if crowd.scene.vectors is not None:
            raise MarlError("the dirichlet estimator counts choices, so actions must be Discrete")
        latest = crowd.counts()
        seen = self.decay * crowd.recall("seen", latest.shape[1:]) + latest
        crowd.remember("seen", seen)
        beliefs = np.split(seen + 1, np.cumsum(crowd.widths)[:-1], axis=1)
        return np.concatenate([self._sample(belief, crowd.rng) for belief in beliefs], axis=1)

    def _sample(self, belief: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # One sample from this sharper Dirichlet has the same mean and covariance as the average
        # of `draws` samples from the belief.
        total = belief.sum(axis=1, keepdims=True)
        gammas = rng.standard_gamma(belief / total * (self.draws * (total + 1) - 1))
        return gammas / gammas.sum(axis=1, keepdims=True)
