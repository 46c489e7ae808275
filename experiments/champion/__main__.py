"""Trains the champion's league, and writes its last member as marl/champion holds it."""

import argparse
from pathlib import Path

from experiments.champion.league import LEAGUE, train
from experiments.champion.packing import pack
from marl.process import own_process

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/league"))
    out = parser.parse_args().out
    own_process()
    runs = [train(name, out) for name in LEAGUE]
    pack(runs[-1], out / "champion")
    print(f"Wrote {out / 'champion'}")
