"""Learning curves: a run's metrics as arrays, and `marl.plot`."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from marl.analysis.figures import (
    Size,
    as_text,
    check_figure,
    largest_size,
    save_figure,
)
from marl.analysis.grouping import by_game, group, pool_games
from marl.analysis.labels import Labels, assign_labels
from marl.analysis.runs import RETURN, LoggedRun, Runs, Setting, open_runs
from marl.analysis.statistics import interquartile_mean, margin_of_error
from marl.core.metrics import TOTAL_RETURN
from marl.errors import MarlError, suggest
from marl.runs import metrics
from marl.runs.files import save_table
from marl.runs.folder import CHAMPION, CONFIG, PathLike, RunFolder

POINTS = 200
COLUMNS = 3  # of panels, one for each game
DASHES, MARKERS = ("-", "--", "-.", ":"), "os^DvPX*<"
MAX_INSIDE = (6, 45)  # a legend with more labels, or longer ones, would hide the curves


def read_metrics(run: PathLike) -> dict[str, np.ndarray]:
    """Read a run's log, metrics.jsonl, as a dict with an array for each metric.

    Each array has an entry for every time that the run logged, which is NaN if that metric was not
    logged then. The dict can be passed straight to `pandas.DataFrame`.
    """
    lines = metrics.read_metrics(RunFolder.open(run).path)
    names = dict.fromkeys(name for line in lines for name in line)
    return {name: np.array([line.get(name, np.nan) for line in lines]) for name in names}


def curves_of(
    settings: Sequence[Setting], metric: str | None
) -> tuple[str, dict[LoggedRun, np.ndarray]]:
    """Read each run's learning curve for a metric, and return the metric's name and the curves.

    `settings` holds the runs, in groups that share a config. A `metric` of None means the training
    return, summed over the teams that learn. Each curve has two rows: the training steps, and the
    values logged at them. Runs that did not log the metric are left out.
    """
    runs = [run for setting in settings for run in setting.runs]
    if not any(run.lines for run in runs):
        raise MarlError(_why_no_metrics(runs[0]))
    if metric is None:
        teams = _scored_teams(settings)
        metric = _name_of_return([scored for scored in teams.values() if scored])
    else:
        teams = {run: run.learners for run in runs if metric == TOTAL_RETURN}
    curves = {run: _return(run, teams[run]) if teams else _sum(run, [metric]) for run in runs}
    if not any(curve.size for curve in curves.values()):
        path = next(run.path for run in runs if run.lines)
        if teams:
            raise MarlError(f"{path} has not finished an episode; choose another --metric")
        names = sorted({name for run in runs for name in run.metrics})
        raise MarlError(f"{path} has not logged '{metric}': {suggest(metric, names)}")
    for run in (run for run in runs if not curves[run].size):
        why = f"{run.path} has not logged '{metric}'" if run.lines else _why_no_metrics(run)
        warnings.warn(f"{why}, and is left out", stacklevel=1)
    return metric, {run: curve for run, curve in curves.items() if curve.size}


def _scored_teams(settings: Sequence[Setting]) -> dict[LoggedRun, list[str]]:
    """Map each run to the names of the teams whose returns are added up to give its score.

    A team counts only if every run in that environment trains it, so that the totals are
    comparable. `settings` holds the runs, in groups that share a config.
    """
    teams = {}
    for game in by_game(settings).values():
        runs = [run for setting in game for run in setting.runs]
        idle = {team for run in runs for team in run.teams if team not in run.learners}
        for run in runs:
            teams[run] = [team for team in run.learners if team not in idle]
            if run.learners and not teams[run]:
                names = ", ".join(RETURN + team for team in run.teams)
                raise MarlError(f"the runs train different teams; choose a --metric from {names}")
        if uneven := sorted(idle & {team for run in runs for team in run.learners}):
            names = ", ".join(uneven)
            warnings.warn(f"the return leaves out {names}, which not all runs train", stacklevel=1)
    return teams


def _name_of_return(teams: Sequence[Sequence[str]]) -> str:
    if any(len(scored) > 1 for scored in teams):
        return TOTAL_RETURN
    names = {RETURN + scored[0] for scored in teams}
    return names.pop() if len(names) == 1 else "return"


def _return(run: LoggedRun, teams: Sequence[str]) -> np.ndarray:
    """The learning curve of `teams`' total return, as a [2, points] array of steps and values.

    It is the total that the run logged, if that covers the same teams, and is otherwise added up
    from each team's logged return.
    """
    summed, logged = _sum(run, [RETURN + team for team in teams]), _sum(run, [TOTAL_RETURN])
    return logged if teams == run.learners and logged.size >= summed.size else summed


def _sum(run: LoggedRun, names: Sequence[str]) -> np.ndarray:
    points = [
        (line["steps"], sum(line.get(name, np.nan) for name in names))
        for line in run.lines
        if names
    ]
    curve = np.array(points, float).reshape(-1, 2).T
    return curve[:, ~np.isnan(curve[1])]


def _why_no_metrics(run: LoggedRun) -> str:
    if run.path == CHAMPION:
        return "champion ships as a trained policy only, with no metrics of its training"
    if ((parent := run.path.resolve().parent) / CONFIG).is_file():
        return f"{run.path} is a saved policy with no metrics of its own (they are in {parent})"
    if (run.path / metrics.METRICS).exists():
        return f"{run.path} has logged no metrics yet"
    return f"{run.path} has no metrics, since it has no {metrics.METRICS}"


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
    """Draw learning curves: the interquartile mean over seeds of `metric`, with a 95% band.

    Runs that differ only in seed make one curve, and each environment gets a panel. `metric` is the
    training return by default. The figure is returned, and saved to `out` if that is given.

    Curves are labelled by the config values that differ, such as "algorithm=mfq". `labels` maps
    such a label or value to a name for the legend, as {"mfq": "MF-Q"} does, or lists the names in
    the order of `runs`. `progress` prints each curve's label and config values. `smooth` is the
    number of logged points in each run's moving average. `size` is the width and height in inches,
    and `csv` a file for the plotted numbers.
    """
    check_figure(out, size)
    if smooth < 1:
        raise MarlError("smooth is a number of lines from 1 up")
    settings = group(open_runs(runs))
    metric, curves = curves_of(settings, metric)
    if labels is None or isinstance(labels, Mapping) or len(labels) != len(settings):
        settings = pool_games(settings) or settings
    given = {setting.name: label for setting, label in assign_labels(labels, settings).items()}
    styles = {setting.name: _style(index) for index, setting in enumerate(settings)}
    games = {
        game: part
        for game, part in by_game(settings).items()
        if any(run in curves for setting in part for run in setting.runs)
    }
    figure, rows, room = Figure(layout="constrained"), list[Any](), np.zeros(2)
    shape = (math.ceil(len(games) / COLUMNS), min(len(games), COLUMNS))
    for index, (game, part) in enumerate(games.items(), 1):
        axes, lines = figure.add_subplot(*shape, index), {}
        where = (game,) if len(games) > 1 else ()
        for setting in part:
            seeds = [_smoothed(curves[run], smooth) for run in setting.runs if run in curves]
            if not seeds:
                continue
            label = given.get(setting.name, f"{setting.name.label} (n={len(seeds)})")
            summary = _summarise(seeds)
            lines[_draw(axes, summary, label, styles[setting.name])] = setting.name in given
            rows += [(label, *row, *where) for row in summary.T.tolist()]
            if progress:
                words = _describe([setting.name.label, *where], len(seeds), summary)
                print(f"  {label}: {words}" if setting.name in given else f"  {words}")
        _limit_view(
            axes, [curves[run][1] for setting in part for run in setting.runs if run in curves]
        )
        axes.set_title(game if where else "", parse_math=False)
        axes.xaxis.label.set(**as_text(xlabel or "steps", bool(xlabel)))
        axes.yaxis.label.set(**as_text(ylabel or metric, bool(ylabel)))
        room = np.maximum(room, _add_legend(axes, lines))
    if title:
        (figure.suptitle("") if len(games) > 1 else axes.title).set(**as_text(title, True))
    fitting = shape[1] * ((5 if where else 7) + room[0]), shape[0] * max(4, room[1] + 1)
    figure.set_size_inches(fitting if size is None else size)
    save_figure(figure, out)
    game_column = ["game"] if where else []
    save_table([("setting", "steps", metric, "low", "high", *game_column), *rows], csv)
    return figure


def _smoothed(curve: np.ndarray, lines: int) -> np.ndarray:
    steps, values = curve
    sums = np.convolve(values, np.ones(min(lines, len(values))))[: len(values)]
    return np.array([steps, sums / np.arange(1, len(values) + 1).clip(max=lines)])


def _summarise(curves: Sequence[np.ndarray]) -> np.ndarray:
    """Combine several seeds' learning curves into their interquartile mean and its 95% band.

    Each curve is an array of steps and values, [2, points]. The result's four rows are the steps,
    the mean, and the band's lower and upper edges. The edges are NaN if there is only one seed, or
    if the curves share no range of steps.
    """
    first, last = max(c[0, 0] for c in curves), min(c[0, -1] for c in curves)
    if first >= last:  # they share no range of steps to average over
        points = np.concatenate(curves, axis=1)
        return np.concatenate([points, np.full_like(points, np.nan)])
    steps = np.linspace(first, last, POINTS)
    values = np.array([np.interp(steps, *curve) for curve in curves]).T
    centre, margin = interquartile_mean(values), margin_of_error(values) if curves[1:] else np.nan
    return np.array([steps, centre, centre - margin, centre + margin])


def _describe(names: Sequence[str], seeds: int, summary: np.ndarray) -> str:
    why = "it has one seed" if seeds == 1 else "its seeds share no steps"
    caveat = f"; no band, since {why}" if math.isnan(summary[2, 0]) else ""
    return f"{', '.join(names)}, n={seeds}{caveat}"


def _style(index: int) -> dict[str, Any]:
    """The line style of curve `index`. Dashes and markers tell 36 curves apart without colour."""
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
    """Limit the y-axis to near the range of the plotted `values`, cutting off very wide bands.

    With two seeds, the 95% band is 13 times as wide as the gap between them, and would otherwise
    flatten the curves.
    """
    low, high = np.percentile(np.concatenate(values), (0, 100))
    if room := (high - low) / 2:
        axes.set_ylim(*np.clip(axes.get_ylim(), low - room, high + room))


def _add_legend(axes: Axes, lines: Mapping[Line2D, bool]) -> Size:
    """Add a legend to `axes`, and return the width and height in inches that it needs beside them.

    That is (0, 0) if the legend fits inside. `lines` maps each plotted line to whether the user
    wrote its label, since only such labels may be typeset as maths.
    """
    labels, place = [str(line.get_label()) for line in lines], dict[str, Any]()
    if len(labels) > MAX_INSIDE[0] or max(map(len, labels)) > MAX_INSIDE[1]:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    # The words go in afterwards, since a legend skips any that begin with an underscore.
    legend = axes.legend(lines, ["."] * len(lines), fontsize="small", handlelength=3.5, **place)
    for text, label, is_given in zip(legend.get_texts(), labels, lines.values(), strict=True):
        text.set(**as_text(label, is_given))
    return largest_size([legend], axes.figure.dpi) if place else (0, 0)
