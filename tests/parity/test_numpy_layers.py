"""The built-in layers in numpy, with which small teams act, match both backends'."""

from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import marl
from marl.agents import layers
from marl.core.specs import NetworkSpec
from tests.helpers import assert_same_weights, ppo, toy, weights_of
from tests.parity.cases import ACTIONS, VIEW, Case

GAUSSIAN = {"actor_outputs": {"means": 2}, "shared_outputs": {"log_deviation": 2}}
VARIANTS = {
    "plain": {},
    "tanh": {"activation": "tanh", "actor_outputs": {"logits": ACTIONS}},
    "gaussian": GAUSSIAN | {"actor_sees_mean": True},
    "normalised": {"normalised": ("observation", "mean_action", "values")},
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("case", [Case(), Case(encoder="gru", sharing="id")], ids=str)
def test_they_follow_a_networks_weights(backend, case, variant):
    spec, rng = replace(case.spec, **VARIANTS[variant]), np.random.default_rng(0)
    network, inputs = backend.network(spec, rng), case.inputs(rng, 9)
    # Beyond the clipping of a standardised input. At 50, the Gaussian's means would be so large
    # that float32's rounding exceeds the tolerance.
    inputs["observation"][0] *= 20 if variant == "gaussian" else 50
    inputs["observation"] = inputs["observation"].reshape(*inputs["observation"].shape[:-1], *VIEW)
    for _ in range(2):
        found = layers.predict(spec, network.host_weights, inputs)
        assert {output.dtype.name for output in found.values()} == {"float32"}
        assert_same_weights(found, network.predict(inputs), tolerance=1e-5)
        network.set_weights({n: rng.normal(0, 0.2, shape) for n, shape in spec.shapes.items()})


def test_by_hand():
    shapes = {"inputs": {"observation": (2,)}, "outputs": {"values": 1}, "view_layers": (2,)}
    spec = NetworkSpec(actions=1, normalised=("observation", "values"), **shapes)
    weights = {
        "statistics/observation/mean": [1, 1],
        "statistics/observation/log_deviation": np.log([2, 0.5]),
        "view0/kernel": [[1, -1], [1, 0]],
        "view0/bias": [0, 0.5],
        "values/kernel": [[3], [100]],
        "values/bias": [-1],
        "statistics/values/mean": [10],
        "statistics/values/log_deviation": np.log([2]),
    }
    weights = {name: np.float32(array) for name, array in weights.items()}
    # Standardised, it is (1, 2). The layer gives (3, 0), the output 8, and 10 + 2 × 8 is 26.
    found = layers.predict(spec, weights, {"observation": [[3, 2]]})
    assert found["values"].item() == pytest.approx(26)


@pytest.mark.parametrize("config", [toy("Mortal", "network.sharing=none"), ppo("Rich")])
def test_a_run_learns_what_it_would_if_its_backend_acted(train, backend_name, monkeypatch, config):
    config, calls, predict = marl.load_config(config, backend=backend_name), [], layers.predict
    monkeypatch.setattr(layers, "predict", lambda *given: calls.append(1) or predict(*given))
    in_numpy, count = weights_of(train(config)), len(calls)
    monkeypatch.setattr(layers, "MOST_WORK", 0)
    assert_same_weights(in_numpy, weights_of(train(config)), tolerance=1e-4)
    assert 0 < count == len(calls)


def test_numpys_threads_are_left_as_they_were():
    spec, rng = Case().spec, np.random.default_rng(0)
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        layers.predict(spec, spec.initial_weights(rng), Case().inputs(rng, 2000))
        assert threadpool_info() == before
