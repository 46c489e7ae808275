"""Seeded networks and batches that both backends are given."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from marl.core.backends import backend_function
from marl.core.batches import SparseRows
from marl.core.capture import capturable
from marl.core.models import ModelSpec
from marl.core.specs import ADAM_BETAS, NetworkSpec, OptimizerSpec

ACTIONS, AGENTS, VIEW, LENGTH, UNITS = 4, 2, (6, 5, 2), 3, 5


@dataclass(frozen=True)
class Case:
    target: str = "boltzmann"
    sharing: str = "team"  # or "id"
    masks: bool = True
    encoder: str = "mlp"  # or "conv", "sparse", "gru"
    clipping: bool = True
    loss: str = "mfq"
    huber: float | None = None
    mean_field: bool = True
    scale: float = 1.0  # of rewards and last layers; a small one gives small gradients

    def __str__(self):
        return "-".join(str(value) for value in vars(self).values())

    @property
    def spec(self):
        return NetworkSpec(
            inputs={"observation": VIEW}
            | ({"agent_id": (AGENTS,)} if self.sharing == "id" else {})
            | ({"mean_action": (ACTIONS,)} if self.mean_field else {}),
            actions=ACTIONS,
            outputs={"values": ACTIONS},
            actor_outputs={"logits": ACTIONS} if self.loss == "mfac" else {},
            conv_channels=(3, 4) if self.encoder == "conv" else (),
            view_layers=(8,),
            feature_layers=(3,),
            mean_layers=(4,),
            head_layers=(8,),
            gru_units=UNITS * (self.encoder == "gru"),
        )

    def loss_on(self, backend):
        return capturable(built_in_loss(backend, self.loss, self.target, self.huber))

    def weights(self, seed):
        rng = np.random.default_rng(seed)
        return {
            name: np.float32(array + rng.normal(0, 0.1, array.shape))
            * np.float32(self.scale if name.startswith("values") else 1)
            for name, array in self.spec.initial_weights(rng).items()
        }

    def learner(self, backend):
        """Its target network differs from its online one, so that mixing them up shows."""
        optimizer = OptimizerSpec(max_grad_norm=0.05 * self.scale if self.clipping else None)
        learner = backend.learner(
            ModelSpec(self.spec), self.weights(0), self.loss_on(backend.name), optimizer
        )
        learner.set_state(learner.get_state() | {"target": self.weights(100)})
        return learner

    def batch(self, rng, rows=16):
        died = rng.random(rows) < 0.2
        batch = {
            "now": self.inputs(rng, rows),
            "next": self.inputs(rng, rows),
            "action": rng.integers(ACTIONS, size=rows),
            "reward": np.float32(rng.normal(size=rows) * self.scale),
            "discount": np.float32(0.9 * ~died),
            "weight": np.float32(rng.uniform(0.1, 1, rows)),
            "temperature": rng.uniform(0.2, 1) * self.scale,
        }
        if self.masks:
            batch["next"]["legal"][died] = False
        return batch

    def inputs(self, rng, rows):
        leading = (rows, LENGTH) if self.encoder == "gru" else (rows,)
        view = np.float32(rng.normal(size=(*leading, np.prod(VIEW))))
        inputs = {"observation": sparse(view * (view > 1)) if self.encoder == "sparse" else view}
        if self.mean_field:
            inputs["mean_action"] = np.float32(rng.dirichlet(np.ones(ACTIONS), rows))
        if self.sharing == "id":
            inputs["agent_id"] = np.eye(AGENTS, dtype=np.float32)[
                rng.integers(AGENTS, size=leading)
            ]
        if self.masks:
            inputs["legal"] = rng.random((rows, ACTIONS)) < 0.5
            inputs["legal"][np.arange(rows), rng.integers(ACTIONS, size=rows)] = True
        if self.encoder == "gru":
            inputs["state"] = np.float32(rng.uniform(-1, 1, (rows, UNITS)))
            inputs["present"] = np.arange(LENGTH) >= rng.integers(LENGTH, size=(rows, 1))
        return inputs


def sparse(dense):
    rows, columns = np.nonzero(dense)
    offsets = np.searchsorted(rows, np.arange(len(dense) + 1))
    return SparseRows(np.int32(offsets), np.int32(columns), dense[rows, columns], dense.shape[1])


def first_gradient(learner):
    """The clipped gradient of a learner's only update, read back from Adam's running mean."""
    means = learner.get_state()["adam_mean"]
    return {name: mean / (1 - ADAM_BETAS[0]) for name, mean in means.items()}


def run_updates(case, learner, count):
    """Updates of changing size, rate and temperature, across a Polyak step and a copy."""
    rng, updates = np.random.default_rng(0), []
    for index in range(count):
        updates.append(learner.update(case.batch(rng, 13 + index % 4), 1e-3 * (1 - index / 200)))
        if index in (count // 3, 2 * count // 3):
            learner.sync_target(0.3 if index == count // 3 else 1.0)
    return updates


def built_in_loss(backend, name, target="boltzmann", huber_delta=None):
    function = backend_function(
        backend, {"mfq": "mfq:q_loss", "mfac": "mfac:actor_critic_loss"}[name]
    )
    return partial(function, greedy=target == "greedy", huber_delta=huber_delta)
