"""Wins against `rush` by minutes of training: python -m benchmarks.strength OUT.

Checkpoints are scored after the run has ended, and the last one is the result whatever they show.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from matplotlib.figure import Figure

import marl

RUNS = (("torch", 1), ("torch", 2), ("torch", 3), ("tensorflow", 1))
GAMES = 40


def train(run: Path, backend: str, seed: int) -> None:
    settings = {"backend": backend, "seed": seed, "checkpoint_seconds": 30, "keep_checkpoints": 99}
    began = time.perf_counter()
    marl.train(marl.load_config("battle-strong", **settings), run)
    print(f"{run.name}: trained in {(time.perf_counter() - began) / 60:.1f} minutes", flush=True)


def curve(run: Path) -> list[tuple[float, int]]:
    points = []
    for checkpoint in sorted((run / "checkpoints").iterdir()):
        with tempfile.TemporaryDirectory() as folder:
            for name in ("run.json", "config.yaml"):
                shutil.copy(run / name, folder)
            Path(folder, "checkpoints").mkdir()
            Path(folder, "checkpoints", checkpoint.name).symlink_to(checkpoint.resolve())
            wins = marl.evaluate(folder, ["rush"], games=GAMES, backend="torch")["results"][0][
                "wins"
            ]
        points.append((json.loads((checkpoint / "state.json").read_text())["seconds"] / 60, wins))
    return points


def main(out: Path) -> None:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for backend, seed in RUNS:
        if not (run := out / f"{backend}-{seed}").exists():
            train(run, backend, seed)
        minutes, wins = zip(*curve(run), strict=True)
        print(f"{run.name}: {wins} wins of {GAMES}", flush=True)
        axes.plot(
            minutes, [100 * count / GAMES for count in wins], ".-", label=f"{backend}, seed {seed}"
        )
    axes.set(
        xlabel="minutes of training", ylabel="games won against rush, %", xlim=0, ylim=(-3, 103)
    )
    axes.legend()
    figure.savefig(out / "strength.png", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
