"""Speed and memory with a million agents, beside ten thousand: python -m benchmarks.crowd.

The network is the default one, with an update of 4,096 rows for each 100,000 steps.
"""

import math
from itertools import product

from benchmarks.measure import measure

SIZES = (10_000, 1_000_000)
GAMES = {
    "walkers": lambda agents: (
        "env.id=examples.batched_env:Walkers",
        f"env.kwargs.agents={agents}",
    ),
    "squeeze": lambda agents: (
        "env.id=squeeze",
        f"env.kwargs={{agents: {agents}, mu: {4 * agents}, sigma: {2 * agents}}}",
        f"learner.reward_scale={1 / agents:f}",
    ),
    "ising": lambda agents: (
        "env.id=ising",
        f"env.kwargs.size={math.isqrt(agents)}",
        "mean_action.neighbourhood=graph",
    ),
}
WORK = (
    "env.games=1",
    "device=cpu",
    "steps=28_000_000",
    "log_steps=1_000_000",
    "learner.batch_size=4096",
    "learner.steps_per_update=100_000",
)

if __name__ == "__main__":
    for backend, (name, game) in product(("torch", "tensorflow"), GAMES.items()):
        small, large = (measure(*WORK, *game(size), f"backend={backend}") for size in SIZES)
        before, rate = small["steps_per_second"], large["steps_per_second"]
        print(
            f"{backend:<11}{name:<8}{rate:>10,.0f} steps/s in {large['peak_mb']:,.0f} MB; a step "
            f"costs {before / rate:.2f} times what it does among {SIZES[0]:,} ({before:,.0f})",
            flush=True,
        )
