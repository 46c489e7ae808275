"""Running centres and scales, with which learning from replay does not depend on a game's units.

The scale of a quantity is 2 Σd² / Σ|d|, where d is a sample's deviation from the running mean. For
a Gaussian that is 2.5 standard deviations. For a quantity with two values it is the gap between
them, however rare one is. So one-hot inputs and sparse rewards keep their size, where dividing by
a standard deviation would magnify them, and by a factor that changed as the agents improved.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from marl.algorithms.moments import MIN_STD, ROUNDING, samples_of
from marl.core.batches import Batch
from marl.core.interfaces import Cluster, Model, State
from marl.core.models import SUB
from marl.core.specs import STATISTICS, Weights

KINDS = ("count", "mean", "log_deviation")
RETURNS = "returns"
MOST_RETURN_STDS = 4.0  # or a rare, large penalty would make all other rewards look like noise
OUTLIER = 32  # a reward this many scales from the mean must change the scale before it is learned


class RunningScale:
    """The running mean and scale of each column of some data, pooled over training processes.

    It starts from the `count`, `mean` and `log_scale` that a network holds. A count of 0 means that
    there has been no data. `most_stds` limits the scale to that many standard deviations.
    """

    def __init__(
        self,
        count: np.ndarray,
        mean: np.ndarray,
        log_scale: np.ndarray,
        cluster: Cluster,
        most_stds: float | None = None,
    ) -> None:
        self._most_stds = most_stds
        half = np.exp(log_scale, dtype=float) / 2
        self._cluster, self._has_centre = cluster, bool(count.any())
        self.mean = mean.astype(float)
        # The number of samples, and the sums of their weights, d, |d| and d².
        ones = np.ones_like(half)
        self._sums = float(count[0]) * np.stack([ones, ones, 0 * half, half, half**2])
        self._new = np.zeros_like(self._sums)  # the same, for what this process has yet to merge

    def centre_on(self, samples: np.ndarray, weight: float | None = None) -> None:
        """If there is no mean yet, set it to the sum of `samples`, [rows, width], over `weight`.

        `weight` is by default their number. Every process must call this at the same point.
        """
        if not self._has_centre:
            counts = len(samples) if weight is None else weight, len(samples)
            *totals, divisor, rows = self._cluster.sum(np.append(samples.sum(0, float), counts))
            self.mean, self._has_centre = np.array(totals) / (divisor or np.inf), bool(rows)

    def add(self, samples: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Take in `samples`, [rows, width], and return their deviations from the mean.

        They count from the next `merge`. With `weights`, [rows, 1], a sample is expected to be its
        weight times the mean.
        """
        gaps: np.ndarray = samples - (self.mean if weights is None else weights * self.mean)
        self._new[0] += len(samples)
        self._new[1] += len(samples) if weights is None else weights.sum()
        self._new[2:] += [np.einsum("ij->j", x) for x in (gaps, np.abs(gaps), gaps * gaps)]
        return gaps

    def merge(self) -> None:
        """Update the mean and scale with what all processes have added since the last call."""
        self._sums, self._new = self._sums + self._cluster.sum(self._new), 0 * self._new
        weight, gaps = self._sums[1:3]
        self.mean = self.mean + gaps / np.where(weight > 0, weight, np.inf)
        self._sums[2] = 0

    @property
    def spread(self) -> np.ndarray:
        """Each column's measured scale. It is 0 if the column has varied only by rounding."""
        count, _, _, sizes, squares = self._sums
        spread = 2 * squares / np.where(sizes > 0, sizes, np.inf)
        if self._most_stds:
            spread = np.minimum(spread, self._most_stds * np.sqrt(squares / count.clip(min=1)))
        return np.where(spread > ROUNDING * np.abs(self.mean), spread, 0)

    @property
    def scale(self) -> np.ndarray:
        """What to divide each column by: its spread, or if it is constant its size, or else 1."""
        spread, size = self.spread, np.abs(self.mean)
        return np.where(spread > 0, spread, np.where(size > 0, size, 1)).clip(min=MIN_STD)

    def as_weights(self, share: float) -> list[np.ndarray]:
        """The count, `share` times the mean, and the log of the scale, as a network holds them."""
        arrays = self._sums[1, :1], share * self.mean, np.log(self.scale)
        return [x.astype(np.float32) for x in arrays]

    def get_state(self) -> State:
        return {"mean": self.mean, "sums": self._sums, "new": self._new, "known": self._has_centre}

    def set_state(self, state: State) -> None:
        self.mean, self._sums, self._new = (state[name].copy() for name in ("mean", "sums", "new"))
        self._has_centre = state["known"]


