"""Replaces the defaults that do not suit a run's game, such as Q-learning for continuous actions.

Training learns of them as it starts, and starts again. A sweep and `marl config` look ahead.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from marl.config.built_ins import GAMES, MODELLED_ALGORITHM, short_name
from marl.config.layers import was_given
from marl.config.loading import load_config
from marl.config.schema import Config, EnvConfig
from marl.core.actions import ActionSpace
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.lookup import find_factory, is_batched, is_built_in
from marl.envs.games.common_noise_game import CommonNoiseGame
from marl.envs.games.modelled_game import ModelledGame
from marl.errors import MarlError, UnsuitedError
from marl.registry import Parts

T = TypeVar("T")


class _Game(NamedTuple):
    """What decides the defaults that a game needs. By default, it needs none of its own."""

    kind: type = object
    spaces: tuple[ActionSpace, ...] = ()  # of the teams that learn


def _may_change_algorithm(config: Config) -> bool:
    """Whether marl may replace the default algorithm with one that suits the game.

    It may if `config` sets neither `algorithm` nor its own loss, `learner.objective`.
    """
    return "algorithm" not in config.model_fields_set and not config.learner.objective


def until_suited(
    config: Config, attempt: Callable[[Config], T], keeps_algorithm: bool = False
) -> T:
    """Return `attempt(config)`, which is tried again with other defaults if its game needs them.

    An attempt says so by an UnsuitedError. One that wants another algorithm is raised if the user
    chose the algorithm or the loss: in `config` or, as `keeps_algorithm` says, in Python.
    """
    while True:
        try:
            return attempt(config)
        except UnsuitedError as error:
            is_chosen = keeps_algorithm or not _may_change_algorithm(config)
            if is_chosen and "algorithm" in error.settings:
                raise
            config = load_config(config, **error.settings)


def require_suited_defaults(config: Config, game: type, parts: Parts) -> None:
    """Raise an UnsuitedError if the class `game` needs other defaults than `config` has.

    A game with a model has a mixed policy for its equilibrium, on which the default algorithm,
    Q-learning, does not converge. Under common noise, the algorithm's `noise_defaults` apply.
    `parts` looks that algorithm up.
    """
    has_q_network = config.network.factory or config.init
    if issubclass(game, ModelledGame) and _may_change_algorithm(config) and not has_q_network:
        better = {"algorithm": MODELLED_ALGORITHM}
        raise UnsuitedError("a game with a model needs an equilibrium learner", better)
    if issubclass(game, CommonNoiseGame):
        algorithm = parts.algorithm(config.algorithm, config.options)
        defaults = algorithm.noise_defaults if algorithm.uses_mean_field else {}
        if unset := {k: x for k, x in defaults.items() if not was_given(config, *k.split("."))}:
            raise UnsuitedError("a game with common noise needs other defaults", unset)


class GameDefaults:
    """Gives configs the defaults that training would, and looks at each of their games only once.

    Unless it `may_make` a game, it calls no factory, and so knows only what a game's class tells.
    """

    def __init__(self, may_make: bool) -> None:
        self._may_make = may_make
        self._seen: dict[str, _Game] = {}

    def fill_in(self, config: Config) -> Config:
        return until_suited(config, self._checked) if config.reads("env") else config

    def _checked(self, config: Config) -> Config:
        """Return `config`, or raise the UnsuitedError that training would."""
        is_open = _may_change_algorithm(config)
        # No argument or choice of teams changes a built-in game's class or its kind of actions.
        game = Config(env=EnvConfig(id=config.env.id)) if is_built_in(config.env.id) else config
        if (key := repr((game.env, game.teams, is_open))) not in self._seen:
            try:
                self._seen[key] = self._look(game, needs_spaces=is_open)
            except MarlError:
                if is_open and self._may_make:
                    raise
                self._seen[key] = _Game()  # perhaps only the machines that will train can make it
        require_suited_defaults(config, self._seen[key].kind, Parts())
        for space in self._seen[key].spaces:
            Parts().require_space(config.algorithm, space, "a team")
        return config

    def _look(self, config: Config, needs_spaces: bool) -> _Game:
        """Describe `config`'s game, which is made only if its factory does not tell enough."""
        if GAMES.get(short_name(str(config.env.id), GAMES), "").startswith("magent2."):
            return _Game()
        inner = factory = find_factory(config.env)
        while isinstance(inner, partial):
            inner = inner.func
        if isinstance(inner, type) and issubclass(inner, ModelledGame):
            return _Game(inner)
        may_be_modelled = is_batched(factory) and not isinstance(inner, type)
        if not (self._may_make and (needs_spaces or may_be_modelled)):
            return _Game()
        with GameFactory(config.env, config.teams) as games:
            games.make(1)
            learners = [team for team in games.specs if config.team(team.name).learns]
            spaces = tuple(team.action_space for team in learners) if needs_spaces else ()
            return _Game(type(games.first), spaces)
