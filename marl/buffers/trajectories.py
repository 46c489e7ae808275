"""A replay buffer that stores each observation once, linked to the same agent's next one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from marl.buffers.replay import SampledRing, Seed
from marl.buffers.sampling import Priorities
from marl.buffers.storage import AgentTable
from marl.core.interfaces import State
from marl.core.small_arrays import some
from marl.system.jit import jit

NONE = -1
_BOOKKEEPING = ("action", "reward", "terminated", "previous", "following")


class TrajectoryReplay(SampledRing):
    """A replay buffer that stores each agent's trajectory, and samples n-step transitions from it.

    A sample holds `action`, `reward` (the n-step return), `discount`, and two dicts of network
    inputs such as "observation": `now` from before the n steps, and `next` from after them. Each
    input is [batch, history, ...], where `history` is the number of recent steps included, oldest
    first. Early in an episode, its first step is repeated as padding, and the mask "present" is
    False there.

    A step can be sampled once the agent has died or its next observation has arrived, and until any
    step of its history is overwritten. The final observation of a truncated episode takes the space
    of one more step.
    """

    def __init__(
        self,
        capacity: int,
        *,
        gamma: float,
        n_step: int = 1,
        history: int = 1,
        priorities: Priorities | None = None,
        seed: Seed = None,
        expected: int | None = None,
        reward_type: DTypeLike = np.float32,
    ) -> None:
        if n_step < 1 or history < 1 or not 0 <= gamma <= 1:
            raise ValueError("n_step and history must be at least 1, and gamma from 0 to 1")
        super().__init__(capacity, priorities=priorities, seed=seed, expected=expected)
        self._gamma, self._n_step, self._history = gamma, n_step, history
        self._reward_type = reward_type
        self._latest = AgentTable(np.array(NONE))

    def add(
        self,
        agents: ArrayLike,
        frames: Mapping[str, ArrayLike],
        *,
        action: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike,
    ) -> None:
        """Store one step for each of `agents`: what it saw, did and earned, and whether it died.

        Every argument has one row per agent. `frames` holds the network inputs by name, such as
        "observation". `agents` are small non-negative ids, unique across the parallel games, which
        link each step to the same agent's previous one. An agent may have several rows, in the
        order of time, so that several steps are stored at once.
        """
        agents, died = np.asarray(agents, np.int64), np.asarray(terminated, bool)
        keys = self._append(agents, frames, np.asarray(action), np.asarray(reward), died)
        if some(died):
            self._open(keys[died])

    def truncate(self, agents: ArrayLike, frames: Mapping[str, ArrayLike]) -> None:
        """End the episodes of `agents` at a time limit.

        `frames` holds their final network inputs by name, such as "observation", to bootstrap from.
        """
        agents = np.asarray(agents, np.int64)
        nothing = np.zeros(len(agents), np.int32)
        actions = self._ring.columns.get("action", nothing)
        blank = np.zeros((len(agents), *actions.shape[1:]), actions.dtype)
        self._append(agents, frames, blank, nothing, nothing > 0)
        self._latest[agents] = NONE

    def abandon(self, agents: ArrayLike) -> None:
        """End the episodes of `agents` without a final observation.

        The last step of each then has nothing to bootstrap from, and so is never sampled.
        """
        self._latest[np.asarray(agents, np.int64)] = NONE

    def _append(
        self,
        agents: np.ndarray,
        frames: Mapping[str, ArrayLike],
        action: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
    ) -> np.ndarray:
        ring = self._ring
        if len(agents) > ring.capacity:
            raise ValueError(f"a step of {len(agents)} agents exceeds the capacity {ring.capacity}")
        if taken := frames.keys() & {*_BOOKKEEPING, "present"}:
            raise ValueError(f"a frame column cannot be called {sorted(taken)}")
        previous = self._latest[agents]  # it also makes room for new agents
        is_real = action.ndim > 1 and action.dtype.kind == "f"
        step = (
            action.astype(np.float32 if is_real else np.int32),
            reward.astype(self._reward_type, copy=False),
            terminated,
            previous,  # twice as a stand-in, since `_link` sets both links
            previous,
        )
        rows = ring.check({**frames, **dict(zip(_BOOKKEEPING, step, strict=True))})
        if not len(agents):
            return agents
        self._close_oldest(len(agents))
        keys = ring.write(rows)
        links = self._latest.values, ring.columns["previous"], ring.columns["following"]
        self._open(_link(agents, keys, terminated, *links, ring.capacity))
        return keys

    def _close_oldest(self, count: int) -> None:
        """Stop sampling the oldest steps, which `count` new steps are about to overwrite.

        Later steps whose observation history includes one of them are no longer sampled either.
        """
        ring = self._ring
        keys = np.arange(ring.written - len(ring), ring.written + count - ring.capacity)
        for _ in range(self._history):
            if not len(keys):
                return
            self._sampler.mark(keys % ring.capacity, False)
            keys = ring.read("following", keys)
            keys = keys[keys != NONE]

    def _open(self, keys: np.ndarray) -> None:
        if self._history > 1 and len(keys):
            keys = keys[self._ring.holds(self._windows(keys)).all(axis=1)]
        self._sampler.mark(keys % self._ring.capacity, True)

    def _windows(self, keys: np.ndarray) -> np.ndarray:
        """Return the ids of the steps that make up the observation history of each step in `keys`.

        The result is [len(keys), history length]. Each row runs from oldest to newest, and ends
        with the step itself. Early in an episode, its first step is repeated as padding.
        """
        windows = np.empty((len(keys), self._history), np.int64)
        windows[:, -1] = keys
        for place in range(self._history - 2, -1, -1):
            previous = self._ring.read("previous", keys)
            keys = windows[:, place] = np.where(previous == NONE, keys, previous)
        return windows

    def _gather(self, keys: np.ndarray) -> dict[str, Any]:
        ring, steps = self._ring, (self._n_step, np.float32(self._gamma))
        links = (ring.columns[name] for name in ("following", "terminated", "reward"))
        reward, discount, last = _returns(keys, ring.capacity, *links, *steps)
        return {
            "now": self.frames(keys),
            "action": ring.read("action", keys),
            "reward": reward,
            "discount": discount,
            "next": self.frames(last),
        }

    @property
    def written(self) -> int:
        """The number of agent steps stored so far, which is also the id that the next one gets."""
        return self._ring.written

    @property
    def newest(self) -> np.ndarray:
        """An array with the id of each agent's latest stored step, or -1 if its episode is over."""
        return self._latest.values

    def read(self, name: str, keys: np.ndarray) -> np.ndarray:
        """Read the field `name` of the stored steps with the ids `keys`, as [len(keys), ...].

        `name` is a network input such as "observation", or "action", "reward", "terminated" or
        "following". The last is the id of the same agent's next step, or -1 if there is none.
        """
        return self._ring.read(name, keys)

    def frames(self, keys: np.ndarray) -> dict[str, np.ndarray]:
        """Return the network inputs, by name, of the stored steps whose ids are `keys`.

        An input such as "observation" is [len(keys), history, ...], where the history axis holds
        the agent's recent steps, oldest first. Early in an episode, its first step is repeated as
        padding, and the mask "present" is False there.
        """
        windows = self._windows(keys)
        present = np.ones(windows.shape, bool)
        if self._history > 1:
            present[:, :-1] = windows[:, :-1] != windows[:, 1:]
        slots, columns = windows % self._ring.capacity, self._ring.columns
        frames = {name: x.take(slots, 0) for name, x in columns.items() if name not in _BOOKKEEPING}
        return {"present": present} | frames

    def get_state(self) -> State:
        return super().get_state() | {"latest": self._latest.values}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._latest.values = state["latest"].copy()


