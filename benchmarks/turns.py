"""Trains in turns: python benchmarks/turns.py PRESET [key=value ...].

For each line of input it trains that many steps, and prints the steps taken and the seconds.
"""

import sys
import tempfile
import time
from pathlib import Path

import marl
from marl.process import own_process

if __name__ == "__main__":
    own_process()  # as the `marl` command does
    with tempfile.TemporaryDirectory() as folder:
        config = marl.load_config(*sys.argv[1:])
        with marl.Trainer(config, Path(folder, "run"), progress=False) as trainer:
            for line in sys.stdin:
                before, began = trainer.steps, time.perf_counter()
                trainer.train(int(line))
                print(trainer.steps - before, time.perf_counter() - began, flush=True)
