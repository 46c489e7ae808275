"""Turns the actor network's outputs into the prices of an auction's menu."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PriceHead:
    """Turns the actor's outputs into positive menu prices.

    The first outputs are terms that several prices share, through `basis`. The rest are one term
    for each price.
    """

    basis: np.ndarray  # [shared terms, prices]
    own_scale: float = 0.2  # a per-price term sees few buyers, so it should move slowly
    sharpness: float = 10.0  # of the softplus that keeps prices positive

    @property
    def width(self) -> int:
        return sum(self.basis.shape)

    def prices(self, outputs: np.ndarray) -> np.ndarray:
        """The softplus of each price's summed terms. [B, width] -> [B, prices]."""
        terms = len(self.basis)
        linear = outputs[:, :terms] @ self.basis + self.own_scale * outputs[:, terms:]
        curve = np.log1p(np.exp(-self.sharpness * np.abs(linear)))
        return np.maximum(linear, 0) + curve / self.sharpness
