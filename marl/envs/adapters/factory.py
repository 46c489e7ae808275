"""`GameFactory`: makes the environments that a config names, and adapts them for training.

Each is wrapped in the `Simulator`, the common stepping interface, that suits its library.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel

from marl.config.schema import EnvConfig, TeamConfig
from marl.core.specs import Quirk
from marl.envs.adapters import modelled
from marl.envs.adapters.batched.reader import BatchedReader
from marl.envs.adapters.batched.regrouping import Regrouping
from marl.envs.adapters.batched.simulator import BatchedSimulator, describe_teams
from marl.envs.adapters.gymnasium import TupleEnv
from marl.envs.adapters.independence import is_independent
from marl.envs.adapters.lookup import Factory, find_factory, is_batched, is_built_in, keywords_for
from marl.envs.adapters.magent.engine import has_engine, is_magent
from marl.envs.adapters.magent.simulator import MAgentGame, MAgentSimulator
from marl.envs.adapters.magent.specs import describe as describe_magent
from marl.envs.adapters.magent.wrapped import WrappedMAgentGame
from marl.envs.adapters.pettingzoo.game import PettingZooGame
from marl.envs.adapters.pettingzoo.simulator import PettingZooSimulator
from marl.envs.games.common_noise_game import CommonNoiseGame
from marl.envs.games.mean_field_game import MeanFieldGame
from marl.envs.games.model import Model
from marl.envs.games.modelled_game import model_of
from marl.envs.spec.batched import BatchedEnv
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.simulator import Simulator
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError, blaming
from marl.system.secrets import revealed
from marl.system.variables import Checksums, checksums, shared_variables

MAX_SERIAL_GAMES = 1024  # of environments that hold one game each
_BATCHED_HINT = (
    "a factory of a BatchedEnv must be the subclass itself, a partial of it, or a function "
    "annotated with `-> marl.BatchedEnv`"
)


class GameFactory:
    """Makes the environments that a config names, on demand, and closes them at the end.

    Two constructor arguments let a checkpoint's policies see the same inputs as in training.
    `saved` describes the checkpoint's teams, whose members and observation formats are kept.
    `quirks` names any behaviours of older versions of this package that the run relied on.
    `for_table` says that a new table policy will play.
    """

    specs: tuple[TeamSpec, ...]  # these are known once `make` has been called
    independent_games: bool
    first: Any  # the first environment
    sources: Sequence[TeamSpec] = ()  # a batched environment's own teams, before any regrouping

    def __init__(
        self,
        env: EnvConfig,
        teams: Mapping[str, TeamConfig],
        factory: Factory | None = None,
        saved: Sequence[TeamSpec] = (),
        quirks: Sequence[Quirk] = (),
        for_table: bool = False,
    ) -> None:
        self._saved, self.quirks, self._for_table = saved, quirks, for_table
        self._channels_first, self._pad = bool(env.channels_first), env.pad
        self._max_entities = env.max_entities
        loaded, self.factory = set(sys.modules), find_factory(env, factory)
        self._kwargs = keywords_for(self.factory, revealed(env.kwargs, "env.kwargs"))
        self.is_built_in = is_built_in(env.id) and not factory
        self.is_batched = is_batched(self.factory)
        if self.is_batched and "games" in env.kwargs:
            raise MarlError("a batched environment's `games` is env.games, so not in env.kwargs")
        if not self.is_batched and env.games > MAX_SERIAL_GAMES:
            raise MarlError(
                f"env.games must be at most {MAX_SERIAL_GAMES}, got {env.games}; "
                "only a marl.BatchedEnv may have more"
            )
        self.variables = self.read_variables()  # before any game is made, which may change them
        # A script can have changed only the modules that it had imported.
        self.reachable = [name for name in self.variables if name.partition(":")[0] in loaded]
        self.rosters = {name: t.agents for name, t in teams.items() if t.agents is not None}
        self._games: list[Any] = []  # each a PettingZooGame, or each a MAgentGame
        self._batch: tuple[int, BatchedEnv, Regrouping] | None = None
        self._cores: dict[int, Any] = {}
        self._closers = ExitStack()

    def read_variables(self) -> Checksums:
        """Return checksums of the class attributes and globals that the game's code reads.

        Comparing them shows whether a script has changed one, which a worker process would miss
        since it imports the game afresh.
        """
        return checksums(shared_variables(self.factory))

    def make(self, count: int, begin: Callable[[int], None] = lambda game: None) -> None:
        """Ensure that `count` games exist, making any that are missing.

        `begin` is called with each game's index before that game is made, so that a failure can
        name the game. It is not called for a `BatchedEnv`, whose games are made all at once.
        """
        with blaming("making the environment"):
            if self.is_batched and not (self._batch and self._batch[0] == count):
                self._make_batch(count)
            while not self.is_batched and len(self._games) < count:
                begin(len(self._games))
                self._make_game()

    def open(
        self,
        count: int,
        views: Mapping[str, ObservationSpec] | None = None,
        first: int = 0,
        begin: Callable[[int], None] = lambda game: None,
    ) -> Simulator:
        """Return a `Simulator` that steps `count` games together, making the games if necessary.

        `views` has the observation format that each team's policy expects, by team name. Only
        MAgent games use it, to leave out parts that the policy was not trained on.

        Two arguments help an error to name the game that failed. `first` is the number to show for
        the first game. `begin` is called with a game's index before that game is made, and before
        each use of a PettingZoo game.
        """
        self.make(count, begin)
        if self._batch:
            _, env, regrouping = self._batch
            return BatchedSimulator(env, BatchedReader(self.sources, count, regrouping, first))
        games = self._games[:count]
        if isinstance(games[0], MAgentGame):
            return MAgentSimulator(games, views)
        return PettingZooSimulator(games, begin)

    @property
    def model(self) -> Model | None:
        """An object that gives the game's exact transition probabilities and rewards, or None.

        Those are known only for a `MeanFieldGame` or a `CommonNoiseGame`, and only if
        it does not override `reset` or `step`.
        """
        return model_of(self._batch[1]) if self._batch else None

    def state_width(self) -> int | None:
        """Return the length of the environment's flat global `state()`, or None if it has none.

        This resets the games, in order to read a state.
        """
        games = np.arange(self._batch[0] if self._batch else 1)
        simulator = self.open(len(games))
        simulator.reset(games, games + 1)
        states = simulator.states(games[:1])
        return None if states is None else states.shape[1]

    def close(self) -> None:
        """Close all the environments that have been made."""
        self._games, self._batch, self._cores = [], None, {}
        self._closers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._closers.__exit__(*failure)

    def _make_batch(self, count: int) -> None:
        self.close()
        env = self.factory(games=count, **self._kwargs)
        self._closers.push(partial(_close, env))
        if not isinstance(env, BatchedEnv):
            raise MarlError(f"the factory returned a {type(env).__name__}, not a marl.BatchedEnv")
        if "default_crowd" in self.quirks and isinstance(env, MeanFieldGame):
            trained = sum(len(team.agents) for team in self._saved)
            if trained != env.agents and "agents" not in self._kwargs and trained in (500, 1000):
                MeanFieldGame.__init__(env, count, trained)
        if model := model_of(env):
            modelled.prepare(model.game, self._saved, self._for_table)
        sources = describe_teams(env, self._saved, self._channels_first, self._max_entities)
        if model or isinstance(env, CommonNoiseGame):  # whose policies read the crowd, model or not
            sources = tuple(modelled.described(team, env) for team in sources)
        regrouping = Regrouping(sources, self.rosters, self._saved, self._pad)
        self._batch, self.specs = (count, env, regrouping), regrouping.specs
        self.first, self.sources, self.independent_games = env, sources, is_independent(env)

    def _make_game(self) -> None:
        try:
            env = self.factory(**self._kwargs)
        except TypeError as error:
            if "'games'" in str(error):
                raise MarlError(
                    f"the factory was given no `games` ({error}): {_BATCHED_HINT}"
                ) from error
            raise
        if id(core := getattr(env, "unwrapped", env)) in self._cores:
            raise MarlError("the environment's factory must return a new one at each call")
        self._cores[id(core)] = core
        self._closers.push(partial(_close, env))
        self._games.append(self._adapt(env))
        if len(self._games) == 1:
            self.specs, self.first = self._games[0].teams, env
            self.independent_games = is_independent(env)
        if _sizes(self._games[-1]) != _sizes(self._games[0]):
            raise MarlError("the environment has other agents or spaces than the first one")

    def _adapt(self, env: Any) -> PettingZooGame | MAgentGame:
        if isinstance(env, BatchedEnv):
            raise MarlError(f"the factory was given no `games`: {_BATCHED_HINT}")
        if isinstance(env, gymnasium.Env) and not hasattr(env, "possible_agents"):
            env = TupleEnv(env)
        if isinstance(env, AECEnv):
            if not getattr(env, "metadata", {}).get("is_parallelizable"):
                raise MarlError(
                    "this environment is turn-based (its metadata does not say is_parallelizable), "
                    "and mean-field learning needs agents who act at the same time"
                )
            env = aec_to_parallel(env)
        if not isinstance(env, ParallelEnv) and not hasattr(env, "possible_agents"):
            raise MarlError(
                f"the factory returned a {type(env).__name__}, not a PettingZoo environment"
            )
        if is_magent(env) and not (self.rosters or self._pad):
            return MAgentGame(env, describe_magent(env))
        kind = WrappedMAgentGame if has_engine(getattr(env, "unwrapped", env)) else PettingZooGame
        return kind(
            env,
            self.rosters,
            self._saved,
            self._channels_first,
            self._pad,
            self.quirks,
            self._max_entities,
        )


def _sizes(game: PettingZooGame | MAgentGame) -> list[Any]:
    """Return each team's number of agents, observation size and number of actions.

    These must be the same in all games that are stepped together.
    """
    if isinstance(game, MAgentGame):  # the engine is trusted to fill the same arrays for each
        return [(len(t.agents), t.observation, t.actions) for t in game.teams]
    return [(t.name, len(t.agents), t.observation.view_size, t.actions) for t in game.teams]


def _close(env: Any, failure: type[BaseException] | None, *_: object) -> None:
    # An error in closing must not hide an earlier failure.
    with suppress(Exception) if failure else blaming("closing the environment"):
        if callable(getattr(env, "close", None)):  # a duck-typed environment may have none
            env.close()
