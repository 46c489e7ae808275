"""Estimates over few seeds (Agarwal et al. 2021, arXiv 2108.13264), with 95% intervals.

That paper's bootstrap is far too narrow for a few seeds of one game, so the intervals here come
from formulas. docs/comparing.md gives how often they cover the truth.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from marl.evaluation.scores import Z_95

_RATES = np.arange(2001) / 2000


class _Noise(NamedTuple):
    """The sampling variance of an estimate, and its degrees of freedom."""

    variance: np.ndarray
    freedom: np.ndarray | float

    @property
    def margin(self) -> np.ndarray:
        return stdtrit(self.freedom, 0.975) * np.sqrt(self.variance)


def interquartile_mean(*games: np.ndarray) -> np.ndarray:
    """The mean over seeds, leaving out the lowest and the highest `n // 4` of the n values.

    Each array in `games` holds one environment's scores, with seeds on the last axis. The arrays
    are pooled, and weigh the same however many seeds they have.
    """
    values, weights = _winsorised(games)
    return np.average(values, axis=-1, weights=weights)


def margin_of_error(*games: np.ndarray) -> np.ndarray:
    """Half the width of the 95% confidence interval of the interquartile mean over seeds.

    Each array in `games` holds one environment's scores, with two or more seeds on the last axis.
    The interval is the wider of Tukey and McLaughlin's t interval for a trimmed mean and Student's
    for the mean, since trimming can take away every seed that shows the spread.
    """
    middle, _ = _winsorised(games)
    count = middle.shape[-1]
    kept = count - 2 * (count // 4)
    variance, freedom = _noise_of_means([g.clip(middle[..., :1], middle[..., -1:]) for g in games])
    trimmed = _Noise(
        variance * count * (count - 1) / (kept * (kept - 1)),
        np.maximum(freedom * (kept - 1) / (count - 1), 1),
    )
    return np.fmax(trimmed.margin, _noise_of_means(games).margin)


def _winsorised(games: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Winsorise scores for the interquartile mean, and return them sorted, with their weights.

    Each array in `games` holds one environment's scores, with seeds on the last axis. They are
    pooled, and the lowest and the highest quarter are clipped to the range of the middle half and
    given a weight of 0. The other weights make each environment count equally, however many seeds
    it has.
    """
    values = np.concatenate(games, axis=-1)
    count, sizes = values.shape[-1], [game.shape[-1] for game in games]
    weights = np.repeat(count / len(games) / np.array(sizes), sizes)[np.argsort(values)]
    ends = weights.cumsum(axis=-1).round(12).clip(count // 4, count - count // 4)
    weights, ranked = np.diff(ends, prepend=count // 4), np.sort(values)
    low = np.where(weights > 0, ranked, np.inf).min(axis=-1, keepdims=True)
    high = np.where(weights > 0, ranked, -np.inf).max(axis=-1, keepdims=True)
    return ranked.clip(low, high), weights


def _noise_of_means(samples: Sequence[np.ndarray]) -> _Noise:
    """The sampling variance of the average of the means of several independent `samples`.

    It is returned with its Welch-Satterthwaite degrees of freedom, for use in a t interval.
    """
    sizes = [sample.shape[-1] for sample in samples]
    parts = [
        sample.var(axis=-1, ddof=1) / size for sample, size in zip(samples, sizes, strict=True)
    ]
    total = np.sum(parts, axis=0)
    shares = np.array(parts) / np.where(total, total, 1)
    inverse = sum(share**2 / (size - 1) for share, size in zip(shares, sizes, strict=True))
    return _Noise(total / len(samples) ** 2, 1 / np.where(total, inverse, 1))


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The probability that a value from `ours` exceeds one from `theirs`. A tie counts half."""
    return float(_wins(ours, theirs).mean())


def improvement_interval(
    games: Sequence[tuple[np.ndarray, np.ndarray]], slack: float = 0
) -> list[float]:
    """A 95% interval for the probability that a run of one method outscores a run of another.

    `games` has a pair of arrays for each environment: the two methods' scores, one per seed. The
    probability is averaged over the environments. If the first method's scores may all be off by
    the same amount, `slack` is the most that this could be, and the interval is widened to cover
    it.

    It is Newcombe's score interval (2006, method 5) with a correction for continuity, widened where
    the samples differ in size or spread.
    """
    wins = [_wins(*pair) for pair in games]
    seen = float(np.mean([table.mean() for table in wins]))
    overlap = (1 - _RATES) / (2 - _RATES) + _RATES / (1 + _RATES)
    modelled = sum((1 + (max(table.shape) - 1) * overlap) / table.size for table in wins)
    measured = sum(w.mean(a).var() / w.shape[1 - a] for w in wins for a in (0, 1))
    scale = np.maximum(modelled, measured / (seen * (1 - seen) or 1)) / len(games) ** 2
    reach = Z_95 * np.sqrt(_RATES * (1 - _RATES) * scale) + 0.5 / sum(table.size for table in wins)
    low, high = (
        np.mean([probability_of_improvement(ours + shift, theirs) for ours, theirs in games])
        for shift in (-slack, slack)
    )
    return _RATES[(low - reach <= _RATES) & (high + reach >= _RATES)][[0, -1]].tolist()


def _wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return (ours[:, None] > theirs) + (ours[:, None] == theirs) / 2


def tournament_values(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean win rate of each of a method's runs in a tournament, with one run per seed.

    `scores` has a matrix for each rival method, in which entry [i, j] is the win rate of our run i
    against that rival's run j.
    """
    return np.mean([table.mean(axis=1) for table in scores], axis=0)


def opponents_margin(scores: Sequence[np.ndarray]) -> float:
    """The 95% margin of error in a method's win rate that is due to its opponents' random seeds.

    Each rival method is represented by only a few runs, which may be unusually strong or weak.
    `scores` has a matrix for each rival, in which entry [i, j] is the win rate of our run i against
    that rival's run j.
    """
    order = np.argsort(tournament_values(scores))
    kept = order[len(order) // 4 : len(order) - len(order) // 4]
    return float(_noise_of_means([table[kept].mean(axis=0) for table in scores]).margin)


def tournament_interval(scores: Sequence[np.ndarray]) -> list[float]:
    """A 95% interval for the interquartile mean, over one method's seeds, of their win rates.

    `scores` has an array of win rates for each rival method, as [our seeds, the rival's seeds]. The
    interval allows for the variance over both our seeds and the rivals'.
    """
    values = tournament_values(scores)
    centre = float(interquartile_mean(values))
    margin = float(np.hypot(margin_of_error(values), opponents_margin(scores)))
    # A clean sweep shows no spread, yet the next seed may lose, so it gets Wilson's interval.
    seeds = min(min(table.shape) for table in scores)
    unseen = Z_95**2 / (seeds + Z_95**2)
    return [max(min(centre - margin, 1 - unseen), 0.0), min(max(centre + margin, unseen), 1.0)]
