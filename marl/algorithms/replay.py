"""Replay buffers for off-policy algorithms, which also decide when a gradient update is due."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from marl.algorithms.experience import (
    LARGEST_SQUARED,
    LARGEST_SUMMED,
    Columns,
    Experience,
    ExperienceSpec,
    Step,
)
from marl.algorithms.scales import Scales
from marl.algorithms.storing import store
from marl.buffers import Priorities, TeamTrajectories, TrajectoryReplay
from marl.core.batches import Batch
from marl.core.interfaces import State
from marl.core.shards import share
from marl.core.specs import STATISTICS

BOOKKEEPING_BYTES = 36  # for each row: its action, reward, flags, links and priority
MERGE_PERIOD = 32  # batches between updates of the networks' running statistics


class Replay(Experience):
    """A replay buffer of single agents' transitions, for off-policy algorithms.

    After a warm-up, it yields one training batch for every `learner.steps_per_update` (a config
    setting) transitions that are added. From those batches it measures the means and scales of
    whatever the networks normalise. If that includes values, a batch has their "return_scale".
    """

    batch_keys: ClassVar[tuple[str, ...]] = ("next", "action", "reward", "discount")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        spec, replay = self.spec, self.spec.replay
        priorities = Priorities(
            alpha=replay.alpha, epsilon=replay.epsilon, max_error=replay.max_error
        )
        self.buffer = self._make_buffer(
            gamma=spec.learner.gamma,
            n_step=spec.learner.n_step,
            history=spec.history,
            priorities=priorities if replay.prioritized else None,
            seed=self.rng,
            # Ranks tell apart rewards that are too small for float32.
            reward_type=np.float64 if spec.learner.rank_rewards else np.float32,
        )
        self._scales, self._batches = Scales(self.network, self.cluster), 0
        self._normalises_q_values = "values" in self.network.spec.normalised
        if not spec.learner.rank_rewards:
            is_squared = spec.learner.loss == "squared" and not spec.learner.objective
            limit = LARGEST_SQUARED if is_squared else LARGEST_SUMMED
            self.largest_reward = limit / spec.learner.reward_scale
        self._batch_size = share(spec.learner.batch_size, self.cluster)
        self._new_steps = 0  # steps that this process has added in this round
        self._credit = 0  # steps, over all processes, that no update has yet been made for

    def _make_buffer(self, **settings: Any) -> Any:
        capacity, expected = (math.ceil(rows / self.spec.networks) for rows in _rows(self.spec))
        return self._trajectories(capacity, expected=expected, **settings)

    def _trajectories(self, capacity: int, **settings: Any) -> TrajectoryReplay:
        return TrajectoryReplay(capacity, **settings)

    @classmethod
    def memory(cls, spec: ExperienceSpec) -> dict[str, int]:
        capacity, expected = _rows(spec)
        size = capacity * BOOKKEEPING_BYTES + expected * (spec.frame_bytes + spec.training_bytes)
        return {f"replay.capacity={spec.replay.capacity:,}": size}

    def add(self, step: Step) -> None:
        store([step], self.buffer, self.spec.learner.reward_scale)
        self._new_steps += len(step.agents)

    def truncate(self, agents: np.ndarray, frame: Columns) -> None:
        self.buffer.truncate(agents, frame)

    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        spec = self.spec
        beta = 1 - (1 - spec.replay.beta) * max(0, 1 - steps / spec.total_steps)
        for _ in range(self._count_due(steps)):
            rows, keys, weights = self.buffer.sample(self._batch_size, beta=beta)
            if spec.learner.rank_rewards:
                rows["reward"] = ranks(rows["reward"])
            inputs = {moment: self.inputs(rows[moment]) for moment in ("now", "next")}
            batch = rows | inputs | {"weight": weights}
            batch |= self._normalisation(batch, keys) if self._scales else {}
            temperature = spec.temperature.in_rewards(steps, spec.total_steps, self.reward_unit)
            yield batch | {"temperature": temperature}, keys

    @property
    def reward_unit(self) -> float:
        return (self._scales.of_rewards or 1.0) if self._normalises_q_values else 1.0

    def _normalisation(self, batch: Batch, keys: np.ndarray) -> Batch:
        """Add `batch` to the running statistics, and return the entries that it needs from them.

        Those are the scale of returns and, when they are due, the networks' new statistics.
        `keys` are the ids of the batch's transitions.
        """
        rewards, settings = batch["reward"], self.spec.learner
        are_sums = settings.n_step > 1 and not settings.rank_rewards
        firsts = self.buffer.read("reward", keys) if are_sums else rewards
        has_outlier = self._scales.add_rewards(rewards, batch["discount"], firsts)
        entries: Batch = {}
        if has_outlier or self._batches % MERGE_PERIOD == 0:
            self._scales.add_inputs(batch["now"])
            entries[STATISTICS] = self._scales.merge()
        self._batches += 1
        return entries | ({"return_scale": scale} if (scale := self._scales.of_returns) else {})

    def _count_due(self, steps: int) -> int:
        """The number of gradient updates that the newly added transitions call for.

        It is 0 while `steps`, the run's step count, is within the warm-up. Transitions are counted
        over all processes that train together, so that each makes the same number of updates.
        """
        settings, local = self.spec.learner, np.array([self._new_steps, len(self.buffer) == 0])
        new_steps, empty_shards = self.cluster.sum(local).tolist()
        self._new_steps = 0
        if steps < settings.warmup_steps or empty_shards or not new_steps:
            return 0
        if not settings.steps_per_update:
            return 1
        due, self._credit = divmod(self._credit + new_steps, settings.steps_per_update)
        return due

    def report(self, keys: np.ndarray, errors: np.ndarray) -> None:
        if self.spec.replay.prioritized:
            self.buffer.update_priorities(keys, errors)

    def get_state(self) -> State:
        scales = {"scales": self._scales.get_state(), "batches": self._batches}
        return {"replay": self.buffer.get_state(), "credit": self._credit} | (
            scales if self._scales else {}
        )

    def set_state(self, state: State) -> None:
        self.buffer.set_state(state["replay"])
        self._credit = state["credit"]
        if self._scales:
            self._scales.set_state(state["scales"])
            self._batches = state["batches"]


class TeamReplay(Replay):
    """A replay buffer in which one sample is one step of a whole team, as VDN and QMIX need.

    The config's `replay.capacity` and batch size count such samples. In a batch, the agents' inputs
    and `action` are [samples, agents, ...], and the input `alive` is 1 for living agents and 0 for
    dead or absent ones. `reward` is the sum of the agents' rewards.
    """

    is_joint = True

    def _make_buffer(self, **settings: Any) -> TeamTrajectories:
        spec, (capacity, expected) = self.spec, _team_rows(self.spec)
        teams, shared = spec.agents // spec.team_size, tuple(spec.training_inputs)
        return TeamTrajectories(
            capacity, spec.team_size, teams=teams, shared=shared, expected=expected, **settings
        )

    @classmethod
    def memory(cls, spec: ExperienceSpec) -> dict[str, int]:
        rows = _team_rows(spec)[1] + 2 * spec.agents // spec.team_size * (spec.history + 1)
        setting = f"replay.capacity={spec.replay.capacity:,} steps of a team"
        return {setting: rows * team_step_bytes(spec)}

    def end_episodes(self, games: np.ndarray) -> None:
        self.buffer.end(games)


def team_step_bytes(spec: ExperienceSpec) -> int:
    """About how many bytes it takes to store one step of a whole team."""
    return spec.team_size * (spec.frame_bytes + 2 * BOOKKEEPING_BYTES) + spec.training_bytes


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's rank, scaled from -1 to 1. Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / len(values) - 1


def _rows(spec: ExperienceSpec) -> tuple[int, int]:
    """Return the number of rows in a team's replay buffer, and how many the run will likely fill.

    A row holds one agent's data at one step. There are more rows than the config's
    `replay.capacity`, to leave room for observations that are not part of a complete transition,
    such as each agent's newest.
    """
    spare = spec.agents * (spec.history + 1)
    capacity = spec.replay.capacity + spare
    return capacity, min(capacity, spec.total_steps + spec.total_steps // 8 + spare)


def _team_rows(spec: ExperienceSpec) -> tuple[int, int]:
    """Return the number of rows in a joint replay buffer, and how many the run will likely fill.

    A row holds a whole team's data at one step, as VDN and QMIX need. The second number is twice
    the run's total of agent steps divided by the team's size. The factor of two allows for half of
    the team being dead, or for episodes that are one step long.
    """
    spare = 2 * spec.agents // spec.team_size
    capacity = spec.replay.capacity + spare
    return capacity, min(capacity, 2 * spec.total_steps // spec.team_size + spare)
