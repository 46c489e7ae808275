"""A run's metrics as data."""

import warnings
from collections.abc import Sequence

import numpy as np

from marl.analysis.grouping import Setting, by_game
from marl.analysis.runs import RETURN, LoggedRun
from marl.core.metrics import TOTAL_RETURN
from marl.errors import MarlError, suggest
from marl.runs import metrics
from marl.runs.folder import CHAMPION, CONFIG, PathLike, RunFolder


def read_metrics(run: PathLike) -> dict[str, np.ndarray]:
    """Read a run's metrics.jsonl as an array for each metric, with NaN where a line lacks it.

    `pandas.DataFrame` takes the result as it is.
    """
    lines = metrics.read_metrics(RunFolder.open(run).path)
    names = dict.fromkeys(name for line in lines for name in line)
    return {name: np.array([line.get(name, np.nan) for line in lines]) for name in names}


def curves_of(
    settings: Sequence[Setting], metric: str | None
) -> tuple[str, dict[LoggedRun, np.ndarray]]:
    """The metric's name, and [2, lines] of steps and values for each run that has logged it.

    By default it is the return of the team that learns, or the total of those that do.
    """
    runs = [run for own in settings for run in own.runs]
    if not any(run.lines for run in runs):
        raise MarlError(_why_no_metrics(runs[0]))
    if metric is None:
        teams = _scored_teams(settings)
        metric = _name_of_return([own for own in teams.values() if own])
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
    """Each run's learning teams, less any that another run of the game does not train."""
    teams = {}
    for game in by_game(settings).values():
        runs = [run for own in game for run in own.runs]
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
    if any(len(own) > 1 for own in teams):
        return TOTAL_RETURN
    names = {RETURN + own[0] for own in teams}
    return names.pop() if len(names) == 1 else "return"


def _return(run: LoggedRun, teams: Sequence[str]) -> np.ndarray:
    """The learners' total return as it was logged, or else the sum of their returns."""
    summed, logged = _sum(run, [RETURN + team for team in teams]), _sum(run, [TOTAL_RETURN])
    return logged if teams == run.learners and logged.size >= summed.size else summed


def _sum(run: LoggedRun, names: Sequence[str]) -> np.ndarray:
    points = [
        (line["steps"], sum(line.get(name, np.nan) for name in names))
        for line in (run.lines if names else ())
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
