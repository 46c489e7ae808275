"""Default settings on six public tasks, scored from 0 for random play to 1 for a simple script.

A run is given only its game, its algorithm, its steps and, for sets, the encoder.
"""

from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import marl
from experiments import scripts
from experiments.shared import FRESH_SEED, Experiment

DISCRETE, CONTINUOUS = ("ippo", "mappo", "mfq", "qmix"), ("ippo", "mappo", "isac")
OF_TEAMS = ("mappo", "qmix")


class Task(NamedTuple):
    game: Mapping[str, Any]
    reference: Any  # a script, or a published return
    steps: int
    algorithms: tuple[str, ...] = DISCRETE
    games: int = 200  # that are scored
    as_one_team: Mapping[str, Any] = {}  # what the game needs for an algorithm that trains a team


TASKS = {
    "spread": Task(
        {"env.id": "spread", "env.kwargs.agents": 10, "network.encoder": "entities"},
        scripts.nearest_landmark,
        600_000,
    ),
    "speaker-listener": Task(
        {"env.id": "mpe2.simple_speaker_listener_v4"},
        scripts.speak_and_listen,
        300_000,
        as_one_team={"env.pad": True},
    ),
    "balance": Task({"env.id": "vmas:balance"}, scripts.lift, 200_000, CONTINUOUS),
    "navigation": Task({"env.id": "vmas:navigation"}, scripts.head_for_goal, 200_000, CONTINUOUS),
    "foraging": Task(
        {"env.id": "gymnasium:lbforaging:Foraging-8x8-2p-2f-coop-v3"},
        1.0,  # MAPPO's, in Papoudakis et al. (2021)
        1_000_000,
    ),
    "tiger-deer": Task(
        {"env.id": "tiger_deer", "teams.deer": "random"},
        scripts.hunt,
        800_000,
        games=20,
    ),
}


def config_of(task: Task, algorithm: str) -> marl.Config:
    game = {**task.game, **(task.as_one_team if algorithm in OF_TEAMS else {})}
    return marl.load_config(algorithm=algorithm, steps=task.steps, **game)


def returns(task: Task, run: Path) -> tuple[float, float, float]:
    """The total return of the run's learning teams, of random play, and of the reference."""
    (result,) = marl.evaluate(run, games=task.games)["results"]
    trained = sum(team["return"] for team in result.get("together", result["teams"]).values())
    chance, reference = sum(x["opponent_return"] for x in result["teams"].values()), task.reference
    if callable(reference):
        (result,) = marl.evaluate(run, reference, games=task.games)["results"]
        reference = sum(team["opponent_return"] for team in result["teams"].values())
    return trained, chance, reference


if __name__ == "__main__":
    experiment = Experiment(__doc__, "defaults")
    for name, task in TASKS.items():
        for algorithm in task.algorithms:
            config, grid = config_of(task, algorithm), {"seed": FRESH_SEED}
            runs = experiment.sweep(f"{name}/{algorithm}", config, grid, seeds=3)
            found = [returns(task, run) for run in runs]
            scores = [(x - chance) / (best - chance) for x, chance, best in found]
            seconds = max(marl.read_metrics(run)["seconds"][-1] for run in runs)
            each = ", ".join(f"{score:.2f}" for score in scores)
            print(f"{name}, {algorithm}: {median(scores):.2f} of {each}, in up to {seconds:.0f} s")
