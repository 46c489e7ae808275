"""Draws learning curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from marl.analysis.curves import curves_of
from marl.analysis.figures import (
    Size,
    as_text,
    check_figure,
    largest_size,
    save_figure,
    save_table,
)
from marl.analysis.grouping import by_game, group, pool_games
from marl.analysis.labels import Labels, assign_labels
from marl.analysis.runs import Runs, open_runs
from marl.analysis.statistics import interquartile_mean, margin_of_error
from marl.errors import MarlError
from marl.runs.folder import PathLike

POINTS = 200
COLUMNS = 3  # of panels, one for each game
DASHES, MARKERS = ("-", "--", "-.", ":"), "os^DvPX*<"
MAX_INSIDE = (6, 45)  # a legend with more labels, or longer ones, would hide the curves


def plot(
    runs: Runs,
    out: PathLike | None = None,
    metric: str | None = None,
    *,
    smooth: int = 1,
    labels: Labels | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    size: Size | None = None,
    csv: PathLike | None = None,
    progress: bool = False,
) -> Figure:
    """Draw learning curves: the interquartile mean over seeds in a 95% band, with a panel a game.

    `labels` maps a setting's automatic label or value to its name in the legend, as {"mfq": "MF-Q"}
    does, or lists the names in the order of `runs`. `progress` prints which went to which.
    `smooth` averages each run's last so many lines. `size` is the width and height in inches, and
    `csv` a file for the plotted numbers.
    """
    check_figure(out, size)
    if smooth < 1:
        raise MarlError("smooth is a number of lines from 1 up")
    settings = group(listed := open_runs(runs))
    metric, curves = curves_of(settings, metric)
    if labels is None or isinstance(labels, Mapping) or len(labels) != len(settings):
        settings = pool_games(settings) or settings
    given = {own.name: label for own, label in assign_labels(labels, settings, listed).items()}
    styles = {own.name: _style(index) for index, own in enumerate(settings)}
    games = {
        game: part
        for game, part in by_game(settings).items()
        if any(run in curves for own in part for run in own.runs)
    }
    figure, rows, room = Figure(layout="constrained"), list[Any](), np.zeros(2)
    shape = (math.ceil(len(games) / COLUMNS), min(len(games), COLUMNS))
    for index, (game, part) in enumerate(games.items(), 1):
        axes, lines = figure.add_subplot(*shape, index), {}
        where = (game,) * (len(games) > 1)
        for own in part:
            if not (seeds := [_smoothed(curves[run], smooth) for run in own.runs if run in curves]):
                continue
            label = given.get(own.name, f"{own.name.label} (n={len(seeds)})")
            summary = _summarise(seeds)
            lines[_draw(axes, summary, label, styles[own.name])] = own.name in given
            rows += [(label, *row, *where) for row in summary.T.tolist()]
            if progress:
                words = _describe([own.name.label, *where], len(seeds), summary)
                print(f"  {label}: {words}" if own.name in given else f"  {words}")
        _limit_view(axes, [curves[run][1] for own in part for run in own.runs if run in curves])
        axes.set_title(game if where else "", parse_math=False)
        axes.xaxis.label.set(**as_text(xlabel or "steps", bool(xlabel)))
        axes.yaxis.label.set(**as_text(ylabel or metric, bool(ylabel)))
        room = np.maximum(room, _add_legend(axes, lines))
    if title:
        (figure.suptitle("") if len(games) > 1 else axes.title).set(**as_text(title, True))
    fitting = shape[1] * ((5 if where else 7) + room[0]), shape[0] * max(4, room[1] + 1)
    figure.set_size_inches(fitting if size is None else size)
    save_figure(figure, out)
    save_table([("setting", "steps", metric, "low", "high", *["game"] * len(where)), *rows], csv)
    return figure


def _smoothed(curve: np.ndarray, lines: int) -> np.ndarray:
    steps, values = curve
    sums = np.convolve(values, np.ones(min(lines, len(values))))[: len(values)]
    return np.array([steps, sums / np.arange(1, len(values) + 1).clip(max=lines)])


def _summarise(curves: Sequence[np.ndarray]) -> np.ndarray:
    """Steps, centres, lows and highs. The last two are NaN where there can be no band."""
    first, last = max(c[0, 0] for c in curves), min(c[0, -1] for c in curves)
    if first >= last:  # they share no stretch of steps to average over
        points = np.concatenate(curves, axis=1)
        return np.concatenate([points, np.full_like(points, np.nan)])
    steps = np.linspace(first, last, POINTS)
    values = np.array([np.interp(steps, *curve) for curve in curves]).T
    centre, margin = interquartile_mean(values), margin_of_error(values) if curves[1:] else np.nan
    return np.array([steps, centre, centre - margin, centre + margin])


def _describe(names: Sequence[str], seeds: int, summary: np.ndarray) -> str:
    why = "it has one seed" if seeds == 1 else "its seeds share no steps"
    return f"{', '.join(names)}, n={seeds}" + f"; no band, since {why}" * math.isnan(summary[2, 0])


def _style(index: int) -> dict[str, Any]:
    """Dashes and markers tell 36 curves apart in print, without their colours."""
    return {
        "color": f"C{index}",
        "linestyle": DASHES[index % len(DASHES)],
        "marker": MARKERS[index % len(MARKERS)],
        "markevery": (7 * index % 25, 25),  # staggered, for curves that lie on each other
    }


def _draw(axes: Axes, summary: np.ndarray, label: str, style: Mapping[str, Any]) -> Line2D:
    steps, centre, low, high = summary
    if len(steps) != POINTS:
        style = {**style, "linestyle": "", "markevery": None}
    axes.fill_between(steps, low, high, color=style["color"], alpha=0.2, linewidth=0)
    return axes.plot(steps, centre, label=label, **style)[0]


def _limit_view(axes: Axes, values: Sequence[np.ndarray]) -> None:
    """Keep the axes near the curves, since the band of two seeds is 13 times their gap."""
    low, high = np.percentile(np.concatenate(values), (0, 100))
    if room := (high - low) / 2:
        axes.set_ylim(*np.clip(axes.get_ylim(), low - room, high + room))


def _add_legend(axes: Axes, lines: Mapping[Line2D, bool]) -> Size:
    """Returns the room that it needs beside the axes. `lines` says whose labels were given."""
    labels, place = [str(line.get_label()) for line in lines], dict[str, Any]()
    if len(labels) > MAX_INSIDE[0] or max(map(len, labels)) > MAX_INSIDE[1]:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    # The words go in afterwards, since a legend skips any that begin with an underscore.
    legend = axes.legend(lines, ["."] * len(lines), fontsize="small", handlelength=3.5, **place)
    for text, label, is_given in zip(legend.get_texts(), labels, lines.values(), strict=True):
        text.set(**as_text(label, is_given))
    return largest_size([legend], axes.figure.dpi) if place else (0, 0)
