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

from marl.core.small_arrays import every, some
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
        """The length of an action when it is written as a vector.

        That is the number of actions for Discrete (a one-hot), the total number of options for
        MultiDiscrete (concatenated one-hots), and the number of dimensions for Box.
        """
        return sum(self.sizes) or len(self.low)

    @property
    def is_whole(self) -> bool:
        """Whether the environment takes integer actions: discrete ones, or a Box of integers."""
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def choices(self) -> list[slice]:
        """The slices that split a vector over all discrete options by action component.

        Such a vector may be an action mask or concatenated one-hots. For MultiDiscrete([2, 3]) the
        slices are 0:2 and 2:5. A Discrete space has one slice, and a Box has none.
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

        The environment gets centre + half-width × action. An infinite lower or upper bound is
        replaced by -1 or 1, and moved outwards if needed to make the range at least 2 wide.
        """
        low, high = self.bounds  # a missing bound becomes ±1, but at least 2 from the other bound
        low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
        high = np.where(np.isfinite(high), high, np.maximum(low + 2, 1))
        return low / 2 + high / 2, high / 2 - low / 2

    def vectors(self, actions: np.ndarray) -> np.ndarray:
        """Convert a policy's actions to vectors that can be averaged, as [agents, vector length].

        Discrete actions become one-hots. Continuous ones are rescaled from [-1, 1] to the Box's
        bounds and clipped. They are also rounded if the Box holds integers.
        """
        if self.kind == "Box":
            centre, reach = self.scaling
            values = (centre + reach * actions).clip(*self.bounds)
            return values.round() if self.is_whole else values
        hot = np.zeros((len(actions), self.width))
        np.put_along_axis(hot, self._columns(actions), 1, axis=1)
        return hot

    def for_environment(self, vector: np.ndarray) -> Any:
        """Convert actions from vector form to the form that the environment's `step` takes.

        The last axis of `vector` holds one action: one-hots if it is discrete, and values in the
        Box's range if it is continuous. In the result, each action has the Gymnasium space's shape
        and type. Any leading axes are kept.
        """
        if self.kind == "Box":
            values = vector[..., : self.width].astype(float).clip(*self.bounds)
        else:
            chosen = [vector[..., choice].argmax(axis=-1) for choice in self.choices]
            values = np.stack(chosen, axis=-1) + self.starts
        return values.astype(self.dtype).reshape((*vector.shape[:-1], *self.shape))

    def allows(self, actions: np.ndarray, rows: int, legal: np.ndarray | None) -> bool:
        """Whether `actions` holds one valid action for each agent. `rows` is the number of agents.

        `legal` is an action mask, [agents, discrete options], or None if every action is legal.
        """
        if self.kind == "Box":
            is_real = actions.shape == (rows, self.width) and actions.dtype.kind in "iuf"
            return is_real and bool(np.isfinite(actions).all())
        shape = (rows,) if self.kind == "Discrete" else (rows, len(self.sizes))
        if actions.shape != shape or actions.dtype.kind not in "iu":
            return False
        if some(actions.astype(np.uint64) >= self._limits):  # negatives wrap around
            return False
        if legal is None or every(legal):
            return True
        return bool(np.take_along_axis(legal, self._columns(actions), 1).all())

    def random(self, rows: int, legal: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        """Sample a uniformly random legal action for each agent. Continuous actions are in [-1, 1].

        `rows` is the number of agents. `legal` is an action mask, [agents, discrete options], or
        None if every action is legal.
        """
        if self.kind == "Box":
            return rng.uniform(-1, 1, (rows, self.width))
        sampled = [
            rng.integers(size, size=rows) if legal is None else sample(legal[:, choice], rng)
            for size, choice in zip(self.sizes, self.choices, strict=True)
        ]
        return sampled[0] if self.kind == "Discrete" else np.stack(sampled, axis=1)

    @cached_property
    def _limits(self) -> np.ndarray:
        return np.array(self.sizes, np.uint64)

    def _columns(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(len(actions), -1).astype(np.int64) + [c.start for c in self.choices]


class Units(NamedTuple):
    """A scaler that normalises continuous actions from the environment's range to [-1, 1].

    Each field has one entry per element of an action vector: `low` and `high` are the bounds,
    `centre` is their midpoint, and `reach` is half the distance between them. Elements that belong
    to a discrete action's one-hot are left unchanged.
    """

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    reach: np.ndarray

    def scale(self, vectors: np.ndarray) -> np.ndarray:
        """Normalise continuous actions from the environment's range to [-1, 1].

        Values are first clipped to that range, because an absent action is given as zeros, which
        may lie outside it. The result has the same shape as `vectors`.
        """
        return ((vectors.clip(self.low, self.high) - self.centre) / self.reach).astype(np.float32)


@cache
def units_of(spaces: tuple[ActionSpace, ...], width: int) -> Units:
    """Build the scaler that normalises continuous actions from their spaces' ranges to [-1, 1].

    It applies to a vector that concatenates one action from each of `spaces`, and `width` is how
    many of that vector's leading elements it covers. Discrete actions, which appear in the vector
    as one-hots, are left unchanged.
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
    """Sample one action index per row of `weights`, with probability proportional to its weight.

    `weights` is [agents, actions], and its rows need not sum to 1. The result is [agents].
    """
    weights = np.asfortranarray(weights, np.promote_types(weights.dtype, np.float32))
    sampled = np.zeros(len(weights), np.int64)
    _invert_cumulative(weights, rng.random(len(weights)), sampled)
    return sampled


@jit
def _invert_cumulative(weights: np.ndarray, uniforms: np.ndarray, sampled: np.ndarray) -> None:
    """Sample one action index per row of `weights`, by inverse transform sampling.

    `weights` holds unnormalised probabilities, [agents, actions], and `uniforms` a random number in
    [0, 1) for each row. The indices are written into `sampled`. This is a compiled loop because
    numpy takes five times as long when there are few actions.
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