class RunningRange:
    """The least value and the range of each column of some data, pooled over training processes.

    It can stand in for a `RunningScale` of inputs. It maps each column to [0, 1], and so leaves a
    one-hot exactly as it is. It starts from a network's `count`, `low` and `log_range`.
    """

    def __init__(
        self, count: np.ndarray, low: np.ndarray, log_range: np.ndarray, cluster: Cluster
    ) -> None:
        self._cluster = cluster
        # The least values and the negated greatest, so that one minimum updates both.
        known = np.array([low, -low - np.exp(log_range)], float)
        self._ends = known if count.any() else np.full_like(known, np.inf)

    def centre_on(self, samples: np.ndarray) -> None:
        """Do nothing, since a range needs no first estimate."""

    def add(self, samples: np.ndarray) -> None:
        """Take in `samples`, [rows, width]."""
        if len(samples):
            self._ends = np.minimum(self._ends, [samples.min(0), -samples.max(0)])

    def merge(self) -> None:
        """Take in what the other processes have added."""
        ends = np.zeros((self._cluster.size, *self._ends.shape))
        ends[self._cluster.rank] = self._ends
        self._ends = self._cluster.sum(ends).min(0)

    def as_weights(self, share: float) -> list[np.ndarray]:
        """A count of 1 if there has been data, the least values, and the logs of the ranges."""
        has_data = np.isfinite(self._ends).all()
        low, negated_high = self._ends if has_data else np.zeros_like(self._ends)
        width = -negated_high - low
        width = np.where(width > ROUNDING * np.abs(low), width, np.where(low, np.abs(low), 1))
        return [
            np.asarray(x, np.float32) for x in ([has_data], low, np.log(width.clip(min=MIN_STD)))
        ]

    def get_state(self) -> State:
        return {"ends": self._ends}

    def set_state(self, state: State) -> None:
        self._ends = state["ends"].copy()


class Scales:
    """The running means and scales of what the networks of a `model` normalise.

    Each normalised input has its own. Normalised outputs are taken for values, and share those of
    the returns. Their mean is the constant value at which the mean TD error is zero, and their
    scale is that of those TD errors. With `by_range`, it keeps only the inputs' ranges instead.
    """

    def __init__(self, model: Model, cluster: Cluster, by_range: bool = False) -> None:
        self._model, self._cluster, weights = model.model_spec, cluster, model.get_weights()
        self._running: dict[str, Any] = {}
        self._inputs: dict[str, tuple[str, int]] = {}  # each input's name and width
        self._places: dict[str, tuple[str, float, int]] = {}  # by the prefix of three weights
        for prefix, part in self._model.parts.items():
            network = part.network
            for name in network.normalised_inputs if by_range else network.normalised:
                width, key, share = network.statistics_width(name), RETURNS, 1.0
                if name in network.normalised_inputs:
                    self._inputs[key := f"{name} {width}"] = name, width
                elif not prefix.startswith(SUB):  # a team's value is the sum of its agents'
                    share = 1 / max(self._model.team_size, 1)
                self._places[place := f"{prefix}{STATISTICS}/{name}"] = key, share, width
                running: Any
                if key == RETURNS:  # measured afresh under `init`, which reorders no actions
                    running = RunningScale(
                        np.zeros(1), np.zeros(1), np.zeros(1), cluster, MOST_RETURN_STDS
                    )
                else:
                    count, mean, log_scale = (weights[f"{place}/{kind}"] for kind in KINDS)
                    running = (RunningRange if by_range else RunningScale)(
                        count, mean, log_scale, cluster
                    )
                self._running.setdefault(key, running)

    def __bool__(self) -> bool:
        return bool(self._running)

    @property
    def return_scale(self) -> float | None:
        """The scale of the returns, or None if no output is normalised."""
        return float(self._running[RETURNS].scale[0]) if RETURNS in self._running else None

    def blinding(self) -> Weights:
        """Weights with which a network reads as zero each input that has not yet been measured."""
        return {
            f"{place}/log_deviation": np.full(width, -np.log(MIN_STD), np.float32)
            for place, (key, share, width) in self._places.items()
            if key in self._inputs and not self._running[key].as_weights(share)[0].any()
        }

    def add_inputs(self, batches: Iterable[Batch]) -> None:
        """Take in `batches` of network inputs. Every process must call this at the same point."""
        for index, inputs in enumerate(batches):
            for key, (name, width) in self._inputs.items():
                samples = samples_of(self._model, name, inputs, width)
                if not index:
                    self._running[key].centre_on(samples)
                self._running[key].add(samples)

    def add_rewards(self, rewards: np.ndarray, discounts: np.ndarray) -> bool:
        """Take in a batch's rewards and discounts, and say whether any is far out of scale.

        All processes get the same answer.
        """
        if (running := self._running.get(RETURNS)) is None:
            return False
        weights = 1 - discounts[:, None].astype(float)
        running.centre_on(rewards[:, None], weights.sum())
        errors = running.add(rewards[:, None], weights)
        limit = OUTLIER * (running.spread[0] + ROUNDING * abs(running.mean[0]))
        return bool(self._cluster.sum(np.array([int(np.abs(errors).max() > limit)]))[0])

    def merge(self) -> Weights:
        """Update the means and scales with all that was added, and return them as named weights."""
        for running in self._running.values():
            running.merge()
        return {
            f"{place}/{kind}": x if kind == "count" else np.resize(x, width)
            for place, (key, share, width) in self._places.items()
            for kind, x in zip(KINDS, self._running[key].as_weights(share), strict=True)
        }

    def get_state(self) -> State:
        return {key: running.get_state() for key, running in self._running.items()}

    def set_state(self, state: State) -> None:
        for key, running in self._running.items():
            running.set_state(state[key])
