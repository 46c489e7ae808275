"""`ippo` beside BenchMARL's IPPO on VMAS: python -m benchmarks.navigation BENCHMARL_PYTHON.

Both have the same scenario, worlds, layers, rollouts, epochs and batches, and they run in turn.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np

import marl
from benchmarks.measure import steps_per_second
from marl.process import own_process

SEEDS, THREADS = (101, 102, 103), (1, 2)
RETURNS = ("returns", "at random")
# A frame is one step of one world, which is a step of each of its agents.
WORK = {"worlds": 512, "agents": 3, "horizon": 50, "rollouts": 12, "epochs": 4, "frames": 512}
LAYERS = [128, 128, 64]
# BenchMARL's settings of the scenario.
SCENARIO = {"n_agents": WORK["agents"], "max_steps": 100, "shared_rew": False, "lidar_range": 0.35}
ROLLOUT = WORK["worlds"] * WORK["agents"] * WORK["horizon"]
SETTINGS = (
    "algorithm=ippo",
    f"env={ {'id': 'vmas:navigation', 'games': WORK['worlds'], 'kwargs': SCENARIO} }",
    f"network={ {'view_layers': LAYERS[:1], 'head_layers': LAYERS[1:]} }",
    f"learner.batch_size={WORK['frames'] * WORK['agents']}",
    f"options={ {'horizon': WORK['horizon'], 'epochs': WORK['epochs']} }",
)


def ours(backend: str, seed: int, threads: int) -> tuple[float, float, float]:
    """Steps a second, and then the return of the trained team and of a random one."""
    config = marl.load_config(
        None,
        *SETTINGS,
        backend=backend,
        seed=seed,
        device="cpu",
        threads=threads,
        steps=WORK["rollouts"] * ROLLOUT,
        log_steps=ROLLOUT,
        play={"temperature": 0},
    )
    with tempfile.TemporaryDirectory() as folder:
        run = marl.train(config, Path(folder, "run"), progress=False)
        team = marl.evaluate(run, games=100, seed=1000)["results"][0]["teams"]["agent"]
        return steps_per_second(run), team["return"], team["opponent_return"]


def peer(python: str, seed: int, threads: int) -> tuple[float]:
    work = json.dumps(WORK | {"layers": LAYERS, "seed": seed, "threads": threads})
    script = Path(__file__).with_name("benchmarl_navigation.py")
    printed = subprocess.run([python, script, work], capture_output=True, text=True, check=True)
    return (json.loads(printed.stdout.splitlines()[-1])["steps_per_second"],)


def main(python: str) -> None:
    results = defaultdict(list)
    for seed, threads in product(SEEDS, THREADS):
        results["BenchMARL", threads].append(peer(python, seed, threads))
        for backend in ("torch", "tensorflow"):
            # TensorFlow fixes its threads once it has started, so each run has a new process.
            with ProcessPoolExecutor(1, get_context("spawn"), own_process) as pool:
                results[backend, threads].append(pool.submit(ours, backend, seed, threads).result())
        latest = {name: rows[-1] for (name, count), rows in results.items() if count == threads}
        print(f"Seed {seed}, {threads} thread(s): {latest}", file=sys.stderr, flush=True)
    rates = {key: median(row[0] for row in rows) for key, rows in results.items()}
    best = max(rates["BenchMARL", threads] for threads in THREADS)
    for (name, threads), rows in sorted(results.items()):
        each, *returns = zip(*rows, strict=True)
        print(
            f"{name}, {threads} thread(s): {[round(rate) for rate in each]} steps/s, "
            f"{rates[name, threads] / best:.2f} times BenchMARL's best",
            *(
                f"{what} {np.round(values, 2)}"
                for what, values in zip(RETURNS, returns, strict=False)
            ),
            sep="; ",
        )


if __name__ == "__main__":
    main(sys.argv[1])
