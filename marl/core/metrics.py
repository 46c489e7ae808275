"""The numbers that a run logs."""

import math
import warnings

MAX_FIGURES = 10_000  # names in one line
TOTAL_RETURN = "total_return"  # of the teams that learn, logged where there are several


class Averages:
    """The mean of each figure since the last line of the log. NaN and infinity are left out."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}

    def add(self, name: str, total: float, count: int = 1) -> None:
        if name not in self._sums and len(self._sums) >= MAX_FIGURES:
            warnings.warn(f"a line logs {MAX_FIGURES:,} figures, and leaves out more", stacklevel=1)
        elif math.isfinite(total):
            before, counted = self._sums.get(name, (0.0, 0))
            self._sums[name] = [before + total, counted + count]

    def take(self) -> dict[str, float]:
        sums, self._sums = self._sums, {}
        return {name: total / count for name, (total, count) in sorted(sums.items())}

    def get_state(self) -> dict[str, list[float]]:
        return dict(self._sums)

    def set_state(self, state: dict[str, list[float]]) -> None:
        self._sums = dict(state)
