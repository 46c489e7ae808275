"""How far a run has come: a bar on a terminal, and plain lines elsewhere."""

import sys
import time

from tqdm import tqdm

from marl.errors import say
from marl.runs.metrics import Line

SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, steps: int, total: int, shown: bool) -> None:
        self._first, self._total = steps, total
        self._started = self._printed = time.monotonic()
        self._prints = shown and not sys.stderr.isatty()
        self._returns = ""
        self._bar = tqdm(
            initial=steps,
            total=total,
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            disable=not shown or self._prints,
        )

    def note(self, line: Line) -> None:
        returns = [
            f"{name} {value:.4g}" for name, value in line.items() if name.startswith("return")
        ]
        self._returns = ", ".join(returns[:2]) or self._returns
        self._bar.set_postfix_str(self._returns, refresh=False)

    def move_to(self, steps: int) -> None:
        steps, now = min(steps, self._total), time.monotonic()
        self._bar.update(steps - self._bar.n)
        if self._prints and (now - self._printed >= SECONDS_BETWEEN_LINES or steps == self._total):
            self._printed = now
            rate = max(steps - self._first, 1) / max(now - self._started, 1e-9)
            left = tqdm.format_interval((self._total - steps) / rate)
            parts = (f"{steps:,} of {self._total:,} steps", f"{rate:,.0f} steps/s", f"{left} left")
            say(" | ".join(filter(None, (*parts, self._returns))))

    def close(self) -> None:
        self._bar.close()
