"""What the experiments have in common."""

import argparse
from pathlib import Path
from typing import Any

import marl
from marl.sweeps.grid import read_grid

FRESH_SEED = 101  # it and those after it took no part in tuning
PAPER_NAMES = {"mfq": "MF-Q", "iql": "IQL", "mfac": "MF-AC", "iac": "IAC"}
AT_THE_END = {"evaluation.steps": 10**12}


class Experiment:
    """Its sweeps go under --out, and carry on if it is run again."""

    def __init__(self, description: str | None, name: str) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--out", type=Path, default=Path("runs", name))
        parser.add_argument("--jobs", type=int, help="runs at a time")
        parser.add_argument("--on", default="local", help="local, ray or slurm")
        parser.add_argument("overrides", nargs="*", metavar="key.path=value")
        self._options = parser.parse_args()
        self.out: Path = self._options.out

    def sweep(
        self, folder: str, config: marl.Config | str, grid: dict[str, Any], seeds: int
    ) -> list[Path]:
        grid, how = grid | read_grid(self._options.overrides), self._options
        return marl.sweep(config, grid, self.out / folder, seeds=seeds, jobs=how.jobs, on=how.on)


def summary(runs: list[Path], metric: str, unit: float = 1.0) -> str:
    """The interquartile mean of one setting's seeds, its interval, and the seeds."""
    result = marl.compare(runs, lambda run: marl.read_metrics(run)[metric][-1] / unit)
    (setting,) = result["settings"]
    seeds = ", ".join(f"{value:.3f}" for value in setting["values"])
    return "{:.3f} ({:.3f} to {:.3f}) of ".format(setting["iqm"], *setting["interval"]) + seeds
