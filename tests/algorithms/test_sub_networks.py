"""Networks beside the policy: their own rates and clips, frozen calls, modules, and decay."""

import numpy as np
import pytest

import marl
from marl.algorithms import SubNetwork
from marl.errors import MarlError
from tests.parity.cases import first_gradient

ROWS = {"now": {"observation": np.ones((1, 1))}}


def scale(backend):
    return lambda weights, inputs: inputs["x"] * weights["scale"]


def torch_module():
    import torch

    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.zeros(1))

        def forward(self, inputs):
            return inputs["x"] * self.scale

    return Scale()


def keras_module():
    import keras

    x = keras.Input((1,), name="x")
    return keras.Model({"x": x}, keras.layers.Dense(1, use_bias=False)(x))


def learner_with(backend, frozen=False, name="gain", settings=None, **sub):
    """Its loss is the sub-network's weight, 3, times the policy's output, (1 × 1) + 1."""

    class Own(marl.Algorithm):
        uses_mean_field = False

        def sub_networks(self, inputs):
            own = sub if "module" in sub else {"function": scale, "weights": {"scale": (1,)}} | sub
            return {"gain": SubNetwork(inputs={"x": (1,)}, outputs={"values": 1}, **own)}

        def loss(self, backend, settings):
            def loss(online, target, batch):
                x = online(batch["now"])["values"]
                value = online.sub(name, {"x": x}, frozen=frozen)["values"][:, 0]
                return value, value

            return loss

    bare = {"view_layers": [1], "head_layers": [], "max_grad_norm": None} | (settings or {})
    learner = marl.make_learner({"observation": (1,)}, 1, backend=backend, algorithm=Own, **bare)
    weights = learner.network.get_weights().items()
    values = {"view0/kernel": 1, "view0/bias": 0, "values/kernel": 1, "values/bias": 1}
    learner.network.set_weights({name: 0 * x + values.get(name, 3) for name, x in weights})
    return learner


def policy_and_sub(arrays):
    (sub,) = (x.item() for name, x in arrays.items() if name.startswith("sub/"))
    return arrays["values/bias"].item(), sub


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("kind", ["function", "module"])
def test_a_frozen_call_passes_the_gradient_on_and_keeps_none(backend_name, kind, frozen):
    module = {"torch": torch_module, "tensorflow": keras_module}
    sub = {"module": lambda backend: module[backend]()} if kind == "module" else {}
    learner = learner_with(backend_name, frozen, **sub)
    assert learner.update(ROWS).loss == 6
    assert policy_and_sub(first_gradient(learner)) == pytest.approx((3, 0 if frozen else 2))


def test_each_network_has_its_own_rate_and_clip(backend_name):
    learner = learner_with(backend_name, rate=4.0, max_grad_norm=0.5)
    assert learner.update(ROWS, learning_rate=0.1).grad_norm == pytest.approx(np.sqrt(4 * 9 + 4))
    assert policy_and_sub(first_gradient(learner)) == pytest.approx((3, 0.5))
    assert policy_and_sub(learner.network.get_weights()) == pytest.approx((0.9, 2.6), 1e-5)


def test_weight_decay_shrinks_kernels_and_spares_biases(backend_name):
    learner = learner_with(backend_name, settings={"weight_decay": 2.0})
    learner.update(ROWS, learning_rate=0.1)
    weights = learner.network.get_weights()
    assert weights["values/kernel"].item() == pytest.approx(0.8 - 0.1)
    assert policy_and_sub(weights) == pytest.approx((0.9, 2.9))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "gains"}, "no sub-network 'gains'.*gain"),
        ({"rate": -1}, "`rate` from 0 up"),
        ({"module": torch_module, "function": scale}, "not both"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(MarlError, match=message):
        learner_with("torch", **settings).update(ROWS)


def test_a_function_whose_output_broadcasts_is_refused(backend_name):
    def square(weights, inputs):
        return inputs["x"][:, 0] + inputs["x"] * weights["scale"]

    with pytest.raises(MarlError, match=r"'values' of shape \(rows, 1\).*gave shape \(2, 2\)"):
        learner_with(backend_name, function=lambda backend: square)