class Trajectories(TrajectoryReplay):
    """Stores agents' trajectories to be read by their steps' ids, and never sampled.

    It holds a rollout, or the agents' own inputs inside a team's replay buffer. It skips the
    record of which steps may be sampled.
    """

    def _close_oldest(self, count: int) -> None:
        pass

    def _open(self, keys: np.ndarray) -> None:
        pass

    def get_state(self) -> State:
        return {"ring": self._ring.get_state(), "latest": self._latest.values}

    def set_state(self, state: State) -> None:
        self._ring.set_state(state["ring"])
        self._latest.values = state["latest"].copy()


@jit
def _link(
    agents: np.ndarray,
    keys: np.ndarray,
    terminated: np.ndarray,
    latest: np.ndarray,
    previous: np.ndarray,
    following: np.ndarray,
    capacity: int,
) -> np.ndarray:
    """Link the newest steps, whose ids are `keys`, to the earlier steps of the same `agents`.

    `latest` has the id of each agent's latest step, or -1 once it has `terminated`. `previous` and
    `following` are the ring buffer's links, indexed by id modulo its `capacity`. All three are
    updated. Returns the ids of the stored steps that have just gained a successor.
    """
    oldest, linked, count = max(0, keys[-1] + 1 - capacity), np.empty_like(keys), 0
    for row in range(len(keys)):
        key, before = keys[row], latest[agents[row]]
        previous[key % capacity], following[key % capacity] = before, NONE
        latest[agents[row]] = NONE if terminated[row] else key
        if before >= oldest:
            following[before % capacity], linked[count] = key, before
            count += 1
    return linked[:count]


@jit
def _returns(
    keys: np.ndarray,
    capacity: int,
    following: np.ndarray,
    terminated: np.ndarray,
    rewards: np.ndarray,
    n_step: int,
    gamma: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the n-step return from each of the stored steps with the ids `keys`.

    `following`, `terminated` and `rewards` are the ring buffer's arrays, indexed by id modulo its
    `capacity`. `following` holds the id of the same agent's next step, or -1. A return stops early
    at a death, at a time limit and at the agent's newest stored step.

    The result is the returns, the discounts of their bootstrap values (0 after a death), and the
    ids of the steps to bootstrap from.
    """
    returns, last = np.zeros(len(keys), rewards.dtype), keys.copy()
    discounts = np.ones(len(keys), np.float32)
    for _ in range(n_step):
        for row in range(len(keys)):
            slot = last[row] % capacity
            if following[slot] != NONE or terminated[slot]:
                returns[row] += discounts[row] * rewards[slot]
            if following[slot] != NONE:
                discounts[row] *= gamma
                last[row] = following[slot]
            if terminated[slot]:
                discounts[row] = 0
    return returns, discounts, last
