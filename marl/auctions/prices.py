"""Turns the actor network's outputs into the prices of an auction's menu."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PriceHead:
    """Turns the actor network's outputs into the positive prices of an auction's menu.

    The first outputs each add to several prices, such as those of all bundles that hold one item,
    and the matrix `basis` says which. The remaining outputs each adjust a single price.
    """

    basis: np.ndarray  # [shared terms, prices]
    own_scale: float = 0.2  # a per-price term sees few buyers, so it should move slowly
    sharpness: float = 10.0  # of the softplus that keeps prices positive

    @property
    def width(self) -> int:
        return sum(self.basis.shape)

    def prices(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the actor's `outputs` in B states, [B, width], into positive prices, [B, prices].

        A price is the softplus of a weighted sum: of the outputs that it shares with other prices,
        and of one output of its own.
        """
        terms = len(self.basis)
        linear = outputs[:, :terms] @ self.basis + self.own_scale * outputs[:, terms:]
        curve = np.log1p(np.exp(-self.sharpness * np.abs(linear)))
        return np.maximum(linear, 0) + curve / self.sharpness
