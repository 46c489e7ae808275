"""Structural mirror descent: exact in an agent's own moves, and sampled only in the common noise.

MFAX (arXiv 2602.20141) calls such methods structural. For a small step, the gradient of this loss
is its structural policy gradient.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from marl.algorithms import (
    Batch,
    Columns,
    Count,
    Expectations,
    Experience,
    LearnerConfig,
    Loss,
    ModelExperience,
    Number,
    Positive,
    ThroughModel,
    backend_module,
    chances,
)


class ImprovedPolicies(ModelExperience):
    """Makes batches whose targets are the present policy after one step of mirror descent."""

    batch_keys = ("policy",)
    _unit = 0.0  # of advantages: their mean size in the first iteration

    def add_expectations(self, expectations: Expectations) -> None:
        self._expectations, legal = expectations, expectations.frame["legal"]
        frame, _, q, share, probability = expectations
        # Places that the crowd avoids count a little, since their values decide whether it should.
        weights = probability * (share + self.spec.algorithm.off_path * share.mean())
        weights *= legal.sum(axis=1) > 1
        self._weights, self._statistics = weights / (weights.sum() or 1), {}
        if not self._unit:
            advantages = q - q.mean(axis=1, where=legal, keepdims=True)
            self._unit = float(self._weights @ np.abs(advantages).mean(axis=1, where=legal))
            self._statistics = _statistics_of(frame, self.network.spec.normalised)

    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        settings, size = self.spec.algorithm, self.spec.learner.batch_size
        frame, policy, q, *_ = self._expectations
        if not self._unit:  # no choice matters
            return
        first, last = settings.first_temperature, settings.last_temperature
        temperature = first * (last / first) ** (steps / self.spec.total_steps)
        scores = np.log(policy + 1e-30) + settings.step_size * q / self._unit
        softening, passed = 1 + settings.step_size * temperature, self._weights.cumsum()
        improved = chances(scores, frame["legal"], temperature=softening, epsilon=0)
        for _ in range(settings.updates):
            # Systematic sampling: a row's count is its expected one, rounded up or down at random.
            rows = passed.searchsorted((self.rng.random() + np.arange(size)) / size * passed[-1])
            batch = {
                "now": self.inputs({name: x[rows, None] for name, x in frame.items()}),
                "policy": improved[rows].astype(np.float32),
                "weight": np.ones(size, np.float32),
                "statistics": self._statistics,
            }
            yield batch, rows

    def get_state(self) -> dict[str, Any]:
        return {"unit": self._unit}

    def set_state(self, state: dict[str, Any]) -> None:
        self._unit = state["unit"]


def _statistics_of(frame: Columns, names: tuple[str, ...]) -> Columns:
    """Fixed means and scales for the inputs `names` that `frame` has, as a network's weights."""
    found = {}
    for name in frame.keys() & names:
        rows = frame[name]
        if name == "observation":  # by its range, which leaves one-hots as they are
            mean, scale = rows.min(axis=0), np.ptp(rows, axis=0)
        else:  # all alike, since a place that is empty now may fill later
            size = max(rows.std(), np.abs(rows).mean() / 2)
            mean, scale = (np.full(rows.shape[1], x) for x in (rows.mean(), size))
        found[f"statistics/{name}/mean"] = mean.astype(np.float32)
        found[f"statistics/{name}/log_deviation"] = np.log(np.where(scale, scale, 1), dtype="f")
    return found


class StructuralMirrorDescent(ThroughModel):
    """Trains a network, in each iteration, towards its own policy tilted by exact advantages.

    An entropy bonus keeps that target soft at first. Its temperature falls geometrically. It and
    `step_size` are for advantages whose mean size, in the first iteration, is 1.
    """

    experience: ClassVar[type[Experience]] = ImprovedPolicies

    step_size: Positive = 0.1
    updates: Count = 8  # in each iteration
    first_temperature: Positive = 0.2
    last_temperature: Positive = 0.003
    off_path: Number = 0.1  # the weight of an empty place, over that of an average one

    def normalised(self, is_sparse: bool) -> tuple[str, ...]:
        return "observation", "mean_action"

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        return backend_module(backend).imitation_loss
