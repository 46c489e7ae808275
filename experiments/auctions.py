"""The revenue table of the sequential auctions."""

import resource
import time
from pathlib import Path

import marl
from experiments.shared import in_parallel, parse

ROWS = (
    ("A", 50, "torch"),
    ("A", 20, "torch"),
    *((setting, 10, "torch") for setting in "AEF"),
    *((setting, 5, backend) for backend in ("torch", "tensorflow") for setting in "ABCD"),
)


def trial(out: Path, setting: str, size: int, backend: str, overrides: list[str]) -> None:
    market = {"valuations": setting, "buyers": size, "items": size}
    preset = "auction" if size <= 10 else "auction-entry-fee"
    config = marl.load_config(preset, *overrides, auction=market, backend=backend)
    run = marl.train(config, out / f"{setting}-{size}-{backend}", progress=False)
    seconds = time.process_time()
    result = marl.evaluate(run)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{setting} {size} x {size}, {backend}: {result['revenue']:.3f} "
        f"± {result['standard_error']:.3f}; {seconds:.0f} CPU seconds, {peak:.0f} MB; "
        f"{result['baselines']}",
        flush=True,
    )


if __name__ == "__main__":
    options = parse(__doc__, "auctions")
    calls = [(options.out, *row, options.overrides) for row in ROWS]
    in_parallel(trial, calls, options.jobs, fresh=True)
