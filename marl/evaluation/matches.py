"""Games between runs and scripts."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np

from marl.agents.interfaces import Policy
from marl.core.metrics import Averages
from marl.envs.factories import Factory, Games, is_built_in
from marl.envs.magent.game import MAgentGame
from marl.envs.magent.specs import MAgentTeam
from marl.envs.serial import Local, Stepper
from marl.envs.teams import Game, TeamSpec
from marl.envs.vector import Episode, VectorEnv, draw_seed
from marl.errors import MarlError
from marl.evaluation.contestants import Contestant, OpenRun
from marl.system.imports import importing_for
from marl.system.progress import Progress

GAMES_AT_ONCE = 20
TIME_LIMIT = 10_000  # so that an environment with no end of its own still gives a score
Cast = Mapping[str, Contestant]  # by team


class Evaluator:
    """One run's environment, in which anyone can play. Use it in a `with`, which closes it.

    Given a `stepper` with one game, it plays there and makes none of its own.
    """

    def __init__(
        self,
        run: OpenRun,
        seed: int,
        factory: Factory | None = None,
        progress: bool = False,
        stepper: Stepper | None = None,
    ) -> None:
        if run.config.is_auction:
            raise MarlError("an auction has no game to play; try `marl evaluate`")
        self._run, self._seed, self._factory, self._stepper = run, seed, factory, stepper
        self._progress, self._closers = Progress(progress), ExitStack()
        self.infos = Averages()  # the numbers in the infos of all that has been played
        self._stocked: tuple[dict[str, Any], Sequence[TeamSpec]] | None = None

    def __enter__(self) -> Self:
        if self._stepper:
            self.teams, self.can_render = self._stepper.teams, False
            return self
        with self._closers:
            (game,) = self._stock(1, {}, self._run.own_contestant().saved.teams)
            self.teams = game.teams
            modes = getattr(game.env, "metadata", {}).get("render_modes", ())
            self.can_render = "rgb_array" in modes
            self._closers = self._closers.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._closers.__exit__(*failure)

    @property
    def is_mirrored(self) -> bool:
        return any(team.twin for team in self.teams)

    @property
    def sides(self) -> list[list[str]]:
        """The teams of each of two equal sides. Empty if the game has no such sides."""
        if self.is_mirrored:
            return [[t.name for t in self.teams if bool(t.twin) == on] for on in (False, True)]
        kinds = {(len(team.agents), team.observation, team.actions) for team in self.teams}
        return (
            [[team.name] for team in self.teams] if (len(self.teams), len(kinds)) == (2, 1) else []
        )

    def is_as_trained(self, teams: Sequence[TeamSpec]) -> bool:
        """Whether an episode here is like training's, which had those teams."""
        env = self._run.config.env
        is_replaced = self._factory is not None and env.id is not None
        is_changed = is_replaced or any(key.startswith("env.") for key in self._run.changed)
        same_sizes = [len(t.agents) for t in teams] == [len(t.agents) for t in self.teams]
        return same_sizes and not is_changed and self._time_limit == env.time_limit

    @property
    def _is_magent(self) -> bool:
        return isinstance(self.teams[0], MAgentTeam)

    @property
    def _at_once(self) -> int:
        """A user's simulator may allow a process no more instances than training gave it."""
        env = self._run.config.env
        if "env.games" in self._run.changed:
            return env.games
        if not self._factory and is_built_in(env.id):
            return GAMES_AT_ONCE
        return math.ceil(env.games / (1 if env.workers == "auto" else env.workers or 1))

    @property
    def _time_limit(self) -> int | None:
        # A MAgent game always ends by itself, so there the run's own limit only shapes training.
        is_played_out = self._is_magent and "env.time_limit" not in self._run.changed
        return None if is_played_out else self._run.config.env.time_limit

    def play(
        self, cast: Cast, games: int, on_step: Callable[[Game], None] | None = None, **kwargs: Any
    ) -> list[Episode]:
        """That many episodes, with `cast` naming the contestant for each team."""
        rng, episodes, seeds = np.random.default_rng(self._seed), list[Episode](), list[int]()
        names = " v ".join(cast[team.name].name for team in self.teams)
        with self._progress.counting(games, "games") as move_to:
            while len(episodes) < games:
                # Drawn ahead, so that the episodes do not depend on how many are played at once.
                seeds = seeds or [
                    draw_seed(rng) for _ in range(min(GAMES_AT_ONCE, games - len(episodes)))
                ]
                now, seeds = seeds[: self._at_once], seeds[self._at_once :]
                stepper, players = self.seat(cast, len(now), **kwargs)
                envs = VectorEnv(stepper, rng, self._time_limit or TIME_LIMIT, now)
                for step, finished in enumerate(_play_out(envs, players, rng)):
                    envs.log_infos(self.infos)
                    if on_step:
                        on_step(self._supply.take(1)[0])
                    move_to(len(episodes) + len(finished), f"step {step:,} of {names}")
                episodes += finished
        return episodes

    def seat(self, cast: Cast, count: int, **kwargs: Any) -> tuple[Stepper, list[Policy]]:
        """That many games, and a player for each team."""
        stepper = self._stepper or Local(self._games(cast, count, kwargs))
        return stepper, [self._policy(cast[team.name], team) for team in stepper.teams]

    def describe(self, episode: Episode, ours: Sequence[str]) -> dict[str, Any]:
        """An episode as plain data. `ours` are the teams that the run played."""
        agents = [agent for team in self.teams for agent in team.agents]
        by_agent = dict(zip(agents, episode.agent_returns.tolist(), strict=True))
        return {"played": list(ours), **episode._asdict(), "agent_returns": by_agent}

    def _policy(self, contestant: Contestant, team: TeamSpec) -> Policy:
        """A run that learned only one of two like teams plays the other with the same policy."""
        if self.sides and not self.is_mirrored and not contestant.plays(team):
            team = next((other for other in self.teams if contestant.plays(other)), team)
        return contestant.policy(team)

    def _games(self, cast: Cast, count: int, kwargs: dict[str, Any]) -> Sequence[Game]:
        if not self._is_magent:
            teams = [cast[team.name].reading(team) for team in self.teams]
            return self._stock(count, kwargs, teams)
        # The engine shows all that anyone was trained on, and each team is given its own part.
        for contestant in cast.values():
            kwargs = kwargs | contestant.options
        games = self._stock(count, kwargs, self.teams)
        teams = [replace(team, observation=cast[team.name].sees(team)) for team in games[0].teams]
        return [MAgentGame(game.env, teams) for game in games]

    def _stock(self, count: int, kwargs: dict[str, Any], teams: Sequence[TeamSpec]) -> list[Game]:
        """Games with those arguments and teams, which serve again for as long as those stay."""
        config = self._run.config
        kwargs = {
            key: value for key, value in kwargs.items() if config.env.kwargs.get(key) != value
        }
        if self._stocked != (kwargs, tuple(teams)):
            self._closers.close()
            env = config.env.model_copy(update={"kwargs": config.env.kwargs | kwargs})
            with importing_for(self._run.name):
                supply = Games(env, config.teams, self._factory, teams)
            self._supply = self._closers.enter_context(supply)
        games = self._supply.take(count)
        self._stocked = kwargs, games[0].teams
        return games


def core(game: Game) -> Any:
    """Its environment, without wrappers."""
    return getattr(game.env, "unwrapped", game.env)


def _play_out(
    envs: VectorEnv, players: Sequence[Policy], rng: np.random.Generator
) -> Iterator[list[Episode]]:
    """Yields the episodes that are over, at the start and after each step, until all are."""
    teams = np.tile(np.arange(len(players)), (envs.count, 1))
    while True:
        finished = list(envs.settle().values())
        yield finished
        if len(finished) == envs.count:
            return
        views = [(player, envs.view(teams == index)) for index, player in enumerate(players)]
        envs.step([(view, player.act(view, rng)) for player, view in views if len(view)])
