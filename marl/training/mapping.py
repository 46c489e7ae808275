"""Who plays each team in each game."""

import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from marl.agents.agent import Agent
from marl.agents.interfaces import Policy
from marl.agents.scripted import is_script, load_script
from marl.config.schema import Config
from marl.envs.teams import TeamSpec
from marl.interfaces import Backend, State
from marl.parts import Parts
from marl.runs.policies import SavedPolicies, SavedPolicy
from marl.training.plans import owners, settings_of
from marl.training.pool import OpponentPool


class PolicyMapping:
    """`frozen` holds a resumed run's own copies of other runs' policies."""

    def __init__(
        self,
        config: Config,
        teams: Sequence[TeamSpec],
        agents: Mapping[str, Agent],
        backend: Backend,
        parts: Parts,
        frozen: State,
    ) -> None:
        self._teams, self._pool_games = teams, min(config.self_play.pool_games, config.env.games)
        names = owners(config, teams)
        self._seats = np.tile(np.array(names, object), (config.env.games, 1))
        self._players: dict[str, Policy] = dict(agents)
        self._frozen: dict[str, SavedPolicy] = {}
        for team in teams:
            if (settings := settings_of(config, team)).learns:
                continue
            if is_script(settings.play):
                self._players[team.name] = load_script(settings.play, team)
                continue
            if team.name in frozen:
                saved = SavedPolicy.from_state(frozen[team.name])
            else:
                saved = SavedPolicies.load(settings.play).for_team(team)
            self._frozen[team.name], self._players[team.name] = saved, saved.build(backend, parts)

        self._pools: dict[str, OpponentPool] = {}
        if size := config.self_play.pool_size:
            for name in (name for name in agents if names.count(name) == 2):
                policy, interval = agents[name].policy, config.steps / size
                pool = OpponentPool(policy, interval, self._pool_games, backend, parts)
                self._pools[name] = self._players[_past(name)] = pool
            if not self._pools:
                warnings.warn("no learner plays both sides, so self_play has no pool", stacklevel=1)

    def __iter__(self) -> Iterator[tuple[str, Policy, np.ndarray]]:
        """Each player's name, the player, and its seats as [games, teams] booleans."""
        return ((name, player, self._seats == name) for name, player in self._players.items())

    def reseat(self, game: int, steps: int, rng: np.random.Generator) -> None:
        """Before an episode of a pool game, give a side chosen at random to a past self."""
        if not self._pools or game >= self._pool_games:
            return
        on_the_right = rng.random() < 0.5
        for index, team in enumerate(self._teams):
            if team.role in self._pools:
                is_past = bool(team.twin) == on_the_right
                self._seats[game, index] = _past(team.role) if is_past else team.role
        for pool in self._pools.values():
            pool.seat(game, steps, rng)

    def get_state(self) -> State:
        return {
            "seats": self._seats.tolist(),
            "players": {name: player.get_state() for name, player in self._players.items()},
            "frozen": {name: policy.to_state() for name, policy in self._frozen.items()},
            "pools": {name: pool.get_copies() for name, pool in self._pools.items()},
        }

    def set_state(self, state: State) -> None:
        self._seats[:] = state["seats"]
        for name, player in self._players.items():
            player.set_state(state["players"][name])
        for name, pool in self._pools.items():
            pool.set_copies(state["pools"][name])


def _past(name: str) -> str:
    return f"past {name}"
