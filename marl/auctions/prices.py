"""Turns the actor network's outputs into the prices that an auction's seller offers."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PriceHead:
    """The actor's output head, which turns raw network outputs into positive auction prices.

    The first outputs are shared between prices: for example, one is added to the price of every
    bundle that holds a given item. The matrix `basis` says which prices each of them affects. The
    remaining outputs each adjust a single price.
    """

    basis: np.ndarray  # [shared terms, prices]
    own_scale: float = 0.2  # a per-price term sees few buyers, so it should move slowly
    sharpness: float = 10.0  # of the softplus that keeps prices positive

    @property
    def width(self) -> int:
        return sum(self.basis.shape)

    def prices(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the actor network's raw `outputs` into positive prices, one row per auction state.

        Each price is the softplus of a weighted sum of outputs. One of these belongs to that price
        alone, and the rest are shared with other prices.
        """
        terms = len(self.basis)
        linear = outputs[:, :terms] @ self.basis + self.own_scale * outputs[:, terms:]
        curve = np.log1p(np.exp(-self.sharpness * np.abs(linear)))
        return np.maximum(linear, 0) + curve / self.sharpness
