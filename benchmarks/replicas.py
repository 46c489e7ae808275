"""Two processes against one, a core each: python -m benchmarks.replicas."""

import json
from statistics import median

from benchmarks.measure import measure

REPEATS = 2
WORK = ("battle-strong", "device=cpu", "overlap=false", "steps=400_000", "log_steps=20_000")
TORCH = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29517", "WORLD_SIZE": "2"}
WORKERS = {"worker": ["127.0.0.1:29518", "127.0.0.1:29519"]}
LAUNCHES = {
    "torch": [TORCH | {"RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo"} for rank in range(2)],
    "tensorflow": [
        {"TF_CONFIG": json.dumps({"cluster": WORKERS, "task": {"type": "worker", "index": rank}})}
        for rank in range(2)
    ],
}

if __name__ == "__main__":
    for backend, launches in LAUNCHES.items():
        work, ones, twos = (*WORK, f"backend={backend}"), [], []
        for _ in range(REPEATS):
            ones.append(measure(*work, pin=True, profiled=True))
            twos.append(measure(*work, pin=True, profiled=True, launches=launches))
        one, two = (median(run["steps_per_second"] for run in runs) for runs in (ones, twos))
        talking = median(run["shares"].get("communication", 0) for run in twos)
        # TensorFlow sums gradients inside its graph, where a Python profile cannot see.
        caveat = " outside the update" if backend == "tensorflow" else ""
        print(
            f"{backend}: {one:,.0f} steps/s alone, {two:,.0f} with two, {two / one:.2f} times; "
            f"{talking:.0%} of the time communicating or waiting{caveat}",
            flush=True,
        )
