"""The attention over sets: by hand, and beside a float64 reference that loops over entities."""

import numpy as np
import pytest

import marl
from marl.agents import layers
from marl.core.entities import DISTANCE_FLOOR, GAIN
from marl.core.specs import NetworkSpec
from marl.testing import assert_parity

INPUTS = {"observation": (2,), "things": (4, 3), "things_present": (4,)}


def spec_of(inputs=INPUTS, units=3, heads=2, **more):
    sizes = {"entity_units": units, "entity_heads": heads, "sets": ("things",)}
    return NetworkSpec(inputs=inputs, actions=1, outputs={"values": 2}, **sizes, **more)


def pooled(weights, own, entities):
    w = {name.removeprefix("sets/things/"): x.astype(float) for name, x in weights.items()}
    metrics = np.exp(GAIN * w["metrics"].reshape(-1, 2))
    width, heads = w["direct"].shape
    odds, values = [np.ones(heads)], [np.eye(2 * width - 1)[-1]]  # of none
    for entity in entities:
        x = entity + own @ w["shift"].reshape(len(own), -1)
        distances = np.sqrt(x**2 @ (metrics / metrics.sum(0)) + DISTANCE_FLOOR)
        z = np.append(x, np.log(distances))
        hidden = np.maximum(z @ w["hidden"] + own @ w["context/kernel"] + w["context/bias"], 0)
        odds.append(
            np.exp(GAIN * (z @ w["direct"] + hidden @ w["scores/kernel"] + w["scores/bias"]))
        )
        values.append(np.concatenate([z, x / distances[0], [0]]))
    return np.append(own, (odds / np.sum(odds, 0)).T @ values)


def random_case(spec, rows):
    rng = np.random.default_rng(0)
    weights = {n: np.float32(rng.normal(0, 0.3, shape)) for n, shape in spec.shapes.items()}
    inputs = {n: np.float32(rng.normal(size=(rows, *shape))) for n, shape in spec.inputs.items()}
    for name in spec.masks:
        inputs[name] = np.float32(inputs[name] > -0.3)
        inputs[name][0] = 0
    return weights, inputs


def test_by_hand(backend):
    spec = spec_of({"observation": (1,), "things": (3, 1), "things_present": (3,)}, 1, 1)
    weights = {name: np.zeros(shape, np.float32) for name, shape in spec.shapes.items()}
    weights["sets/things/shift"][0] = -1
    weights["sets/things/direct"][0] = np.log(2) / GAIN
    weights["values/kernel"][[1, 5], [0, 1]] = 1  # the weighted sum of x', and the weight of none
    inputs = {"observation": [[5]], "things": [[[6], [7], [99]]], "things_present": [[1, 1, 0]]}
    inputs = {name: np.float32(x) for name, x in inputs.items()}
    # The present entities lie 1 and 2 from the agent, so their odds are 2 and 4, beside none's 1.
    expected = [[(2 * 1 + 4 * 2) / 7, 1 / 7]]
    for found in (
        backend.network(spec, weights).predict(inputs),
        layers.predict(spec, weights, inputs),
    ):
        np.testing.assert_allclose(found["values"], expected, rtol=1e-5)


def test_all_three_versions_match_the_reference(backend):
    weights, inputs = random_case(spec := spec_of(), rows=7)
    each = zip(*inputs.values(), strict=True)
    codes = np.array([pooled(weights, own, things[mask > 0]) for own, things, mask in each])
    expected = codes @ weights["values/kernel"] + weights["values/bias"]
    for found in (
        backend.network(spec, weights).predict(inputs),
        layers.predict(spec, weights, inputs),
    ):
        np.testing.assert_allclose(found["values"], expected, atol=1e-5)


def test_a_team_is_pooled_over_its_living_agents(backend):
    shapes = {name: (5, *shape) for name, shape in INPUTS.items()} | {"alive": (5,)}
    weights, inputs = random_case(spec := spec_of(shapes, pools_team=True), rows=4)
    expected = []
    for *team, alive in zip(*inputs.values(), strict=True):
        living = zip(*(x[alive > 0] for x in team), strict=True)
        codes = [pooled(weights, own, things[mask > 0]).clip(min=0) for own, things, mask in living]
        code = (
            np.append(np.mean(codes, 0), np.max(codes, 0))
            if codes
            else 0 * weights["values/kernel"][:, 0]
        )
        expected.append(code @ weights["values/kernel"] + weights["values/bias"])
    found = backend.network(spec, weights).predict(inputs)
    np.testing.assert_allclose(found["values"], expected, atol=1e-5)


@pytest.mark.parametrize("encoder", ["entities", "entities_gru"])
@pytest.mark.parametrize(
    ("algorithm", "loss", "more"), [("iql", "q_loss", {}), ("mappo", "mappo_loss", {"alive": (3,)})]
)
def test_gradients_agree(backends, encoder, algorithm, loss, more):
    losses = (getattr(module, loss) for module in (marl.torch, marl.tensorflow))
    assert_parity(*losses, inputs=INPUTS | more, algorithm=algorithm, encoder=encoder)
