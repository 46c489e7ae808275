"""Running means and standard deviations, with which a network normalises inputs and returns."""

from collections.abc import Iterable

import numpy as np

from marl.core.interfaces import Cluster
from marl.core.specs import Weights

MIN_STD = 1e-30  # float32 can still divide by this
ROUNDING = 1e-6  # float32 cannot tell a std below this fraction of the mean from zero


def moments(chunks: Iterable[np.ndarray], cluster: Cluster) -> tuple[np.ndarray, ...]:
    """The count, mean and variance of each column of some data, pooled over training processes.

    `chunks` holds this process's data in pieces, each [samples, width], and `cluster` sums over the
    processes that train together.
    """
    sums = [
        (np.full(x.shape[1], len(x)), np.einsum("ij->j", x), np.einsum("ij,ij->j", x, x))
        for x in (chunk.astype(float) for chunk in chunks)
    ]
    count, total, squares = cluster.sum(np.sum(sums, axis=0))
    return count[:1], total / count, np.maximum(squares / count - (total / count) ** 2, 0)


def safe_std(mean: np.ndarray, variance: np.ndarray, least: float) -> np.ndarray:
    """A standard deviation that is safe to divide by: the square root of `variance`, with a floor.

    The floor is the larger of `least` and float32's rounding error on `mean` (a millionth of it).
    """
    return np.maximum(np.sqrt(variance), np.maximum(ROUNDING * np.abs(mean), least))


def merged(statistics: Weights, name: str, new: tuple[np.ndarray, ...], least: float) -> Weights:
    """Return a running count, mean and standard deviation, updated with a new batch of data.

    `new` is that batch's count, mean and variance, which are merged in as by Chan et al. (1979).
    `statistics` holds the old values under keys that start with `name`, such as
    "observation/count", "observation/mean" and "observation/log_deviation" (the log of the standard
    deviation). The result has the same three keys, and its standard deviation is at least `least`.
    """
    keys = [f"{name}/{kind}" for kind in ("count", "mean", "log_deviation")]
    count, mean, log_deviation = (statistics[key].astype(float) for key in keys)
    more, new_mean, new_variance = new
    share, gap = more / (count + more), new_mean - mean
    variance = (1 - share) * (np.exp(2 * log_deviation) + share * gap**2) + share * new_variance
    mean = mean + share * gap
    updated = count + more, mean, np.log(safe_std(mean, variance, least))
    return {key: array.astype(np.float32) for key, array in zip(keys, updated, strict=True)}
