"""`marl.solve` beside MFGLib on the standard games: `make bench-solver`."""

import tempfile
import time
from pathlib import Path

import mfglib.alg
import torch
from mfglib.scoring import exploitability_score

import marl
from experiments.mfglib_answers import GAMES, environment

STEP_SIZES, ITERATIONS, ENOUGH = (0.01, 0.1, 1.0), 300, 1e-6


def theirs(name: str) -> tuple[float, float]:
    """MFGLib's least exploitability over the step sizes, and the seconds of the run that had it."""
    env, runs = environment(GAMES[name](1)), []  # its own linear-quadratic model is far slower
    for solver in map(mfglib.alg.OnlineMirrorDescent, STEP_SIZES):
        began = time.perf_counter()
        gaps = solver.solve(env, max_iter=ITERATIONS, atol=None, rtol=None)[1]
        runs.append((min(gaps), time.perf_counter() - began))
    return min(runs)


def compare(name: str, out: Path) -> None:
    (least, limit), began = theirs(name), time.perf_counter()
    run = marl.solve(marl.load_config(f"env.id={name}"), out, progress=False)
    whole, log = time.perf_counter() - began, marl.read_metrics(run)
    reached = log["seconds"][log["evaluation/exploitability"] <= max(least, ENOUGH)]
    soonest = whole - log["seconds"][-1] + reached[0]  # with making the game and the run's files
    policy = torch.tensor(marl.flows(run)["policy"])
    print(
        f"{name}: MFGLib {least:.2g} in {limit:.2f} s; marl matches it in {soonest:.3f} s "
        f"(×{soonest / limit:.3f}), and ends in {whole:.2f} s (×{whole / limit:.2f}) at "
        f"{exploitability_score(environment(GAMES[name](1)), policy):.2g}, as MFGLib judges it",
        flush=True,
    )


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        marl.solve("left-right", Path(folder, "first"), progress=False)  # neither's imports count
        for name in GAMES:
            compare(name, Path(folder, name))
