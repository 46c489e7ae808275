"""Running centres and scales, with which learning from replay does not depend on a game's units.

The scale of a quantity is 2 Σd² / Σ|d|, where d is a sample's deviation from the running mean. For
a Gaussian that is 2.5 standard deviations. For a quantity with two values it is the gap between
them, however rare one is. So one-hot inputs and sparse rewards keep their size, where dividing by
a standard deviation would magnify them, and by a factor that changed as the agents improved.
"""

import numpy as np

from marl.algorithms.moments import KINDS, MIN_STD, ROUNDING, samples_of
from marl.core.batches import Batch
from marl.core.interfaces import Cluster, Model, State
from marl.core.models import SUB
from marl.core.specs import Weights
from marl.system.jit import jit

RETURNS, REWARDS = "returns", "rewards"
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

    def add(self, samples: np.ndarray, weights: np.ndarray | None = None) -> float:
        """Take in `samples`, [rows, width], and return their largest deviation from the mean.

        They count from the next `merge`. With `weights`, [rows], a sample is expected to be its
        weight times the mean.
        """
        weights = np.ones(len(samples)) if weights is None else weights
        return _accumulate(self._new, np.ascontiguousarray(samples, float), weights, self.mean)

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


@jit
def _accumulate(
    sums: np.ndarray, samples: np.ndarray, weights: np.ndarray, mean: np.ndarray
) -> float:
    """Add each sample's 1, weight, d, |d| and d² to `sums`, and return the largest |d|."""
    largest = 0.0
    for row in range(len(samples)):
        for column in range(len(mean)):
            gap = samples[row, column] - weights[row] * mean[column]
            for index, term in enumerate((1.0, weights[row], gap, abs(gap), gap * gap)):
                sums[index, column] += term
            largest = max(largest, abs(gap))
    return largest


class Scales:
    """The running means and scales of what the networks of a `model` normalise.

    Each normalised input has its own. Normalised outputs are taken for values, and share those of
    the returns. Their mean is the constant value at which the mean TD error is zero, and their
    scale, `of_returns`, is that of those TD errors. Where episodes terminate that can be far more
    than `of_rewards`, the scale of one step's rewards. Both are None if no output is normalised.
    """

    def __init__(self, model: Model, cluster: Cluster) -> None:
        self._model, self._cluster, weights = model.model_spec, cluster, model.get_weights()
        self._running: dict[str, RunningScale] = {}
        self._inputs: dict[str, tuple[str, int]] = {}  # each input's name and width
        self._places: dict[str, tuple[str, float, int]] = {}  # by the prefix of three weights
        for place, (name, width, is_input) in self._model.normalised.items():
            if is_input:
                count, mean, log_scale = (weights[f"{place}/{kind}"] for kind in KINDS)
                key = f"{name} {width}"
                self._inputs[key], self._places[place] = (name, width), (key, 1.0, width)
                self._running.setdefault(key, RunningScale(count, mean, log_scale, cluster))
                continue
            # A team's value is the sum of its agents'.
            share = 1 if place.startswith(SUB) else 1 / max(self._model.team_size, 1)
            self._places[place] = RETURNS, share, width
            for key in (RETURNS, REWARDS):  # measured afresh under `init`
                zero = np.zeros(1)
                self._running[key] = RunningScale(zero, zero, zero, cluster, MOST_RETURN_STDS)
        self._read_scales()

    def __bool__(self) -> bool:
        return bool(self._running)

    def _read_scales(self) -> None:
        self.of_returns, self.of_rewards = (
            float(self._running[key].scale[0]) if key in self._running else None
            for key in (RETURNS, REWARDS)
        )
        if returns := self._running.get(RETURNS):
            self._outlier = OUTLIER * (returns.spread[0] + ROUNDING * abs(returns.mean[0]))

    def add_inputs(self, inputs: Batch) -> None:
        """Take in a batch of network `inputs`. Every process must call this at the same point."""
        for key, (name, width) in self._inputs.items():
            samples = samples_of(self._model, name, inputs, width)
            self._running[key].centre_on(samples)
            self._running[key].add(samples)

    def add_rewards(self, rewards: np.ndarray, discounts: np.ndarray, firsts: np.ndarray) -> bool:
        """Take in a batch's rewards and discounts, and say whether any is far out of scale.

        `rewards` may be sums over several steps, and `firsts` are the rewards of their first steps.
        All processes get the same answer.
        """
        if (running := self._running.get(RETURNS)) is None:
            return False
        samples, weights = rewards[:, None].astype(float), 1 - discounts.astype(float)
        self._running[REWARDS].centre_on(firsts[:, None])
        self._running[REWARDS].add(firsts[:, None])
        running.centre_on(samples, weights.sum())
        has_outlier = running.add(samples, weights) > self._outlier
        return bool(self._cluster.sum(np.array([int(has_outlier)]))[0])

    def merge(self) -> Weights:
        """Update the means and scales with all that was added, and return them as named weights."""
        for running in self._running.values():
            running.merge()
        self._read_scales()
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
        self._read_scales()
