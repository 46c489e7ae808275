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
        """Whether the team with these specs can use the device, and a note to show the user."""

    def estimator(self, spec: PolicySpec, mean_field: MeanField) -> RunningEstimator | None:
        """The on-device version of the estimator `mean_field`, or None if it has none."""

    def keep(self, rows: Any) -> Any:
        """Return the observations `rows` as an array on the device, copying them if need be."""

    def share(self, given: Any, dtype: str) -> Any:
        """Wrap a simulator's observations, `given`, as a device array without copying them.

        Returns None unless they are already on the device, of type `dtype`, and finite.
        """

    def zeros(self, shape: tuple[int, int]) -> Any:
        """A float32 array of zeros on the device."""

    def predict(self, network: Network, inputs: Batch) -> dict[str, Any]:
        """Run `network` on `inputs`, and return its outputs by name, left on the device."""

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
        """Sample one action per row as `algorithm.act` would, from `outputs` on the device."""

    def weights(self, model: Model) -> Weights:
        """A copy of a learner's weights on the device, for its agents to act with."""
