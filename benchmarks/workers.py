"""Workers against none, on a slow game: python -m benchmarks.workers [key=value ...]."""

import sys
import time
from statistics import median
from typing import Any

from benchmarks.measure import measure
from marl.envs import GaussianSqueeze
from marl.system.machine import usable_cores

REPEATS, GAMES_A_CORE = 2, 8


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
    for milliseconds in (1, 5):
        work = (
            "env.id=benchmarks.workers:Slow",
            "learner.steps_per_update=256",
            "learner.warmup_steps=0",
            f"env.kwargs.turns={round(milliseconds / 1000 / turn)}",
            f"env.games={games}",
            f"steps={games * 400 // milliseconds}",
            f"log_steps={games * 40 // milliseconds}",
            *sys.argv[1:],
        )
        rounds = [
            [measure(*work, f"env.workers={n}")["steps_per_second"] for n in (0, usable_cores())]
            for _ in range(REPEATS)
        ]
        none, every = map(median, zip(*rounds, strict=True))
        print(f"{milliseconds} ms a step: {none:,.0f} to {every:,.0f} steps/s, ×{every / none:.2f}")
