"""From a network's outputs to a menu's prices."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PriceHead:
    """The outputs are some terms that prices share, and then one for each price."""

    basis: np.ndarray  # [shared terms, prices]
    own_scale: float = 0.2  # a price's own term sees few buyers, so it should move slowly
    sharpness: float = 10.0  # of the softplus that keeps prices positive

    @property
    def width(self) -> int:
        return sum(self.basis.shape)

    def prices(self, outputs: np.ndarray) -> np.ndarray:
        terms = len(self.basis)
        linear = outputs[:, :terms] @ self.basis + self.own_scale * outputs[:, terms:]
        curve = np.log1p(np.exp(-self.sharpness * np.abs(linear)))
        return np.maximum(linear, 0) + curve / self.sharpness
