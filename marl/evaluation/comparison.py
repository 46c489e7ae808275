"""Which setting is better, over seeds."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, permutations, product
from pathlib import Path

import numpy as np

from marl.errors import MarlError
from marl.evaluation.contestants import OpenRun
from marl.evaluation.curves import choose_metric, curves_of
from marl.evaluation.grouping import find_runs, group_by_settings
from marl.evaluation.matches import Evaluator
from marl.evaluation.plots import check_image_path, plot_comparison
from marl.evaluation.scores import GAMES, Record, duel
from marl.evaluation.statistics import bootstrap, chance_of_beating, interquartile_mean
from marl.evaluation.tournament import require_sides
from marl.runs.folder import PathLike, RunFolder

TOURNAMENT = "tournament"
Groups = Mapping[str, Sequence[Path]]
# From the seeds that are picked of each group, to their values.
Values = Callable[..., list[np.ndarray]]


def compare(
    runs: PathLike | Sequence[PathLike],
    metric: str | Callable[[Path], float] | None = None,
    *,
    games: int | None = None,
    out: PathLike | None = None,
    csv: PathLike | None = None,
    progress: bool = False,
) -> Record:
    """Compare groups of runs that differ only in their seeds, as `marl compare --json` does.

    A run's value is the last that it logged of `metric`, or what `metric(run)` returns. With
    "tournament" it is its score against the other groups' runs, in `games` games against each.
    `out` is an image to draw, and `csv` a file for the numbers in it.
    """
    if out:
        check_image_path(Path(out))
    if games is not None and (metric != TOURNAMENT or games < 1):
        raise MarlError(f"games goes with the metric {TOURNAMENT}, and is at least 1")
    for run in find_runs(runs):
        if Path(RunFolder.open(run)) != RunFolder.open(run).path:
            raise MarlError(
                f"compare takes whole runs, and {run} is a checkpoint; try a tournament"
            )
    groups: Groups = group_by_settings(runs)
    if metric == TOURNAMENT:
        values = _tournament(groups, games or GAMES, progress)
    else:
        groups, metric, values = _measured(groups, metric)
    result = {"metric": metric, **_summarise(groups, values)}
    if out or csv:
        plot_comparison(result, out, csv)
    return result


def _summarise(groups: Groups, values: Values) -> Record:
    labels, sizes = list(groups), [len(runs) for runs in groups.values()]
    pairs = list(permutations(range(len(labels)), 2))

    def statistics(*picks: np.ndarray) -> np.ndarray:
        own = values(*picks)
        chances = [chance_of_beating(own[ours], own[theirs]) for ours, theirs in pairs]
        return np.array([*map(interquartile_mean, own), *chances])

    everyone = [np.arange(size) for size in sizes]
    centres, ends = statistics(*everyone).tolist(), bootstrap(statistics, *sizes).T.tolist()
    settings = [
        {
            "label": label,
            "runs": list(map(str, groups[label])),
            "values": own.tolist(),
            "iqm": centres[index],
            "interval": ends[index] if len(own) > 1 else None,
        }
        for index, (label, own) in enumerate(zip(labels, values(*everyone), strict=True))
    ]
    beats = [
        {
            "setting": labels[ours],
            "other": labels[theirs],
            "probability": centres[index],
            "interval": ends[index] if min(sizes[ours], sizes[theirs]) > 1 else None,
        }
        for index, (ours, theirs) in enumerate(pairs, len(labels))
    ]
    return {"settings": settings, "beats": beats}


def _measured(
    groups: Groups, metric: str | Callable[[Path], float] | None
) -> tuple[Groups, str, Values]:
    runs = [run for own in groups.values() for run in own]
    if callable(metric):
        name, found = getattr(metric, "__name__", "value"), {run: metric(run) for run in runs}
    else:
        name, found = choose_metric(runs, metric), {}
        for run, curve in curves_of(runs, name).items():
            steps, found[run] = curve[:, -1]
            if steps < 0.9 * (total := RunFolder(run).read_config().steps):
                warnings.warn(f"{run}'s value is from step {steps:,.0f} of {total:,}", stacklevel=1)
    kept = {label: [run for run in own if run in found] for label, own in groups.items()}
    kept = {label: own for label, own in kept.items() if own}
    arrays = [np.array([found[run] for run in own], float) for own in kept.values()]
    return kept, name, lambda *picks: [own[pick] for own, pick in zip(arrays, picks, strict=True)]


def _tournament(groups: Groups, games: int, progress: bool) -> Values:
    """A resample changes the opponents too, so their seeds count in the interval."""
    if len(groups) < 2:
        raise MarlError("a tournament needs runs of two settings or more")
    runs, host = list(groups.values()), OpenRun(next(iter(groups.values()))[0])
    scores = {}
    with Evaluator(host, 0, progress=progress) as evaluator:
        require_sides(evaluator)
        players = [[host.contestant(run) for run in own] for own in runs]
        for ours, theirs in combinations(range(len(runs)), 2):
            records = [
                duel(evaluator, *pair, games) for pair in product(players[ours], players[theirs])
            ]
            points = np.array([record["wins"] + record["draws"] / 2 for record in records]) / games
            scores[ours, theirs] = points.reshape(len(runs[ours]), -1)
            scores[theirs, ours] = 1 - scores[ours, theirs].T

    def values(*picks: np.ndarray) -> list[np.ndarray]:
        return [
            np.mean([scores[a, b][own][:, picks[b]].mean(1) for a, b in scores if a == index], 0)
            for index, own in enumerate(picks)
        ]

    return values
