"""Policies that follow a fixed rule: the random policy, and the user's scripts."""

from collections.abc import Callable

import numpy as np

from marl.agents.interfaces import Policy
from marl.config.built_ins import SCRIPTS
from marl.core.interfaces import State
from marl.core.seeding import CallSeeds
from marl.envs.spec.teams import TeamSpec, TeamView
from marl.errors import MarlError, blaming
from marl.system.imports import import_named
from marl.system.trust import import_part

Rule = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def is_script(name: str) -> bool:
    """Whether `name` names a rule-based policy, as opposed to the directory of a trained run.

    A rule-based policy is a built-in one, such as "random", or a user's "module:function".
    """
    module, colon, function = name.partition(":")
    is_import = bool(colon) and all(p.isidentifier() for p in [*module.split("."), function])
    return is_import or name.lower() in SCRIPTS


def load_script(name: str, team: TeamSpec) -> Policy:
    """Load the rule-based policy `name` to control `team`.

    `name` is a built-in one, such as "random", or a user's function as "module:function".
    """
    if built_in := SCRIPTS.get(name.lower()):
        return import_named(built_in, "script")(team)
    return Scripted(name, import_part(name, "script"))


def _legal(view: TeamView) -> np.ndarray:
    return np.ones((len(view), view.team.actions), bool) if view.legal is None else view.legal


class Random:
    """A policy that takes a uniformly random legal action."""

    def __init__(self, team: TeamSpec) -> None:
        self._space = team.action_space

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        return self._space.random(len(view), view.legal, rng)

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        """Do nothing, since a random policy has no state to restore."""


class Scripted:
    """A policy that gets its actions from a user's function, `rule(observations, legal, rng)`.

    The observations and the returned actions have one row per agent, and `legal` is a mask of
    [agents, actions]. The constructor takes the function, and its `name` for error messages.
    """

    def __init__(self, name: str, rule: Rule) -> None:
        self._name, self._rule, self._seeds = name, rule, CallSeeds(is_users=True)

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        spec, legal = view.team.observation, _legal(view)
        rows = spec.decode(np.asarray(view.observations))
        is_image = len(spec.view_shape) == 3 and [len(p.shape) for p in spec.parts] in ([], [3])
        observations = (
            spec.unflatten(rows)["observation"] if is_image and not spec.features else rows
        )
        with self._seeds.seeded(rng), blaming(self._name):
            actions = np.asarray(self._rule(observations, legal, rng))
        if not view.allows(actions):
            raise MarlError(f"{self._name} must return one legal action for each agent")
        if (
            space := view.team.action_space
        ).kind == "Box":  # a rule's actions are in the Box's units
            centre, reach = space.scaling
            return (actions - centre) / np.where(reach > 0, reach, 1)
        return actions

    def get_state(self) -> State:
        return self._seeds.get_state()

    def set_state(self, state: State) -> None:
        self._seeds.set_state(state)
