"""Follows who is alive, and where, through the results of a batched simulator."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl.core.interfaces import State
from marl.envs.adapters.batched.checks import OUTCOME_KEYS, TeamResult, by_team
from marl.envs.spec.simulator import Arrays, Metrics, Share, TeamArrays
from marl.envs.spec.teams import TeamSpec, spans_of
from marl.errors import MarlError

Rows = np.ndarray | slice
WAITING, ACTING, TRUNCATED, TERMINATED = range(4)  # an agent's fate in its episode
NO_NEIGHBOUR = -1


class Roll:
    """The agents of some games, as tables of [games, agents]. Messages count games from `first`.

    A position or a list of neighbours holds until another is given, or the game is reset.
    """

    def __init__(self, teams: Sequence[TeamSpec], games: int, first: int = 0) -> None:
        self._teams, self._spans, self._first = teams, spans_of(teams), first
        self.fates = np.zeros((games, self._spans[-1].stop), np.int8)
        self.metrics: Metrics = {}
        self.share: Share | None = None
        self._seeing = np.zeros(self.fates.shape, bool)  # who has an observation of this step
        self._positions: np.ndarray | None = None
        self._neighbours: np.ndarray | None = None

    def clear(self, games: Rows) -> None:
        """A new episode begins in those games."""
        self.fates[games], self._seeing[games] = WAITING, False
        if self._positions is not None:
            self._positions[games] = np.nan
        if self._neighbours is not None:
            self._neighbours[games] = NO_NEIGHBOUR

    def read(
        self, returned: Any, source: str, games: Rows, may_end: bool | np.ndarray, is_step: bool
    ) -> Arrays:
        """Check and take in what `source` says of those games.

        Flags count only in games whose agents `may_end`. Only a step has rewards.
        """
        returned, names = by_team(returned, source), [team.name for team in self._teams]
        if returned.keys() != set(names):
            raise MarlError(f"{source} must have the teams {names}, and it has {list(returned)}")
        numbers = np.arange(len(self.fates))[games] + self._first
        arrays, infos = {}, {}
        for team, span in zip(self._teams, self._spans, strict=True):
            result = TeamResult(team, returned[team.name], numbers, source)
            result.require("observation", *OUTCOME_KEYS * is_step)
            arrays[team.name] = self._read_team(result, games, span, may_end, is_step)
            self._place(result, games, span)
            infos[team.name] = result.infos()
        self.metrics = _metrics(infos, arrays)
        return arrays

    def positions(self) -> np.ndarray:
        """[games, agents, 2], flattened to a row for each agent."""
        need = "mean_action.neighbourhood=radius needs a 'position' of [games, agents, 2]"
        if self._positions is None:
            raise MarlError(f"{need} for each team")
        if (lost := self._seeing & ~np.isfinite(self._positions).all(axis=2)).any():
            raise MarlError(f"{need}, and that of {self._name(lost)} is missing, NaN or infinite")
        return self._positions.reshape(-1, 2)

    def edges(self) -> np.ndarray:
        """[2, edges]: the keys of agents and of their neighbours."""
        if (lists := self._neighbours) is None:
            raise MarlError(
                "mean_action.neighbourhood=graph needs 'neighbours' in each team's results: "
                "[games, agents, k] numbers of agents, with -1 for none"
            )
        size, width = lists.shape[1:]
        places = np.flatnonzero((lists != NO_NEIGHBOUR) & self._seeing[..., None])
        own, others = places // max(width, 1), lists.take(places)
        if (is_unknown := (others < 0) | (others >= size)).any():
            culprit = np.arange(self.fates.size) == own[is_unknown.argmax()]
            raise MarlError(
                f"the 'neighbours' of {self._name(culprit)} hold {others[is_unknown.argmax()]}, "
                f"and a game's agents are numbered 0 to {size - 1}, with -1 for none"
            )
        return np.stack([own, others + own // size * size])

    def get_state(self) -> State:
        return {
            "fates": self.fates,
            "seeing": self._seeing,
            "positions": self._positions,
            "neighbours": self._neighbours,
        }

    def set_state(self, state: State) -> None:
        self.fates[:], self._seeing[:] = state["fates"], state["seeing"]
        self._positions, self._neighbours = (
            None if state[key] is None else state[key].copy() for key in ("positions", "neighbours")
        )

    def _read_team(
        self, result: TeamResult, games: Rows, span: slice, may_end: Any, is_step: bool
    ) -> TeamArrays:
        fates = self.fates[games, span]
        acted, is_open = fates == ACTING, fates <= ACTING
        listed = result.flags("alive", is_open, default=True)
        involved = acted | (listed & is_open)
        terminated = truncated = involved & np.reshape(may_end, (-1, 1))
        if terminated.any():
            truncated = truncated & result.flags("truncated", truncated, default=False)
            terminated = terminated & result.flags("terminated", terminated, default=False)
        terminated = terminated | (acted & ~listed & ~truncated)
        truncated, seeing = truncated & ~terminated, involved & ~terminated
        arrays = TeamArrays(
            alive=involved,
            observation=result.observations(seeing, self.share),
            reward=result.rewards(acted) if is_step else np.zeros(acted.shape),
            terminated=terminated,
            truncated=truncated,
            legal=result.legal(seeing),
            shares_reward=result.shares_reward(),
        )
        now = involved.astype(np.int8) + truncated + np.int8(2) * terminated
        self.fates[games, span], self._seeing[games, span] = np.maximum(fates, now), seeing
        return arrays

    def _place(self, result: TeamResult, games: Rows, span: slice) -> None:
        if (positions := result.positions()) is not None:
            if self._positions is None:
                self._positions = np.full((*self.fates.shape, 2), np.nan)
            self._positions[games, span] = positions
        if (lists := result.neighbours(self.fates.shape[1])) is not None:
            if self._neighbours is None:
                self._neighbours = np.empty((*self.fates.shape, 0), np.int64)
            if (more := (width := lists.shape[2]) - self._neighbours.shape[2]) > 0:
                padding = (0, 0), (0, 0), (0, more)
                self._neighbours = np.pad(self._neighbours, padding, constant_values=NO_NEIGHBOUR)
            self._neighbours[games, span, :width] = lists
            self._neighbours[games, span, width:] = NO_NEIGHBOUR

    def _name(self, picked: np.ndarray) -> str:
        game, number = divmod(int(picked.argmax()), self.fates.shape[1])
        team, span = next(
            p for p in zip(self._teams, self._spans, strict=True) if number < p[1].stop
        )
        return f"{team.agents[number - span.start]} in game {game + self._first}"


def _metrics(infos: dict[str, dict[str, np.ndarray]], arrays: Arrays) -> Metrics:
    """A figure of whole games is logged under its team only if several teams give it."""
    givers = Counter(name for own in infos.values() for name, x in own.items() if x.ndim == 1)
    metrics = {}
    for team, own in infos.items():
        for name, values in own.items():
            is_of_games = values.ndim == 1
            values = values.reshape(len(values), -1)
            counted = np.isfinite(values) & (is_of_games or arrays[team]["alive"])
            totals = np.where(counted, values, 0).sum(axis=1, dtype=np.float64)
            key = f"info/{name}" if is_of_games and givers[name] == 1 else f"info/{team}/{name}"
            metrics[key] = np.stack([totals, counted.sum(axis=1)], axis=1)
    return metrics
