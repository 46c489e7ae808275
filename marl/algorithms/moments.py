"""Running means and deviations, in the form in which a network keeps them."""

from collections.abc import Iterable

import numpy as np

from marl.interfaces import Cluster
from marl.specs import STATISTICS, Weights

LEAST_VARIANCE = 1e-8


def moments(chunks: Iterable[np.ndarray], cluster: Cluster) -> tuple[np.ndarray, ...]:
    """The count, mean and variance of each column of [rows, width], over every process."""
    powers = (np.array([(x.astype(float) ** n).sum(axis=0) for n in range(3)]) for x in chunks)
    count, total, squares = cluster.sum(np.sum(list(powers), axis=0))
    return count[:1], total / count, np.maximum(squares / count - (total / count) ** 2, 0)


def merged(statistics: Weights, name: str, new: tuple[np.ndarray, ...]) -> Weights:
    """The statistics of that input or output, after these further moments (Chan et al. 1979)."""
    keys = [f"{STATISTICS}/{name}/{kind}" for kind in ("count", "mean", "log_deviation")]
    count, mean, log_deviation = (statistics[key].astype(float) for key in keys)
    more, new_mean, new_variance = new
    share, gap = more / (count + more), new_mean - mean
    variance = (1 - share) * (np.exp(2 * log_deviation) + share * gap**2) + share * new_variance
    own = count + more, mean + share * gap, np.log(np.maximum(variance, LEAST_VARIANCE)) / 2
    return {key: array.astype(np.float32) for key, array in zip(keys, own, strict=True)}
