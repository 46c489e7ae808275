"""The Gaussian squeeze at three sizes, with the baselines at the largest, on five fresh seeds."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import marl
from experiments.shared import AT_THE_END, FRESH_SEED, PAPER_NAMES, Experiment, summary

OPTIMUM = 423.03
ALGORITHMS = {1000: ("mfq", "mfac", "iql", "iac"), 500: ("mfq", "mfac"), 100: ("mfq", "mfac")}


def learning_curve(run: Path, best: float) -> np.ndarray:
    """Millions of steps, and the team's return as a percentage of the `best` possible."""
    metrics = marl.read_metrics(run)
    return np.array([metrics["steps"] / 1e6, 100 * metrics["return/agent"] / best])


def plot(curves: dict[str, list[np.ndarray]]) -> Figure:
    """A panel for each algorithm, with each seed and their median."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for index, (axes, (algorithm, seeds)) in enumerate(zip(panels, curves.items(), strict=True)):
        for curve in seeds:
            axes.plot(*curve, f"C{index}", alpha=0.35, linewidth=0.8)
        axes.plot(*np.median(seeds, axis=0), f"C{index}", linewidth=2)
        axes.set(title=PAPER_NAMES[algorithm], ylim=(0, 100))
    panels[0].set_ylabel("an agent's reward, % of the optimum")
    figure.supxlabel("millions of agent steps", fontsize="medium")
    return figure


if __name__ == "__main__":
    experiment, curves = Experiment(__doc__, "squeeze"), {}
    for agents, algorithms in ALGORITHMS.items():
        for algorithm in algorithms:
            base = marl.load_config("squeeze", algorithm=algorithm)
            sized = {"steps": base.steps, "log_steps": base.log_steps}
            sized["replay.capacity"] = base.replay.capacity
            # Every crowd gets as many environment steps.
            grid = {key: n * agents // base.env.kwargs["agents"] for key, n in sized.items()}
            grid |= {"algorithm": algorithm, "env.kwargs.agents": agents, "seed": FRESH_SEED}
            runs = experiment.sweep(f"{agents}-{algorithm}", "squeeze", grid | AT_THE_END, seeds=5)
            best = OPTIMUM * agents * base.env.kwargs["max_cycles"]
            print(
                f"N = {agents}, {algorithm}: {summary(runs, 'evaluation/score', best)}", flush=True
            )
            if agents == max(ALGORITHMS):
                curves[algorithm] = [learning_curve(run, best) for run in runs]
    plot(curves).savefig(experiment.out / "squeeze.png", dpi=110)
