"""Opens a trained run, to play, score or export it."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, ParamSpec, TypeVar

from marl.config.loading import load_config, override_keys
from marl.config.schema import Config
from marl.core.backends import installed_or_none, load_backend
from marl.core.interfaces import Backend, Placement
from marl.envs.spec.sequences import TooManyEntitiesError
from marl.errors import MarlError
from marl.registry import KEYS, Part, Parts, user_parts
from marl.runs.folder import PathLike, RunFolder
from marl.runs.policies import SavedPolicies
from marl.system.secrets import remember
from marl.system.trust import importing_for

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_CHANGEABLE = (
    *("env.id", "env.kwargs", "env.time_limit", "env.games", "env.max_entities"),
    *("play", "inertia", "device"),
)


def with_room_for_entities(play: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Let `play`, a function that plays a trained run, take sequences of entities of any length.

    If one outgrows `env.max_entities`, `play` is called again with a larger limit added to its
    keyword argument `overrides`.
    """

    @wraps(play)
    def playing(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        given: Any = keywords.get("overrides", ())
        overrides = [given] if isinstance(given, str) else given
        while True:
            try:
                return play(*arguments, **keywords)
            except TooManyEntitiesError as error:
                keywords["overrides"] = [*overrides, f"env.max_entities={2 * error.rows}"]

    return playing


class OpenRun:
    """A trained run, opened so that its policies can be played, scored or exported.

    The attribute `config` is the saved config with the constructor's `overrides` (such as
    "play.epsilon=0.1") applied, and `changed` holds the dotted keys that they set.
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
        movable = {KEYS[kind]: kind for kind in user_parts(saved)}  # its code may have a new name
        for key in sorted(self.changed - movable.keys()):
            if not any(f"{key}.".startswith(f"{allowed}.") for allowed in _CHANGEABLE):
                raise MarlError(
                    f"'{key}' cannot change a trained run; only {', '.join(_CHANGEABLE)} can"
                )
        self.config = load_config(saved, *overrides)
        moved = {k: name for k, name in user_parts(self.config).items() if KEYS[k] in self.changed}
        self.parts = Parts.for_saved(saved, dict(parts or {}) | moved, may_import, trust)
        self._trust = trust
        if device is None and "device" in self.changed:
            device = self.config.device
        self._placement = backend, device
        self._loaded: dict[str, tuple[RunFolder, SavedPolicies]] = {}

    def importing(self, key: str = "") -> AbstractContextManager[None]:
        """A context manager in which code named by the run's config is checked as it is imported.

        A run folder may come from a stranger, so it is only allowed to name recognised components
        and the user's own code. The check is skipped if the run was opened with `trust`. It is also
        skipped if the user chose the name, by overriding the setting being imported. `key` says
        which setting that is, such as "env.id", and may be left out.
        """
        return importing_for(self.folder, self._trust or key in self.changed)

    @cached_property
    def backend(self) -> Backend:
        """The backend (PyTorch or TensorFlow) that computes this run's and opponents' actions."""
        return self.load_backend(self.saved(self.folder, False).dense_width)

    def load_backend(self, dense_width: int = 0, threads: int | None = 1) -> Backend:
        """Load and return the backend (PyTorch or TensorFlow) that will run the trained policies.

        The backend and device are those of the run's config, unless others were requested when the
        run was opened. Under `device=auto`, a GPU is used only for a large network, as judged
        from its layers and `dense_width`: the number of observation features, or 0 if they are
        sparse. `threads` is the number of CPU threads, or None to leave it unchanged.
        """
        return playback_backend(self.config, *self._placement, dense_width, threads)

    def heading(self) -> dict[str, Any]:
        """The first fields of an evaluation report, which say what was evaluated.

        They are "run" (its name), "steps" (the step of the checkpoint that was loaded, or None if
        none has been) and "total_steps" (the configured length of training).
        """
        steps = self.folder.result_steps
        return {"run": self.name, "steps": steps, "total_steps": self.config.steps}

    def steps_of(self, folder: RunFolder) -> int | None:
        """The training step at which the policies that were loaded from `folder` had been saved.

        `folder` is this run's or an opponent's, and its policies must already have been loaded.
        """
        return self._loaded[os.path.realpath(folder)][0].result_steps

    def saved(self, folder: RunFolder, overridden: bool) -> SavedPolicies:
        """Load the trained policies in `folder`, which is this run's folder or an opponent's.

        If `overridden` is true, they take the user's overrides of the settings `play` (temperature
        and epsilon) and `inertia` (the probability of repeating an action).
        """
        # A run that is named twice is read once, since it may be training meanwhile.
        if (place := os.path.realpath(folder)) not in self._loaded:
            self._loaded[place] = folder, SavedPolicies.load(folder)
        saved = self._loaded[place][1]
        return self._with_overrides(saved) if overridden else saved

    def _with_overrides(self, saved: SavedPolicies) -> SavedPolicies:
        play = {key: value for key, value in self.config.play if f"play.{key}" in self.changed}
        policies = {}
        for name, policy in saved.policies.items():
            trained = policy.spec
            inertia = self.config.inertia if "inertia" in self.changed else trained.inertia
            spec = replace(trained, play=trained.play.model_copy(update=play), inertia=inertia)
            policies[name] = replace(policy, spec=spec)
        return replace(saved, policies=policies)


def playback_backend(
    config: Config,
    backend: str | None,
    device: str | None,
    dense_width: int = 0,
    threads: int | None = None,
) -> Backend:
    """Load the backend (PyTorch or TensorFlow) that will run a trained run's policies.

    `backend` and `device` default to those of `config`, where they are available. `dense_width` is
    the number of observation features (0 if they are sparse), which helps decide whether a GPU is
    faster. `threads` is the number of CPU threads, or None to leave it unchanged.
    """
    if device is None:
        device = "cpu" if config.device_for(dense_width) == "cpu" else "auto"
    placement = Placement(device=load_config(device=device).device, threads=threads)
    return load_backend(backend or installed_or_none(config.backend), placement)
