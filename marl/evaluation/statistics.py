"""Statistics for few seeds (Agarwal et al. 2021, arXiv 2108.13264)."""

from collections.abc import Callable

import numpy as np

RESAMPLES = 2000


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis, without the lowest and the highest quarter, rounded down."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)


def chance_of_beating(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """That one of our seeds has a higher value than one of theirs. A tie is a half."""
    signs = np.sign(ours[..., :, None] - theirs[..., None, :])
    return (signs.mean(axis=(-1, -2)) + 1) / 2


def bootstrap(statistic: Callable[..., np.ndarray], *sizes: int) -> np.ndarray:
    """The 95% interval of `statistic(picks, ...)`, which gets a resample of each group's seeds."""
    rng = np.random.default_rng(0)
    picks = [rng.integers(size, size=(RESAMPLES, size)) for size in sizes]
    return np.percentile([statistic(*own) for own in zip(*picks, strict=True)], (2.5, 97.5), axis=0)
