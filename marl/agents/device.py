"""Where a learning team's arrays live. This home is numpy, and `marl.on_device` has a GPU's."""

from typing import Any

import numpy as np

from marl.agents.policy_spec import PolicySpec
from marl.algorithms import Algorithm, Experience, ExperienceSpec, Exploration
from marl.core.batches import Batch
from marl.core.interfaces import Model, Network
from marl.core.specs import Weights
from marl.mean_fields import MeanField
from marl.mean_fields.running import RunningEstimator


class Home:
    is_on_device = False

    def settle(
        self, spec: PolicySpec, experience: ExperienceSpec, mean_field: MeanField | None
    ) -> tuple["Home", str]:
        """The home that can take such a team, and what to tell the user of it."""
        return self, ""

    def experience(self, algorithm: Algorithm) -> type[Experience]:
        return algorithm.experience

    def estimator(self, spec: PolicySpec, mean_field: MeanField) -> RunningEstimator:
        assert spec.mean_action
        scales = "raw_actions" not in spec.network.quirks
        return RunningEstimator(mean_field, spec.mean_action, scales)

    def keep(self, rows: Any) -> np.ndarray:
        """Those observations, here."""
        return np.asarray(rows)

    def share(self, given: Any, dtype: str) -> Any:
        """A simulator's observations, if they can stay where they are, or else None."""
        return None

    def blank(self, rows: int, width: int) -> np.ndarray:
        return np.empty((rows, width), np.float32)

    def predict(self, network: Network, inputs: Batch) -> dict[str, np.ndarray]:
        return network.predict(inputs)

    def is_finite(self, rows: np.ndarray) -> bool:
        return bool(np.isfinite(rows).all())

    def choose(
        self,
        algorithm: Algorithm,
        outputs: dict[str, np.ndarray],
        legal: np.ndarray | None,
        exploration: Exploration,
        rng: np.random.Generator,
    ) -> np.ndarray:
        return np.asarray(algorithm.act(outputs, legal, exploration, rng))

    def weights(self, model: Model) -> Weights:
        """A copy of a learner's weights, for its agents to act with."""
        return model.get_weights()


HOST = Home()
