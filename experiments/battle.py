"""Does a mean field win battles? Each side is tuned alike, and the best meet on fresh seeds."""

from pathlib import Path
from typing import Any

import numpy as np

import marl
from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary
from marl.cli.reports import describe_comparison

GAME = {"env.kwargs.map_size": 28, "env.kwargs.max_cycles": 100, "env.games": 16, "steps": 400_000}
GAME["env.time_limit"] = 50
Q_LEARNING = {"exploration.epsilon.steps": 80_000}
NEARBY = {"mean_action.neighbourhood": "radius", "mean_action.all_teams": True}
PAPERS_REWARDS = {"env.kwargs.attack_opponent_reward": 0.2, "env.kwargs.dead_penalty": -0.1}
PAPERS_LAYERS = {"network.view_layers": [[256]], "network.mean_layers": [[64, 32]]}
TRIALS: dict[str, dict[str, dict[str, Any]]] = {
    "iql": {
        "preset": {},
        "paper": PAPERS_REWARDS | PAPERS_LAYERS,
        "n-step": {"learner.n_step": 3},
        "gamma": {"learner.gamma": 0.8},
        "rate": {"learner.learning_rate.start": 3e-3},
        "sync": {"learner.sync_period": 20},
        "greedy": {"learner.target": "greedy"},
    },
    "mfq": {
        "preset": {},
        "paper": PAPERS_REWARDS | PAPERS_LAYERS,
        "nearby": NEARBY,
        **{
            name: NEARBY | {"mean_action.estimator": name}
            for name in ("types", "dirichlet", "predicted", "attention")
        },
    },
}


def tune(experiment: Experiment, algorithm: str, reference: Path) -> dict[str, Any]:
    """The trial whose two seeds have the largest lead in survivors over the reference."""
    scoring, leads = {"evaluation.against": str(reference), **AT_THE_END}, {}
    for name, settings in TRIALS[algorithm].items():
        grid = GAME | Q_LEARNING | scoring | settings | {"algorithm": algorithm}
        runs = experiment.sweep(f"tuning/{algorithm}-{name}", "battle", grid, seeds=2)
        print(f"{algorithm}, {name}: {summary(runs, 'evaluation/score')}", flush=True)
        leads[name] = np.mean([marl.read_metrics(run)["evaluation/score"][-1] for run in runs])
    return TRIALS[algorithm][max(leads, key=leads.__getitem__)]


def main() -> None:
    experiment = Experiment(__doc__, "battle")
    grid = GAME | Q_LEARNING | {"algorithm": "iql", "seed": 0}
    (reference,) = experiment.sweep("reference", "battle", grid, seeds=1)
    # What suits the baseline is given to the mean-field learner too.
    baseline = Q_LEARNING | tune(experiment, "iql", reference)
    entries = {"iql": baseline, "mfq": baseline | tune(experiment, "mfq", reference)}
    print(entries, flush=True)
    runs = {}
    for name, seeds in {"iql": 8, "mfq": 8, "mfppo": 3, "ippo": 3}.items():
        grid = (
            GAME
            | entries.get(name, {"play": {"temperature": 0.01, "epsilon": 0.005}})
            | {"algorithm": name, "seed": FRESH_SEED}
        )
        runs[name] = experiment.sweep(f"final/{name}", "battle", grid, seeds)
    for ours, theirs in (("mfq", "iql"), ("mfppo", "ippo"), ("mfppo", "mfq")):
        print(describe_comparison(marl.compare(runs[ours] + runs[theirs], "tournament", games=4)))


if __name__ == "__main__":
    main()
