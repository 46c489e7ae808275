"""Times a training run from outside. Run as a module, it is that run."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

import marl
from marl.process import own_process

WARM_UP_SHARE = 0.25  # of a run's log lines, left out of its rate
# A moment belongs to the innermost of these functions on the stack.
PHASES = {
    "all_reduce": "communication",
    "sum": "communication",
    "dispatch": "update",
    "_learn": "sampling",
    "observe": "sampling",
    "act": "acting",
    "advance": "environment",
}


def measure(
    *arguments: str,
    profiled: bool = False,
    launches: list[dict[str, str]] | None = None,
    pin: bool = False,
) -> dict[str, Any]:
    """Train `[CONFIG] key=value ...` in a process for each launch. `pin` gives each a core."""
    with tempfile.TemporaryDirectory() as folder:
        run, memory = Path(folder, "run"), []
        command = [sys.executable, "-m", __name__, str(run), str(int(profiled)), *arguments]
        processes = [
            psutil.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE)
            for variables in launches or [{}]
        ]
        for core, process in zip(psutil.Process().cpu_affinity(), processes * pin, strict=False):
            process.cpu_affinity([core])
        first = processes[0]
        while first.poll() is None:
            with suppress(psutil.Error):
                family = [first, *first.children()]
                memory.append(sum(member.memory_info().rss for member in family) / 1e6)
            time.sleep(0.25)
        if any(process.wait() for process in processes):
            raise RuntimeError(f"the run {arguments} failed")
        rate = steps_per_second(run)
    return {
        "steps_per_second": rate,
        "peak_mb": max(memory),
        "memory": memory,
        "shares": json.loads(first.stdout.read()),
    }


def first_step(*arguments: str) -> float:
    """The seconds from starting `marl train` with those arguments until it has logged a step."""
    with tempfile.TemporaryDirectory() as folder:
        log, began = Path(folder, "run", "metrics.jsonl"), time.perf_counter()
        command = [sys.executable, "-m", "marl", "train", *arguments, "log_steps=1"]
        with subprocess.Popen(
            [*command, "--out", log.parent], stderr=subprocess.DEVNULL
        ) as process:
            while not (log.exists() and log.stat().st_size):
                if process.poll() is not None:
                    raise RuntimeError(f"the run {arguments} failed")
                time.sleep(0.02)
            seconds = time.perf_counter() - began
            process.terminate()
    return seconds


def steps_per_second(run: Path) -> float:
    """By the run's own log, after it has warmed up."""
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    start, end = lines[int(len(lines) * WARM_UP_SHARE)], lines[-1]
    return (end["steps"] - start["steps"]) / (end["seconds"] - start["seconds"])


def describe_shares(shares: dict[str, float]) -> str:
    return ", ".join(f"{phase} {share:.0%}" for phase, share in shares.items())


class _Profile(marl.Callback):
    """Samples the stack every few milliseconds, from the twentieth update on."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._last = 0.0

    def on_update_end(self, event: Any) -> None:
        if event.updates == 20:
            self._last = time.perf_counter()
            signal.signal(signal.SIGALRM, self._sample)
            signal.setitimer(signal.ITIMER_REAL, 0.0037, 0.0037)

    def _sample(self, number: int, frame: FrameType | None) -> None:
        while frame and frame.f_code.co_name not in PHASES:
            frame = frame.f_back
        before, self._last = self._last, time.perf_counter()
        if frame:
            self.seconds[PHASES[frame.f_code.co_name]] += self._last - before


if __name__ == "__main__":
    out, profiled, *settings = sys.argv[1:]
    own_process()  # as the `marl` command does
    profile = _Profile()
    arguments = [None, *settings] if "=" in settings[0] else settings
    marl.train(
        marl.load_config(*arguments),
        out,
        callbacks=[profile] if int(profiled) else [],
        progress=False,
    )
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(json.dumps({k: v / profile.seconds.total() for k, v in profile.seconds.most_common()}))
