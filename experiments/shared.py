"""What the experiments have in common."""

import argparse
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import marl

ALGORITHMS = ("mfq", "iql", "mfac", "iac")


def parse(description: str | None, name: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="for runs and plots")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("overrides", nargs="*", metavar="key.path=value")
    return parser.parse_args()


def ensure_trained(run: Path, preset: str, *overrides: str) -> Path:
    """Train the run, or finish it, so that an interrupted experiment can be started again."""
    if (run / "config.yaml").exists():
        return marl.resume(run, progress=False)
    return marl.train(marl.load_config(preset, "overlap=false", *overrides), run, progress=False)


def in_parallel(
    function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], jobs: int, fresh: bool = False
) -> list[Any]:
    """`fresh` gives each call a process of its own."""
    with ProcessPoolExecutor(
        jobs, get_context("spawn"), max_tasks_per_child=1 if fresh else None
    ) as pool:
        return [future.result() for future in [pool.submit(function, *call) for call in calls]]
