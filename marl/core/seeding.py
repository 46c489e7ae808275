"""Seeds the global random generators from the run's seed, so that a user's code is reproducible.

marl's own code is passed a generator, but a user's may call `np.random`, `random`, or the random
functions of PyTorch or TensorFlow.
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
    """Return a context in which any random sampling inside `network` is reproducible.

    It seeds PyTorch's or TensorFlow's generator with a number from Python's `random`. It does
    nothing if the network never samples, or if marl has not currently seeded `random` itself.
    """
    if network.may_sample and _IS_SEEDED.get():
        return network.cluster.seeded(random.getrandbits(32))
    return nullcontext()


@contextmanager
def seeded_update(model: Any, is_capturable: bool, seed: int, updates: int) -> Iterator[None]:
    """Seed the global generators for one gradient update, so that a resumed run reproduces it.

    The seed is derived from the run's `seed`, the process's rank and the number of `updates` so
    far. Seeding is skipped when nothing needs it: `model` never samples, and `is_capturable` is
    True, meaning that the networks and the loss are marked as using no global generator.
    """
    if is_capturable and not model.may_sample:
        yield
        return
    seed = hash((seed, model.cluster.rank, updates)) % 2**32
    with seeded_globals(seed), model.cluster.seeded(seed):
        yield


class CallSeeds:
    """Makes a user's code reproducible by seeding `random` and `np.random` for each call to it.

    The seeds are derived from the run's own generator without advancing it, so seeding does not
    change the run's other random numbers. A user's copy of a built-in algorithm therefore matches
    the original. Built-in code needs no seeding: pass `is_users=False` to turn it off.
    """

    def __init__(self, is_users: bool) -> None:
        self._is_users = is_users
        self._latest = self._repeats = 0  # a state, and the calls since it last changed

    def seeded(self, rng: np.random.Generator) -> AbstractContextManager[None]:
        """A context for one call of a user's code, with the global generators seeded from `rng`.

        `rng` is not advanced. For built-in code, the context does nothing.
        """
        if not self._is_users:
            return nullcontext()
        state = hash(rng.bit_generator.state["state"]["state"])
        self._repeats, self._latest = self._repeats + 1 if state == self._latest else 0, state
        return seeded_globals(hash((state, self._repeats)) % 2**32)

    def get_state(self) -> State:
        return {"call_seeds": [self._latest, self._repeats]}

    def set_state(self, state: State) -> None:
        self._latest, self._repeats = state.get("call_seeds", (0, 0))  # format 4 added them
