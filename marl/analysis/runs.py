"""Reads the config, teams and logged metrics of the runs that are to be compared or plotted."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from marl.config.identity import deciding_settings
from marl.envs.spec.teams import stem
from marl.errors import MarlError
from marl.runs.folder import CONFIG, PathLike, RunFolder
from marl.runs.metrics import read_metrics
from marl.runs.policies import SavedPolicies
from marl.system.fingerprints import checksum_in
from marl.system.sources import is_same_source

Runs = PathLike | Sequence[PathLike]
RETURN = "return/"  # and then a team's name


class LoggedRun:
    """A run's config, teams and logged metrics, as `marl.compare` and `marl.plot` read them.

    The constructor's `source` argument is the parent folder, such as a sweep's, that the user
    listed to include this run. It is None if the user listed the run itself.
    """

    def __init__(self, folder: RunFolder, source: Path | None) -> None:
        self.folder, self.path, self.source = folder, folder.path, source
        self.config, self.code = folder.read_config(), folder.read_code()
        self.settings = deciding_settings(self.config) | self.code
        self.sources = folder.read_sources()
        self.seed = self.settings.pop("seed")
        self.lines = read_metrics(folder.path)
        self.metrics = dict.fromkeys(name for line in self.lines for name in line)
        self.teams = [name.removeprefix(RETURN) for name in self.metrics if name.startswith(RETURN)]
        # Choices made in code are in no config, but many show in the teams and the weights.
        self.sizes, self.spaces, self.shapes = "", list[object](), list[tuple[int, ...]]()
        trained, self.is_self_play = list[str](), False
        with suppress(MarlError):  # an auction, or no checkpoint yet
            saved = SavedPolicies.load(folder)
            self.sizes = ", ".join(f"{len(team.agents)} of {team.name}" for team in saved.teams)
            self.spaces = [(team.observation, team.actions) for team in saved.teams]
            networks = [weights for policy in saved.policies.values() for weights in policy.weights]
            self.shapes = sorted(array.shape for weights in networks for array in weights.values())
            trained = [team for team in self.teams if team in saved.policies]
            teams = [self.config.team(team.name) for team in saved.teams]
            has_sides = len(teams) == 2 and any(team.twin for team in saved.teams)
            self.is_self_play = has_sides and all(team.learns for team in teams)
        # In self-play a team and its twin, the mirrored enemy, share a policy. The first counts.
        self.learners = trained or self._teams_with_losses()

    @property
    def game(self) -> str:
        """The name of the environment that the run trained in, without its arguments.

        It is the config's `env.id`, or the name of the user's function that makes the environment.
        A run that has no environment gives the name of its task, such as "auction".
        """
        if not self.config.reads("env"):
            return self.config.task
        name = self.settings["env.id"].strip("'").partition("(")[0].removesuffix(":parallel_env")
        return "unnamed" if name == "None" else name

    def is_like(self, other: "LoggedRun") -> bool:
        """Whether the runs have the same config, code, teams and network shapes, seed aside."""
        ours, theirs = ((run.sizes, run.spaces, run.shapes) for run in (self, other))
        is_unknown = not (self.sizes and other.sizes)
        is_same_code = is_same_source(self.sources, other.sources)
        return is_same_code and self._identity == other._identity and (ours == theirs or is_unknown)

    @property
    def progress(self) -> float:
        """The fraction of its configured training steps that the run has taken.

        A saved policy that has no metrics log counts as finished, and gives 1.
        """
        saved = self.folder.checkpoints.newest_steps()
        if saved and not self.lines:
            return 1.0
        logged = self.lines[-1]["steps"] if self.lines else 0
        return min(1.0, max(logged, saved) / self.config.steps)

    @property
    def _identity(self) -> dict[str, str]:
        return self.settings | {key: checksum_in(name) for key, name in self.code.items()}

    def repeats(self, other: "LoggedRun") -> bool:
        """Whether this run duplicates `other`: the same seed and metrics, timings aside."""
        if self.seed != other.seed:
            return False
        ours, theirs = ([line | {"seconds": 0} for line in run.lines] for run in (self, other))
        return ours == theirs

    def _teams_with_losses(self) -> list[str]:
        """The names of the teams that this run trains, judged by which have logged a training loss.

        If none has yet, they are all the teams that the config says should learn.
        """
        # Without sharing, a loss goes by an agent's name.
        names = {name.removeprefix("loss/") for name in self.metrics if name.startswith("loss/")}
        names |= set(map(stem, names))
        teams = {team: self.config.team(team) for team in self.teams}
        learning = [team for team, settings in teams.items() if settings.learns]
        return [
            team for team in learning if names & {team, *(teams[team].agents or ())}
        ] or learning


class Name(NamedTuple):
    """The generated label of a group of runs, such as "algorithm=mfq", and its aliases.

    An alias, such as "mfq", is another way for the user to refer to the group when renaming it.
    """

    label: str
    aliases: frozenset[str]  # other ways to write it, such as its values alone


@dataclass(frozen=True, eq=False)
class Setting:
    """A labelled group of runs that have the same config and differ only in seed.

    When scores are pooled across environments, one group holds the matching runs from all of them.
    """

    name: Name
    runs: Sequence[LoggedRun]


def open_runs(paths: Runs) -> list[LoggedRun]:
    """Read the config and metrics of the run at each of `paths`, skipping any that is listed twice.

    A path may also be a folder of runs, such as a sweep's, whose runs are read in order of name.
    """
    runs: dict[str, LoggedRun] = {}
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        place = Path(path).expanduser()
        inside = [] if (place / CONFIG).is_file() else sorted(place.glob(f"*/{CONFIG}"))
        for folder in [RunFolder.open(file.parent) for file in inside] or [RunFolder.open(path)]:
            if (key := os.path.realpath(folder.path)) not in runs:
                runs[key] = LoggedRun(folder, place if inside else None)
    if not runs:
        raise MarlError("name at least one run")
    return list(runs.values())
