"""On-policy experience: rollouts that are trained on for a few epochs, and then dropped."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from marl.algorithms.advantages import estimate_advantages, with_lagged_baseline
from marl.algorithms.experience import (
    LARGEST_SQUARED,
    LARGEST_SUMMED,
    Columns,
    Experience,
    ExperienceSpec,
    Step,
)
from marl.algorithms.moments import MIN_STD, merged, moments, safe_std, samples_of
from marl.algorithms.replay import BOOKKEEPING_BYTES, team_step_bytes
from marl.algorithms.storing import WaitingSteps
from marl.buffers import TeamTrajectories
from marl.buffers.trajectories import NONE, Trajectories
from marl.core.batches import Batch
from marl.core.interfaces import State
from marl.core.models import SUB
from marl.core.shards import share
from marl.core.specs import ALIVE, STATISTICS, Weights
from marl.errors import MarlError

LEAST_ROLLOUTS = 8  # a short run has smaller rollouts, so as to have this many
MOST_PREPARED_BYTES = 2**26  # of network inputs that are built once for all of a rollout's epochs
CRITIC = "critic"
InputsAt = Callable[[np.ndarray], Batch]  # from positions in a rollout to its network inputs there
_ROLLOUT = "a rollout (see options.horizon, options.rollout_steps and env.games)"


class Rollouts(Experience):
    """An on-policy buffer, which collects a rollout, computes GAE and yields minibatches.

    The algorithm must provide a `log_probability` method and the rollout's hyperparameters, such as
    `horizon` and `epochs`, as subclasses of `OnPolicy` do. Value estimates come from its separate
    "critic" network if it has one, and from the policy network if not. Each agent's last step in a
    rollout has no next observation yet, so it is used only for bootstrapping, and is trained on in
    the next rollout.
    """

    batch_keys = ("action", "advantage", "return", "log_probability")
    is_on_policy = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        spec, weights = self.spec, self.network.get_weights()
        self._buffer, parts = self._make_buffer(), self.network.model_spec.parts
        row_bytes = spec.frame_bytes + spec.training_bytes
        self._waiting = WaitingSteps(self._buffer, row_bytes, spec.learner.reward_scale)
        self._batch_size = share(spec.learner.batch_size, self.cluster)
        self._critic = CRITIC if CRITIC in self.network.model_spec.subs else None
        prefix = f"{SUB}{CRITIC}/" if self._critic else ""
        self._values = f"{prefix}{STATISTICS}/values"  # names the value statistics
        is_normalised = f"{self._values}/count" in weights
        limit = LARGEST_SUMMED if is_normalised else LARGEST_SQUARED
        self.largest_reward = limit / spec.learner.reward_scale
        self._has_floor = "variance_floor" in self.network.spec.quirks
        if is_normalised and not weights[f"{self._values}/count"].any():
            # An untrained critic's values would drown the first returns, if those are small.
            weights[f"{self._values}/log_deviation"][:] = math.log(MIN_STD)
            self.network.set_weights(weights)
        self._least_std = 1e-4 if self._has_floor else MIN_STD
        normalised = self.network.model_spec.normalised
        self._input_places = {place: x for place, x in normalised.items() if x.is_input}
        self._value_places = [place for place, x in normalised.items() if not x.is_input]
        starts = tuple(f"{prefix}{STATISTICS}/" for prefix in parts)
        self._statistics = {name: x for name, x in weights.items() if name.startswith(starts)}
        self._carried = np.empty(0, np.int64)
        self._first = self._rounds = self._steps = 0  # of this rollout, in this process

    @property
    def buffer(self) -> Any:
        """The trajectories of this rollout, with every step that has been added."""
        self._waiting.flush()
        return self._buffer

    def _make_buffer(self) -> Any:
        return Trajectories(_capacity(self.spec), gamma=1, history=self.spec.history)

    @classmethod
    def memory(cls, spec: ExperienceSpec) -> dict[str, int]:
        row = spec.frame_bytes + spec.training_bytes + BOOKKEEPING_BYTES
        return {_ROLLOUT: spec.networks * _capacity(spec) * row}

    def add(self, step: Step) -> None:
        outputs, legal = step.outputs, step.frame.get("legal")
        extras = {
            "log_probability": self.spec.algorithm.log_probability(outputs, legal, step.action)
        }
        extras |= {} if self._critic else {"value": outputs["values"][:, 0]}
        self._steps += len(step.agents)
        self._waiting.add(step._replace(frame=step.frame | extras, outputs={}))

    def truncate(self, agents: np.ndarray, frame: Columns) -> None:
        names = ("log_probability",) if self._critic else ("log_probability", "value")
        self.buffer.truncate(
            agents, frame | dict.fromkeys(names, np.zeros(len(agents), np.float32))
        )

    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        spec, options = self.spec, self.spec.algorithm
        self._rounds += 1
        taken, is_full = self.cluster.sum(np.array([self._steps, self._is_full()])).tolist()
        is_long = is_full or (self._rounds >= options.horizon and taken >= options.rollout_steps)
        if not is_long and taken < spec.total_steps / (LEAST_ROLLOUTS * spec.networks):
            return
        keys, read = self._collect(), self.buffer.read
        is_whole = read("terminated", keys) | (read("following", keys) != NONE)
        rows, empty = self.cluster.sum(np.array([is_whole.sum(), not is_whole.any()])).tolist()
        if empty:
            return
        self._carried = keys[np.isin(keys, self.buffer.newest)]
        self._first, self._rounds, self._steps = self.buffer.written, 0, 0

        inputs_at, whole = self._prepare(keys), np.flatnonzero(is_whole)
        columns = self._targets(keys, self._estimate_values(keys, is_whole, inputs_at), is_whole)
        columns = {name: x[whole] for name, x in columns.items()}
        common = self._normalise(whole, columns, inputs_at)
        count = math.ceil(rows / spec.learner.batch_size)
        for _ in range(options.epochs):
            # All minibatches have one size, so the first rows are repeated to fill the last.
            for picked in np.resize(self.rng.permutation(len(whole)), (count, self._batch_size)):
                batch, at = {name: x.take(picked, 0) for name, x in columns.items()}, whole[picked]
                yield batch | common | {"now": inputs_at(at)}, keys[at]
                common.pop(STATISTICS, None)

    def _prepare(self, keys: np.ndarray) -> InputsAt:
        """Return a function that gives the network's inputs at positions in a rollout.

        `keys` are the buffer's ids of the rollout's steps. Its inputs are built here, once for all
        epochs, unless they are sparse or would take much memory.
        """

        def build(rows: np.ndarray | slice) -> Batch:
            return self.inputs(self.buffer.frames(keys[rows]))

        first = build(slice(1)).values()
        is_dense = all(isinstance(x, np.ndarray) for x in first)
        if not is_dense or len(keys) * sum(x.nbytes for x in first) > MOST_PREPARED_BYTES:
            return build
        prepared = {name: np.ascontiguousarray(x) for name, x in build(slice(None)).items()}
        return lambda rows: {name: x.take(rows, 0) for name, x in prepared.items()}

    def _is_full(self) -> bool:
        """Whether the rollout must end early for lack of room in the buffer.

        This is always False here, since the buffer is sized for the longest possible rollout. It
        exists for subclasses whose buffers can fill up.
        """
        return False

    def _collect(self) -> np.ndarray:
        """The ids in the buffer of the steps that make up this rollout.

        They include each agent's last step of the previous rollout, which could not be trained on
        then because its next observation was not known.
        """
        return np.concatenate([self._carried, np.arange(self._first, self.buffer.written)])

    def _estimate_values(
        self, keys: np.ndarray, is_whole: np.ndarray, inputs_at: InputsAt
    ) -> np.ndarray:
        values = (
            np.zeros(len(keys), np.float32) if self._critic else self.buffer.read("value", keys)
        )
        for rows in self._chunks(np.flatnonzero(~is_whole | bool(self._critic))):
            outputs = self.network.predict(inputs_at(rows), self._critic)
            values[rows] = outputs["values"][:, 0]
        return values

    def _targets(self, keys: np.ndarray, values: np.ndarray, is_whole: np.ndarray) -> Columns:
        read, options, gamma = self.buffer.read, self.spec.algorithm, self.spec.learner.gamma
        following = read("following", keys)
        places = np.where(following == NONE, NONE, keys.searchsorted(following))
        estimate = partial(estimate_advantages, read("reward", keys), values, places, is_whole)
        advantages = estimate(gamma, options.gae_lambda)
        returns = advantages + values
        if lags := getattr(options, "baseline_lags", 0):
            errors = estimate(gamma, 0.0)
            advantages = with_lagged_baseline(
                advantages, errors, places, is_whole, lags, self.cluster
            )
        return {
            "action": read("action", keys),
            "log_probability": read("log_probability", keys),
            "advantage": advantages,
            "return": returns,
            "weight": np.ones(len(keys), np.float32),
        }

    def _normalise(self, rows: np.ndarray, columns: Columns, inputs_at: InputsAt) -> Batch:
        """Standardise a rollout's advantages, and update the statistics of its inputs and returns.

        `rows` are the positions of the rollout's transitions, `inputs_at` gives their inputs, and
        `columns` is a dict of their advantages and returns. The advantages are standardised in that
        dict, if the algorithm sets `normalise_advantages`. The result holds the updated running
        statistics, for the first minibatch, and the returns' standard deviation as "return_scale".
        """
        if self.spec.algorithm.normalise_advantages:
            _, mean, variance = moments([columns["advantage"][:, None]], self.cluster)
            std = safe_std(mean, variance + 1e-16 * self._has_floor, MIN_STD)
            columns["advantage"] = (columns["advantage"] - mean) / std
        self._statistics |= self._measure_inputs(lambda: map(inputs_at, self._chunks(rows)))
        returns = moments([columns["return"][:, None]], self.cluster) if self._value_places else ()
        for place in self._value_places:
            self._statistics |= merged(self._statistics, place, returns, self._least_std)
        log_scale = self._statistics.get(f"{self._values}/log_deviation", np.zeros(1))
        return {STATISTICS: dict(self._statistics), "return_scale": math.exp(log_scale[0])}

    def _measure_inputs(self, batches: Callable[[], Iterator[Batch]]) -> Weights:
        """The inputs' running statistics, updated with a rollout, whose inputs `batches` gives."""
        model = self.network.model_spec
        found = {
            x: moments(
                (samples_of(model, x.name, inputs, x.width) for inputs in batches()), self.cluster
            )
            for x in dict.fromkeys(self._input_places.values())
        }
        statistics: Weights = {}
        for place, key in self._input_places.items():
            statistics |= merged(self._statistics, place, found[key], self._least_std)
        return statistics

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


