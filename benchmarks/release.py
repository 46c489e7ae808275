"""This code beside an earlier commit's: python -m benchmarks.release [WORK ...] [key=value ...].

It needs a clone with the project's history.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from statistics import geometric_mean

from benchmarks import crowd, navigation
from benchmarks.spread import settings as on_spread
from benchmarks.turns import Run, rates

COMMIT = "7f73967"
ROOT = Path(__file__).resolve().parents[1]
ENDLESS = "steps=1e9"  # so that no run ends before its turns do
# Each kind of work's config, the steps of a turn (whole rollouts), and the turns that are timed.
WORK = {
    "battle-benchmark": (("battle-benchmark",), 4_000, 40),
    "battle": (("battle",), 20_000, 40),
    "ippo-3": ((*on_spread("ippo", 3), ENDLESS), 12_288, 40),
    "ippo-10": ((*on_spread("ippo", 10), ENDLESS), 81_920, 15),
    "mappo-3": ((*on_spread("mappo", 3), ENDLESS), 12_288, 40),
    "mfq-3": ((*on_spread("mfq", 3), ENDLESS), 6_144, 40),
    "qmix-3": ((*on_spread("qmix", 3), ENDLESS), 6_144, 40),
    "vmas": ((*navigation.SETTINGS, ENDLESS), navigation.ROLLOUT, 10),
    "million": ((*crowd.WORK, *crowd.walkers(1_000_000), ENDLESS), 1_000_000, 15),
}


@contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "code.zip")
        subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
        Path(folder, "marl/configs").symlink_to(Path(folder, "configs"))
        yield Path(folder)


def main(*arguments: str) -> None:
    settings = [argument for argument in arguments if "=" in argument]
    names = [argument for argument in arguments if "=" not in argument] or WORK
    with checked_out(COMMIT) as earlier:
        for name, backend in product(names, ("torch", "tensorflow")):
            config, steps, turns = WORK[name]
            work = (*config, f"backend={backend}", "device=cpu", *settings)
            # Processes of the same code differ by up to 5%, so each side is started first once.
            runs, half = [Run(work, earlier), Run(work)], (turns + 1) // 2
            both = rates(runs, steps, half), rates(runs[::-1], steps, half)[::-1]
            then, now = map(geometric_mean, zip(*both, strict=True))
            print(
                f"{name}, {backend}: {then:,.0f} steps/s at {COMMIT} and {now:,.0f} now, "
                f"×{now / then:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
