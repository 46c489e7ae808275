"""A whole sweep in one call."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from marl.config.loading import load_config
from marl.config.schema import Config
from marl.errors import MarlError, suggest
from marl.runs.folder import PathLike, RunFolder
from marl.sweeps.grid import plan
from marl.sweeps.job import Job
from marl.sweeps.launchers import LAUNCHERS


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
) -> list[Path]:
    """Train every combination of `grid` with `seeds` seeds, from the config's own up.

    `grid` has a list of values for each dotted key; anything else is one value. Called again, it
    carries on. It returns the runs' folders, or raises when all have ended if any failed.
    """
    if on not in LAUNCHERS:
        raise MarlError(f"a sweep cannot run on '{on}': {suggest(on, LAUNCHERS)}")
    if jobs is not None and jobs < 1:
        raise MarlError("jobs must be at least 1")
    lists = {
        key: own if isinstance(own, list | tuple | range) else [own] for key, own in grid.items()
    }
    points = plan(config, lists, seeds, Path(out).expanduser())
    failures = {point.path: point.refusal for point in points if point.refusal}
    due = [
        Job(_on_one_core(own, grid), str(path.absolute()), os.getcwd())
        for path, own, _ in points
        if own and not _is_finished(path, own)
    ]

    def say(words: str) -> None:
        if progress:
            print(words, file=sys.stderr, flush=True)

    say(f"{len(points)} runs in {out}, of which {len(due)} are to train")
    for path, refusal in failures.items():
        say(f"{path.name}: failed: {refusal}")
    with closing(LAUNCHERS[on](due, jobs, dict(resources or {}))) as ends:
        for ended, (job, failure) in enumerate(ends if due else (), 1):
            failures |= {Path(job.path): failure} if failure else {}
            outcome = f"failed: {failure}" if failure else "done"
            say(f"{ended} of {len(due)}: {Path(job.path).name}: {outcome}")
    if failures:
        path, failure = next(iter(failures.items()))
        raise MarlError(f"{len(failures)} of {len(points)} runs failed, first {path}: {failure}")
    return [point.path for point in points]


def _is_finished(path: Path, config: Config) -> bool:
    return RunFolder(path).checkpoints.newest_steps() >= config.steps


def _on_one_core(config: Config, grid: Mapping[str, Any]) -> dict[str, Any]:
    alone: dict[str, Any] = {} if config.is_auction or "overlap" in grid else {"overlap": False}
    if not config.is_auction and config.env.workers == "auto" and "env.workers" not in grid:
        alone["env.workers"] = 0
    return load_config(config, **alone).model_dump()