class TeamRollouts(Rollouts):
    """A rollout buffer in which one sample is one step of a whole team, as MAPPO needs.

    Each sample has one value, return and advantage. In a batch, the agents' inputs and actions are
    [samples, agents, ...], and the input `alive` masks the agents. The algorithm's `sub_networks`
    must include one named "critic".
    """

    is_joint = True

    def _make_buffer(self) -> TeamTrajectories:
        spec = self.spec
        if CRITIC not in self.network.model_spec.subs:
            raise MarlError(f"TeamRollouts needs the algorithm to have a sub-network '{CRITIC}'")
        return TeamTrajectories(
            _team_capacity(spec),
            spec.team_size,
            teams=spec.agents // spec.team_size,
            history=spec.history,
            shared=tuple(spec.training_inputs),
            gamma=1,
            seed=0,
        )

    @classmethod
    def memory(cls, spec: ExperienceSpec) -> dict[str, int]:
        return {_ROLLOUT: _team_capacity(spec) * team_step_bytes(spec)}

    def end_episodes(self, games: np.ndarray) -> None:
        self.buffer.end(games)

    def _collect(self) -> np.ndarray:
        # A team that has been dead for a whole rollout cannot wait longer for its game to end.
        self.buffer.end_before(self._first)
        return super()._collect()

    def _is_full(self) -> bool:
        teams = self.spec.agents // self.spec.team_size
        most = self._first + _team_capacity(self.spec) / 2 - 4 * teams
        may_be = self._buffer.written + len(self._waiting) * teams > most  # stores nothing yet
        return bool(may_be and self.buffer.written > most)

    def _estimate_values(
        self, keys: np.ndarray, is_whole: np.ndarray, inputs_at: InputsAt
    ) -> np.ndarray:
        has_living = self.buffer.read(ALIVE, keys).any(axis=1)
        return super()._estimate_values(keys, is_whole, inputs_at) * has_living


def _capacity(spec: ExperienceSpec) -> int:
    """The number of entries (one agent at one step) that one network's rollout buffer needs.

    It is about twice a rollout's length, since at worst every step ends an episode at a time limit,
    and the final observation takes an entry too.
    """
    options, agents = spec.algorithm, math.ceil(spec.agents / spec.networks)
    steps = max(options.horizon * agents, options.rollout_steps)
    return 2 * (steps + agents * (spec.history + 2))


def _team_capacity(spec: ExperienceSpec) -> int:
    """The number of rows to allocate for a rollout buffer that stores whole teams, as in MAPPO.

    A row holds one team's data at one step. There is room for two rollouts in which no agent dies,
    even if every step ends an episode and so needs a second row for the final observation.
    """
    teams = spec.agents // spec.team_size
    steps = max(spec.algorithm.horizon * teams, spec.algorithm.rollout_steps // spec.team_size)
    return 4 * (steps + 3 * teams)
