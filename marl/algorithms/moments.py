"""Running means and standard deviations, with which a network normalises inputs and returns."""

from collections.abc import Iterable

import numpy as np

from marl.core.batches import Batch
from marl.core.interfaces import Cluster
from marl.core.models import ModelSpec
from marl.core.specs import ALIVE, PRESENT, Weights

KINDS = ("count", "mean", "log_deviation")  # the statistics that a network holds of a quantity
MIN_STD = 1e-30  # float32 can still divide by this
ROUNDING = 1e-6  # float32 cannot tell a std below this fraction of the mean from zero


def samples_of(model: ModelSpec, name: str, inputs: Batch, width: int) -> np.ndarray:
    """The values of the input `name`, such as "observation", in a batch of `inputs` of `model`.

    The result is [samples, width]. It leaves out dead agents, and each entity that is present in a
    set is a sample.
    """
    rows = np.asarray(inputs[name])
    present = np.asarray(inputs[name + PRESENT]) > 0 if name in model.policy.sets else None
    if model.team_size and name not in model.training_inputs:
        alive = inputs[ALIVE] > 0
        rows, present = rows[alive], None if present is None else present[alive]
    return (rows if present is None or present.all() else rows[present]).reshape(-1, width)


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
    mean, mean_square = (x / np.maximum(count, 1) for x in (total, squares))
    return count[:1], mean, np.maximum(mean_square - mean**2, 0)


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
    keys = [f"{name}/{kind}" for kind in KINDS]
    count, mean, log_deviation = (statistics[key].astype(float) for key in keys)
    more, new_mean, new_variance = new
    if not more.any():  # as when a set has been empty
        return {}
    share, gap = more / (count + more), new_mean - mean
    variance = (1 - share) * (np.exp(2 * log_deviation) + share * gap**2) + share * new_variance
    mean = mean + share * gap
    updated = count + more, mean, np.log(safe_std(mean, variance, least))
    return {key: array.astype(np.float32) for key, array in zip(keys, updated, strict=True)}
