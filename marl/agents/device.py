"""The interface of the optional path that keeps a team's arrays on a GPU."""

from typing import Any, Protocol

import numpy as np

from marl.agents.policy_spec import PolicySpec
from marl.algorithms import Algorithm, Experience, ExperienceSpec, Exploration
from marl.core.batches import Batch
from marl.core.interfaces import Model, Network
from marl.core.specs import Weights
from marl.mean_fields import MeanField
from marl.mean_fields.running import RunningEstimator


class Device(Protocol):
    """Keeps the replay buffer, the mean action and action sampling on the backend's device.

    `marl.on_device` implements it for torch. By default there is none, and all three use numpy.
    """

    experience: type[Experience]  # takes the place of the algorithm's replay buffer

    def admit(
        self, spec: PolicySpec, experience: ExperienceSpec, mean_field: MeanField | None
    ) -> tuple[bool, str]:
        """Whether such a team can be kept on the device, and a note on that for the user."""

    def estimator(self, spec: PolicySpec, mean_field: MeanField) -> RunningEstimator | None:
        """The estimator's on-device version, if it has one."""

    def keep(self, rows: Any) -> Any:
        """Those observations as an array on the device."""

    def share(self, given: Any, dtype: str) -> Any:
        """A simulator's observations without a copy if they are on the device, or else None."""

    def zeros(self, shape: tuple[int, int]) -> Any:
        """A float32 array on the device."""

    def predict(self, network: Network, inputs: Batch) -> dict[str, Any]:
        """The network's outputs, left on the device."""

    def is_finite(self, rows: Any) -> bool:
        """Whether an array on the device holds no NaN or infinity."""

    def sample_actions(
        self,
        algorithm: Algorithm,
        outputs: dict[str, Any],
        legal: np.ndarray | None,
        exploration: Exploration,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """What `algorithm.act` would return, for outputs that are on the device."""

    def weights(self, model: Model) -> Weights:
        """A copy of a learner's weights on the device, for its agents to act with."""
