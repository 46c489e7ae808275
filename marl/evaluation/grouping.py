"""Which runs are seeds of one experiment."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from marl.config.identity import deciding_settings
from marl.errors import MarlError
from marl.runs.folder import CONFIG, PathLike, RunFolder
from marl.runs.metrics import read_metrics
from marl.runs.policies import SavedPolicies

MAX_LABEL_KEYS = 3  # more are too many to read in a legend


class _Run:
    def __init__(self, folder: RunFolder) -> None:
        self.path = folder.path
        self.settings = deciding_settings(folder.read_config()) | folder.read_code()
        self.seed = self.settings.pop("seed")
        self.log = [line | {"seconds": 0} for line in read_metrics(folder.path)]
        # A factory's choices are in no config, but most of them show in the teams.
        self.sizes, self.spaces = "", list[object]()
        with suppress(MarlError):  # an auction, or no checkpoint yet
            teams = SavedPolicies.load(folder).teams
            self.sizes = ", ".join(f"{len(team.agents)} of {team.name}" for team in teams)
            self.spaces = [(team.observation, team.actions) for team in teams]

    def is_like(self, other: "_Run") -> bool:
        same_teams = (self.sizes, self.spaces) == (other.sizes, other.spaces)
        return self.settings == other.settings and (same_teams or not (self.sizes and other.sizes))


def find_runs(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    """A folder of runs, such as a sweep's, stands for those directly under it."""
    found: list[PathLike] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        folder = Path(path).expanduser()
        inside = [] if (folder / CONFIG).is_file() else sorted(folder.glob(f"*/{CONFIG}"))
        found += [file.parent for file in inside] or [path]
    if not found:
        raise MarlError("name at least one run")
    return found


def group_by_settings(runs: PathLike | Sequence[PathLike]) -> dict[str, list[Path]]:
    """Each group is labelled with what sets it apart. No seed counts twice in a group."""
    folders = {os.path.realpath(f.path): f for f in map(RunFolder.open, find_runs(runs))}
    groups: list[list[_Run]] = []
    for run in map(_Run, folders.values()):
        alike = [group for group in groups if all(map(run.is_like, group))]
        if any((run.seed, run.log) == (own.seed, own.log) for group in alike for own in group):
            continue  # a repeat, which tells nothing new
        if free := [group for group in alike if all(run.seed != own.seed for own in group)]:
            free[0].append(run)
        else:
            groups.append([run])
    labels = _labels([group[0] for group in groups])
    return {label: [run.path for run in group] for label, group in zip(labels, groups, strict=True)}


def _labels(runs: Sequence[_Run]) -> list[str]:
    """By settings, or failing that by teams too, or failing that by folder."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    differing = [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]
    for key in reversed(differing) if len(differing) > MAX_LABEL_KEYS else ():
        # Many keys may follow from one, as an algorithm's options do from its name.
        rest = [other for other in differing if other != key]
        if rest and _count_apart(runs, rest) == _count_apart(runs, differing):
            differing = rest
    by_settings = [
        ", ".join(f"{key}={run.settings.get(key)}" for key in differing or ["algorithm"])
        for run in runs
    ]
    by_settings = [label.replace("'", "") for label in by_settings]
    by_teams = [f"{label}, {run.sizes}" for label, run in zip(by_settings, runs, strict=True)]
    for labels in (by_settings, by_teams):
        if len(differing) <= MAX_LABEL_KEYS and len(set(labels)) == len(runs):
            return labels
    return [str(run.path) for run in runs]


def _count_apart(runs: Sequence[_Run], keys: Sequence[str]) -> int:
    return len({tuple(map(run.settings.get, keys)) for run in runs})
