"""A user's module is trained as it was written, or is refused by name."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import marl
from marl.errors import MarlError
from marl.runs.metrics import read_metrics
from tests.helpers import ppo, toy, weights_of

ROWS = {"observation": np.float32([[1, 2], [3, -1], [0, 5]]), "mean_action": np.zeros((3, 3))}
BATCH = {"now": ROWS, "next": ROWS, "action": [0, 1, 2], "reward": [-9] * 3, "discount": [0] * 3}


def learner_of(backend, network):
    inputs = {"observation": (2,), "mean_action": (3,)}
    return marl.make_learner(inputs, 3, backend=backend, network=network, target="greedy")


def torch_with(make, apply=lambda part, x: x @ part):
    """A linear layer that starts at zero, after a part that `make` gives each copy."""

    class Net(nn.Linear):
        def __init__(self, inputs, actions):
            super().__init__(2, actions)
            nn.init.zeros_(self.weight)
            self.part = make()

        def forward(self, rows):
            return super().forward(apply(self.part, rows["observation"]))

    return Net


def keras_with(make, apply=lambda part, x: x @ part, **dense):
    class Net(keras.Model):
        def __init__(self, inputs, actions):
            super().__init__()
            self.part, self.last = make(), keras.layers.Dense(actions, **dense)

        def call(self, rows):
            return self.last(apply(self.part, rows["observation"]))

    return Net


def through(layers, x):
    return layers[0](x)


@pytest.mark.parametrize(
    ("backend", "network", "message"),
    [
        ("torch", torch_with(lambda: torch.randn(2, 2)), "other values in 'part'"),
        (
            "torch",
            torch_with(lambda: {"w": torch.randn(2, 2)}, lambda p, x: x @ p["w"]),
            r"part\['w'\]",
        ),
        ("torch", torch_with(lambda: [nn.Linear(2, 2)], through), r"trained.* 'part\[0\].weight'"),
        ("torch", torch_with(lambda: [nn.LayerNorm(2)], through), r"trained.* 'part\[0\].weight'"),
        ("torch", torch_with(lambda: torch.randn(2, 2), lambda p, x: x.floor() @ p), "in 'part'"),
        ("tensorflow", keras_with(lambda: tf.random.normal((2, 2))), "other values in 'part'"),
        ("tensorflow", keras_with(lambda: tf.Variable(tf.eye(2))), "never be trained.* 'part'"),
    ],
    ids=[
        "tensor",
        "in a dict",
        "layers in a list",
        "constant layers",
        "whole",
        "keras tensor",
        "variable",
    ],
)
def test_state_that_its_copies_would_not_share_is_refused(backend, network, message):
    with pytest.raises(MarlError, match=message):
        learner_of(backend, network)


@pytest.mark.parametrize(
    ("backend", "network"),
    [
        ("torch", torch_with(lambda: torch.eye(2))),
        ("torch", torch_with(lambda: torch.eye(2), lambda p, x: x @ p + torch.randn_like(x))),
        ("torch", torch_with(lambda teacher=(nn.Linear(2, 2),): teacher, through)),  # noqa: B008
        ("tensorflow", keras_with(lambda: tf.eye(2), lambda p, x: x @ p + tf.random.normal([2]))),
        ("tensorflow", keras_with(lambda: [keras.layers.Rescaling(0.5)], through)),
    ],
    ids=["constant", "noise", "shared", "keras noise", "rescaling"],
)
def test_constants_and_noise_are_no_fault(backend, network):
    assert learner_of(backend, network).update(BATCH).grad_norm > 0


def test_extra_state_trains_as_a_tensor_and_is_otherwise_refused_by_name():
    class Extra(torch_with(lambda: torch.eye(2))):
        state = torch.ones(1)

        def get_extra_state(self):
            return self.state

        def set_extra_state(self, state):
            self.state = state

    assert learner_of("torch", Extra).update(BATCH).grad_norm > 0
    Extra.state = {"version": 1}
    with pytest.raises(MarlError, match="a dict as '_extra_state'"):
        learner_of("torch", Extra)


def test_keras_regularizers_and_constraints_are_applied():
    def updated(**dense):
        network = keras_with(lambda: tf.eye(2), kernel_initializer="ones", **dense)
        update = (learner := learner_of("tensorflow", network)).update(BATCH, learning_rate=2)
        return update.loss, next(iter(learner.network.get_weights().values()))

    loss, kernel = updated()
    assert kernel.min() == pytest.approx(1 - 2, abs=1e-4)
    assert updated(kernel_regularizer=keras.regularizers.L2(100))[0] == pytest.approx(loss + 600)
    assert updated(kernel_constraint=keras.constraints.NonNeg())[1] == pytest.approx(kernel.clip(0))


ENCODER = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.5)).requires_grad_(False)


@pytest.mark.parametrize("make", [lambda: ENCODER, lambda: nn.BatchNorm1d(2).eval()])
def test_what_is_frozen_stays_frozen(train, make):
    modes = set()

    def apply(part, x):
        modes.update(layer.training for layer in part.modules())
        return part(x)

    weights = weights_of(train(toy("Toy", steps=400), network=torch_with(make, apply)))
    assert modes == {False}
    assert not any(x.any() for name, x in weights.items() if name.endswith("running_mean"))
    assert weights["agent/weight"].any()


def test_a_dropout_that_copies_share_is_on_only_in_learning(train):
    shared, modes = nn.Dropout(0.5), set()

    def apply(part, x):
        modes.add((part.training, torch.is_grad_enabled()))
        return part(x)

    train(toy("Toy", steps=400), network=torch_with(lambda: shared, apply))
    assert modes == {(True, True), (False, False)}


def torch_dropping(inputs, actions):
    class Net(nn.Sequential):
        def forward(self, rows):
            out = super().forward(rows["observation"])
            return {"logits": out[:, 1:], "values": out[:, :1]}

    return Net(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, actions + 1))


def keras_dropping(inputs, actions):
    rows = {name: keras.Input(shape, name=name) for name, shape in inputs.items()}
    hidden = keras.layers.BatchNormalization()(keras.layers.Dense(8)(rows["observation"]))
    out = keras.layers.Dense(actions + 1)(keras.layers.Dropout(0.5)(hidden))
    return keras.Model(rows, {"logits": out[:, 1:], "values": out[:, :1]})


def test_under_ppo_the_ratio_of_an_unchanged_policy_is_one(train, backend_name):
    still = ("learner.learning_rate=1e-12", "options.normalise_observations=false")
    config = ppo("Toy", *still, "options.clip=1e-4", backend=backend_name, steps=300)
    run = train(config, network=torch_dropping if backend_name == "torch" else keras_dropping)
    assert {line["clipped/agent"] for line in read_metrics(run)} == {0}
