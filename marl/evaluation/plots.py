"""Learning curves and a tournament's heat map."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marl.errors import MarlError, suggest
from marl.evaluation.grouping import group_by_settings
from marl.evaluation.scores import Record
from marl.runs.files import writing
from marl.runs.folder import PathLike
from marl.runs.metrics import read_metrics

IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
POINTS = 200


def check_image_path(out: Path) -> None:
    if out.suffix.lower() not in IMAGE_SUFFIXES:
        raise MarlError(f"--out must end in one of {', '.join(IMAGE_SUFFIXES)}, got {out}")


def plot_curves(runs: Sequence[PathLike], metric: str | None, out: Path) -> None:
    """Seeds of one experiment share a line, the mean, and a band, the range."""
    check_image_path(out)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for index, (label, folders) in enumerate(group_by_settings(runs).items()):
        metric = metric or _default_metric(folders[0])
        curves = [_curve(folder, metric) for folder in folders]
        _draw(axes, curves, f"{label} (n={len(curves)})", f"C{index}")
    axes.set(xlabel="steps", ylabel=metric)
    axes.legend(fontsize="small")
    _save(figure, out)


def _draw(axes: Axes, curves: Sequence[np.ndarray], label: str, color: str) -> None:
    first, last = max(c[0, 0] for c in curves), min(c[0, -1] for c in curves)
    if first >= last:  # they share no stretch of steps to average over
        axes.plot(*np.concatenate(curves, axis=1), "o", label=label, color=color)
        return
    steps = np.linspace(first, last, POINTS)
    values = np.array([np.interp(steps, *curve) for curve in curves])
    axes.plot(steps, values.mean(axis=0), label=label, color=color)
    axes.fill_between(steps, values.min(0), values.max(0), color=color, alpha=0.2)


def _default_metric(run: Path) -> str:
    """The return of a team that learned."""
    names = sorted({name for line in read_metrics(run) for name in line})
    returns = [name for name in names if name.startswith("return/")]
    returns.sort(key=lambda name: name.replace("return/", "loss/") not in names)
    if not returns:
        raise MarlError(f"{run} has not finished an episode; choose another --metric")
    return returns[0]


def _curve(run: Path, metric: str) -> np.ndarray:
    lines = read_metrics(run)
    if not (points := [(line["steps"], line[metric]) for line in lines if metric in line]):
        names = sorted({name for line in lines for name in line})
        raise MarlError(f"{run} has not logged '{metric}': {suggest(metric, names)}")
    return np.array(points).T


def plot_tournament(result: Record, out: Path) -> None:
    order = np.argsort(result["ratings"])[::-1]
    rates = np.array(result["win_rates"])[np.ix_(order, order)]
    names = [Path(result["runs"][index]).name for index in order]
    if len(set(names)) < len(names):  # as with checkpoints of several runs at one step
        names = [result["runs"][index] for index in order]
    side = 3 + 0.4 * len(order)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(rates, cmap="RdBu", vmin=-0.25, vmax=1.25)
    for (row, column), rate in np.ndenumerate(rates):
        if row != column:
            axes.text(column, row, f"{rate:.0%}", ha="center", va="center", fontsize="small")
    rated = [f"{name} ({result['ratings'][i]:+.0f})" for name, i in zip(names, order, strict=True)]
    axes.set_xticks(range(len(order)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(order)), rated)
    axes.set_title(f"Row's score against column, {result['games']} games a pair")
    _save(figure, out)


def _save(figure: Figure, out: Path) -> None:
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(out, dpi=110)
