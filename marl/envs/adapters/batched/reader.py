"""Reads the output of a `BatchedEnv`'s `reset` and `step` into checked arrays.

It also tracks whether each agent is alive, and its latest position and neighbours.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marl.core.interfaces import State
from marl.core.small_arrays import every
from marl.envs.adapters.batched.checks import OUTCOME_KEYS, TeamChecker, by_team
from marl.envs.adapters.batched.regrouping import Regrouping
from marl.envs.adapters.status import ACTING, WAITING, StatusChange, has_survived, update_status
from marl.envs.spec.simulator import Arrays, Metrics, Share, TeamArrays
from marl.envs.spec.teams import TeamSpec, spans_of
from marl.errors import MarlError

Rows = np.ndarray | slice
NO_NEIGHBOUR = -1


class BatchedReader:
    """Checks what a `BatchedEnv`'s `reset` and `step` return, and converts it to arrays by team.

    It also remembers who is alive, and each agent's latest position and neighbours.

    The constructor's `sources` describes the environment's own teams, and `games` is the number of
    games. If the config divides the agents into different teams, `regrouping` does that conversion.
    Error messages number the games from `first`.
    """

    def __init__(
        self,
        sources: Sequence[TeamSpec],
        games: int,
        regrouping: Regrouping | None = None,
        first: int = 0,
    ) -> None:
        self.sources, self._spans, self._first = tuple(sources), spans_of(sources), first
        self._regrouping = regrouping if regrouping and regrouping.changes_teams else None
        self.teams = self._regrouping.specs if self._regrouping else self.sources
        self.status = np.full((games, self._spans[-1].stop), WAITING, np.int8)
        self._numbers = np.arange(first, first + games)  # of the games, in error messages
        self.metrics: Metrics = {}
        self._share: Share | None = None
        self._observing = np.zeros(self.status.shape, bool)  # who has an observation of this step
        self._positions: np.ndarray | None = None
        self._neighbours: np.ndarray | None = None

    def clear(self, games: Rows) -> None:
        """Forget who is alive, and the positions and neighbours, in `games`, which were reset.

        `games` selects games by indices, a mask or a slice.
        """
        self.status[games], self._observing[games] = WAITING, False
        if self._positions is not None:
            self._positions[games] = np.nan
        if self._neighbours is not None:
            self._neighbours[games] = NO_NEIGHBOUR

    def read(
        self, returned: Any, source: str, games: Rows, may_end: bool | np.ndarray, is_step: bool
    ) -> Arrays:
        """Check the output of `reset` or `step`, and return each team's arrays by team name.

        The arrays hold observations, action masks, rewards and flags, as [games, agents, ...]. If
        the config defines its own teams, they are grouped by those.

        `returned` is the output, `games` selects the games that it covers, and `source` names it in
        error messages. `is_step` is False after a reset, when rewards are 0. The `terminated` and
        `truncated` flags are ignored where `may_end` (one bool, or one per game) is False.
        """
        returned, names = by_team(returned, source), [team.name for team in self.sources]
        if returned.keys() != set(names):
            raise MarlError(f"{source} must have the teams {names}, and it has {list(returned)}")
        numbers, arrays, infos = self._numbers[games], {}, {}
        for team, span in zip(self.sources, self._spans, strict=True):
            result = TeamChecker(team, returned[team.name], numbers, source)
            result.require("observation", *(OUTCOME_KEYS if is_step else ()))
            arrays[team.name] = self._read_team(result, games, span, may_end, is_step)
            self._place(result, games, span)
            infos[team.name] = result.infos()
        self.metrics = _metrics(infos, arrays) if any(infos.values()) else {}
        return self._regrouping.to_specs(arrays) if self._regrouping else arrays

    def for_environment(self, actions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Convert the policies' `actions`, by team name, to new arrays for `BatchedEnv.step`.

        Every agent gets a value in its action space, even one that is dead or absent.
        """
        actions = self.by_source(actions)
        return {
            team.name: team.space.for_environment(actions[team.name])
            if team.space
            else team.action_order[np.maximum(actions[team.name], 0)] + team.first_action
            for team in self.sources
        }

    def by_source(self, arrays: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Regroup [games, agents, ...] arrays from the run's teams into the environment's teams."""
        return self._regrouping.to_sources(arrays) if self._regrouping else arrays

    def share_observations(self, share: Share) -> None:
        """From now on, keep observation tensors on their device, such as a GPU, where possible.

        `share` is the function that does so. Given a tensor and a dtype, it returns an array that
        stays on the tensor's device, or None if a copy to the CPU is needed. It is not used if the
        config divides the agents into different teams from the environment's, as that needs a copy.
        """
        self._share = None if self._regrouping else share

    def survivors(self, games: np.ndarray) -> np.ndarray:
        """Count each team's surviving agents in the given games, as [len(games), teams].

        A survivor is an agent that has taken part in the episode and has not died.
        """
        masks = self.of_teams(has_survived(self.status[games]))
        return np.stack([alive.sum(axis=1) for alive in masks], axis=1)

    def of_teams(self, table: np.ndarray) -> list[np.ndarray]:
        """Split `table`, [games, all agents], into a [games, team's agents] array for each team.

        `table` has the agents in the environment's order. The teams are those being trained, which
        differ from the environment's if the config regroups the agents.
        """
        table = self._by_key(table.ravel()).reshape(table.shape)
        return [table[:, span] for span in spans_of(self.teams)]

    def positions(self) -> np.ndarray:
        """Return each agent's (x, y) as [games × agents, 2], ordered by game and then by team.

        It is an error if the environment has given no finite position for a living agent.
        """
        need = "mean_action.neighbourhood=radius needs a 'position' of [games, agents, 2]"
        if self._positions is None:
            raise MarlError(f"{need} for each team")
        if (lost := self._observing & ~np.isfinite(self._positions).all(axis=2)).any():
            raise MarlError(f"{need}, and that of {self._name(lost)} is missing, NaN or infinite")
        return self._by_key(self._positions.reshape(-1, 2))

    def edges(self) -> np.ndarray:
        """Return the graph of which agents are neighbours, as an edge list of shape [2, edges].

        Each column holds an agent's index and the index of one of its neighbours. Agents are
        numbered across all games, by game and then by team. It is an error if the environment has
        given no `neighbours`.
        """
        if (lists := self._neighbours) is None:
            raise MarlError(
                "mean_action.neighbourhood=graph needs 'neighbours' in each team's results: "
                "[games, agents, k] numbers of agents, with -1 for none"
            )
        size, width = lists.shape[1:]
        entries = np.flatnonzero((lists != NO_NEIGHBOUR) & self._observing[..., None])
        agents, others = entries // max(width, 1), lists.take(entries)
        if (is_unknown := (others < 0) | (others >= size)).any():
            culprit = np.arange(self.status.size) == agents[is_unknown.argmax()]
            raise MarlError(
                f"the 'neighbours' of {self._name(culprit)} hold {others[is_unknown.argmax()]}, "
                f"and a game's agents are numbered 0 to {size - 1}, with -1 for none"
            )
        edges = np.stack([agents, others + agents // size * size])
        return self._regrouping.renumbered(edges) if self._regrouping else edges

    def get_state(self) -> State:
        return {
            "fates": self.status,  # each agent's status: WAITING, ACTING, STOPPED or DEAD
            "seeing": self._observing,  # which agents have an observation of this step
            "positions": self._positions,
            "neighbours": self._neighbours,
        }

    def set_state(self, state: State) -> None:
        self.status[:], self._observing[:] = state["fates"], state["seeing"]
        self._positions, self._neighbours = (
            None if state[key] is None else state[key].copy() for key in ("positions", "neighbours")
        )

    def _by_key(self, table: np.ndarray) -> np.ndarray:
        return self._regrouping.by_key(table) if self._regrouping else table

    def _read_team(
        self, result: TeamChecker, games: Rows, span: slice, may_end: Any, is_step: bool
    ) -> TeamArrays:
        status = self.status[games, span]
        acted = status == ACTING
        if is_step and every(acted) and result.is_uneventful():
            nobody, observing = ~acted, acted
            change = StatusChange(status, involved=acted, terminated=nobody, truncated=nobody)
        else:
            change = _status_change(result, status, may_end)
            observing = change.observing
        arrays = TeamArrays(
            alive=change.involved,
            observation=result.observations(observing, self._share),
            reward=result.rewards(acted) if is_step else np.zeros(acted.shape),
            terminated=change.terminated,
            truncated=change.truncated,
            legal=result.legal(observing),
            shares_reward=result.shares_reward(),
        )
        self.status[games, span], self._observing[games, span] = change.status, observing
        return arrays

    def _place(self, result: TeamChecker, games: Rows, span: slice) -> None:
        if (positions := result.positions()) is not None:
            if self._positions is None:
                self._positions = np.full((*self.status.shape, 2), np.nan)
            self._positions[games, span] = positions
        if (lists := result.neighbours(self.status.shape[1])) is not None:
            if self._neighbours is None:
                self._neighbours = np.empty((*self.status.shape, 0), np.int64)
            if (more := (width := lists.shape[2]) - self._neighbours.shape[2]) > 0:
                padding = (0, 0), (0, 0), (0, more)
                self._neighbours = np.pad(self._neighbours, padding, constant_values=NO_NEIGHBOUR)
            self._neighbours[games, span, :width] = lists
            self._neighbours[games, span, width:] = NO_NEIGHBOUR

    def _name(self, picked: np.ndarray) -> str:
        game, number = divmod(int(picked.argmax()), self.status.shape[1])
        team, span = next(
            p for p in zip(self.sources, self._spans, strict=True) if number < p[1].stop
        )
        return f"{team.agents[number - span.start]} in game {game + self._first}"


def _status_change(result: TeamChecker, status: np.ndarray, may_end: Any) -> StatusChange:
    """Read a team's flags from `result`, and work out who has joined, died or been stopped.

    `status` is [games, agents], as it was before. The flags `terminated` and `truncated` are
    ignored where `may_end` (one bool, or one per game) is False.
    """
    # An agent whose episode is over cannot return, whatever its stale entries say.
    acted, may_act = status == ACTING, status <= ACTING
    listed = may_act & result.flags("alive", may_act, default=True)
    terminated = truncated = has_flags = (acted | listed) & np.reshape(may_end, (-1, 1))
    if has_flags.any():
        truncated = has_flags & result.flags("truncated", has_flags, default=False)
        terminated = has_flags & result.flags("terminated", has_flags, default=False)
    return update_status(status, listed, terminated, truncated)


def _metrics(infos: dict[str, dict[str, np.ndarray]], arrays: Arrays) -> Metrics:
    """Return the sum and count of each info value in each game, so that its mean can be logged.

    `infos` has each team's info arrays, and `arrays` has each team's `alive` mask. Values that are
    not finite, or that belong to agents not marked alive, are left out.

    The result maps a metric's name to [games, 2], the sums and the counts. The name is
    info/TEAM/NAME, or info/NAME for a per-game value that only one team reports.
    """
    givers = Counter(
        name for team_info in infos.values() for name, x in team_info.items() if x.ndim == 1
    )
    metrics = {}
    for team, team_info in infos.items():
        for name, values in team_info.items():
            is_of_games = values.ndim == 1
            values = values.reshape(len(values), -1)
            counted = np.isfinite(values) & (is_of_games or arrays[team]["alive"])
            totals = np.where(counted, values, 0).sum(axis=1, dtype=np.float64)
            key = f"info/{name}" if is_of_games and givers[name] == 1 else f"info/{team}/{name}"
            metrics[key] = np.stack([totals, counted.sum(axis=1)], axis=1)
    return metrics
