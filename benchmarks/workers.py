"""Workers against none, on a slow game: python -m benchmarks.workers [key=value ...]."""

import sys
import time
from itertools import product
from typing import Any

from benchmarks.turns import Run, rates
from marl.envs import BatchedSqueeze
from marl.envs.adapters.pettingzoo.parallel_api import BatchedAsParallel
from marl.system.machine import usable_cores

TURNS, GAMES_A_CORE = 30, 8


def spin(turns: int) -> float:
    """The seconds that this much plain Python takes."""
    began = time.perf_counter()
    sum(turn * turn for turn in range(turns))
    return time.perf_counter() - began


class Slow(BatchedAsParallel):
    """Four agents. Each step does `turns` of work, or else keeps a core busy for `seconds`."""

    def __init__(self, turns: int = 0, seconds: float = 0.0) -> None:
        super().__init__(BatchedSqueeze(1, agents=4, mu=20, sigma=10))
        self.turns, self.seconds = turns, seconds

    def step(self, actions: dict[str, Any]) -> Any:
        until = time.thread_time() + self.seconds
        spin(self.turns)
        while time.thread_time() < until:
            spin(100)
        return super().step(actions)


if __name__ == "__main__":
    games = GAMES_A_CORE * usable_cores()
    # The best of many tries, since a shared core may run at half its speed for seconds.
    turn = min(spin(20_000) for _ in range(20_000)) / 20_000
    for milliseconds, fixed in product((0.1, 1, 5), ("work", "time")):
        seconds = milliseconds / 1000
        cost = f"turns={round(seconds / turn)}" if fixed == "work" else f"seconds={seconds}"
        work = (
            "env.id=benchmarks.workers:Slow",
            "learner.steps_per_update=256",
            "learner.warmup_steps=0",
            f"env.kwargs.{cost}",
            f"env.games={games}",
            "steps=10_000_000",
            *sys.argv[1:],
        )
        runs = [Run([*work, f"env.workers={n}"]) for n in (0, usable_cores(), "auto")]
        none, every, auto = rates(runs, round(1200 / (milliseconds + 0.2)), TURNS)
        print(
            f"{milliseconds} ms a step, fixed {fixed}: {none:,.0f} steps/s with no workers, "
            f"×{every / none:.2f} with {usable_cores()}, ×{auto / none:.2f} with auto",
            flush=True,
        )
