"""Speed and memory with a million agents, beside ten thousand: python -m benchmarks.crowd.

The network is the default one, with an update of 4,096 rows for each 100,000 steps.
"""

import math
from itertools import product

from benchmarks.measure import measure

SIZES = (10_000, 1_000_000)
WORK = (
    "env.games=1",
    "device=cpu",
    "steps=28_000_000",
    "log_steps=1_000_000",
    "learner.batch_size=4096",
    "learner.steps_per_update=100_000",
)


def walkers(agents: int) -> list[str]:
    return ["env.id=examples.batched_env:Walkers", f"env.kwargs.agents={agents}"]


def squeeze(agents: int) -> list[str]:
    kwargs = {"agents": agents, "mu": 4 * agents, "sigma": 2 * agents}
    return ["env.id=squeeze", f"env.kwargs={kwargs}", f"learner.reward_scale={1 / agents:f}"]


def ising(agents: int) -> list[str]:
    size = math.isqrt(agents)
    return ["env.id=ising", f"env.kwargs.size={size}", "mean_action.neighbourhood=graph"]


if __name__ == "__main__":
    for backend, game in product(("torch", "tensorflow"), (walkers, squeeze, ising)):
        small, large = (measure(*WORK, *game(size), f"backend={backend}") for size in SIZES)
        before, rate = small["steps_per_second"], large["steps_per_second"]
        print(
            f"{backend:<11}{game.__name__:<8}{rate:>10,.0f} steps/s, {large['peak_mb']:,.0f} MB; "
            f"a step costs {before / rate:.2f} times as much as among {SIZES[0]:,} ({before:,.0f})",
            flush=True,
        )
