"""Trains the champion's league, and writes the champion as marl/champion holds it."""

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
    runs = {name: train(name, out) for name in LEAGUE}
    line = [name for name in LEAGUE if name.startswith("main")]
    # The last two trained on a large map and on a small one.
    pack([runs[name] for name in line[-2:]], sum(LEAGUE[n].steps for n in line), out / "champion")
    print(f"Wrote {out / 'champion'}")
