"""Chooses which runs a comparison counts, and by which metric if none is named."""

from collections.abc import Sequence

from marl.analysis.grouping import Setting, by_game
from marl.analysis.runs import LoggedRun
from marl.core.metrics import SCORE

TOURNAMENT = "tournament"
NEARLY_AS_FAR = 0.9


def finished_runs(runs: Sequence[LoggedRun]) -> tuple[list[LoggedRun], list[str]]:
    """The runs that have taken all their steps, and a note on each other one.

    If none has, those that are nearly as far as the furthest are compared.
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
    """The best measure of skill that the runs allow, and any notes. None is the training return."""
    runs = [run for own in settings for run in own.runs]
    games = by_game(settings)
    have_one_opponent = all(
        len({run.settings["evaluation.against"] for own in game for run in own.runs}) == 1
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
