"""What the experiments have in common."""

import argparse
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import marl
from marl.config.loading import deciding_settings

ALGORITHMS = ("mfq", "iql", "mfac", "iac")


def parse(description: str | None, name: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="for runs and plots")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("overrides", nargs="*", metavar="key.path=value")
    return parser.parse_args()


def ensure_trained(run: Path, preset: str, *overrides: str) -> Path:
    """Train the run, or finish it, so that an interrupted experiment can be started again.

    A run that was begun with other settings is refused.
    """
    config = marl.load_config(preset, "overlap=false", *overrides)
    if not (run / "config.yaml").exists():
        return marl.train(config, run, progress=False)
    saved = marl.load_config(run / "config.yaml")
    old = deciding_settings(saved)
    new = deciding_settings(marl.load_config(config, backend=config.backend or saved.backend))
    if changed := [key for key in old | new if old.get(key) != new.get(key)]:
        listed = "; ".join(f"{key}={old.get(key)}, not {new.get(key)}" for key in changed)
        raise marl.MarlError(f"{run} was trained with {listed}: choose another --out, or delete it")
    return marl.resume(run, progress=False)


def in_parallel(
    function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], jobs: int, fresh: bool = False
) -> list[Any]:
    """`fresh` gives each call a process of its own."""
    with ProcessPoolExecutor(
        jobs, get_context("spawn"), max_tasks_per_child=1 if fresh else None
    ) as pool:
        return [future.result() for future in [pool.submit(function, *call) for call in calls]]
