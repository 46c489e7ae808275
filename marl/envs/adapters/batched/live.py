"""Reads the output of a user's own `BatchedEnv`, which they pass to `Player.act_batch`.

That is how a trained policy (a `Player`) chooses actions in games that the user steps.
"""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from marl.envs.adapters.batched.checks import by_team
from marl.envs.adapters.batched.reader import BatchedReader
from marl.envs.adapters.batched.regrouping import Regrouping
from marl.envs.adapters.status import ACTING, WAITING
from marl.envs.live import Acting
from marl.envs.spec.conversion import as_numbers
from marl.envs.spec.padding import unpadded
from marl.envs.spec.teams import Numbered, TeamSpec
from marl.errors import MarlError

SOURCE = "what act_batch was given"
Sizes = tuple[int, dict[str, int]]  # the number of games, and each team's agents in a game


def is_batch(given: Any, saved: Sequence[TeamSpec]) -> bool:
    """Whether `given` is keyed by team name, as a `BatchedEnv`'s output is, and not by agent.

    PettingZoo's dicts are keyed by agent. `saved` describes the trained run's teams, and supplies
    the team and agent names to compare with.
    """
    if not (isinstance(given, Mapping) and given):
        return False
    agents = {agent for team in saved if isinstance(team.agents, tuple) for agent in team.agents}
    teams = {
        team.agents.prefix if isinstance(team.agents, Numbered) else team.name for team in saved
    }
    teams |= {agent.rpartition("_")[0] for agent in agents}
    return given.keys() <= teams - agents


def sizes_of(results: Any) -> Sizes:
    """Return the number of games, and a dict of each team's number of agents in a game.

    `results` is what a `BatchedEnv`'s `reset` or `step` returned. The numbers are the lengths of
    the first two axes of its observations.
    """
    shapes: dict[str, Any] = {}
    for name, result in by_team(results, SOURCE).items():
        seen = result.get("observation")
        while isinstance(seen, Mapping | tuple) and len(seen):
            seen = next(iter(seen.values() if isinstance(seen, Mapping) else seen))
        shape = getattr(seen if hasattr(seen, "shape") else as_numbers(seen), "shape", ())
        if not shape and isinstance(seen, list) and seen and isinstance(seen[0], Sized):
            shape = len(seen), len(seen[0])  # sets of entities, whose lengths differ
        if len(shape) < 2 or not all(shape[:2]):
            raise MarlError(
                f"in {SOURCE}, {name} needs an 'observation' of [games, agents, ...], "
                f"and it has {tuple(shape) or repr(seen)[:40]}"
            )
        shapes[name] = shape
    if not shapes:
        raise MarlError(f"{SOURCE} has no team")
    return int(next(iter(shapes.values()))[0]), {n: int(shape[1]) for n, shape in shapes.items()}


class BatchSource:
    """Reads the output of a user's `BatchedEnv`, so that a trained policy can act in its games.

    It also tracks which agents are alive. The constructor's `saved` describes the teams that the
    policy was trained with, and `sizes` is the pair (number of games, agents by team name).
    """

    def __init__(self, saved: Sequence[TeamSpec], sizes: Sizes) -> None:
        self.sizes, (self.games, agents) = sizes, sizes
        trained = [team.name for team in saved]
        # `neighbours` count by the simulator's order of teams, which its results may not keep.
        order = [team.agents.prefix for team in saved if isinstance(team.agents, Numbered)]
        order += [agent.rpartition("_")[0] for team in saved for agent in team.unpadded]
        names = sorted(agents, key=order.index) if agents.keys() <= set(order) else agents
        sources = [_source(saved, name, agents[name]) for name in names]
        regrouping = Regrouping(sources, {}, saved, pad=any(team.sizes for team in saved))
        self.teams = regrouping.specs
        if [team.name for team in self.teams] != trained:
            raise MarlError(
                f"act_batch needs all of the run's teams ({', '.join(trained)}), "
                f"and it was given {', '.join(team.name for team in self.teams)}"
            )
        self.reader = BatchedReader(sources, self.games, regrouping)
        self._is_new, self._has_graph = np.zeros((2, self.games), bool)

    def with_teams(self, saved: Sequence[TeamSpec]) -> "BatchSource":
        """A copy of this reader, in the same state, for teams with other observation layouts."""
        copy = BatchSource(saved, self.sizes)
        copy.reader.set_state(self.reader.get_state())
        copy._is_new, copy._has_graph = self._is_new, self._has_graph
        return copy

    def forget(self, games: np.ndarray) -> None:
        """Forget who is alive, and the positions and neighbours, in games that the user has reset.

        `games` has their indices. When their output is next read, its `terminated` and `truncated`
        flags are ignored, since those are left over from the previous episode.
        """
        self._is_new[games] = True
        self.reader.clear(games)

    def read(self, results: Mapping[str, Mapping[str, Any]]) -> dict[int, Acting]:
        """Check `results`, the output of a `BatchedEnv`'s `reset` or `step`, and find who acts.

        Returns, by team index, a mask of the agents who must act next, with their observations and
        action masks.
        """
        reader, teams = self.reader, results.values()
        if not any(key in team for team in teams for key in ("terminated", "truncated")):
            reader.status[reader.status > ACTING] = WAITING  # as after a reset
        self._has_graph &= (reader.status != WAITING).any(axis=1)
        self._has_graph |= any(team.get("neighbours") is not None for team in teams)
        arrays = reader.read(results, SOURCE, slice(None), may_end=~self._is_new, is_step=False)
        self._is_new[:] = False
        reader.clear(~(reader.status == ACTING).any(axis=1))  # it may be reset before the next call
        masks = reader.of_teams(reader.status == ACTING)
        return {
            index: Acting(mask, team["observation"][mask], team["legal"][mask])
            for index, (team, mask) in enumerate(zip(arrays.values(), masks, strict=True))
        }

    def positions(self) -> np.ndarray:
        return self.reader.positions()

    def edges(self) -> np.ndarray:
        edges = self.reader.edges()
        is_lost = (self.reader.status == ACTING).any(axis=1) & ~self._has_graph
        if is_lost.any():
            raise MarlError(
                f"game {is_lost.argmax()} has been reset, so {SOURCE} must hold 'neighbours' "
                "again, for all games"
            )
        return edges


def _source(saved: Sequence[TeamSpec], name: str, agents: int) -> TeamSpec:
    """Return a description of one team of the user's `BatchedEnv`: its agents and spaces.

    `name` is the team's name and `agents` is its size. The observation and action spaces are copied
    from the matching team in `saved`, the teams of the training run. It is an error if none
    matches.
    """

    def has_its_agents(team: TeamSpec) -> bool:
        if isinstance(team.agents, Numbered):
            return team.agents.prefix == name
        return any(agent.rpartition("_")[0] == name for agent in team.agents)

    if not (kin := [*filter(has_its_agents, saved), *(t for t in saved if t.name == name)]):
        known = ", ".join(team.name for team in saved)
        raise MarlError(f"{name} is none of the run's teams ({known})")
    sizes = [size for agent, size in kin[0].unpadded.items() if agent.rpartition("_")[0] == name]
    return replace(
        unpadded(kin[0], sizes[0]) if sizes else kin[0], name=name, agents=Numbered(name, agents)
    )
