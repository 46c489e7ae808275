"""Learning curves, comparisons and a tournament's heat map."""

import csv as csv_format
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from marl.errors import MarlError
from marl.evaluation.curves import choose_metric, curves_of
from marl.evaluation.grouping import group_by_settings
from marl.evaluation.scores import Record
from marl.evaluation.statistics import bootstrap, interquartile_mean
from marl.runs.files import writing
from marl.runs.folder import PathLike

IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
POINTS = 200


def check_image_path(out: Path) -> None:
    if out.suffix.lower() not in IMAGE_SUFFIXES:
        raise MarlError(f"--out must end in one of {', '.join(IMAGE_SUFFIXES)}, got {out}")


def plot(
    runs: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    metric: str | None = None,
    *,
    smooth: int = 1,
    labels: Sequence[str] | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    csv: PathLike | None = None,
) -> Figure:
    """Draw learning curves: the interquartile mean over seeds, in a 95% bootstrap band.

    `smooth` averages each run's last so many lines. `csv` is a file for the plotted numbers.
    """
    if out:
        check_image_path(Path(out))
    groups = group_by_settings(runs)
    if smooth < 1:
        raise MarlError("smooth is a number of lines from 1 up")
    if labels is not None and len(labels) != len(groups):
        raise MarlError(f"give one label for each of {len(groups)}: {'; '.join(groups)}")
    metric = choose_metric([run for own in groups.values() for run in own], metric)
    figure, rows = Figure(figsize=(7, 4), layout="constrained"), list[Any]()
    axes = figure.subplots()
    for index, (label, folders) in enumerate(groups.items()):
        if not (curves := [_smoothed(c, smooth) for c in curves_of(folders, metric).values()]):
            continue
        label = labels[index] if labels else f"{label} (n={len(curves)})"
        steps, centre, low, high = summary = _summarise(curves)
        is_line = len(steps) == POINTS
        axes.plot(steps, centre, "-" if is_line else "o", label=label, color=f"C{index}")
        if is_line:
            axes.fill_between(steps, low, high, color=f"C{index}", alpha=0.2, linewidth=0)
        rows += [(label, *row) for row in summary.T.tolist()]
    axes.set(title=title or "", xlabel=xlabel or "steps", ylabel=ylabel or metric)
    axes.legend(fontsize="small")
    _save(figure, out)
    _write_csv(csv, [("setting", "steps", metric, "low", "high"), *rows])
    return figure


def _smoothed(curve: np.ndarray, lines: int) -> np.ndarray:
    steps, values = curve
    sums = np.convolve(values, np.ones(min(lines, len(values))))[: len(values)]
    return np.array([steps, sums / np.arange(1, len(values) + 1).clip(max=lines)])


def _summarise(curves: Sequence[np.ndarray]) -> np.ndarray:
    """Steps, centres, lows and highs."""
    first, last = max(c[0, 0] for c in curves), min(c[0, -1] for c in curves)
    if first >= last:  # they share no stretch of steps to average over
        return np.concatenate(curves, axis=1)[[0, 1, 1, 1]]
    steps = np.linspace(first, last, POINTS)
    values = np.array([np.interp(steps, *curve) for curve in curves]).T
    band = bootstrap(lambda picks: interquartile_mean(values[:, picks]), len(curves))
    return np.array([steps, interquartile_mean(values), *band])


def plot_comparison(result: Record, out: PathLike | None, csv: PathLike | None) -> None:
    """Each setting's seeds and interval, and beside them the chance that it beats each other."""
    settings = sorted(result["settings"], key=lambda setting: setting["iqm"])
    names, rows = [setting["label"] for setting in settings], list[Any]()
    figure = Figure(figsize=(9, 1.4 + 0.4 * len(names)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    for row, own in enumerate(settings):
        low, high = own["interval"] or [own["iqm"]] * 2
        left.barh(row, high - low, 0.6, low, color="C0", alpha=0.3)
        left.plot(own["values"], [row] * len(own["values"]), "C0.")
        left.plot(own["iqm"], row, "k|", markersize=18)
        rows.append((own["label"], "", own["iqm"], low, high))
    for pair in result["beats"]:
        row, column, chance = (
            *map(names.index, (pair["setting"], pair["other"])),
            pair["probability"],
        )
        right.text(len(names) - column, row, f"{chance:.2f}", ha="center", va="center")
        rows.append((pair["setting"], pair["other"], chance, *(pair["interval"] or ("", ""))))
    left.use_sticky_edges = False
    left.set_yticks(range(len(names)), [f"{len(names) - i}. {n}" for i, n in enumerate(names)])
    left.set(xlabel=f"{result['metric']}: interquartile mean, 95% interval")
    places = range(1, len(names) + 1)
    right.set(xticks=places, xlim=(0.5, len(names) + 0.5), xlabel="probability of beating")
    _save(figure, out)
    _write_csv(csv, [("setting", "beats", "value", "low", "high"), *rows])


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


def _save(figure: Figure, out: PathLike | None) -> None:
    if out:
        # Publishers refuse the Type 3 fonts that a PDF would otherwise get.
        with writing(Path(out)), matplotlib.rc_context({"pdf.fonttype": 42}):
            Path(out).parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(Path(out), dpi=110)


def _write_csv(out: PathLike | None, rows: Sequence[Sequence[Any]]) -> None:
    if out:
        with writing(path := Path(out)):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("w", encoding="utf-8", newline="") as file:
                csv_format.writer(file).writerows(rows)
