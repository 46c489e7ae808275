"""`VectorEnv`: steps many games, and gives each policy one batch of all its living agents."""

import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from marl.core.interfaces import State
from marl.core.metrics import Averages
from marl.core.small_arrays import every, some
from marl.envs.history import History, Round, rounds_of
from marl.envs.population import Population
from marl.envs.spec.simulator import Arrays, Simulator
from marl.envs.spec.teams import NO_ACTION, Outcome, TeamView, spans_of
from marl.envs.workers.trial import WorkerTrial
from marl.errors import MarlError

UNCOUNTED = -1  # the survivors of a game whose episode goes on


class Episodes(NamedTuple):
    """The lengths, returns and survivor counts of ended episodes, with one entry per episode."""

    games: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray  # [episodes, teams]
    survivors: np.ndarray  # [episodes, teams]
    agent_returns: np.ndarray  # [episodes, agents], team after team


class Unrestored(NamedTuple):
    """The games whose episodes a checkpoint could not bring back, and the reason."""

    games: np.ndarray
    reason: str = ""
    has_strayed: bool = False  # whether a replayed episode diverged from the saved one


def sample_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Sample `count` episode seeds, from 1 to below 2**31 - 1.

    MAgent treats seeds 0 and 1 alike, and drops bits above 31.
    """
    return rng.integers(1, 2**31 - 1, count)


class VectorEnv:
    """A vectorised environment that steps many games, and batches their agents for the policies.

    At each step, call `view` to get each policy's batch of agents, and `step` to apply their
    actions. Then call `outcome` for the rewards, and `settle` to find the episodes that ended.

    The constructor's `seeds` are for the first episodes, and by default are sampled from `rng`.
    `trial` is an optional object that times the first steps, and moves the games to worker
    processes if that is faster.
    """

    def __init__(
        self,
        simulator: Simulator,
        rng: np.random.Generator,
        time_limit: int | None = None,
        seeds: np.ndarray | None = None,
        trial: WorkerTrial | None = None,
    ) -> None:
        self.count, self.teams = simulator.games, simulator.specs
        self._simulator, self._rng, self._time_limit = simulator, rng, time_limit
        self._spans, self._trial = spans_of(self.teams), trial
        self._agents = Population.of_games(
            self.teams,
            self.count,
            lambda: self._simulator.positions(),
            lambda: self._simulator.edges(),
            lambda games: self._simulator.states(games),
        )
        self.view = self._agents.view
        self._keys = np.arange(len(self._agents.alive)).reshape(self.count, -1)
        self._truncated, self._rewards = np.zeros(self._keys.size, bool), np.zeros(self._keys.shape)
        self._agent_returns = np.zeros(self._keys.shape)
        self._shares_reward = np.zeros(self._keys.shape, bool)
        self._returns = np.zeros((self.count, len(self.teams)))
        self.lengths = np.zeros(self.count, np.int64)
        self._survivors = np.full(self._returns.shape, UNCOUNTED)
        self._metrics: list[tuple[str, float, float]] = []
        self._stepped: np.ndarray | slice = slice(None)  # the games that the latest step moved
        self._history = History(self.count, time_limit)
        self.restart(np.arange(self.count), seeds)

    def restart(self, games: np.ndarray, seeds: np.ndarray | None = None) -> None:
        """Begin new episodes in `games` (ascending indices), from `seeds` or from sampled ones."""
        if not len(games):
            return
        seeds = sample_seeds(self._rng, len(games)) if seeds is None else seeds
        self._history.seeds[games], self._survivors[games] = seeds, UNCOUNTED
        self._returns[games] = self._agent_returns[games] = self.lengths[games] = 0
        self._remove(self._keys[games].ravel())
        self._take((self._trial or self._simulator).reset(games, seeds), games, slice(None))
        if not self._is_playing()[games].all():
            raise MarlError("the environment has no agents after its reset")

    def step_async(self, moves: Iterable[tuple[TeamView, np.ndarray]]) -> None:
        """Start a step of the games, which `step_wait` finishes. Worker processes begin at once.

        Each item of `moves` is a batch of agents and one action for each of them.
        """
        self._metrics = []
        for view, actions in moves:
            self._agents.act(view, actions)
        self._start_step()

    def step_wait(self) -> None:
        """Finish the step that `step_async` began, and store its observations and rewards."""
        arrays = (self._trial or self._simulator).step_wait()
        self._take(arrays, self._stepped, self._stepped)

    def step(self, moves: Iterable[tuple[TeamView, np.ndarray]]) -> None:
        """Step the games and wait for them, by calling `step_async` and then `step_wait`.

        Each item of `moves` is a batch of agents and one action for each of them.
        """
        self.step_async(moves)
        self.step_wait()

    def outcome(self, view: TeamView) -> Outcome:
        """Return the rewards, terminations and truncations of the latest step for some agents.

        `view` is the batch of agents that acted in that step.
        """
        team, stopped = int(self._agents.team_of[view.keys[0]]), self._truncated[view.keys]
        return Outcome(
            rewards=self._rewards.take(view.keys),
            shares_reward=self._shares_reward.take(view.keys),
            terminated=~self._agents.alive[view.keys],
            truncated=self._agents.view_of(view.keys[stopped], team) if some(stopped) else None,
        )

    def settle(self) -> Episodes | None:
        """Remove the truncated agents after a step, and return statistics of the ended episodes.

        An episode has ended when its game has no agents left. The result is None if none has, and
        the caller must restart any that have. Call this only after reading the step's rewards with
        `outcome`, which needs the truncated agents' final observations.
        """
        self._remove(self._truncated.nonzero()[0])
        if every(playing := self._is_playing()):
            return None
        over = np.flatnonzero(~playing)
        # Counted at once, since a batched simulator moves on in a game that is not restarted.
        if len(uncounted := over[self._survivors[over, 0] == UNCOUNTED]):
            self._survivors[uncounted] = self._simulator.survivors(uncounted)
        tables = self.lengths, self._returns, self._survivors, self._agent_returns
        return Episodes(over, *(table[over] for table in tables))

    def log_infos(self, averages: Averages) -> None:
        """Add the numbers in the environment's infos to `averages`, the running means for the log.

        They are those of the latest step, and of any resets since.
        """
        for name, total, count in self._metrics:
            averages.add(name, total, int(count))

    def _is_playing(self) -> np.ndarray:
        alive = self._agents.alive.reshape(self.count, -1)
        return alive[:, 0].copy() if self._agents.is_whole else np.asarray(alive.any(axis=1))

    def _moves(self) -> Round:
        """Return all agents' latest actions as a dict of [games, agents, ...] arrays, not copied.

        "actions" has Discrete actions' indices. "vectors", present if any team has another kind of
        action space, has each action as a vector.
        """
        agents = self._agents
        moves: Round = {"actions": agents.actions.reshape(self._keys.shape)}
        if agents.vectors is not None:
            moves["vectors"] = agents.vectors.reshape(*self._keys.shape, -1)
        return moves

    def _start_step(self) -> None:
        if self._trial and self._trial.is_over:
            self._simulator, self._trial = self._trial.choose(), None
        playing, moves = self._is_playing(), self._moves()
        is_all = every(playing)
        self._stepped = slice(None) if is_all else np.flatnonzero(playing)
        self.lengths[self._stepped] += 1
        if self._simulator.restored_by == "actions":
            self._history.add(moves, self.lengths)
        actions = {
            team.name: moves["vectors"][:, span, : team.actions]
            if team.space
            else moves["actions"][:, span]
            for team, span in zip(self.teams, self._spans, strict=True)
        }
        (self._trial or self._simulator).step_async(actions, None if is_all else playing)

    def _take(self, arrays: Arrays, games: np.ndarray | slice, rows: np.ndarray | slice) -> None:
        """Store the output of a reset or step, and add its rewards to the episodes' returns.

        `arrays` has each team's observations, rewards and flags, as [games, agents, ...]. Only the
        entries `rows` of the first axis are used, and `games` has those entries' game indices.
        """
        limit = self._time_limit
        out_of_time = (self.lengths[games] == limit)[:, None] if limit else None
        for index, (team, span) in enumerate(zip(self.teams, self._spans, strict=True)):
            result: Any = arrays[team.name]
            if isinstance(rows, np.ndarray):
                result = {name: array[rows] for name, array in result.items()}
            keys, rewards = self._keys[games, span], result["reward"]
            if not every(finite := np.isfinite(rewards)):
                culprit = self._agents.name(keys[~finite][0])
                raise MarlError(f"the reward of {culprit} is NaN or infinite")
            self._rewards[games, span] = rewards
            self._shares_reward[games, span] = result["shares_reward"]
            self._agent_returns[games, span] += rewards
            self._returns[games, index] += rewards.sum(axis=1)
            pick = _picker(result["alive"])
            keys, legal = pick(keys), pick(result["legal"]) if "legal" in result else None
            self._agents.show(keys, index, pick(result["observation"]), legal)
            truncated = (
                result["truncated"] if out_of_time is None else result["truncated"] | out_of_time
            )
            self._truncated[keys] = pick(truncated)
            if some(result["terminated"]):
                self._remove(keys[pick(result["terminated"])])
        for name, by_game in self._simulator.metrics.items():
            total, count = by_game[rows].sum(axis=0).tolist()
            if count > 0:
                self._metrics.append((name, total, count))

    def _remove(self, keys: np.ndarray) -> None:
        if len(keys):
            self._agents.remove(keys)
            self._truncated[keys] = False

    def get_state(self) -> list[State] | State:
        """Return what a checkpoint needs to restore the episodes in progress.

        For a simulator that resumes by replay, that is each game's seed and actions. For one that
        can save its own state, it is that state and each agent's latest observation, action and
        return. For any other, nothing is saved.
        """
        if self._simulator.restored_by == "actions":
            return [
                self._history.of_game(game, int(self.lengths[game]), list(self._moves()))
                | {"fingerprint": self._fingerprint(game), "returns": self._returns[game].tolist()}
                | (snapshot or {})
                for game, snapshot in enumerate(self._simulator.snapshots())
            ]
        if self._simulator.restored_by == "nothing":
            return {"shares": []}  # "shares" has a state for each process that steps games
        tables = {name: np.asarray(table) for name, table in self._tables().items()}
        return {"shares": self._simulator.get_state(), "tables": tables}

    def set_state(self, state: list[State] | State) -> Unrestored:
        """Restore the episodes that `get_state` saved, and return the games where that failed.

        The caller must restart those games.
        """
        everyone = np.arange(self.count)
        if isinstance(state, list):
            return self._replay(state)
        if not state["shares"] or self._simulator.restored_by != "state":
            return Unrestored(everyone, "the environment has no get_state and set_state")
        if len(state["shares"]) != self._simulator.shares:
            why = "the environment's state was saved with another number of workers"
            return Unrestored(everyone, why)
        self._agents.hide(slice(None))
        for name, table in self._tables().items():
            if table.shape != state["tables"][name].shape:
                raise ValueError(f"the saved {name} have another shape")
            table[:] = state["tables"][name]
        self._trial = None  # workers could not repeat a trial that began from a saved state
        self._simulator.set_state(state["shares"])
        return Unrestored(everyone[:0])

    def _tables(self) -> dict[str, np.ndarray]:
        totals = {"lengths": self.lengths, "returns": self._returns}
        return totals | {"agent_returns": self._agent_returns} | self._agents.tables()

    def _replay(self, saved: list[State]) -> Unrestored:
        if len(saved) != self.count:
            raise ValueError("the checkpoint has another number of games")
        if any("now" in game for game in saved):
            self._trial = None  # as in `set_state`
        seeds, tables = np.array([episode["seed"] for episode in saved]), self._moves()
        self._remove(self._keys.ravel())
        for beginning, moves in rounds_of(saved, tables):
            if len(beginning):
                before = {game: saved[game].get("before") for game in beginning.tolist()}
                self._simulator.restore([before.get(game) for game in range(self.count)])
            self.restart(beginning, seeds[beginning])
            if moves is not None:
                alive = self._agents.alive.reshape(self._keys.shape)
                is_same = (alive == (moves["actions"] != NO_ACTION)).all(axis=1)
                self._remove(self._keys[~is_same].ravel())
                for name, table in tables.items():
                    table[is_same] = moves[name][is_same]
                self._start_step()
                self.step_wait()
                self._remove(np.flatnonzero(self._truncated))
        self._simulator.restore([episode.get("now") for episode in saved])
        is_too_long = np.array([episode.get("is_too_long", False) for episode in saved])
        is_unlike = ~self._is_playing() | [not self._is_at(*pair) for pair in enumerate(saved)]
        if has_strayed := (is_unlike & ~is_too_long).any():
            why = "the environment did not repeat itself from its seed and the same actions"
        else:
            limit = self._history.limit
            why = f"an episode of over {limit:,} steps is kept only under an env.time_limit"
        return Unrestored(np.flatnonzero(is_too_long | is_unlike), why, bool(has_strayed))

    def _is_at(self, game: int, saved: State) -> bool:
        """Whether game `game`, after a replay of its actions, matches its checkpoint, `saved`.

        The teams' returns and a checksum of the observations are compared.
        """
        returns = self._returns[game]
        is_alike = np.allclose(returns, saved.get("returns", returns), rtol=1e-9, atol=0)
        return is_alike and self._fingerprint(game) == saved["fingerprint"]

    def _fingerprint(self, game: int) -> int:
        keys = self._keys[game][self._agents.alive[self._keys[game]]]
        return zlib.crc32(b"".join(table[keys].tobytes() for table in self._agents.observations))


def _picker(chosen: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that does `array[chosen]` quickly, for arrays of [games, agents, ...].

    `chosen` is a [games, agents] mask. The function's result has one row for each marked agent.
    """
    rows = None if every(chosen) else np.flatnonzero(chosen)

    def pick(array: np.ndarray) -> np.ndarray:
        flat = array.reshape(chosen.size, *array.shape[2:])
        return flat if rows is None else flat.take(rows, axis=0)

    return pick
