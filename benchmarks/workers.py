"""Workers against none, on a slow game: python -m benchmarks.workers [key=value ...]."""

import sys
import time
from typing import Any

from benchmarks.turns import Run, rates
from marl.envs import GaussianSqueeze
from marl.system.machine import usable_cores

TURNS, GAMES_A_CORE = 30, 8


def spin(turns: int) -> float:
    """The seconds that this much plain Python takes."""
    began = time.perf_counter()
    sum(turn * turn for turn in range(turns))
    return time.perf_counter() - began


class Slow(GaussianSqueeze):
    """Four agents, whose every step does a fixed amount of work."""

    def __init__(self, turns: int) -> None:
        super().__init__(agents=4, mu=20, sigma=10)
        self.turns = turns

    def step(self, actions: dict[str, Any]) -> Any:
        spin(self.turns)
        return super().step(actions)


if __name__ == "__main__":
    games, turn = GAMES_A_CORE * usable_cores(), min(spin(100_000) for _ in range(9)) / 100_000
    for milliseconds in (0.1, 1, 5):
        work = (
            "env.id=benchmarks.workers:Slow",
            "learner.steps_per_update=256",
            "learner.warmup_steps=0",
            f"env.kwargs.turns={round(milliseconds / 1000 / turn)}",
            f"env.games={games}",
            "steps=10_000_000",
            *sys.argv[1:],
        )
        runs = [Run([*work, f"env.workers={n}"]) for n in (0, usable_cores(), "auto")]
        none, every, auto = rates(runs, round(1200 / (milliseconds + 0.2)), TURNS)
        print(
            f"{milliseconds} ms a step: {none:,.0f} steps/s with no workers, {every:,.0f} with "
            f"{usable_cores()} (×{every / none:.2f}), {auto:,.0f} with auto (×{auto / none:.2f})",
            flush=True,
        )
