"""Running means and standard deviations, in the form in which a network keeps them."""

from collections.abc import Iterable

import numpy as np

from marl.core.interfaces import Cluster
from marl.core.specs import Weights

LEAST_DEVIATION = 1e-30  # which float32 can still divide by
ROUNDING = 1e-6  # as a share of the mean: float32 cannot tell a smaller deviation from none


def moments(chunks: Iterable[np.ndarray], cluster: Cluster) -> tuple[np.ndarray, ...]:
    """The count, mean and variance of each column of [rows, width], over every process."""
    powers = (np.array([(x.astype(float) ** n).sum(axis=0) for n in range(3)]) for x in chunks)
    count, total, squares = cluster.sum(np.sum(list(powers), axis=0))
    return count[:1], total / count, np.maximum(squares / count - (total / count) ** 2, 0)


def deviation(mean: np.ndarray, variance: np.ndarray, least: float) -> np.ndarray:
    """A standard deviation that is safe to divide by, in any units."""
    return np.maximum(np.sqrt(variance), np.maximum(ROUNDING * np.abs(mean), least))


def merged(statistics: Weights, name: str, new: tuple[np.ndarray, ...], least: float) -> Weights:
    """The statistics that are kept under `name`, after these further moments (Chan et al. 1979)."""
    keys = [f"{name}/{kind}" for kind in ("count", "mean", "log_deviation")]
    count, mean, log_deviation = (statistics[key].astype(float) for key in keys)
    more, new_mean, new_variance = new
    share, gap = more / (count + more), new_mean - mean
    variance = (1 - share) * (np.exp(2 * log_deviation) + share * gap**2) + share * new_variance
    mean = mean + share * gap
    own = count + more, mean, np.log(deviation(mean, variance, least))
    return {key: array.astype(np.float32) for key, array in zip(keys, own, strict=True)}
