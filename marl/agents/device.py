"""The interface for optionally keeping a team's replay buffer and action sampling on a GPU."""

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
    """An interface that moves the replay buffer, the mean action and action sampling to a GPU.

    `marl.on_device` implements it for torch. It is optional: without a `Device`, all three use
    numpy on the CPU.
    """

    experience: type[Experience]  # takes the place of the algorithm's replay buffer

    def admit(
        self, spec: PolicySpec, experience: ExperienceSpec, mean_field: MeanField | None
    ) -> tuple[bool, str]:
        """Return whether a team can keep its replay buffer on the GPU, and a message for the user.

        The arguments describe the team's policy, its buffer and its mean-field estimator (None if
        it has none). The message lists what will run on the GPU, or says why nothing can.
        """

    def estimator(self, spec: PolicySpec, mean_field: MeanField) -> RunningEstimator | None:
        """Return a GPU implementation of a mean-field estimator, or None if there is none.

        `mean_field` is the estimator, and `spec` describes the policy that uses it. Given None, the
        caller uses the numpy implementation.
        """

    def keep(self, rows: Any) -> Any:
        """Move the observations `rows` to the device, as a torch tensor that acts like an array.

        Observations that are there already are returned as they are, without a copy.
        """

    def share(self, given: Any, dtype: str) -> Any:
        """Return a GPU simulator's observations as a device array, without copying them.

        `given` is the simulator's tensor. The result is None unless that tensor is already on this
        device, has type `dtype`, and holds no NaN or infinity.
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
        """Sample one action per agent as `algorithm.act` would, from network `outputs` on the GPU.

        `legal` is a mask of [agents, actions], or None if every action is legal.
        """

    def weights(self, model: Model) -> Weights:
        """Copy the weights of `model`, by name, without moving them off the GPU.

        This is how newly trained weights reach the copy of the networks that chooses actions.
        """
