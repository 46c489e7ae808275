"""Wins against `rush` by minutes of training: python -m benchmarks.strength OUT.

Runs go one at a time. Their checkpoints are scored afterwards, and the last one is the result
whatever they show.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

import marl

RUNS = (("torch", 101), ("torch", 102), ("tensorflow", 103))  # seeds that took no part in tuning
GAMES = 40


def train(out: Path, backend: str, seed: int) -> Path:
    settings = {"backend": backend, "seed": seed, "checkpoint_seconds": 20, "keep_checkpoints": 99}
    (run,) = marl.sweep("battle-strong", settings | {"overlap": True}, out)
    print(
        f"{backend}, {seed}: {marl.read_metrics(run)['seconds'][-1] / 60:.1f} minutes", flush=True
    )
    return run


def curve(run: Path) -> list[tuple[float, int, float]]:
    """Minutes, wins and mean survivors at each checkpoint."""
    points = []
    for checkpoint in sorted((run / "checkpoints").iterdir()):
        (result,) = marl.evaluate(checkpoint, "rush", games=GAMES, backend="torch")["results"]
        seconds = json.loads((checkpoint / "state.json").read_text())["seconds"]
        points.append((seconds / 60, result["wins"], result["own_survivors"]))
    return points


def main(out: Path) -> None:
    runs = {train(out, *how): how for how in RUNS}
    curves = list(map(curve, runs))
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    for (run, (backend, seed)), points in zip(runs.items(), curves, strict=True):
        minutes, wins, survivors = zip(*points, strict=True)
        print(f"{run.name}: {wins} wins of {GAMES}", flush=True)
        rates = [100 * count / GAMES for count in wins]
        left.plot(minutes, rates, ".-", label=f"{backend}, seed {seed}")
        right.plot(minutes, survivors, ".-")
    left.set(xlabel="minutes of training", ylabel="wins against rush, %", xlim=0, ylim=(0, 103))
    right.set(xlabel="minutes of training", ylabel="own survivors, of 64", ylim=0)
    left.legend()
    figure.savefig(out / "strength.png", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
