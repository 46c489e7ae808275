"""marl beside its peers on `battle-benchmark`: python -m benchmarks.throughput XUANCE SB3.

The arguments are the interpreters of the peers' own environments, which `make bench` builds.
"""

import json
import subprocess
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.measure import describe_shares, first_step, measure

REPEATS = 3
WORK = ("battle-benchmark", "steps=80_000", "log_steps=4000", "device=cpu")


def peer(python: str, name: str, threads: int) -> dict[str, Any]:
    script = Path(__file__).with_name(f"{name.lower()}_battle.py").resolve()
    done = subprocess.run([python, script, str(threads)], capture_output=True, text=True)
    # XuanCe can fail before its first stretch ends.
    return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else {}


def main(xuance: str, sb3: str) -> None:
    results = defaultdict(list)
    for _ in range(REPEATS):  # in turn, so that a busy spell of the machine hits all alike
        for (name, python), threads in product({"XuanCe": xuance, "SB3": sb3}.items(), (1, 2)):
            results[f"{name}, {threads} thread(s)"].append(peer(python, name, threads))
        for backend in ("torch", "tensorflow"):
            start = {"start_up": first_step("battle", f"backend={backend}")}
            results[f"marl, {backend}"].append(measure(*WORK, f"backend={backend}") | start)
    rows = {name: [r for r in runs if r.get("steps_per_second")] for name, runs in results.items()}
    rates = {name: [run["steps_per_second"] for run in runs] for name, runs in rows.items() if runs}
    base = max(median(values) for name, values in rates.items() if name.startswith("XuanCe"))
    print(f"{'':<22}{'steps/s':>9}{'range':>17}{'ratio':>7}{'first step':>12}{'peak MB':>9}")
    for name, values in rates.items():
        start_up, peak = (median(run[key] for run in rows[name]) for key in ("start_up", "peak_mb"))
        spread = f"{min(values):,.0f}-{max(values):,.0f}"
        rate = median(values)
        print(
            f"{name:<22}{rate:>9,.0f}{spread:>17}{rate / base:>7.2f}{start_up:>12.1f}{peak:>9.0f}"
        )
    for backend in ("torch", "tensorflow"):
        alone = measure(*WORK, f"backend={backend}", "overlap=false", profiled=True)
        rate, shares = alone["steps_per_second"], describe_shares(alone["shares"])
        print(f"{backend} in one process: {rate:,.0f} steps/s; {shares}")


if __name__ == "__main__":
    main(*sys.argv[1:])
