"""Default settings on six public tasks, scored from 0 for random play to 1 for a simple script.

A run is given only its game, its algorithm, its steps and, for sets, the encoder.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import marl
from experiments import scripts
from experiments.shared import FRESH_SEED, Experiment
from marl.registry import Parts

DISCRETE, CONTINUOUS = ("ippo", "mappo", "mfq", "qmix"), ("ippo", "mappo", "isac")
REPLAY_COST = 3  # its steps take up to this many times as long as PPO's


class Task(NamedTuple):
    game: Mapping[str, Any]
    reference: Any  # a script, or a published return
    steps: int  # of PPO
    algorithms: tuple[str, ...] = DISCRETE
    games: int = 200  # that are scored
    as_one_team: Mapping[str, Any] = {}  # what the game needs for an algorithm that trains a team


TASKS = {
    "spread": Task(
        {"env.id": "spread", "env.kwargs.agents": 10, "network.encoder": "entities"},
        scripts.nearest_landmark,
        450_000,
        (*DISCRETE, "mfppo", "iql"),
    ),
    "speaker-listener": Task(
        {"env.id": "mpe2.simple_speaker_listener_v4"},
        scripts.speak_and_listen,
        210_000,
        as_one_team={"env.pad": True},
    ),
    "balance": Task({"env.id": "vmas:balance"}, scripts.lift, 120_000, CONTINUOUS),
    "navigation": Task({"env.id": "vmas:navigation"}, scripts.head_for_goal, 120_000, CONTINUOUS),
    "foraging": Task(
        {"env.id": "gymnasium:lbforaging:Foraging-8x8-2p-2f-coop-v3"},
        1.0,  # MAPPO's, in Papoudakis et al. (2021)
        600_000,
    ),
    "tiger-deer": Task(
        {"env.id": "tiger_deer", "teams.deer": "random"},
        scripts.hunt,
        750_000,
        games=20,
    ),
}


def config_of(task: Task, algorithm: str) -> marl.Config:
    experience = Parts().algorithm(algorithm, {}).experience
    game = {**task.game, **(task.as_one_team if experience.is_joint else {})}
    steps = task.steps // (1 if experience.is_on_policy else REPLAY_COST)
    return marl.load_config(algorithm=algorithm, steps=steps, **game)


def returns(task: Task, run: Path, against: Any = "random") -> tuple[float, float]:
    """The total return of the run's learning teams, and that of `against` in their places."""
    (result,) = marl.evaluate(run, against, games=task.games)["results"]
    trained = sum(team["return"] for team in result.get("together", result["teams"]).values())
    return trained, sum(team["opponent_return"] for team in result["teams"].values())


def report(experiment: Experiment, name: str, algorithm: str) -> None:
    """Train three seeds of `algorithm` on the task `name`, and print their scores."""
    task = TASKS[name]
    config, grid = config_of(task, algorithm), {"seed": FRESH_SEED}
    runs = experiment.sweep(f"{name}/{algorithm}", config, grid, seeds=3)
    trained, (chance, *_) = zip(*(returns(task, run) for run in runs), strict=True)
    best = task.reference
    best = returns(task, runs[0], best)[1] if callable(best) else best
    low, middle, high = sorted((x - chance) / (best - chance) for x in trained)
    seconds = max(marl.read_metrics(run)["seconds"][-1] for run in runs)
    print(
        f"{name}, {algorithm}: {middle:.2f} ({low:.2f}, {high:.2f}) in up to {seconds:.0f} s; "
        f"returns of {', '.join(f'{x:.1f}' for x in trained)}, from {chance:.2f} to {best:.2f}",
        flush=True,
    )


if __name__ == "__main__":
    experiment = Experiment(__doc__, "defaults")
    for name, task in TASKS.items():
        for algorithm in task.algorithms:
            report(experiment, name, algorithm)
