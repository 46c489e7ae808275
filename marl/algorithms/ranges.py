"""Rollouts that normalise each input of a network by its range, and so leave one-hots alone."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from marl.algorithms.experience import Step
from marl.algorithms.moments import KINDS, MIN_STD, ROUNDING, samples_of
from marl.algorithms.rollouts import Rollouts
from marl.core.batches import Batch
from marl.core.interfaces import State
from marl.core.specs import Weights


class RangeRollouts(Rollouts):
    """A rollout buffer under which a network maps each input to [0, 1] by its running range.

    A one-hot input then stays exactly as it is, where standardising would magnify its rare entries.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Each input's least values and its negated greatest, so that one minimum updates both.
        self._ends: dict[str, np.ndarray] = {}
        for place in self._input_places:
            count, low, log_range = (self._statistics[f"{place}/{kind}"] for kind in KINDS)
            known = np.array([low, -low - np.exp(log_range)], float)
            self._ends[place] = known if count.any() else np.full_like(known, np.inf)

    def add(self, step: Step) -> None:
        if not self._first and np.abs(step.frame["observation"]).max() > 1:
            # Mirror descent never forgets its first policy, so large raw inputs must not shape it.
            # Until an input is measured, a vast range makes the network read it as zero.
            vast = {
                f"{place}/log_deviation": np.full(ends.shape[1], -math.log(MIN_STD), np.float32)
                for place, ends in self._ends.items()
                if math.isinf(ends[0, 0])
            }
            if vast:
                self.network.set_weights(self.network.get_weights() | vast)
        super().add(step)

    def _measure_inputs(self, batches: Callable[[], Iterator[Batch]]) -> Weights:
        if not self._ends:  # a run of format 3 goes on dividing by standard deviations
            return super()._measure_inputs(batches)
        statistics = {}
        for place, (name, width, _) in self._input_places.items():
            ends = self._ends[place]
            for inputs in batches():
                if len(samples := samples_of(self.network.model_spec, name, inputs, width)):
                    ends = np.minimum(ends, [samples.min(0), -samples.max(0)])
            by_process = np.zeros((self.cluster.size, *ends.shape))
            by_process[self.cluster.rank] = ends
            self._ends[place] = self.cluster.sum(by_process).min(0)
            for kind, x in zip(KINDS, _as_statistics(self._ends[place]), strict=True):
                statistics[f"{place}/{kind}"] = np.asarray(x, np.float32)
        return statistics

    def get_state(self) -> State:
        return super().get_state() | {"ranges": list(self._ends.values())}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._ends = dict(zip(self._input_places, state.get("ranges", ()), strict=False))


def _as_statistics(ends: np.ndarray) -> tuple[Any, ...]:
    """A count of 1 if there has been data, the least values, and the logs of the ranges.

    `ends` holds the least values and the negated greatest. A constant's range is taken as its size.
    """
    has_data = np.isfinite(ends).all()
    low, negated_high = ends if has_data else np.zeros_like(ends)
    width = -negated_high - low
    width = np.where(width > ROUNDING * np.abs(low), width, np.where(low, np.abs(low), 1))
    return [has_data], low, np.log(width.clip(min=MIN_STD))
