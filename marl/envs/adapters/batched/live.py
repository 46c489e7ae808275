"""The agents of a batched simulator that the user steps, as views for a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl.envs.adapters.batched.checks import by_team
from marl.envs.adapters.batched.reader import ACTING, WAITING, Roll
from marl.envs.adapters.batched.regrouping import Layout
from marl.envs.adapters.batched.simulator import for_simulator
from marl.envs.population import Population
from marl.envs.spec.conversion import as_numbers
from marl.envs.spec.padding import unpadded
from marl.envs.spec.teams import Numbered, TeamSpec, TeamView, spans_of
from marl.errors import MarlError

SOURCE = "what act_batch was given"
Sizes = tuple[int, dict[str, int]]  # the games, and by team the agents in each


def sizes_of(results: Any) -> Sizes:
    """From the first two axes of each team's observations."""
    shapes: dict[str, Any] = {}
    for name, own in by_team(results, SOURCE).items():
        seen = own.get("observation")
        while isinstance(seen, Mapping | tuple) and len(seen):
            seen = next(iter(seen.values() if isinstance(seen, Mapping) else seen))
        shape = getattr(seen if hasattr(seen, "shape") else as_numbers(seen), "shape", ())
        if len(shape) < 2 or not all(shape[:2]):
            raise MarlError(
                f"in {SOURCE}, {name} needs an 'observation' of [games, agents, ...], "
                f"and it has {tuple(shape) or repr(seen)[:40]}"
            )
        shapes[name] = shape
    if not shapes:
        raise MarlError(f"{SOURCE} has no team")
    return int(next(iter(shapes.values()))[0]), {n: int(shape[1]) for n, shape in shapes.items()}


class ArraySeats:
    """Remembers who is out, and each agent's latest action, in games of those sizes."""

    def __init__(self, saved: Sequence[TeamSpec], sizes: Sizes) -> None:
        self.sizes, (games, agents) = sizes, sizes
        trained = [team.name for team in saved]
        # `neighbours` count by the simulator's order of teams, which its results may not keep.
        order = [team.agents.prefix for team in saved if isinstance(team.agents, Numbered)]
        order += [agent.rpartition("_")[0] for team in saved for agent in team.unpadded]
        names = sorted(agents, key=order.index) if agents.keys() <= set(order) else agents
        sources = [_source(saved, name, agents[name]) for name in names]
        self._layout = layout = Layout(sources, {}, saved, pad=any(team.sizes for team in saved))
        self.teams = layout.specs
        if [team.name for team in self.teams] != trained:
            raise MarlError(
                f"act_batch needs all of the run's teams ({', '.join(trained)}), "
                f"and it was given {', '.join(team.name for team in self.teams)}"
            )
        self._roll = roll = Roll(sources, games)
        self._population = Population.of_games(
            self.teams,
            games,
            lambda: layout.by_key(roll.positions()),
            self._edges,
        )
        self._keys = np.arange(roll.fates.size).reshape(games, -1)
        self._is_new, self._has_graph = np.zeros((2, games), bool)

    def forget(self, games: np.ndarray) -> None:
        """Those games have been reset, so any flags that their rows still hold are stale."""
        self._is_new[games] = True
        self._roll.clear(games)
        self._population.remove(self._keys[games].ravel())

    def views(self, results: Mapping[str, Mapping[str, Any]]) -> list[TeamView]:
        """One for each team, of those who are to act."""
        roll, population = self._roll, self._population
        if not any(key in own for own in results.values() for key in ("terminated", "truncated")):
            roll.fates[roll.fates > ACTING] = WAITING  # as after a reset
        self._has_graph &= (roll.fates != WAITING).any(axis=1)
        self._has_graph |= any(own.get("neighbours") is not None for own in results.values())
        arrays = roll.read(results, SOURCE, slice(None), may_end=~self._is_new, is_step=False)
        self._is_new[:] = False
        roll.clear(~(roll.fates == ACTING).any(axis=1))  # it may be reset before the next call
        arrays = self._layout.to_specs(arrays)
        for index, (team, span) in enumerate(zip(self.teams, spans_of(self.teams), strict=True)):
            own, keys = arrays[team.name], self._keys[:, span]
            acting = own["alive"] & ~own["terminated"] & ~own["truncated"]
            legal = own["legal"][acting][:, team.action_order]
            population.show(keys[acting], index, own["observation"][acting], legal)
            population.remove(keys[~acting])
        seats = np.eye(len(self.teams), dtype=bool)[:, None].repeat(len(self._keys), axis=1)
        return [population.view(own) for own in seats]

    def orders(
        self, moves: Sequence[tuple[TeamView, np.ndarray]], unplayed: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Note each view's actions, and return them as `step` takes them, but the `unplayed`."""
        population = self._population
        for view, actions in moves:
            population.act(view, actions)
        chosen = {}
        for team, span in zip(self.teams, spans_of(self.teams), strict=True):
            table = (
                population.actions
                if population.vectors is None or not team.space
                else population.vectors[:, : team.actions]
            )
            chosen[team.name] = table[self._keys[:, span]]
        by_source = self._layout.to_sources(chosen)
        return {
            team.name: for_simulator(team, by_source[team.name])
            for team in self._layout.sources
            if team.name not in unplayed
        }

    def _edges(self) -> np.ndarray | None:
        edges = self._roll.edges()
        is_lost = (self._roll.fates == ACTING).any(axis=1) & ~self._has_graph
        if is_lost.any():
            raise MarlError(
                f"game {is_lost.argmax()} has been reset, so {SOURCE} must hold 'neighbours' "
                "again, for all games"
            )
        return self._layout.renumbered(edges)


def _source(saved: Sequence[TeamSpec], name: str, agents: int) -> TeamSpec:
    """The simulator's team of that name, with the spaces that its agents had in training."""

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
