"""Runs that train at once and take short turns, so that a busy spell of the machine hits all alike.

Run as a script it is one of them: for each line of input it trains that many steps.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import marl
from marl.process import own_process


class Run(NamedTuple):
    arguments: Sequence[str]  # CONFIG key=value ...
    code: Path = Path(__file__).resolve().parents[1]  # the folder that holds the package


def rates(runs: Sequence[Run], steps: int, turns: int) -> list[float]:
    """Each run's steps a second, over turns of that many steps. A fifth as many warm it up."""
    with ExitStack() as stack:
        trainers = [stack.enter_context(_start(run)) for run in runs]
        timed = [[_turn(trainer, steps) for trainer in trainers] for _ in range(turns + turns // 5)]
    by_run = zip(*timed[-turns:], strict=True)
    return [sum(taken for taken, _ in times) / sum(spent for _, spent in times) for times in by_run]


def _start(run: Run) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", __file__, *run.arguments],
        env=os.environ | {"PYTHONPATH": str(run.code)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _turn(trainer: subprocess.Popen[str], steps: int) -> tuple[float, float]:
    print(steps, file=trainer.stdin, flush=True)
    taken, seconds = map(float, trainer.stdout.readline().split())
    return taken, seconds


if __name__ == "__main__":
    own_process()  # as the `marl` command does
    arguments = [None, *sys.argv[1:]] if "=" in sys.argv[1] else sys.argv[1:]
    config = marl.load_config(*arguments)
    with (
        tempfile.TemporaryDirectory() as folder,
        marl.Trainer(config, Path(folder, "run"), progress=False) as trainer,
    ):
        for line in sys.stdin:
            before, began = trainer.steps, time.perf_counter()
            trainer.train(int(line))
            print(trainer.steps - before, time.perf_counter() - began, flush=True)
