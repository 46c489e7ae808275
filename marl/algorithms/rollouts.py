"""Experience that is learned from while it is fresh, and then dropped."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from marl.algorithms.experience import (
    LARGEST_SQUARED,
    LARGEST_SUMMED,
    Columns,
    Experience,
    ExperienceSpec,
    Step,
)
from marl.algorithms.moments import LEAST_DEVIATION, deviation, merged, moments
from marl.algorithms.replay import BOOKKEEPING_BYTES
from marl.buffers import TrajectoryReplay
from marl.buffers.trajectories import NONE
from marl.core.batches import Batch
from marl.core.interfaces import State
from marl.core.shards import share
from marl.core.specs import STATISTICS
from marl.system.jit import jit

LEAST_ROLLOUTS = 8  # a run that is too short for as many has smaller ones


class Rollouts(Experience):
    """On-policy experience: collects a rollout, computes GAE, and yields epochs of minibatches.

    The algorithm must have the options and the `log_probability` of `MeanFieldPPO`. An agent's
    newest step has no successor yet, so it only bootstraps this rollout, and is trained on in the
    next.
    """

    batch_keys = ("action", "advantage", "return", "log_probability")
    is_on_policy = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        spec, weights = self.spec, self.network.get_weights()
        self.buffer = TrajectoryReplay(_capacity(spec), gamma=1, history=spec.history, seed=0)
        self._batch_size = share(spec.learner.batch_size, self.cluster)
        is_normalised = "values" in self.network.spec.normalised
        limit = LARGEST_SUMMED if is_normalised else LARGEST_SQUARED
        self.largest_reward = limit / spec.learner.reward_scale
        self._has_floor = "variance_floor" in self.network.spec.quirks
        if is_normalised and not weights[f"{STATISTICS}/values/count"].any():
            # An untrained critic's values would drown the first returns, if those are small.
            weights[f"{STATISTICS}/values/log_deviation"][:] = math.log(LEAST_DEVIATION)
            self.network.set_weights(weights)
        self._statistics = {n: x for n, x in weights.items() if n.startswith(f"{STATISTICS}/")}
        self._carried = np.empty(0, np.int64)
        self._first = self._rounds = self._steps = 0  # of this rollout, in this process

    @classmethod
    def memory(cls, spec: ExperienceSpec) -> dict[str, int]:
        size = spec.networks * _capacity(spec) * (spec.frame_bytes + BOOKKEEPING_BYTES)
        return {"a rollout (see options.horizon, options.rollout_steps and env.games)": size}

    def add(self, step: Step) -> None:
        outputs, legal = step.outputs, step.frame.get("legal")
        own = {
            "log_probability": self.spec.algorithm.log_probability(outputs, legal, step.action),
            "value": outputs["values"][:, 0],
        }
        self.buffer.abandon(step.agents[step.first])
        reward, died = step.reward * self.spec.learner.reward_scale, step.terminated
        self.buffer.add(
            step.agents, step.frame | own, action=step.action, reward=reward, terminated=died
        )
        self._steps += len(step.agents)

    def truncate(self, agents: np.ndarray, frame: Columns) -> None:
        unknown = dict.fromkeys(("log_probability", "value"), np.zeros(len(agents), np.float32))
        self.buffer.truncate(agents, frame | unknown)

    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        spec, options, read = self.spec, self.spec.algorithm, self.buffer.read
        self._rounds += 1
        (taken,) = self.cluster.sum(np.array([self._steps]))
        is_long = self._rounds >= options.horizon and taken >= options.rollout_steps
        if not is_long and taken < spec.total_steps / (LEAST_ROLLOUTS * spec.networks):
            return
        keys = np.concatenate([self._carried, np.arange(self._first, self.buffer.written)])
        is_whole = read("terminated", keys) | (read("following", keys) != NONE)
        rows, empty = self.cluster.sum(np.array([is_whole.sum(), not is_whole.any()])).tolist()
        if empty:
            return
        self._carried = keys[np.isin(keys, self.buffer.newest)]
        self._first, self._rounds, self._steps = self.buffer.written, 0, 0

        columns = {name: own[is_whole] for name, own in self._targets(keys, is_whole).items()}
        keys = keys[is_whole]
        common = self._normalise(keys, columns)
        count = math.ceil(rows / spec.learner.batch_size)
        for _ in range(options.epochs):
            # Batches are of one size: the first rows come again to fill the last.
            for own in np.resize(self.rng.permutation(len(keys)), (count, self._batch_size)):
                batch = {name: column[own] for name, column in columns.items()}
                yield batch | common | {"now": self._inputs(keys[own])}, keys[own]

    def _targets(self, keys: np.ndarray, is_whole: np.ndarray) -> Columns:
        read, settings = self.buffer.read, (self.spec.learner.gamma, self.spec.algorithm.gae_lambda)
        values, following = read("value", keys), read("following", keys)
        for ends in self._chunks(np.flatnonzero(~is_whole)):
            values[ends] = self.network.predict(self._inputs(keys[ends]))["values"][:, 0]
        places = np.where(following == NONE, NONE, keys.searchsorted(following))
        advantages = estimate_advantages(read("reward", keys), values, places, is_whole, *settings)
        return {
            "action": read("action", keys),
            "log_probability": read("log_probability", keys),
            "advantage": advantages,
            "return": advantages + values,
            "weight": np.ones(len(keys), np.float32),
        }

    def _normalise(self, keys: np.ndarray, columns: Columns) -> Batch:
        """Scales the advantages, and returns what every batch of this rollout has in common."""
        if self.spec.algorithm.normalise_advantages:
            _, mean, variance = moments([columns["advantage"][:, None]], self.cluster)
            spread = deviation(mean, variance + 1e-16 * self._has_floor, LEAST_DEVIATION)
            columns["advantage"] = (columns["advantage"] - mean) / spread
        least = 1e-4 if self._has_floor else LEAST_DEVIATION
        for name in (spec := self.network.spec).normalised:
            chunks = (
                columns["return"][own, None]
                if name == "values"
                else self._inputs(keys[own])[name].reshape(-1, spec.widths[name])
                for own in self._chunks(np.arange(len(keys)))
            )
            self._statistics |= merged(self._statistics, name, moments(chunks, self.cluster), least)
        log_scale = self._statistics.get(f"{STATISTICS}/values/log_deviation", np.zeros(1))
        return {STATISTICS: dict(self._statistics), "return_scale": math.exp(log_scale[0])}

    def _inputs(self, keys: np.ndarray) -> Batch:
        return self.inputs(self.buffer.frames(keys))

    def _chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[at : at + self._batch_size] for at in range(0, len(rows), self._batch_size))

    def get_state(self) -> State:
        return {
            "buffer": self.buffer.get_state(),
            "statistics": self._statistics,
            "carried": self._carried,
            "counts": [self._first, self._rounds, self._steps],
        }

    def set_state(self, state: State) -> None:
        self.buffer.set_state(state["buffer"])
        self._statistics, self._carried = dict(state["statistics"]), state["carried"]
        self._first, self._rounds, self._steps = state["counts"]


@jit
def estimate_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    following: np.ndarray,
    is_whole: np.ndarray,
    gamma: float,
    lam: float,
) -> np.ndarray:
    """GAE (Schulman et al. 2016). `following` is the row of the same agent's next step.

    A complete transition (`is_whole`) with no successor is terminal. Any other row is used only to
    bootstrap.
    """
    advantages = np.zeros(len(rewards), np.float32)
    for row in range(len(rewards) - 1, -1, -1):
        if is_whole[row]:
            after = following[row]
            future = 0.0 if after == NONE else values[after] + lam * advantages[after]
            advantages[row] = rewards[row] + gamma * future - values[row]
    return advantages


def _capacity(spec: ExperienceSpec) -> int:
    """The rows of one network's buffer. Each step may be followed by an episode's last frame."""
    options, agents = spec.algorithm, math.ceil(spec.agents / spec.networks)
    steps = max(options.horizon * agents, options.rollout_steps)
    return 2 * (steps + agents * (spec.history + 2))
