"""`ippo` beside BenchMARL's IPPO on VMAS: python -m benchmarks.navigation BENCHMARL_PYTHON.

Both have the same scenario, worlds, layers, rollouts, epochs and batches, and they run in turn.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import marl
from benchmarks.measure import steps_per_second
from marl.process import own_process

SEEDS = (1, 2, 3)
# A frame is one step of one world, which is a step of each of its agents.
WORK = {"worlds": 512, "agents": 3, "horizon": 50, "rollouts": 12, "epochs": 4, "frames": 512}
LAYERS = [128, 128, 64]
# BenchMARL's settings of the scenario.
SCENARIO = {"n_agents": WORK["agents"], "max_steps": 100, "shared_rew": False, "lidar_range": 0.35}


def ours(backend: str, seed: int) -> tuple[float, float, float]:
    """Steps a second, and then the return of the trained team and of a random one."""
    rollout = WORK["worlds"] * WORK["agents"] * WORK["horizon"]
    config = marl.load_config(
        algorithm="ippo",
        backend=backend,
        seed=seed,
        device="cpu",
        steps=WORK["rollouts"] * rollout,
        log_steps=rollout,
        env={"id": "vmas:navigation", "games": WORK["worlds"], "kwargs": SCENARIO},
        network={"view_layers": LAYERS[:1], "head_layers": LAYERS[1:]},
        learner={"batch_size": WORK["frames"] * WORK["agents"]},
        options={"horizon": WORK["horizon"], "epochs": WORK["epochs"]},
    )
    with tempfile.TemporaryDirectory() as folder:
        run = marl.train(config, Path(folder, "run"), progress=False)
        team = marl.evaluate(run, games=100, seed=1000)["results"][0]["teams"]["agent"]
        return steps_per_second(run), team["return"], team["opponent_return"]


def peer(python: str, seed: int, threads: int) -> float:
    work = json.dumps(WORK | {"layers": LAYERS, "seed": seed, "threads": threads})
    script = Path(__file__).with_name("benchmarl_navigation.py")
    printed = subprocess.run([python, script, work], capture_output=True, text=True, check=True)
    return json.loads(printed.stdout.splitlines()[-1])["steps_per_second"]


def main(python: str) -> None:
    own_process()
    theirs, own = {1: [], 2: []}, {"torch": [], "tensorflow": []}
    for seed in SEEDS:
        for threads, rates in theirs.items():
            rates.append(peer(python, seed, threads))
        for backend, results in own.items():
            results.append(ours(backend, seed))
        latest = {name: rows[-1] for name, rows in (theirs | own).items()}
        print(f"Seed {seed}: {latest}", file=sys.stderr, flush=True)
    for threads, rates in theirs.items():
        print(f"BenchMARL, {threads} thread(s): {[round(rate) for rate in rates]} steps/s")
    for backend, results in own.items():
        rates, returns, randoms = zip(*results, strict=True)
        print(
            f"marl, {backend}: {[round(rate) for rate in rates]} steps/s, "
            f"{median(rates) / max(map(median, theirs.values())):.2f} times BenchMARL; "
            f"returns {[round(own, 2) for own in returns]}, and {randoms[0]:.2f} at random"
        )


if __name__ == "__main__":
    main(sys.argv[1])
