"""`Model`, through which a loss calls the networks being trained: the policy and any critics."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch
from marl.core.models import Networks
from marl.core.seeding import seeded_from_globals
from marl.core.specs import ALIVE
from marl.tensorflow.graphs import Compiled
from marl.tensorflow.loss_functions import mean_of_living
from marl.tensorflow.networks import Network

Outputs = dict[str, Tensor]


class Model(Networks[Network]):
    """The networks that are trained together, which a loss gets as its argument `online`.

    They are a team's policy network, or one for each agent, and any networks that only training
    uses, such as a critic or a mixer. The attribute `spec.action_space` is the agents' action
    space.
    """

    def __call__(self, inputs: Batch, training: bool = True) -> Outputs:
        """Run the policy network on `inputs`, in which each of B examples is one agent at one step.

        Returns its outputs by name, such as "values" or "logits", each [B, width]. Dropout is on
        only if `training`.
        """
        return self._alone(inputs)(inputs, training)

    def constant(self, inputs: Batch) -> Outputs:
        """Run the policy network on `inputs` with dropout off, and with no gradient."""
        return self.detached(lambda: self(inputs, training=False))

    def team(self, inputs: Batch, training: bool = True) -> Outputs:
        """Run the policy for every agent of a team. Inputs and outputs are [batch, agents, ...].

        If agents do not share a network, each agent's inputs go to its own. Dropout is on only if
        `training`.
        """
        return self._over_team(lambda network, rows: network(rows, training), inputs)

    def sub(self, name: str, inputs: Batch, frozen: bool = False) -> Outputs:
        """Run the training-only network `name`, such as "critic" or "mixer", on `inputs`.

        Returns its outputs by name, each [batch, width]. If `frozen`, its weights are held
        constant, and the gradient reaches only its inputs.
        """

        def estimate() -> Tensor:
            mean = self._each(_estimate, inputs)["mean_action"]
            return tf.stop_gradient(mean) if frozen else mean

        sub_inputs = self._sub_inputs(name, inputs, estimate)
        return self.subs[name](sub_inputs, training=not frozen, frozen=frozen)

    def detached(self, compute: Callable[[], Outputs]) -> Outputs:
        """The outputs that `compute` returns, as constants through which no gradient flows."""
        return {name: tf.stop_gradient(x) for name, x in compute().items()}

    def estimator_loss(self, inputs: Batch) -> Tensor:
        """Return the auxiliary loss that trains the mean-action estimator, for each example.

        For an estimator that predicts the other agents' mean action, it is the prediction's squared
        error. If each example holds a whole team, the loss is the mean over the living agents.
        """
        losses = self._each(_estimator_loss, inputs)["loss"]
        return mean_of_living(losses, inputs[ALIVE]) if self.model_spec.team_size else losses

    def predict(self, inputs: Batch, sub: str | None = None) -> dict[str, np.ndarray]:
        """Run the policy network on numpy `inputs`, without gradients, and return numpy outputs.

        If `sub` names a training-only network, such as "critic", that one is run instead.
        """
        if sub is None:
            return self._alone(inputs).predict(inputs)
        with self.cluster.on_device(), seeded_from_globals(self):
            return {name: x.numpy() for name, x in self._predict({sub: inputs}).items()}

    @cached_property
    def _predict(self) -> Compiled:
        return Compiled(self._call_sub, self.cluster, self.capturable, may_compile=False)

    def _call_sub(self, named: Batch) -> Outputs:
        ((name, inputs),) = named.items()
        return self.sub(name, inputs, frozen=True)

    def _each(self, compute: Callable[[Network, Batch], Outputs], inputs: Batch) -> Outputs:
        is_joint = self.model_spec.team_size
        return self._over_team(compute, inputs) if is_joint else compute(self.members[0], inputs)

    def _over_team(self, compute: Callable[[Network, Batch], Outputs], inputs: Batch) -> Outputs:
        inputs, size = self._of_agents(inputs), self.model_spec.team_size
        if len(self.members) == 1:
            rows = {name: tf.reshape(x, (-1, *x.shape[2:])) for name, x in inputs.items()}
            outputs = compute(self.members[0], rows)
            return {name: tf.reshape(x, (-1, size, *x.shape[1:])) for name, x in outputs.items()}
        each = [
            compute(network, {name: x[:, member] for name, x in inputs.items()})
            for member, network in enumerate(self.members)
        ]
        return {name: tf.stack([result[name] for result in each], 1) for name in each[0]}


def _estimate(network: Any, inputs: Batch) -> Outputs:
    return {"mean_action": network.code.estimator(network.estimator_weights, inputs)}


def _estimator_loss(network: Any, inputs: Batch) -> Outputs:
    return {"loss": network.code.estimator_loss(network.estimator_weights, inputs)}
