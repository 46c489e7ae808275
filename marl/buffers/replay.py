"""A replay buffer of independent transitions, with uniform or prioritized sampling."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marl.buffers.sampling import Priorities, PrioritizedSampler, UniformSampler
from marl.buffers.storage import Ring
from marl.core.interfaces import State

Seed = int | np.random.Generator | None


class Sample(NamedTuple):
    """A batch of transitions from a replay buffer, with their ids and importance weights."""

    rows: dict[str, Any]
    """The sampled transitions, as columns of [size, ...] by name."""
    keys: np.ndarray
    """Each row's key, to pass to `update_priorities`. [size]."""
    weights: np.ndarray
    """Importance weights, of which the batch's largest is 1. [size]."""


class SampledRing:
    """The base class of replay buffers, which samples transitions uniformly or by priority.

    It keeps them in a ring buffer, where the newest overwrite the oldest.
    """

    def __init__(
        self,
        capacity: int,
        *,
        priorities: Priorities | None = None,
        seed: Seed = None,
        expected: int | None = None,
    ) -> None:
        self._ring = Ring(capacity, expected)
        self._sampler = (
            PrioritizedSampler(capacity, priorities) if priorities else UniformSampler(capacity)
        )
        self._rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        """The number of transitions that can be sampled."""
        return self._sampler.count

    @property
    def nbytes(self) -> int:
        """The bytes of memory that the buffer has allocated."""
        return self._ring.nbytes + self._sampler.nbytes

    def sample(self, size: int, *, beta: float = 1.0) -> Sample:
        """Sample `size` transitions with replacement.

        `beta` is the exponent of prioritized replay's importance weights: 0 leaves the sampling
        bias uncorrected, and 1 corrects it fully. With uniform sampling, all weights are 1.
        """
        if size < 1 or not 0 <= beta <= 1:
            raise ValueError(f"need a size of at least 1 and beta in [0, 1], got {size}, {beta}")
        if not len(self):
            raise ValueError("the buffer holds no transition to sample")
        slots, weights = self._sampler.sample(size, len(self._ring), beta, self._rng)
        keys = self._ring.keys_of(slots)
        return Sample(self._gather(keys), keys, weights)

    def _gather(self, keys: np.ndarray) -> dict[str, Any]:
        return {name: self._ring.read(name, keys) for name in self._ring.columns}

    def update_priorities(self, keys: ArrayLike, errors: ArrayLike) -> None:
        """Set the priorities of sampled transitions from their `errors`, such as TD errors.

        `keys` are the transitions' ids, as `sample` returned them, with one error for each.
        Transitions that have been overwritten since they were sampled are left alone.
        """
        keys, errors = np.asarray(keys, np.int64), np.asarray(errors, np.float64)
        if keys.shape != errors.shape:
            raise ValueError(f"got keys of shape {keys.shape} and errors of shape {errors.shape}")
        if not np.isfinite(errors).all():
            raise ValueError("an error is NaN or infinite, so no priority was changed")
        held = self._ring.holds(keys)
        self._sampler.update(keys[held] % self._ring.capacity, errors[held])

    def get_state(self) -> State:
        """The buffer's whole state, for a checkpoint. Its arrays are not copies."""
        return {
            "ring": self._ring.get_state(),
            "sampler": self._sampler.get_state(),
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        """Restore what `get_state` returned."""
        self._ring.set_state(state["ring"])
        self._sampler.set_state(state["sampler"])
        self._rng.bit_generator.state = state["rng"]


class ReplayBuffer(SampledRing):
    """A replay buffer of independent transitions, each a set of named arrays such as `reward`.

    It keeps as many of the newest as the constructor's `capacity`, and samples uniformly unless the
    constructor is given `priorities`. The first `add` fixes the arrays' names, shapes and types.
    """

    def add(self, **columns: ArrayLike) -> np.ndarray:
        """Store a batch of transitions, and return their ids, which `update_priorities` takes.

        Each keyword is an array with one row per transition, as in `add(action=a, reward=r)`.
        """
        keys = self._ring.write(self._ring.check(columns))
        self._sampler.mark(keys[-self._ring.capacity :] % self._ring.capacity, True)
        return keys
