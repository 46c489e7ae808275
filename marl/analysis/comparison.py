"""`marl.compare`: says which of several configs trains best, from runs of each with many seeds."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marl.analysis import statistics
from marl.analysis.curves import curves_of
from marl.analysis.figures import Size, check_figure, plot_comparison
from marl.analysis.grouping import by_game, group, pool_games
from marl.analysis.labels import Labels, assign_labels, differing_keys
from marl.analysis.runs import LoggedRun, Runs, Setting, open_runs
from marl.core.metrics import SCORE, SIGNS, direction_of
from marl.errors import MarlError
from marl.evaluation.contestants import find_contestant
from marl.evaluation.matches import Evaluator
from marl.evaluation.scores import GAMES, Record, duel
from marl.evaluation.tournament import require_sides
from marl.runs.folder import PathLike
from marl.runs.opening import OpenRun
from marl.system.sources import is_same_source

ONE_SEED = "a single seed cannot show how much runs vary"
NO_SPREAD = "all seeds agree, so the interval has no width; a rarer outcome may have been missed"
TOURNAMENT = "tournament"
NEARLY_AS_FAR = 0.9


class _Scores(NamedTuple):
    """The results of runs that differ only in seed: each run's value of the compared metric.

    `interval` is the 95% interval of their interquartile mean, or None if there are too few seeds.
    """

    values: Mapping[LoggedRun, float]
    games: Mapping[str, np.ndarray]  # those values, by game
    interval: list[float] | None
    shared_error: float = 0.0  # how far the opponents' seeds may have shifted all the values


def compare(
    runs: Runs,
    metric: str | Callable[[Path], float] | None = None,
    *,
    direction: str | None = None,
    games: int | None = None,
    out: PathLike | None = None,
    csv: PathLike | None = None,
    labels: Labels | None = None,
    size: Size | None = None,
    progress: bool = False,
    trust: bool = False,
) -> Record:
    """Find which of several configs trains best, given runs of each with several seeds.

    `runs` are run folders, or folders of runs such as a sweep's. Runs that differ only in seed form
    a group, and unfinished runs are left out. It returns the dict that `marl compare --json`
    prints: each group's interquartile mean, and its probability of beating each other group, with
    95% intervals. Scores from several environments are min-max normalised in each, and then pooled.

    `metric` says how to score a run. It is the name of a logged metric, whose last value is used,
    or a function of the run's folder. It can also be "tournament": the run's win rate against the
    other groups' runs, in `games` games against each. The default is "evaluation/score" if all runs
    logged it. Failing that, self-play runs play a tournament, and others are scored by their
    training return. `direction`, "max" or "min", says which is better. By default, lower is better
    for a loss, an error, a cost, a regret and exploitability.

    A figure is saved to `out` and its numbers to `csv`, if those are given. `size` is its width and
    height in inches. `labels` renames the groups, as {"mfq": "MF-Q"} does. `trust` lets a
    tournament import any code that the runs' configs name.
    """
    check_figure(out, size)
    if direction not in (None, *SIGNS):
        raise MarlError(f"direction is 'max' or 'min', not {direction!r}")
    listed = open_runs(runs)
    for run in listed:
        if Path(run.folder) != run.path:
            raise MarlError(
                f"compare takes whole runs, and {run.folder} is a checkpoint; try a tournament"
            )
    finished, notes = finished_runs(listed)
    settings = group(finished)
    if metric is None:
        metric, remarks = default_metric(settings)
        notes += remarks
    if games is not None and (metric != TOURNAMENT or games < 1):
        raise MarlError(f"games goes with the metric {TOURNAMENT}, and is at least 1")
    if metric == TOURNAMENT:
        names = _labels(labels, settings)
        heading: Record = {"metric": metric, "normalisation": None, "notes": notes}
        scores = _tournament(settings, games or GAMES, progress, trust)
    else:
        metric, values = _measure(settings, metric)
        pooled = pool_games(_having(settings, values))
        names = _labels(labels, pooled or settings)
        ranges = _ranges(pooled, values) if pooled else {}
        heading = {
            "metric": metric,
            "normalisation": {"method": "min-max", "ranges": ranges} if pooled else None,
            "notes": notes + _notes(settings, pooled),
        }
        scores = _score(pooled or settings, values, ranges)
    direction = direction or direction_of(heading["metric"])
    result = heading | {
        "direction": direction,
        "settings": [_describe(names[setting], setting, scores[setting]) for setting in scores],
        "beats": [
            {"setting": names[ours], "other": names[theirs]}
            | _beats(scores[ours], scores[theirs], SIGNS[direction])
            for ours, theirs in permutations(scores, 2)
            if scores[ours].games.keys() == scores[theirs].games.keys()
        ],
    }
    if out or csv:
        plot_comparison(result, out, csv, size)
    return result


def _labels(labels: Labels | None, settings: Sequence[Setting]) -> dict[Setting, str]:
    names = {setting: setting.name.label for setting in settings} | assign_labels(labels, settings)
    if len(set(names.values())) < len(names):
        raise MarlError(f"each setting needs a label of its own, got {list(names.values())}")
    return names


def _describe(label: str, setting: Setting, scores: _Scores) -> Record:
    note = ONE_SEED
    if scores.interval:
        note = NO_SPREAD if math.isclose(*scores.interval, rel_tol=1e-13) else ""
    return {
        "label": label,
        "automatic_label": setting.name.label,
        "games": list(scores.games),
        "runs": [str(run.path) for run in scores.values],
        "values": list(scores.values.values()),
        "iqm": float(statistics.interquartile_mean(*scores.games.values())),
        "interval": scores.interval,
        "note": note or None,
    }


def _beats(ours: _Scores, theirs: _Scores, sign: int) -> Record:
    pairs = [(sign * values, sign * theirs.games[game]) for game, values in ours.games.items()]
    probability = float(np.mean([statistics.probability_of_improvement(*pair) for pair in pairs]))
    if ours.interval is None or theirs.interval is None:
        return {"probability": probability, "interval": None, "note": ONE_SEED}
    interval = statistics.improvement_interval(
        pairs, math.hypot(ours.shared_error, theirs.shared_error)
    )
    return {"probability": probability, "interval": interval, "note": None}


def _measure(
    settings: Sequence[Setting], metric: str | Callable[[Path], float] | None
) -> tuple[str, dict[LoggedRun, float]]:
    if callable(metric):
        name = getattr(metric, "__name__", "value")
        values = {run: float(metric(run.path)) for setting in settings for run in setting.runs}
    else:
        (name, curves), values = curves_of(settings, metric), {}
        for run, curve in curves.items():
            steps, values[run] = curve[:, -1].tolist()
            if steps < 0.9 * (total := run.config.steps):
                words = f"{run.path}'s value is from step {steps:,.0f} of {total:,}"
                warnings.warn(words, stacklevel=1)
    for run, value in values.items():
        if not math.isfinite(value):
            raise MarlError(f"{name} is {value} for {run.path}, and only finite values average")
    return name, values


def _having(settings: Sequence[Setting], values: Mapping[LoggedRun, float]) -> list[Setting]:
    kept = (
        replace(setting, runs=[run for run in setting.runs if run in values])
        for setting in settings
    )
    return [setting for setting in kept if setting.runs]


def _ranges(
    settings: Sequence[Setting], values: Mapping[LoggedRun, float]
) -> dict[str, list[float]]:
    """Return the lowest and the highest score of any run in each environment, by environment name.

    `settings` holds the runs, in groups that share a config, and `values` maps each run to its
    score.
    """
    games = by_game(settings).items()
    found = {
        game: [values[run] for setting in part for run in setting.runs] for game, part in games
    }
    return {game: [min(scores), max(scores)] for game, scores in found.items()}


def _score(
    settings: Sequence[Setting],
    values: Mapping[LoggedRun, float],
    ranges: Mapping[str, Sequence[float]],
) -> dict[Setting, _Scores]:
    """Return each group of runs' scores, with a 95% interval for their interquartile mean.

    Each of `settings` is a group of runs that differ only in seed, and `values` maps each run to
    its raw score. Scores are min-max normalised by `ranges`, which has each environment's lowest
    and highest score. If `ranges` is empty, they stay raw.
    """
    games, scaled = {}, dict(values)
    for game, part in by_game(settings).items():
        for run in (run for setting in part for run in setting.runs if run in values):
            games[run] = game
            if ranges:
                low, high = ranges[game]
                scaled[run] = (values[run] - low) / (high - low) if high > low else 0.5
    scores = {}
    for setting in settings:
        if by_run := {run: scaled[run] for run in setting.runs if run in values}:
            played = dict.fromkeys(games[run] for run in by_run)
            split = {
                g: np.array([by_run[run] for run in by_run if games[run] == g]) for g in played
            }
            scores[setting] = _Scores(by_run, split, _interval(list(split.values())))
    return scores


def _interval(games: Sequence[np.ndarray]) -> list[float] | None:
    if min(map(len, games)) < 2:
        return None
    centre, margin = statistics.interquartile_mean(*games), statistics.margin_of_error(*games)
    return [float(centre - margin), float(centre + margin)]


def _notes(settings: Sequence[Setting], pooled: Sequence[Setting] | None) -> list[str]:
    games, notes = by_game(settings), []
    if len(games) > 1 and not pooled:
        notes.append(
            "raw values of different games are not ranked against each other; to pool them, "
            "every game needs runs of the same two or more settings"
        )
    if keys := sorted(
        {key for setting in pooled or () for key in differing_keys(setting.runs)} - {"env.id"}
    ):
        notes.append(f"these differ from game to game within a setting: {', '.join(keys)}")
    varied = {key for part in games.values() for key in differing_keys([s.runs[0] for s in part])}
    if keys := sorted(key for key in varied if key.startswith("env.") and key != "env.games"):
        notes.append(f"the settings differ in {', '.join(keys)}, which may change the scale")
    pairs = combinations([setting.runs[0] for setting in settings], 2)
    if any(a.settings == b.settings and not is_same_source(a.sources, b.sources) for a, b in pairs):
        notes.append("the game or a part was edited between runs, so those runs are kept apart")
    return notes


def _tournament(
    settings: Sequence[Setting], games: int, progress: bool, trust: bool
) -> dict[Setting, _Scores]:
    """Play groups of runs against each other, and return each group's win rates and 95% interval.

    Each of `settings` is a group of runs that differ only in seed. Every run plays `games` games
    against every run of the other groups, in the first run's environment. The interval allows for
    the variance over the opponents' seeds too. `trust` allows importing any code that the runs'
    configs name.
    """
    if len(settings) < 2:
        raise MarlError("a tournament needs runs of two settings or more")
    first = settings[0].runs[0]
    host = OpenRun(first.folder, trust=trust)
    tables = {setting: list[np.ndarray]() for setting in settings}
    with Evaluator(host, 0, progress=progress) as evaluator:
        require_sides(evaluator)
        players = {
            setting: [find_contestant(host, run.path) for run in setting.runs]
            for setting in settings
        }
        for ours, theirs in combinations(settings, 2):
            records = [
                duel(evaluator, *pair, games) for pair in product(players[ours], players[theirs])
            ]
            points = np.array([record["wins"] + record["draws"] / 2 for record in records]) / games
            tables[ours].append(table := points.reshape(len(ours.runs), -1))
            tables[theirs].append(1 - table.T)
    scores = {}
    for setting, against in tables.items():
        values = statistics.tournament_values(against)
        by_run = dict(zip(setting.runs, values.tolist(), strict=True))
        scores[setting] = _Scores(by_run, {first.game: values}, None)
        if all(len(other.runs) > 1 for other in settings):
            scores[setting] = scores[setting]._replace(
                interval=statistics.tournament_interval(against),
                shared_error=statistics.opponents_margin(against),
            )
    return scores


def finished_runs(runs: Sequence[LoggedRun]) -> tuple[list[LoggedRun], list[str]]:
    """The runs that have taken all their training steps, and a message about each one left out.

    If no run has finished, it keeps those that are at least 90% as far through as the furthest.
    """
    progress = {run: run.progress for run in runs}
    furthest = max(progress.values())
    least = 1 if furthest == 1 else NEARLY_AS_FAR * furthest
    notes = [
        f"{run.path} is left out, since it has taken only {int(100 * taken)}% of its steps"
        for run, taken in progress.items()
        if taken < least
    ]
    if furthest < 1:
        notes.append(
            f"no run is finished; the furthest has taken {int(100 * furthest)}% of its steps"
        )
    return [run for run in runs if progress[run] >= least], notes


def default_metric(settings: Sequence[Setting]) -> tuple[str | None, list[str]]:
    """Choose a metric for comparing runs, and return its name with a list of caveats for the user.

    `settings` holds the runs, in groups that share a config. The first choice is
    "evaluation/score", if all runs logged it against the same opponent. The second is "tournament",
    for self-play runs that can play each other. Failing both, the name is None, which stands for
    the training return.
    """
    runs = [run for setting in settings for run in setting.runs]
    games = by_game(settings)
    have_one_opponent = all(
        len({run.settings["evaluation.against"] for setting in game for run in setting.runs}) == 1
        for game in games.values()
    )
    if have_one_opponent and all(SCORE in run.metrics for run in runs):
        return SCORE, []
    if any(run.is_self_play for run in runs):
        can_play = all(run.config.env.id and run.sizes for run in runs)
        if len(settings) > 1 and len(games) == 1 and can_play:
            return TOURNAMENT, []
        return None, [
            "a return in self-play does not show skill, since the opponent improves too; "
            "set evaluation.steps, or compare the settings of one game by a tournament"
        ]
    if any(SCORE in run.metrics for run in runs):
        return None, [
            "not all runs were evaluated, or not against one opponent, so this is their return in "
            "training, exploration included"
        ]
    return None, []
