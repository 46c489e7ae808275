"""Plays evaluation episodes between trained runs and scripted players."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np

from marl.agents.interfaces import Policy
from marl.core.metrics import Averages
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.lookup import Factory
from marl.envs.games.model import Model
from marl.envs.spec.simulator import Simulator
from marl.envs.spec.teams import TeamSpec, spans_of
from marl.envs.vector import Episodes, VectorEnv, sample_seeds
from marl.errors import blaming
from marl.evaluation.contestants import Contestant, own_contestant
from marl.runs import footprint
from marl.runs.opening import OpenRun
from marl.system.memory import require_memory
from marl.system.progress import Progress

GAMES_AT_ONCE, AGENTS_AT_ONCE = 20, 1_000_000
MAX_NAMED_RETURNS = 100_000  # in a larger batched game, per-agent returns must be asked for
TIME_LIMIT = 10_000  # so that an environment with no end of its own still gives a score
Players = Mapping[str, Contestant]  # by team


class Episode(NamedTuple):
    """The result of one evaluation episode."""

    length: int
    returns: dict[str, float]  # by team
    survivors: dict[str, int]  # by team
    agent_returns: np.ndarray | None  # [agents], in the order of the teams


class Evaluator:
    """Plays evaluation episodes between trained or scripted players, in one run's environment.

    Use it in a `with` block, which creates and closes the environment. To play somewhere else, give
    the constructor either `factory`, a function that makes an environment, or `worker`, a simulator
    of one game that is already running. `agent_returns` says whether results include each agent's
    own return. By default they do, except in a `BatchedEnv` of over 100,000 agents.
    """

    def __init__(
        self,
        run: OpenRun,
        seed: int,
        factory: Factory | None = None,
        progress: bool = False,
        worker: Simulator | None = None,
        agent_returns: bool | None = None,
    ) -> None:
        self._run, self._seed, self._factory, self._worker = run, seed, factory, worker
        self._progress, self._closers = Progress(progress), ExitStack()
        self.infos = Averages()  # of the numbers in the infos, over all steps played
        self._stocked: list[tuple[dict[str, Any], Sequence[TeamSpec]]] = []
        self._agent_returns, self.is_batched, self._is_built_in = agent_returns, False, False
        self.model: Model | None = None

    def __enter__(self) -> Self:
        with self._closers:
            simulator = self._worker
            if simulator is None:
                supply = self._supply({}, own_contestant(self._run).saved.teams)
                self.is_batched, self._is_built_in = supply.is_batched, supply.is_built_in
                supply.make(1)
                require_memory(self._memory(supply.specs, 1))
                simulator = supply.open(1)
                self.model, self.factory = supply.model, supply.factory
                self._stocked.append(({}, simulator.specs))
            self.teams, self.can_render = simulator.specs, simulator.can_render
            self._closers = self._closers.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._closers.__exit__(*failure)

    @property
    def is_mirrored(self) -> bool:
        """Whether the game is between two armies that mirror each other, as in MAgent's battle.

        A policy that was trained for one army can then play the other too.
        """
        return any(team.twin for team in self.teams)

    @property
    def sides(self) -> list[list[str]]:
        """The teams on the game's two interchangeable sides, such as [["red"], ["blue"]].

        Two kinds of game have such sides: those between mirror-image armies, such as MAgent's
        battle, and those with exactly two teams of the same size, observations and actions. Any
        other game gives an empty list.
        """
        if self.is_mirrored:
            return [[t.name for t in self.teams if bool(t.twin) == on] for on in (False, True)]
        kinds = {(len(team.agents), team.observation, team.actions) for team in self.teams}
        return (
            [[team.name] for team in self.teams] if (len(self.teams), len(kinds)) == (2, 1) else []
        )

    def is_as_trained(self, teams: Sequence[TeamSpec]) -> bool:
        """Whether evaluation has the same environment, team sizes and time limit as training.

        `teams` are the teams that training had.
        """
        env = self._run.config.env
        is_replaced = self._factory is not None and env.id is not None
        is_changed = is_replaced or any(key.startswith("env.") for key in self._run.changed)
        same_sizes = [len(t.agents) for t in teams] == [len(t.agents) for t in self.teams]
        return same_sizes and not is_changed and self.time_limit == env.time_limit

    @property
    def _agents(self) -> int:
        return spans_of(self.teams)[-1].stop

    @property
    def at_once(self) -> int:
        """The number of evaluation games to play in parallel.

        A user's own simulator may allow only so many instances in a process, so it gets no more
        games than one process ran in training.
        """
        env = self._run.config.env
        if "env.games" in self._run.changed:
            return env.games
        if self.is_batched:
            return max(env.games, AGENTS_AT_ONCE // self._agents)
        if self._is_built_in:
            return GAMES_AT_ONCE
        return math.ceil(env.games / (1 if env.workers == "auto" else env.workers or 1))

    @property
    def time_limit(self) -> int | None:
        # Where a game is known to end by itself, the run's own limit only shapes training.
        is_played_out = self.teams[0].ends_by_itself and "env.time_limit" not in self._run.changed
        return None if is_played_out else self._run.config.env.time_limit

    def play(
        self, players: Players, games: int, on_frame: Callable[[Any], None] | None = None
    ) -> list[Episode]:
        """Play `games` episodes and return their results.

        `players` maps each team's name to its player. `on_frame`, if given, is called at each step
        with a rendered image of the first game.
        """
        rng, episodes = np.random.default_rng(self._seed), list[Episode]()
        names = " v ".join(players[team.name].name for team in self.teams)
        kwargs = {"render_mode": "rgb_array"} if on_frame and not self.is_batched else {}
        seeds = np.zeros(0, np.int64)
        with self._progress.counting(games, "games") as move_to:
            while len(episodes) < games:
                # Sampled ahead, so that episodes do not depend on how many are played at once.
                if not len(seeds):
                    seeds = sample_seeds(rng, min(GAMES_AT_ONCE, games - len(episodes)))
                now, seeds = seeds[: self.at_once], seeds[self.at_once :]
                simulator, policies = self.prepare(players, len(now), **kwargs)
                envs = VectorEnv(simulator, rng, self.time_limit or TIME_LIMIT, now)
                for step, ended in enumerate(_play_out(envs, policies, rng)):
                    envs.log_infos(self.infos)
                    if on_frame:
                        with blaming("the environment's render"):
                            on_frame(simulator.render(0))
                    done = len(episodes) + (len(ended.games) if ended else 0)
                    move_to(done, f"step {step:,} of {names}")
                episodes += self._episodes(ended) if ended else []
        return episodes

    def prepare(
        self, players: Players, count: int, **kwargs: Any
    ) -> tuple[Simulator, list[Policy]]:
        """Return a simulator of `count` parallel games, and a list with the policy for each team.

        `players` maps each team's name to its player, and `kwargs` are extra arguments for the
        environment, such as `render_mode`.
        """
        simulator = self._worker or self._open(players, count, kwargs)
        return simulator, [self._policy(players[team.name], team) for team in simulator.specs]

    def describe(self, episode: Episode, ours: Sequence[str]) -> dict[str, Any]:
        """An episode's length, returns and survivors as a dict that can be written as JSON.

        `ours` names the teams that the evaluated run played, and is stored under "played".
        """
        described = {"played": list(ours), **episode._asdict()}
        if (returns := described.pop("agent_returns")) is not None:
            agents = (agent for team in self.teams for agent in team.agents)
            described["agent_returns"] = dict(zip(agents, returns.tolist(), strict=True))
        return described

    def _episodes(self, ended: Episodes) -> list[Episode]:
        names, by_agent = [team.name for team in self.teams], self._agent_returns
        if by_agent is None:
            by_agent = not self.is_batched or self._agents <= MAX_NAMED_RETURNS
        return [
            Episode(
                length=int(ended.lengths[row]),
                returns=dict(zip(names, ended.returns[row].tolist(), strict=True)),
                survivors=dict(zip(names, ended.survivors[row].tolist(), strict=True)),
                agent_returns=ended.agent_returns[row] if by_agent else None,
            )
            for row in range(len(ended.games))
        ]

    def _policy(self, contestant: Contestant, team: TeamSpec) -> Policy:
        """The policy with which `contestant` plays `team`.

        A run that learned only one of two identical teams plays the other with the same policy.
        """
        if self.sides and not self.is_mirrored and not contestant.plays(team):
            team = next((other for other in self.teams if contestant.plays(other)), team)
        return contestant.policy(team)

    def _open(self, players: Players, count: int, kwargs: dict[str, Any]) -> Simulator:
        trained = {t.name: x for t in self.teams if (x := players[t.name].as_trained(t))}
        views = {name: team.observation for name, team in trained.items()}
        teams = self.teams
        if options := teams[0].view_options:
            # Turn on every observation option that a player needs. Each team sees only its part.
            kwargs |= {
                k: v
                for player in players.values()
                for k, v in player.options.items()
                if k in options
            }
        else:
            teams = tuple(trained.get(team.name, team) for team in teams)
        require_memory(self._memory(teams, count))
        return self._supply(kwargs, teams).open(count, views)

    def _memory(self, teams: Sequence[TeamSpec], games: int) -> Counter[str]:
        """Estimate the bytes of memory needed to play `games` games at once, including inference.

        The estimate is the only entry of a `Counter`. Its key is a phrase such as "env.games=20
        games of 128 agents", for the error message that is shown if memory is short.
        """
        needs, saved = footprint.of_games(teams, games), own_contestant(self._run).saved
        (setting,) = needs
        for team in filter(saved.plays, teams):
            network = saved.policies[saved.owner(team).name].spec.network
            needs[setting] += footprint.of_acting(network, games * len(team.agents))
        return needs

    def _supply(self, kwargs: dict[str, Any], teams: Sequence[TeamSpec]) -> GameFactory:
        """Return a factory that creates the run's environments, with `kwargs` as extra arguments.

        `teams` gives the agents, observation spaces and action spaces that the environments should
        have. The factory is cached, and is closed and replaced when either argument changes.
        """
        config = self._run.config
        kwargs = {k: value for k, value in kwargs.items() if config.env.kwargs.get(k) != value}
        if (kwargs, tuple(teams)) not in self._stocked:
            self._closers.close()
            env = config.env.model_copy(update={"kwargs": config.env.kwargs | kwargs})
            quirks = own_contestant(self._run).saved.quirks
            with self._run.importing("env.id"):
                games = GameFactory(env, config.teams, self._factory, teams, quirks)
            self._games, self._stocked = (
                self._closers.enter_context(games),
                [(kwargs, tuple(teams))],
            )
        return self._games


def _play_out(
    envs: VectorEnv, policies: Sequence[Policy], rng: np.random.Generator
) -> Iterator[Episodes | None]:
    """Step all the games in `envs` to their end, with one of `policies` for each team.

    At the start and after each step, it yields the results of the games that have ended so far, or
    None if none has.
    """
    teams = np.tile(np.arange(len(policies)), (envs.count, 1))
    while True:
        yield (ended := envs.settle())
        if ended and len(ended.games) == envs.count:
            return
        views = [(policy, envs.view(teams == index)) for index, policy in enumerate(policies)]
        envs.step([(view, policy.act(view, rng)) for policy, view in views if len(view)])
