"""Names and averages the metrics that a run logs."""

import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

MAX_METRICS = 10_000  # names in one line
TOTAL_RETURN = "total_return"  # of the teams that learn, logged where there are several
SCORE, EXPLOITABILITY = "evaluation/score", "evaluation/exploitability"
SIGNS = {"max": 1, "min": -1}  # by a metric's direction, the factor that makes higher better
_COSTS = {"exploitability", "loss", "error", "regret", "cost", "seconds"}


def direction_of(metric: str) -> str:
    """Whether a metric is to be maximised ("max") or minimised ("min"), judged by its name.

    It is "min" if the name has a word such as "loss", "error" or "exploitability".
    """
    is_return = "return" in metric.split("/")[:2]  # a team may have any name
    return "min" if _COSTS.intersection(re.split("[/_]", metric)) and not is_return else "max"


def episode_metrics(
    length: Any, returns: Mapping[str, Any], survivors: Mapping[str, Any]
) -> dict[str, Any]:
    """An episode's metrics by logged name: "return/TEAM", "survivors/TEAM" and "episode_length".

    `returns` gives each team's total reward, and `survivors` its number of agents alive at the end.
    """
    kinds = {"return": returns, "survivors": survivors}
    by_team = {f"{kind}/{team}": x for kind, values in kinds.items() for team, x in values.items()}
    return by_team | {"episode_length": length}


class Averages:
    """Keeps the mean of each metric between writes to the log, ignoring NaN and infinity."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}

    def add(self, name: str, total: float, count: float = 1) -> None:
        if name not in self._sums and len(self._sums) >= MAX_METRICS:
            warnings.warn(
                f"a line logs at most {MAX_METRICS:,} metrics, and the rest are left out",
                stacklevel=1,
            )
        elif math.isfinite(total):
            before, counted = self._sums.get(name, (0.0, 0))
            self._sums[name] = [before + total, counted + count]

    def take(self) -> dict[str, float]:
        """Return each metric's mean by name, and start afresh."""
        sums, self._sums = self._sums, {}
        return {name: total / count for name, (total, count) in sorted(sums.items())}

    def get_state(self) -> dict[str, list[float]]:
        return dict(self._sums)

    def set_state(self, state: dict[str, list[float]]) -> None:
        self._sums = dict(state)
