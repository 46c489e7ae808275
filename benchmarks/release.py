"""This code beside an earlier commit's: python -m benchmarks.release [PRESET ...] [key=value ...].

Both train at once, and take turns of half a second, so a busy spell of the machine hits both alike.
It needs a clone with the project's history.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

COMMIT = "f1bc158"
ROOT = Path(__file__).resolve().parents[1]
# The steps of a turn, and the turns that are timed. A fifth as many come first, to warm up.
WORK = {"battle-benchmark": (4_000, 40), "battle": (20_000, 40)}


@contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "code.zip")
        subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
        Path(folder, "marl/configs").symlink_to(Path(folder, "configs"))
        yield Path(folder)


def rates(trees: Sequence[Path], preset: str, *settings: str) -> list[float]:
    """The steps a second of the code in each of those folders."""
    steps, turns = WORK[preset]
    script = Path(__file__).resolve().with_name("turns.py")
    with ExitStack() as stack:
        trainers = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", script, preset, "device=cpu", *settings],
                    env=os.environ | {"PYTHONPATH": str(tree)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for tree in trees
        ]
        timed = [[_turn(own, steps) for own in trainers] for _ in range(turns + turns // 5)]
    by_tree = zip(*timed[-turns:], strict=True)
    return [sum(taken for taken, _ in own) / sum(spent for _, spent in own) for own in by_tree]


def _turn(trainer: subprocess.Popen[str], steps: int) -> tuple[float, float]:
    print(steps, file=trainer.stdin, flush=True)
    taken, seconds = map(float, trainer.stdout.readline().split())
    return taken, seconds


def main(*arguments: str) -> None:
    settings = [argument for argument in arguments if "=" in argument]
    presets = [argument for argument in arguments if "=" not in argument] or WORK
    with checked_out(COMMIT) as earlier:
        for preset, backend in product(presets, ("torch", "tensorflow")):
            then, now = rates([earlier, ROOT], preset, f"backend={backend}", *settings)
            print(
                f"{preset}, {backend}: {then:,.0f} steps/s at {COMMIT} and {now:,.0f} now, "
                f"×{now / then:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
