"""The players of an evaluation: scripts, trained runs, and the run that is in training."""

import os
from contextlib import nullcontext
from typing import Any, Self

from marl.agents.interfaces import Policy
from marl.agents.policy import NetworkPolicy
from marl.agents.scripted import Rule, Scripted, is_script, load_script
from marl.config.built_ins import MAGENT_VIEW_OPTIONS, SCRIPTS
from marl.config.schema import Config
from marl.core.interfaces import Backend, State
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError
from marl.registry import Parts
from marl.runs.folder import PathLike, RunFolder, is_champion
from marl.runs.opening import OpenRun
from marl.runs.policies import SavedPolicies
from marl.system.trust import importing_for

Entrant = PathLike | Rule  # a run, a checkpoint, a script's name or a function


class Contestant:
    """A script. It plays any team, and sees what the game shows.

    `named_by` is the run whose config names it, if the caller did not.
    """

    steps: int | None = None

    def __init__(self, script: str | Rule, named_by: OpenRun | None = None) -> None:
        self._script, self._named_by = script, named_by
        self.name = script if isinstance(script, str) else getattr(script, "__name__", repr(script))
        self.options: dict[str, Any] = {}  # of a MAgent game, that it needs to see

    def plays(self, team: TeamSpec) -> bool:
        return True

    def view(self, team: TeamSpec) -> ObservationSpec | None:
        """How it must be shown that team's observations, if it was trained on some."""
        return None

    def policy(self, team: TeamSpec) -> Policy:
        if isinstance(self._script, str):
            with self._named_by.importing() if self._named_by else nullcontext():
                return load_script(self._script, team)
        return Scripted(self.name, self._script)


class TrainedContestant(Contestant):
    """One checkpoint of a run."""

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
        self._holder = run.folder  # which may have kept this policy as a copy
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
        """Take later weights of the same run, in the networks that are already built."""
        self.saved = saved
        for team, policy in self._policies.values():
            for network, weights in zip(policy.networks, saved.for_team(team).weights, strict=True):
                network.set_weights(weights)

    def plays(self, team: TeamSpec) -> bool:
        return self.saved.plays(team)

    def view(self, team: TeamSpec) -> ObservationSpec | None:
        return self.saved.owner(team).observation if self.plays(team) else None

    def policy(self, team: TeamSpec) -> Policy:
        saved = self.saved.for_team(team)
        if team.name not in self._policies:
            with importing_for(self._holder, self.trust), importing_for(self.name, self.trust):
                self._policies[team.name] = team, saved.build(self._backend, self._parts)
        return self._policies[team.name][1]


class LiveRun(OpenRun):
    """A run in training, whose policies are shown to it and not read from a checkpoint."""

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
        self.contestant.advance_to(SavedPolicies.from_state(result))


def own_contestant(run: OpenRun) -> TrainedContestant:
    """The run itself as a player, with the caller's overrides of how it plays."""
    if isinstance(run, LiveRun):
        return run.contestant
    return _trained(run, run.name, run.folder, overridden=True)


def find_contestant(run: OpenRun, entrant: Entrant, overridden: bool = False) -> Contestant:
    """A script or another run, as a player in this run's game.

    `overridden` applies the caller's overrides of how a run plays to this entrant too.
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
