"""The revenue table of the sequential auctions."""

import marl
from experiments.shared import FRESH_SEED, Experiment

ROWS = (
    ("A", 50, "torch"),
    ("A", 20, "torch"),
    *((setting, 10, "torch") for setting in "AEF"),
    *((setting, 5, backend) for backend in ("torch", "tensorflow") for setting in "ABCD"),
)


if __name__ == "__main__":
    experiment = Experiment(__doc__, "auctions")
    for setting, size, backend in ROWS:
        market = {"auction": {"valuations": setting, "buyers": size, "items": size}}
        preset = "auction" if size <= 10 else "auction-entry-fee"
        (run,) = experiment.sweep(
            f"{setting}-{size}", preset, market | {"backend": backend, "seed": FRESH_SEED}, 1
        )
        result, seconds = marl.evaluate(run), marl.read_metrics(run)["seconds"][-1]
        print(
            f"{setting} {size} x {size}, {backend}: {result['revenue']:.3f} "
            f"± {result['standard_error']:.3f}; {seconds:.0f} seconds; {result['baselines']}",
            flush=True,
        )
