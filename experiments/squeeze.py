"""The Gaussian squeeze: four algorithms, three crowd sizes, four seeds not used in tuning."""

import json
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import marl
from experiments.shared import ALGORITHMS, ensure_trained, in_parallel, parse

CROWDS, SEEDS, OPTIMUM = (100, 500, 1000), (101, 102, 103, 104), 423.03


def trial(
    out: Path, agents: int, algorithm: str, seed: int, overrides: list[str]
) -> tuple[float, np.ndarray]:
    """The final policy's reward and the training curve, as shares of the optimum."""
    base = marl.load_config("squeeze", *overrides)
    scale = agents / base.env.kwargs["agents"]  # every crowd gets as many environment steps
    sized = {
        "steps": base.steps,
        "log_steps": base.log_steps,
        "replay.capacity": base.replay.capacity,
    }
    settings = [f"{key}={round(value * scale)}" for key, value in sized.items()]
    settings += [f"env.kwargs.agents={agents}", f"algorithm={algorithm}", f"seed={seed}"]
    run = ensure_trained(out / f"{agents}-{algorithm}-{seed}", "squeeze", *overrides, *settings)
    best = OPTIMUM * agents * base.env.kwargs["max_cycles"]
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    final = marl.evaluate(run, games=10)["results"][0]["teams"]["agent"]["return"]
    return final / best, np.array([(n["steps"] / agents, n["return/agent"] / best) for n in lines])


def main() -> None:
    options = parse(__doc__, "squeeze")
    grid = list(product(CROWDS, ALGORITHMS, SEEDS))
    calls = [(options.out, *point, options.overrides) for point in grid]
    results = dict(zip(grid, in_parallel(trial, calls, options.jobs), strict=True))
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, agents in zip(figure.subplots(1, len(CROWDS), sharey=True), CROWDS, strict=True):
        for algorithm in ALGORITHMS:
            finals, curves = zip(*(results[agents, algorithm, seed] for seed in SEEDS), strict=True)
            print(f"N = {agents}, {algorithm}: " + ", ".join(f"{final:.1%}" for final in finals))
            steps, shares = curves[0][:, 0], np.array(curves)[..., 1]
            axes.plot(steps, shares.mean(axis=0), label=algorithm)
            axes.fill_between(steps, shares.min(axis=0), shares.max(axis=0), alpha=0.2)
        axes.set(title=f"{agents} agents", xlabel="environment steps")
    figure.axes[0].set(ylabel="reward / optimum, while exploring")
    figure.axes[0].legend()
    figure.savefig(options.out / "squeeze.png", dpi=100)


if __name__ == "__main__":
    main()
