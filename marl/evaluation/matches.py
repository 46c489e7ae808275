"""Games between runs and scripts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl.agents.interfaces import Policy
from marl.agents.scripted import SCRIPTS, is_script, load_script
from marl.callbacks import EpisodeEvent
from marl.config.schema import Config
from marl.envs.arena import Arena
from marl.envs.magent import MAgentGame
from marl.envs.registry import Factory, make_games
from marl.envs.teams import Game, ObservationSpec, TeamSpec
from marl.errors import MarlError
from marl.interfaces import Backend
from marl.runs.folder import PathLike, RunFolder
from marl.runs.policies import SavedPolicies

GAMES_AT_ONCE = 20
TIME_LIMIT = 10_000  # so that an environment with no end of its own still gives a score
_OBSERVATION_OPTIONS = ("minimap_mode", "extra_features")


class Contestant:
    """A run or a script."""

    def __init__(self, name: PathLike, backend: Backend) -> None:
        self.name, self._backend = str(name), backend
        self.saved: SavedPolicies | None = None
        self.options: dict[str, Any] = {}  # of a MAgent game, that it needs to see
        self._policies: dict[str, Policy] = {}
        if isinstance(name, str) and is_script(name):
            return
        if not RunFolder(name).path.exists():
            raise MarlError(f"'{name}' is no run folder or script ({', '.join(SCRIPTS)})")
        self.saved = SavedPolicies.load(name)
        kwargs = RunFolder.open(name).read_config().env.kwargs
        self.options = {option: True for option in _OBSERVATION_OPTIONS if kwargs.get(option)}

    def sees(self, team: TeamSpec) -> ObservationSpec:
        """Its own MAgent view, if that differs from the game's only in the options."""
        own = self.saved.owner(team).observation if self.saved else team.observation
        return own if own.view_shape[:2] == team.observation.view_shape[:2] else team.observation

    def policy(self, team: TeamSpec) -> Policy:
        if self.saved is None:
            return load_script(self.name, team)
        saved = self.saved.for_team(team)
        if team.name not in self._policies:
            self._policies[team.name] = saved.build(self._backend)
        return self._policies[team.name]


class Venue:
    """One run's environment, in which anyone can play."""

    def __init__(self, config: Config, seed: int, factory: Factory | None = None) -> None:
        if config.algorithm == "fpi":
            raise MarlError("an auction has no game to play; try `marl evaluate`")
        self._config, self._seed, self._factory = config, seed, factory
        game = make_games(config, 1, factory)[0]
        self.teams, self._is_magent = game.teams, isinstance(game, MAgentGame)
        self.can_render = "rgb_array" in getattr(game.env, "metadata", {}).get("render_modes", ())
        # A MAgent game always ends by itself, so there the limit only shapes training.
        self._time_limit = (None if self._is_magent else config.env.time_limit) or TIME_LIMIT

    @property
    def has_sides(self) -> bool:
        return any(team.twin for team in self.teams)

    def sides(self, left: Contestant, right: Contestant) -> dict[str, Contestant]:
        return {team.name: right if team.twin else left for team in self.teams}

    def play(
        self,
        cast: Mapping[str, Contestant],
        games: int,
        on_step: Callable[[Game], None] | None = None,
        **kwargs: Any,
    ) -> list[EpisodeEvent]:
        """That many episodes, with `cast` naming the contestant for each team."""
        rng, episodes = np.random.default_rng(self._seed), list[EpisodeEvent]()
        while len(episodes) < games:
            count = min(GAMES_AT_ONCE, games - len(episodes))
            arena = Arena(self._games(cast, count, kwargs), rng, self._time_limit)
            players = [cast[team.name].policy(team) for team in arena.teams]
            episodes += _play_out(arena, players, rng, on_step)
        return episodes

    def _games(
        self, cast: Mapping[str, Contestant], count: int, kwargs: dict[str, Any]
    ) -> Sequence[Game]:
        if not self._is_magent:
            return make_games(self._config, count, self._factory, **kwargs)
        # The engine shows all that anyone was trained on, and each team is given its own part.
        for contestant in cast.values():
            kwargs = kwargs | contestant.options
        games = make_games(self._config, count, self._factory, **kwargs)
        teams = [replace(team, observation=cast[team.name].sees(team)) for team in games[0].teams]
        return [MAgentGame(game.env, teams) for game in games]


def _play_out(
    arena: Arena,
    players: Sequence[Policy],
    rng: np.random.Generator,
    on_step: Callable[[Game], None] | None,
) -> list[EpisodeEvent]:
    teams = np.tile(np.arange(len(players)), (len(arena.games), 1))
    while True:
        if on_step:
            on_step(arena.games[0])
        if len(finished := arena.settle()) == len(arena.games):
            return list(finished.values())
        views = [(player, arena.view(teams == index)) for index, player in enumerate(players)]
        arena.step([(view, player.act(view, rng)) for player, view in views if len(view)])
