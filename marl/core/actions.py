"""The three kinds of action, and the two forms that an action takes.

A policy's *action* is an index (Discrete), a row of indices (MultiDiscrete), or a row of reals in
which -1 and 1 stand for the bounds (Box). Its *vector* is one-hot, a one-hot for each choice, or
the values in the Box's units. Mean actions are means of vectors.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from marl.system.jit import jit

Kind = Literal["Discrete", "MultiDiscrete", "Box"]
LOG_ROOT_TAU = math.log(math.tau) / 2  # in the density of a normal distribution
LOG_SCALES = (-5.0, 2.0)  # the range to which a squashed Gaussian's log_scales are clipped


@dataclass(frozen=True, kw_only=True)
class ActionSpace:
    """A team's Gymnasium action space, as plain data.

    An *action* is what a policy chooses: an index from 0, a row of indices, or for a Box a row in
    which -1 and 1 stand for the bounds. Its *vector* is one-hot, several one-hots, or the values in
    the Box's units.
    """

    kind: Kind = "Discrete"
    sizes: tuple[int, ...] = ()  # the number of options in each discrete choice
    starts: tuple[int, ...] = ()  # the environment's number for each choice's first option
    low: tuple[float | None, ...] = ()  # of a Box; None where it has no bound
    high: tuple[float | None, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: str = "int64"

    @property
    def width(self) -> int:
        """The length of an action vector: the total of all choices' options, or a Box's size."""
        return sum(self.sizes) or len(self.low)

    @property
    def is_whole(self) -> bool:
        """Whether the environment takes integer actions: discrete ones, or a Box of integers."""
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def choices(self) -> list[slice]:
        """The columns that each discrete choice takes in a vector or a mask."""
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.sizes)])]

    @cached_property
    def bounds(self) -> np.ndarray:
        """A Box's lower and upper bounds as [2, width], infinite where it is unbounded."""
        ends = np.array([self.low, self.high], float)
        return np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and half-width by which a Box's value is centre + half-width × action."""
        low, high = self.bounds  # a missing bound becomes ±1, but at least 2 from the other bound
        low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
        high = np.where(np.isfinite(high), high, np.maximum(low + 2, 1))
        return low / 2 + high / 2, high / 2 - low / 2

    def vectors(self, actions: np.ndarray) -> np.ndarray:
        """Encode actions as one-hots, or in a Box's units. [rows, ...] -> [rows, width]."""
        if self.kind == "Box":
            centre, reach = self.scaling
            values = (centre + reach * actions).clip(*self.bounds)
            return values.round() if self.is_whole else values
        hot = np.zeros((len(actions), self.width))
        np.put_along_axis(hot, self._columns(actions), 1, axis=1)
        return hot

    def for_environment(self, vector: np.ndarray) -> Any:
        """Convert action vectors to the environment's actions. [..., width] -> [..., *shape]."""
        if self.kind == "Box":
            values = vector[..., : self.width].astype(float).clip(*self.bounds)
        else:
            chosen = [vector[..., choice].argmax(axis=-1) for choice in self.choices]
            values = np.stack(chosen, axis=-1) + self.starts
        return values.astype(self.dtype).reshape((*vector.shape[:-1], *self.shape))

    def allows(self, actions: np.ndarray, rows: int, legal: np.ndarray | None) -> bool:
        """Whether `actions` holds one valid action for each of `rows` agents.

        `legal` is an action mask of [rows, width], or None if every action is legal.
        """
        if self.kind == "Box":
            is_real = actions.shape == (rows, self.width) and actions.dtype.kind in "iuf"
            return is_real and bool(np.isfinite(actions).all())
        shape = (rows,) if self.kind == "Discrete" else (rows, len(self.sizes))
        if actions.shape != shape or actions.dtype.kind not in "iu":
            return False
        if np.count_nonzero(actions.astype(np.uint64) >= self.sizes):  # negatives wrap around
            return False
        if legal is None or legal.all():
            return True
        return bool(np.take_along_axis(legal, self._columns(actions), 1).all())

    def random(self, rows: int, legal: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        """Sample `rows` actions uniformly, among those that the mask `legal` allows if given."""
        if self.kind == "Box":
            return rng.uniform(-1, 1, (rows, self.width))
        sampled = [
            rng.integers(size, size=rows) if legal is None else sample(legal[:, choice], rng)
            for size, choice in zip(self.sizes, self.choices, strict=True)
        ]
        return sampled[0] if self.kind == "Discrete" else np.stack(sampled, axis=1)

    def _columns(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(len(actions), -1).astype(np.int64) + [c.start for c in self.choices]


class Units(NamedTuple):
    """The bounds, centre and half-width (`reach`) of each column of an action vector.

    They map a Box's bounds to -1 and 1, and leave one-hot columns unchanged.
    """

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    reach: np.ndarray

    def scale(self, vectors: np.ndarray) -> np.ndarray:
        """Rescale action vectors so that a Box's bounds become -1 and 1. [..., width] in and out.

        Values are clipped first, so zeros that stand for no action become the nearest point in
        bounds.
        """
        return ((vectors.clip(self.low, self.high) - self.centre) / self.reach).astype(np.float32)


@cache
def units_of(spaces: tuple[ActionSpace, ...], width: int) -> Units:
    """The `Units` of the first `width` columns of the concatenated action vectors of `spaces`."""
    columns = [
        np.vstack([space.bounds, *space.scaling])
        if space.kind == "Box"
        else np.tile([[-np.inf], [np.inf], [0], [1]], space.width)
        for space in spaces
    ]
    low, high, centre, reach = np.hstack(columns)[:, :width]
    return Units(low, high, centre, np.where(reach > 0, reach, 1))


def sample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample a column index for each row, in proportion to the row's `weights`. [N, A] -> [N]."""
    weights = np.asfortranarray(weights, np.promote_types(weights.dtype, np.float32))
    sampled = np.zeros(len(weights), np.int64)
    _invert_cumulative(weights, rng.random(len(weights)), sampled)
    return sampled


@jit
def _invert_cumulative(weights: np.ndarray, uniforms: np.ndarray, sampled: np.ndarray) -> None:
    """Fill `sampled`, [N], by inverting the cumulative sum of each row of `weights` at `uniforms`.

    Along so short an axis, numpy takes five times as long.
    """
    running = np.empty(weights.shape[1], weights.dtype)
    for row in range(len(weights)):
        running[0] = weights[row, 0]
        for column in range(1, len(running)):
            running[column] = running[column - 1] + weights[row, column]
        threshold, passed = uniforms[row] * running[-1], 0
        for column in range(len(running)):
            passed += running[column] <= threshold
        sampled[row] = passed if passed < len(running) else 0
