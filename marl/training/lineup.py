"""Who plays each team in each game."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from marl.agents.blueprint import Blueprint
from marl.agents.interfaces import Policy
from marl.agents.learning import LearningAgent
from marl.agents.scripted import is_script, load_script
from marl.config.schema import Config, TeamConfig
from marl.envs.teams import TeamSpec
from marl.errors import MarlError, suggest
from marl.interfaces import Backend, State
from marl.runs.policies import SavedPolicies, SavedPolicy
from marl.training.pool import OpponentPool
from marl.updates.pipeline import Pipeline


class Lineup:
    """`state` is a resumed run's, whose own copies of frozen policies replace their sources."""

    def __init__(
        self,
        config: Config,
        teams: tuple[TeamSpec, ...],
        *,
        backend: Backend,
        rng: np.random.Generator,
        pipeline: Pipeline,
        state: State | None,
    ) -> None:
        self._config, self._teams, self._rng = config, teams, rng
        owners = _owners(config, teams)
        self._seats = np.tile(np.array(owners, object), (config.env.games, 1))
        self.agents = self._hire_agents(backend, pipeline)
        self._players: dict[str, Policy] = dict(self.agents)
        self._frozen: dict[str, SavedPolicy] = {}
        for team in teams:
            if (settings := _settings(config, team)).learns:
                continue
            if is_script(settings.play):
                self._players[team.name] = load_script(settings.play, team)
            else:
                if state and team.name in state["frozen"]:
                    frozen = SavedPolicy.from_state(state["frozen"][team.name])
                else:
                    frozen = SavedPolicies.load(settings.play).for_team(team)
                self._frozen[team.name], self._players[team.name] = frozen, frozen.build(backend)

        self._pools: dict[str, OpponentPool] = {}
        if size := config.self_play.pool_size:
            for name in (name for name in self.agents if owners.count(name) == 2):
                games = min(config.self_play.pool_games, config.env.games)
                pool = OpponentPool(self.agents[name].policy, config.steps / size, games, backend)
                self._pools[name] = self._players[_past(name)] = pool
            if not self._pools:
                warnings.warn("no learner plays both sides, so self_play has no pool", stacklevel=1)

    def _hire_agents(self, backend: Backend, pipeline: Pipeline) -> dict[str, LearningAgent]:
        config, plans = self._config, plan_agents(self._config, self._teams)
        sees_others = config.mean_action.all_teams and len(self._teams) > 1
        if not sees_others and all(b.mean_action and len(t.agents) == 1 for t, b, _ in plans):
            warnings.warn(
                "every learning team has one agent, so there is no mean field; "
                "group agents with `teams`, or set mean_action.all_teams",
                stacklevel=1,
            )
        weights_rng = np.random.default_rng(config.seed)  # the same in every process
        return {
            team.name: LearningAgent(
                config,
                team,
                blueprint,
                in_play=in_play,
                backend=backend,
                weights_rng=weights_rng,
                rng=self._rng,
                pipeline=pipeline,
            )
            for team, blueprint, in_play in plans
        }

    def __iter__(self) -> Iterator[tuple[str, Policy, np.ndarray]]:
        """Each player's name, the player, and its seats as [games, teams] booleans."""
        return ((name, player, self._seats == name) for name, player in self._players.items())

    def reseat(self, game: int, steps: int) -> None:
        """Before an episode of a pool game, give a side chosen at random to a past self."""
        if not self._pools or game >= self._config.self_play.pool_games:
            return
        on_the_right = self._rng.random() < 0.5
        for index, team in enumerate(self._teams):
            if team.role in self._pools:
                is_past = bool(team.twin) == on_the_right
                self._seats[game, index] = _past(team.role) if is_past else team.role
        for pool in self._pools.values():
            pool.seat(game, steps, self._rng)

    def export(self) -> State:
        saved = {
            name: SavedPolicy(agent.policy.blueprint, agent.newest_weights())
            for name, agent in self.agents.items()
        }
        return SavedPolicies(self._teams, saved).to_state()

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


def plan_agents(config: Config, teams: Sequence[TeamSpec]) -> list[tuple[TeamSpec, Blueprint, int]]:
    """Each learning team, its policy's design, and the most agents that it plays at once."""
    owners = _owners(config, teams)
    plans = [
        (
            team,
            Blueprint.design(config, teams, index),
            config.env.games * owners.count(team.name) * len(team.agents),
        )
        for index, team in enumerate(teams)
        if owners[index] == team.name and _settings(config, team).learns
    ]
    if not plans:
        raise MarlError("no team learns: leave at least one out of `teams`, or set it to learn")
    return plans


def describe_teams(config: Config, teams: Sequence[TeamSpec]) -> str:
    def role(team: TeamSpec, owner: str) -> str:
        if not (settings := _settings(config, team)).learns:
            return f"played by {settings.play}"
        return "learns" if owner == team.name else f"shares {owner}'s policy"

    pairs = zip(teams, _owners(config, teams), strict=True)
    parts = [f"{t.name} ({len(t.agents):,}, {role(t, owner)})" for t, owner in pairs]
    more = [f"and {len(parts) - 8:,} more"] * (len(parts) > 8)
    return f"Teams: {', '.join(parts[:8] + more)}"


def _past(name: str) -> str:
    return f"past {name}"


def _settings(config: Config, team: TeamSpec) -> TeamConfig:
    return config.teams.get(team.name, TeamConfig())


def _owners(config: Config, teams: Sequence[TeamSpec]) -> list[str]:
    """The name of each team's player. In self-play, twins that both learn share one."""
    names = [team.name for team in teams]
    for name in config.teams:
        if name not in names:
            raise MarlError(f"the environment has no team '{name}': {suggest(name, names)}")
    learning = {team.name for team in teams if _settings(config, team).learns}
    return [
        team.role if config.self_play.enabled and {team.name, team.role} <= learning else team.name
        for team in teams
    ]
