"""A battle tournament: four algorithms, three seeds each, at equal steps."""

import json
import subprocess
import sys
from itertools import product

import numpy as np

from experiments.shared import ALGORITHMS, ensure_trained, in_parallel, parse

SEEDS, STEPS = (1, 2, 3), 5_000_000


def command(*arguments: object) -> str:
    words = [sys.executable, "-m", "marl", *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    options = parse(__doc__, "tournament")
    out = options.out
    calls = [
        (
            out / f"{name}-{seed}",
            "battle",
            f"algorithm={name}",
            f"seed={seed}",
            f"steps={STEPS}",
            *options.overrides,
        )
        for name, seed in product(ALGORITHMS, SEEDS)
    ]
    runs = in_parallel(ensure_trained, calls, options.jobs)
    command("plot", *runs, "--out", out / "curves.png")
    result = json.loads(command("tournament", *runs, "--json", "--out", out / "tournament.png"))
    (out / "tournament.json").write_text(json.dumps(result))
    shape = (len(ALGORITHMS), len(SEEDS))
    scores = np.reshape(result["win_rates"], shape * 2).mean(axis=(1, 3))
    for name, ratings, row in zip(
        ALGORITHMS, np.reshape(result["ratings"], shape), scores, strict=True
    ):
        print(f"{name:<5} ratings {ratings.round()}, scores against {ALGORITHMS}: {row.round(2)}")


if __name__ == "__main__":
    main()
