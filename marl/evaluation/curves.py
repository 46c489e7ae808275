"""A run's metrics as data."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from marl.errors import MarlError, suggest
from marl.runs import metrics
from marl.runs.folder import PathLike, RunFolder


def read_metrics(run: PathLike) -> dict[str, np.ndarray]:
    """A column for each name in metrics.jsonl, with NaN where a line lacks it.

    `pandas.DataFrame` takes it as it is.
    """
    lines = metrics.read_metrics(RunFolder.open(run).path)
    names = dict.fromkeys(name for line in lines for name in line)
    return {name: np.array([line.get(name, np.nan) for line in lines]) for name in names}


def choose_metric(runs: Sequence[Path], metric: str | None) -> str:
    """One that some run has logged: by default the return of a team that learned."""
    names = sorted({name for run in runs for name in read_metrics(run)})
    if metric is not None and metric not in names:
        raise MarlError(f"{runs[0]} has not logged '{metric}': {suggest(metric, names)}")
    returns = [name for name in names if name.startswith("return/")]
    returns.sort(key=lambda name: name.replace("return/", "loss/") not in names)
    if not (metric or returns):
        raise MarlError(f"{runs[0]} has not finished an episode; choose another --metric")
    return metric or returns[0]


def curves_of(runs: Sequence[Path], metric: str) -> dict[Path, np.ndarray]:
    """[2, lines] of steps and values, for each run that has any."""
    curves = {}
    for run in runs:
        if metric in (table := read_metrics(run)):
            curves[run] = np.array([table["steps"], table[metric]])[:, ~np.isnan(table[metric])]
        else:
            warnings.warn(f"{run} has not logged '{metric}', and is left out", stacklevel=1)
    return curves
