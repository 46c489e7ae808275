"""`spread` among 3, 10 and 30 agents: its preset beside two scripts, on fresh seeds."""

from pathlib import Path
from statistics import median
from typing import Any

import marl
from experiments import scripts
from experiments.shared import FRESH_SEED, Experiment

SIZES, GAMES = (30, 10, 3), 200
FIRST_SEED = FRESH_SEED + 3  # those before it were seen while the preset was tuned
BASELINES = {
    "random play": "random",
    "standing still": scripts.stand_still,
    "the nearest landmark": scripts.nearest_landmark,
}


def played(run: Path, agents: int, against: Any = "random") -> dict[str, float]:
    """An agent's return among that many, under the run's policy and under its opponent's."""
    result = marl.evaluate(run, against, games=GAMES, overrides=f"env.kwargs.agents={agents}")
    team = result["results"][0]["teams"]["agent"]
    return {key: team[key] / agents for key in ("return", "opponent_return")}


def report(name: str, runs: list[Path], agents: int) -> None:
    returns = [played(run, agents)["return"] for run in runs]
    each = ", ".join(f"{value:.1f}" for value in returns)
    seconds = median(marl.read_metrics(run)["seconds"][-1] for run in runs)
    print(f"{name}, among {agents}: {median(returns):.1f} of {each}; {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    experiment = Experiment(__doc__, "spread")
    grid = {"seed": FIRST_SEED, "env.kwargs.agents": SIZES}
    runs = experiment.sweep("preset", "spread", grid, seeds=3)
    for agents in SIZES:
        for name, rule in BASELINES.items():
            print(f"{name}, among {agents}: {played(runs[0], agents, rule)['opponent_return']:.1f}")
        for index, trained in enumerate(SIZES):
            report(f"the preset of {trained}", runs[index :: len(SIZES)], agents)
