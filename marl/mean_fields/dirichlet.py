"""A belief about the crowd, from the few neighbours in sight (POMFQ, arXiv 2012.15791)."""

import numpy as np

from marl.config.section import Count, Share
from marl.errors import MarlError
from marl.mean_fields.base import MeanField
from marl.mean_fields.crowd import Crowd


class Dirichlet(MeanField):
    """A draw from a Dirichlet belief about the crowd, given the actions seen in this episode."""

    draws: Count = 100
    decay: Share = 1.0  # of earlier counts at each step, for a crowd that changes

    def estimate(self, crowd: Crowd) -> np.ndarray:
        if crowd.scene.vectors is not None:
            raise MarlError("the dirichlet estimator counts choices, so actions must be Discrete")
        latest = crowd.counts()
        seen = self.decay * crowd.recall("seen", latest.shape[1:]) + latest
        crowd.remember("seen", seen)
        beliefs = np.split(seen + 1, np.cumsum(crowd.widths)[:-1], axis=1)
        return np.concatenate([self._draw(belief, crowd.rng) for belief in beliefs], axis=1)

    def _draw(self, belief: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # One draw from this sharper Dirichlet has the mean and covariance of that many's mean.
        total = belief.sum(axis=1, keepdims=True)
        drawn = rng.standard_gamma(belief / total * (self.draws * (total + 1) - 1))
        return drawn / drawn.sum(axis=1, keepdims=True)
