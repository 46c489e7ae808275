"""Discrete, MultiDiscrete and Box action spaces, and the encoding of their actions as vectors.

A policy chooses an *action*: an index (Discrete), several indices (MultiDiscrete), or reals in
which -1 and 1 stand for the bounds (Box). That action's *vector* is, respectively, a one-hot,
concatenated one-hots, or the reals rescaled to the Box's own range. A mean action is the mean of
several agents' vectors.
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
    """A team's Gymnasium action space as plain data, with methods that encode its actions.

    A policy chooses an *action*: an index from 0 (Discrete), several indices (MultiDiscrete), or
    reals in which -1 and 1 stand for the bounds (Box). That action's *vector* is, respectively, a
    one-hot, concatenated one-hots, or the reals rescaled to the Box's own range.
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
        """The length of an encoded action: of its concatenated one-hots, or a Box's size."""
        return sum(self.sizes) or len(self.low)

    @property
    def is_whole(self) -> bool:
        """Whether the environment takes integer actions: discrete ones, or a Box of integers."""
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def choices(self) -> list[slice]:
        """The slice that each discrete component takes in concatenated one-hots or an action mask.

        For MultiDiscrete([2, 3]) they are 0:2 and 2:5. A Discrete space has one, and a Box none.
        """
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.sizes)])]

    @cached_property
    def bounds(self) -> np.ndarray:
        """A Box's lower and upper bounds as [2, action dimensions], infinite where it has none."""
        ends = np.array([self.low, self.high], float)
        return np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and half-width of a Box, which map a policy's action in [-1, 1] to its range.

        The environment's value is centre + half-width × action. A missing bound is taken as -1 or
        1, but at least 2 from the other bound.
        """
        low, high = self.bounds  # a missing bound becomes ±1, but at least 2 from the other bound
        low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
        high = np.where(np.isfinite(high), high, np.maximum(low + 2, 1))
        return low / 2 + high / 2, high / 2 - low / 2

    def vectors(self, actions: np.ndarray) -> np.ndarray:
        """Encode a policy's actions as vectors that can be averaged. [N, ...] -> [N, width].

        Discrete actions become one-hots. Continuous ones are rescaled from [-1, 1] to the Box's
        bounds and clipped, and rounded if it holds integers.
        """
        if self.kind == "Box":
            centre, reach = self.scaling
            values = (centre + reach * actions).clip(*self.bounds)
            return values.round() if self.is_whole else values
        hot = np.zeros((len(actions), self.width))
        np.put_along_axis(hot, self._columns(actions), 1, axis=1)
        return hot

    def for_environment(self, vector: np.ndarray) -> Any:
        """Convert encoded actions to what the environment's `step` takes.

        `vector`, [..., width], holds one-hots or values within a Box's own range. The result is
        [..., *shape], with the shape and type of the Gymnasium space.
        """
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
        """Sample a uniformly random action for each of `rows` agents. A Box's are in [-1, 1].

        `legal` is an action mask of [rows, width], or None if every action is legal.
        """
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
    """What is needed to rescale encoded actions so that a Box's bounds become -1 and 1.

    Each field has one entry per element of the action vector: its bounds, their centre, and half
    the distance between them (`reach`). Elements of one-hots get entries that leave them unchanged.
    """

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    reach: np.ndarray

    def scale(self, vectors: np.ndarray) -> np.ndarray:
        """Rescale action vectors so that a Box's bounds become -1 and 1. The shape is unchanged.

        Values are first clipped to the bounds. This matters for the zeros that stand for "no
        action", which may lie outside them.
        """
        return ((vectors.clip(self.low, self.high) - self.centre) / self.reach).astype(np.float32)


@cache
def units_of(spaces: tuple[ActionSpace, ...], width: int) -> Units:
    """The bounds, centres and half-widths that rescale encoded actions of `spaces` to [-1, 1].

    They are for a vector that concatenates one action from each space, cut to its first `width`
    elements. One-hot elements are left unscaled.
    """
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
    """Sample an index in proportion to each row of `weights`, [N, A], into `sampled`, [N].

    It uses inverse transform sampling, with one of `uniforms`, in [0, 1), for each row. It is a
    compiled loop because numpy takes five times as long when A is small.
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
