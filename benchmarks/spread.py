"""Small teams on `simple_spread`: python -m benchmarks.spread JAXMARL_PYTHON.

It times `ippo` beside IPPO in JAX on JaxMARL's own game, with the same games, layers, rollouts,
epochs and batches. The argument is the interpreter of JaxMARL's environment, which `make bench`
builds.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.measure import steps_per_second

GAMES = {3: 16, 10: 64}  # by the number of agents
HORIZON, EPOCHS, BATCHES, UNITS = 128, 4, 4, 64
STEPS, REPEATS = 2_000_000, 3


def settings(algorithm: str, agents: int) -> tuple[str, ...]:
    """The overrides that train `algorithm` with that many agents, as `marl train` takes them."""
    games = GAMES[agents]
    rows = HORIZON * games * (1 if algorithm == "mappo" else agents)  # its row is a team's step
    rollouts = (
        f"options.horizon={HORIZON}",
        f"options.epochs={EPOCHS}",
        f"learner.batch_size={rows // BATCHES}",
    )
    return (
        f"algorithm={algorithm}",
        "env.id=experiments.batched_spread:Spread",
        f"env.kwargs.agents={agents}",
        f"env.games={games}",
        f"network.view_layers=[{UNITS}]",
        f"network.head_layers=[{UNITS}]",
        *(rollouts if algorithm.endswith("ppo") else ()),
    )


def ours(backend: str, agents: int) -> tuple[float, float]:
    """Steps a second once under way, and the seconds of the whole `marl train` command."""
    work = (*settings("ippo", agents), f"backend={backend}", "device=cpu", f"steps={STEPS}")
    logs = f"log_steps={2 * HORIZON * GAMES[agents] * agents}"  # whole rollouts
    with tempfile.TemporaryDirectory() as folder:
        run, began = Path(folder, "run"), time.perf_counter()
        command = [sys.executable, "-m", "marl", "train", *work, logs, "--no-score", "--out", run]
        subprocess.run(command, capture_output=True, check=True)
        return steps_per_second(run), time.perf_counter() - began


def peer(python: str, agents: int) -> tuple[float, float]:
    """Steps a second without compiling, and the seconds of the whole script, which compiles."""
    work = {"agents": agents, "games": GAMES[agents], "horizon": HORIZON, "epochs": EPOCHS}
    work |= {"batches": BATCHES, "units": UNITS, "steps": STEPS}
    script, began = Path(__file__).with_name("jaxmarl_spread.py"), time.perf_counter()
    done = subprocess.run([python, script, json.dumps(work)], capture_output=True, check=True)
    found = json.loads(done.stdout.splitlines()[-1])
    print(f"JaxMARL, {agents} agents: {found}", flush=True)
    return found["steps_per_second"], time.perf_counter() - began


def main(python: str) -> None:
    results = defaultdict(list)
    for _, agents in product(range(REPEATS), GAMES):  # in turn, so that a busy spell hits all alike
        results[agents, "JaxMARL"].append(peer(python, agents))
        for backend in ("torch", "tensorflow"):
            results[agents, backend].append(ours(backend, agents))
    for (agents, name), runs in results.items():
        (rates, times), base = zip(*runs, strict=True), results[agents, "JaxMARL"]
        base_rate, base_time = map(median, zip(*base, strict=True))
        print(
            f"{agents} agents, {name}: {median(rates):,.0f} steps/s ({min(rates):,.0f} to "
            f"{max(rates):,.0f}), ×{median(rates) / base_rate:.2f}; {STEPS:,} steps from a cold "
            f"start in {median(times):.1f} s, ×{base_time / median(times):.2f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
