"""`marl.sweep`, which plans a grid of runs and trains the unfinished ones."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from marl.config.schema import Config
from marl.errors import MarlError, say, suggest
from marl.process import Setting, applied
from marl.runs.folder import PathLike, RunFolder
from marl.sweeps.grid import Point, plan
from marl.sweeps.job import Job
from marl.sweeps.launchers import LAUNCHERS
from marl.system.secrets import hidden, variables_for
from marl.trackers.base import catch_up, lacks_lines
from marl.trackers.registry import make_trackers


def sweep(
    config: Config | PathLike | None,
    grid: Mapping[str, Any],
    out: PathLike,
    *,
    seeds: int = 1,
    jobs: int | None = None,
    on: str = "local",
    resources: Mapping[str, Any] | None = None,
    progress: bool = True,
    trust: bool = False,
    accept_changes: bool = False,
) -> list[Path]:
    """Train a run for every combination of hyperparameters in a grid, and return the runs' folders.

    `grid` maps dotted keys of the base `config` to iterables of values, as in {"learner.gamma":
    [0.9, 0.99]}. A string or a dict counts as one value. `seeds` is the number of seeds for each
    combination, counting up from the config's. The runs are saved under `out`, and if any fails, an
    error is raised at the end.

    `on` says where to train: "local", "ray" or "slurm". `jobs` is the number of runs that train at
    once, and `resources` has Ray's or submitit's options for each.

    Calling it again resumes the unfinished runs. `trust` lets them import any code that their
    folders name, and `accept_changes` resumes them even if their environments' state cannot be
    restored. If you have since edited your code for the environment or a component, such as a
    network, the old runs are left as they are, and new ones are trained.
    """
    if on not in LAUNCHERS:
        raise MarlError(f"a sweep cannot run on '{on}': {suggest(on, LAUNCHERS)}")
    if jobs is not None and jobs < 1:
        raise MarlError("jobs must be at least 1")

    tell = say if progress else lambda _: None
    points = plan(config, grid, seeds, Path(out).expanduser(), tell)
    failures = [(point.path, point.refusal) for point in points if point.refusal]
    due, secrets = [], dict[str, str]()
    for path, run_config, _ in points:
        if run_config and not _is_finished(path, run_config):
            secrets |= variables_for(settings := _on_one_core(run_config, grid))
            where = str(path.absolute()), os.getcwd()
            due.append(Job(hidden(settings), *where, trust, accept_changes))

    tell(f"{len(points)} runs in {out}, of which {len(due)} are to train")
    for path, refusal in dict.fromkeys(failures):
        tell(f"{path.name}: failed: {refusal}")
    variables = (Setting.variable(name, secret) for name, secret in secrets.items())
    with applied(*variables), closing(LAUNCHERS[on](due, jobs, dict(resources or {}))) as ends:
        for ended, (job, failure) in enumerate(ends if due else (), 1):
            failures += [(Path(job.path), failure)] if failure else []
            outcome = f"failed: {failure}" if failure else "done"
            tell(f"{ended} of {len(due)}: {Path(job.path).name}: {outcome}")
    _catch_up_trackers(points, tell)
    if failures:
        path, failure = failures[0]
        raise MarlError(f"{len(failures)} of {len(points)} runs failed, first {path}: {failure}")
    return [point.path for point in points]


def _is_finished(path: Path, config: Config) -> bool:
    return RunFolder(path).checkpoints.newest_steps() >= config.steps


def _on_one_core(config: Config, grid: Mapping[str, Any]) -> dict[str, Any]:
    """`config` as a dict, changed to use one CPU core, since a sweep trains many runs at once.

    It turns off `overlap` (updates and inference on spare cores) and `env.workers="auto"`
    (processes that step the environments), unless the sweep's `grid` sets those keys.
    """
    settings = config.model_dump()
    if config.reads("overlap") and "overlap" not in grid:
        settings["overlap"] = False
    if config.reads("env") and config.env.workers == "auto" and "env.workers" not in grid:
        settings["env"]["workers"] = 0
    return settings


def _catch_up_trackers(points: Sequence[Point], tell: Callable[[str], None]) -> None:
    """Send experiment trackers, such as W&B, any metrics of finished runs that they have missed.

    `points` are the sweep's runs, and `tell` prints a progress message. It loads neither PyTorch
    nor TensorFlow.
    """
    for path, config, _ in points:
        if not (config and config.trackers and _is_finished(path, config)):
            continue
        run, trackers = RunFolder(path), make_trackers(config.trackers, (), is_resumed=True)
        if lacks_lines(run, trackers):
            tell(f"{path.name}: sending the lines that its trackers lack")
            with suppress(MarlError):  # a process that has the run open sends them itself
                if not catch_up(run, trackers):
                    return  # a service that hangs would cost worker_timeout for every run
