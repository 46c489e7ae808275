"""This code beside an earlier commit's: python -m benchmarks.release [PRESET ...] [key=value ...].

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

from benchmarks.turns import Run, rates

COMMIT = "7f73967"
ROOT = Path(__file__).resolve().parents[1]
# The steps of a turn, and the turns that are timed.
WORK = {"battle-benchmark": (4_000, 40), "battle": (20_000, 40)}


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
    presets = [argument for argument in arguments if "=" not in argument] or WORK
    with checked_out(COMMIT) as earlier:
        for preset, backend in product(presets, ("torch", "tensorflow")):
            work = (preset, f"backend={backend}", "device=cpu", *settings)
            then, now = rates([Run(work, earlier), Run(work)], *WORK[preset])
            print(
                f"{preset}, {backend}: {then:,.0f} steps/s at {COMMIT} and {now:,.0f} now, "
                f"×{now / then:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
