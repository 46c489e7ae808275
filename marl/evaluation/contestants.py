"""A run opened for play, and those who play in its game."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from marl.agents.interfaces import Policy
from marl.agents.policy import NetworkPolicy
from marl.agents.scripted import Rule, Scripted, is_script, load_script
from marl.config.built_ins import MAGENT_VIEW_OPTIONS, SCRIPTS
from marl.config.loading import load_config, override_keys
from marl.config.schema import Config
from marl.core.interfaces import Backend, State
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError
from marl.registry import KEYS, Part, Parts, own_parts
from marl.runs.folder import PathLike, RunFolder, is_champion
from marl.runs.opening import playback_backend
from marl.runs.policies import SavedPolicies
from marl.system.secrets import remember
from marl.system.trust import importing_for

Entrant = PathLike | Rule  # a run, a checkpoint, a script's name or a function
_CHANGEABLE = ("env.id", "env.kwargs", "env.time_limit", "env.games", "play", "inertia", "device")


class Contestant:
    """A script. It plays any team, and sees what the game shows.

    `named_by` is the run whose config names it, if the caller did not.
    """

    steps: int | None = None

    def __init__(self, script: str | Rule, named_by: "OpenRun | None" = None) -> None:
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
        run: "OpenRun",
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
    def from_state(cls, state: State, run: "OpenRun") -> Self:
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


class OpenRun:
    """A run folder, opened to be played, scored or exported.

    `config` is the run's with the overrides applied, and `changed` holds the keys that they set.
    """

    def __init__(
        self,
        run: PathLike,
        backend: str | None = None,
        device: str | None = None,
        overrides: str | Sequence[str] = (),
        parts: Mapping[str, Part] | None = None,
        may_import: bool = True,
        trust: bool = False,
    ) -> None:
        overrides = [overrides] if isinstance(overrides, str) else list(overrides)
        self.changed = {key for override in overrides for key in override_keys(override)}
        self.name, self.folder = str(run), RunFolder.open(run)
        saved = self.folder.read_config()
        remember(saved.model_dump())  # a config from before format 4 has its secrets
        movable = {KEYS[kind]: kind for kind in own_parts(saved)}  # its code may have a new name
        for key in sorted(self.changed - movable.keys()):
            if not any(f"{key}.".startswith(f"{allowed}.") for allowed in _CHANGEABLE):
                raise MarlError(
                    f"'{key}' cannot change a trained run; only {', '.join(_CHANGEABLE)} can"
                )
        self.config = load_config(saved, *overrides)
        moved = {k: name for k, name in own_parts(self.config).items() if KEYS[k] in self.changed}
        self.parts = Parts.for_saved(saved, dict(parts or {}) | moved, may_import, trust)
        self._trust = trust
        if device is None and "device" in self.changed:
            device = self.config.device
        self._placement = backend, device
        self._loaded: dict[str, tuple[RunFolder, SavedPolicies]] = {}

    def importing(self, key: str = "") -> AbstractContextManager[None]:
        """Inside, names are imported as this run's, unless the caller has overridden that `key`."""
        return importing_for(self.folder, self._trust or key in self.changed)

    @cached_property
    def backend(self) -> Backend:
        """Where its policies, and their opponents', compute."""
        return self.load_backend(self.saved(self.folder, False).dense_width)

    def load_backend(self, dense_width: int = 0, threads: int | None = 1) -> Backend:
        """The one that was asked for, or else the run's own. `threads` of None changes none."""
        return playback_backend(self.config, *self._placement, dense_width, threads)

    def heading(self) -> dict[str, Any]:
        """What was scored, once its result has been read."""
        steps = self.folder.result_steps
        return {"run": self.name, "steps": steps, "total_steps": self.config.steps}

    def own_contestant(self) -> TrainedContestant:
        return self._trained(self.name, self.folder, overridden=True)

    def contestant(self, entrant: Entrant, overridden: bool = False) -> Contestant:
        """`overridden` applies the overrides of how a run plays to this entrant too."""
        if callable(entrant) or (isinstance(entrant, str) and is_script(entrant)):
            return Contestant(entrant)
        if not isinstance(entrant, str | os.PathLike):
            raise MarlError(f"an opponent is a run folder, a script or a function, not {entrant!r}")
        path = RunFolder(entrant).path
        if not (path.exists() or path.parent.name == "checkpoints" or is_champion(entrant)):
            known = ", ".join(SCRIPTS)
            raise MarlError(f"'{entrant}' is no run folder or script ({known}), nor champion")
        return self._trained(str(entrant), RunFolder.open(entrant), overridden)

    def _trained(self, name: str, folder: RunFolder, overridden: bool) -> TrainedContestant:
        saved = self.saved(folder, overridden)
        folder = self._loaded[os.path.realpath(folder)][0]
        return TrainedContestant(
            name, folder.result_steps, saved, _options(folder.read_config()), self
        )

    def saved(self, folder: RunFolder, overridden: bool) -> SavedPolicies:
        # A run that is named twice is read once, since it may be training meanwhile.
        if (place := os.path.realpath(folder)) not in self._loaded:
            self._loaded[place] = folder, SavedPolicies.load(folder)
        saved = self._loaded[place][1]
        return self._with_overrides(saved) if overridden else saved

    def _with_overrides(self, saved: SavedPolicies) -> SavedPolicies:
        play = {key: value for key, value in self.config.play if f"play.{key}" in self.changed}
        policies = {}
        for name, policy in saved.policies.items():
            own = policy.spec
            inertia = self.config.inertia if "inertia" in self.changed else own.inertia
            spec = replace(own, play=own.play.model_copy(update=play), inertia=inertia)
            policies[name] = replace(policy, spec=spec)
        return replace(saved, policies=policies)


class LiveRun(OpenRun):
    """A run in training, whose policies are shown to it and not read from a checkpoint."""

    def __init__(
        self, folder: RunFolder, config: Config, backend: Backend, parts: Parts, result: State
    ) -> None:
        self.name, self.folder, self.config, self.backend = str(folder), folder, config, backend
        self.changed, self.parts, self._loaded = set(), parts, {}
        self._placement = backend.name, config.device
        saved = SavedPolicies.from_state(result)
        self._own = TrainedContestant(self.name, None, saved, _options(config), self)
        self._trust = self._own.trust = True  # training has checked its own names

    def own_contestant(self) -> TrainedContestant:
        return self._own

    def show(self, result: State) -> None:
        self._own.advance_to(SavedPolicies.from_state(result))


def _options(config: Config) -> dict[str, Any]:
    return {option: True for option in MAGENT_VIEW_OPTIONS if config.env.kwargs.get(option)}
