"""The paper's four algorithms in self-play on `battle`, and a tournament of all their seeds."""

import numpy as np

import marl
from experiments.shared import FRESH_SEED, PAPER_NAMES, Experiment
from marl.analysis.figures import plot_tournament
from marl.evaluation.tournament import tournament

SEEDS, STEPS = 3, 5_000_000

if __name__ == "__main__":
    experiment = Experiment(__doc__, "tournament")
    grid = {"algorithm": list(PAPER_NAMES), "steps": STEPS, "seed": FRESH_SEED}
    runs = experiment.sweep("runs", "battle", grid, SEEDS)
    configs = [marl.load_config(run / "config.yaml") for run in runs]
    result = tournament(runs, progress=True)
    scores, algorithms = np.array(result["win_rates"]), np.array([c.algorithm for c in configs])
    for ours in PAPER_NAMES:
        rows = algorithms == ours
        cells = [f"{n} {scores[rows][:, algorithms == n].mean():.2f}" for n in PAPER_NAMES]
        print(f"{ours} against {', '.join(cells)}; ratings {np.array(result['ratings'])[rows]}")
    names = [f"{PAPER_NAMES[config.algorithm]}, seed {config.seed}" for config in configs]
    plot_tournament(result | {"runs": names}, experiment.out / "tournament.png")
    axes = {"xlabel": "agent steps", "ylabel": "the red army's total return in self-play"}
    marl.plot(runs, experiment.out / "curves.png", labels=PAPER_NAMES, smooth=5, **axes)
