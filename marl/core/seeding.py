"""Makes the random numbers that a user's code takes from global generators follow the run's seed.

Built-in code is handed a generator. A user's may call `np.random`, `random` or its framework.
"""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from marl.core.interfaces import State

_IS_SEEDED = ContextVar("whether the global generators are seeded", default=False)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed Python's and numpy's global generators inside the block, and restore them after it."""
    python_state, token = random.getstate(), _IS_SEEDED.set(True)
    numpy_state: Any = np.random.get_state(legacy=False)  # noqa: NPY002
    try:
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        yield
    finally:
        _IS_SEEDED.reset(token)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def seeded_from_globals(network: Any) -> AbstractContextManager[None]:
    """A block that seeds the framework of a backend's `network` or model from Python's generator.

    It does nothing outside `seeded_globals`, or if the network never samples.
    """
    if network.may_sample and _IS_SEEDED.get():
        return network.cluster.seeded(random.getrandbits(32))
    return nullcontext()


@contextmanager
def seeded_update(model: Any, is_capturable: bool, seed: int, updates: int) -> Iterator[None]:
    """Seed the global generators for one gradient update, so that it repeats after a resume.

    The seed depends on `seed`, the process's rank and the number of `updates` so far. An update
    that cannot sample is not seeded.
    """
    if is_capturable and not model.may_sample:
        yield
        return
    seed = hash((seed, model.cluster.rank, updates)) % 2**32
    with seeded_globals(seed), model.cluster.seeded(seed):
        yield


class CallSeeds:
    """Seeds the global generators for each call of a user's code. Does nothing unless `is_users`.

    A seed comes from the state of the generator that the call is given. That generator is not
    advanced, so a user's copy of a built-in algorithm gives the built-in one's result.
    """

    def __init__(self, is_users: bool) -> None:
        self._is_users = is_users
        self._latest = self._repeats = 0  # a state, and the calls since it last changed

    def seeded(self, rng: np.random.Generator) -> AbstractContextManager[None]:
        """A block for one call, in which the global generators are seeded from `rng`'s state."""
        if not self._is_users:
            return nullcontext()
        state = hash(rng.bit_generator.state["state"]["state"])
        self._repeats, self._latest = self._repeats + 1 if state == self._latest else 0, state
        return seeded_globals(hash((state, self._repeats)) % 2**32)

    def get_state(self) -> State:
        return {"call_seeds": [self._latest, self._repeats]}

    def set_state(self, state: State) -> None:
        self._latest, self._repeats = state.get("call_seeds", (0, 0))  # format 4 added them
