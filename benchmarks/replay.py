"""Prioritized replay beside cpprb: python -m benchmarks.replay.

A call adds 64 rows of 4 floats to a full buffer, samples 256 and updates their priorities.
"""

import time
from collections.abc import Callable
from statistics import median

import numpy as np
from cpprb import PrioritizedReplayBuffer

from marl.buffers import Priorities, ReplayBuffer

CALLS, REPEATS = 1000, 7
RNG = np.random.default_rng(0)
ROWS, ERRORS = RNG.random((64, 4), np.float32), RNG.random(256)


def ours(capacity: int) -> Callable[[], None]:
    buffer = ReplayBuffer(capacity, priorities=Priorities(alpha=0.6), seed=0)
    buffer.add(x=RNG.random((capacity, 4), np.float32))

    def call() -> None:
        buffer.add(x=ROWS)
        buffer.update_priorities(buffer.sample(256, beta=0.4).keys, ERRORS)

    return call


def cpprb(capacity: int) -> Callable[[], None]:
    buffer = PrioritizedReplayBuffer(capacity, {"x": {"shape": 4}}, alpha=0.6)
    buffer.add(x=RNG.random((capacity, 4), np.float32))

    def call() -> None:
        buffer.add(x=ROWS)
        buffer.update_priorities(buffer.sample(256, beta=0.4)["indexes"], ERRORS)

    return call


def microseconds(call: Callable[[], None]) -> float:
    began = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - began) / CALLS * 1e6


if __name__ == "__main__":
    calls = ours(2**17), ours(2**20), cpprb(2**20)
    rounds = [[microseconds(call) for call in calls] for _ in range(REPEATS)]
    small, large, peer = map(median, zip(*rounds, strict=True))
    print(f"at 2^20: {large:.0f} µs a call; cpprb {peer:.0f} µs, {peer / large:.2f} times as long")
    print(f"at 2^17: {small:.0f} µs a call; 2^20 costs {large / small:.2f} times as much")
