"""The players of an evaluation: scripted policies, saved runs, and a run that is still training."""

import os
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

from marl.agents.interfaces import Policy
from marl.agents.policy import NetworkPolicy
from marl.agents.scripted import Rule, Scripted, is_script, load_script
from marl.config.built_ins import MAGENT_VIEW_OPTIONS, SCRIPTS
from marl.config.schema import Config
from marl.core.interfaces import Backend, State
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError
from marl.registry import Parts
from marl.runs.folder import PathLike, RunFolder, is_champion
from marl.runs.opening import OpenRun
from marl.runs.policies import SavedPolicies
from marl.system.trust import importing_for

Entrant = PathLike | Rule  # a run, a checkpoint, a script's name or a function


class Contestant:
    """A player in an evaluation, which follows a scripted policy. Trained players subclass it.

    The constructor's `script` is the policy's name, such as "random", or a function that chooses
    actions. If the name came from a saved run's config, `named_by` is that run, so that any code it
    names is checked for safety before being imported. A scripted player can play any team, and sees
    the environment's observations unchanged.
    """

    steps: int | None = None

    def __init__(self, script: str | Rule, named_by: OpenRun | None = None) -> None:
        self._script, self._named_by = script, named_by
        self.name = script if isinstance(script, str) else getattr(script, "__name__", repr(script))
        self.options: dict[str, Any] = {}  # the MAgent observation options that it needs

    def plays(self, team: TeamSpec) -> bool:
        return True

    def as_trained(self, team: TeamSpec) -> TeamSpec | None:
        """`team` as this player expects it: with the observations and actions of its training.

        It is None for a scripted player, which accepts any, and for a trained one that has no
        policy for `team`.
        """
        return None

    def policy(self, team: TeamSpec) -> Policy:
        if isinstance(self._script, str):
            with self._named_by.importing() if self._named_by else nullcontext():
                return load_script(self._script, team)
        return Scripted(self.name, self._script)


class TrainedContestant(Contestant):
    """A player in an evaluation that acts with the policies of one checkpoint of a run."""

    def __init__(
        self,
        name: str,
        steps: int | None,
        saved: SavedPolicies,
        options: dict[str, Any],
        run: OpenRun,
    ) -> None:
        self.name, self.steps, self.saved, self.options = name, steps, saved, options
        self._backend, self._parts, self.trust = run.backend, run.parts, run.parts.trust
        self._holder = run.folder  # this policy may be a copy that is stored in that folder
        self._policies: dict[str, tuple[TeamSpec, NetworkPolicy]] = {}

    def to_state(self) -> State:
        return {
            "name": self.name,
            "steps": self.steps,
            "saved": self.saved.to_state(),
            "options": self.options,
        }

    @classmethod
    def from_state(cls, state: State, run: OpenRun) -> Self:
        saved = SavedPolicies.from_state(state["saved"], state["name"])
        return cls(state["name"], state["steps"], saved, state["options"], run)

    def advance_to(self, saved: SavedPolicies) -> None:
        """Switch to the weights in `saved`, from later in the same run, reusing the networks."""
        self.saved = saved
        for team, policy in self._policies.values():
            for network, weights in zip(policy.networks, saved.for_team(team).weights, strict=True):
                network.set_weights(weights)

    def plays(self, team: TeamSpec) -> bool:
        return self.saved.plays(team)

    def as_trained(self, team: TeamSpec) -> TeamSpec | None:
        if not self.plays(team):
            return None
        trained = self.saved.owner(team)
        return replace(team, observation=trained.observation, listed=trained.listed)

    def policy(self, team: TeamSpec) -> Policy:
        saved = self.saved.for_team(team)
        if team.name not in self._policies:
            with importing_for(self._holder, self.trust), importing_for(self.name, self.trust):
                self._policies[team.name] = team, saved.build(self._backend, self._parts)
        return self._policies[team.name][1]


class LiveRun(OpenRun):
    """A run that is still training, wrapped so that it can be evaluated like a saved one.

    Its weights are not read from a checkpoint: the trainer passes the latest to the `show` method.
    """

    def __init__(
        self, folder: RunFolder, config: Config, backend: Backend, parts: Parts, result: State
    ) -> None:
        self.name, self.folder, self.config, self.backend = str(folder), folder, config, backend
        self.changed, self.parts, self._loaded = set(), parts, {}
        self._placement = backend.name, config.device
        saved = SavedPolicies.from_state(result)
        self.contestant = TrainedContestant(self.name, None, saved, _options(config), self)
        self._trust = self.contestant.trust = True  # training has checked its own names

    def show(self, result: State) -> None:
        """Load the trainer's current weights, so that the next evaluation plays with them.

        `result` is the trained policies as a dict, in the form that a checkpoint stores them.
        """
        self.contestant.advance_to(SavedPolicies.from_state(result))


def own_contestant(run: OpenRun) -> TrainedContestant:
    """Return the player that acts with `run`'s own trained policies in an evaluation.

    If the user opened the run with overrides such as "play.epsilon=0.1", which change how actions
    are chosen, the player follows them.
    """
    if isinstance(run, LiveRun):
        return run.contestant
    return _trained(run, run.name, run.folder, overridden=True)


def find_contestant(run: OpenRun, entrant: Entrant, overridden: bool = False) -> Contestant:
    """Load a player for an evaluation in `run`'s environment, from the user's description of it.

    `entrant` is the path of a run or checkpoint, a scripted policy's name such as "random", or a
    function that chooses actions. The user may have opened `run` with overrides that change how
    actions are chosen, such as "play.epsilon=0.1". If `overridden` is true, they apply to a trained
    entrant too.
    """
    if callable(entrant) or (isinstance(entrant, str) and is_script(entrant)):
        return Contestant(entrant)
    if not isinstance(entrant, str | os.PathLike):
        raise MarlError(f"an opponent is a run folder, a script or a function, not {entrant!r}")
    path = RunFolder(entrant).path
    if not (path.exists() or path.parent.name == "checkpoints" or is_champion(entrant)):
        known = ", ".join(SCRIPTS)
        raise MarlError(f"'{entrant}' is no run folder or script ({known}), nor champion")
    return _trained(run, str(entrant), RunFolder.open(entrant), overridden)


def _trained(run: OpenRun, name: str, folder: RunFolder, overridden: bool) -> TrainedContestant:
    saved, options = run.saved(folder, overridden), _options(folder.read_config())
    return TrainedContestant(name, run.steps_of(folder), saved, options, run)


def _options(config: Config) -> dict[str, Any]:
    return {option: True for option in MAGENT_VIEW_OPTIONS if config.env.kwargs.get(option)}
