"""The two backends can agree and both be wrong, so these answers come from the equations."""

import math

import numpy as np
import pytest

from marl.core.models import ModelSpec
from marl.core.specs import NetworkSpec, OptimizerSpec
from tests.parity.cases import Case, built_in_loss, first_gradient, run_updates, sparse


def bare(width, actions, **parts):
    inputs, outputs = {"observation": (width,)}, {"values": actions}
    return NetworkSpec(inputs=inputs, actions=actions, outputs=outputs, **parts)


def table(backend, q, logits=None, *, limit=None, **loss):
    """A learner whose outputs are its biases."""
    spec = bare(1, len(q), actor_outputs={} if logits is None else {"logits": len(q)})
    weights = {name: np.zeros(shape, np.float32) for name, shape in spec.shapes.items()}
    weights["values/bias"][:] = q
    if logits is not None:
        weights["logits/bias"][:] = logits
    loss = built_in_loss(backend.name, "mfq" if logits is None else "mfac", **loss)
    return backend.learner(ModelSpec(spec), weights, loss, OptimizerSpec(max_grad_norm=limit))


def row(legal=None, legal_now=None, *, reward=0.0, discount=0.95, temperature=1.0, weight=1.0):
    """One transition with action 0."""
    now, after = (
        {"observation": np.zeros((1, 1))}
        | ({} if mask is None else {"legal": np.array([mask], bool)})
        for mask in (legal_now, legal)
    )
    columns = {"action": 0, "reward": reward, "discount": discount, "weight": weight}
    arrays = {name: np.array([value]) for name, value in columns.items()}
    return {"now": now, "next": after, "temperature": temperature, **arrays}


def target_of(learner, batch):
    """With Q(s, 0) = 0 the error is minus the target. A rate of 0 leaves it so."""
    return -learner.update(batch, 0.0).errors[0]


@pytest.mark.parametrize(("target", "expected"), [("boltzmann", 0.6945), ("greedy", 0.95)])
def test_target(backend, target, expected):
    assert target_of(table(backend, [0, 1], target=target), row()) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(("target", "expected"), [("boltzmann", 0.6945), ("greedy", 0.95)])
def test_the_next_mask_keeps_the_best_action_out(backend, target, expected):
    learner = table(backend, [0, 1, 99], target=target)
    assert target_of(learner, row([1, 1, 0], [1, 0, 1])) == pytest.approx(expected, 1e-4)


def test_the_online_network_picks_and_the_target_network_values(backend):
    learner = table(backend, [0, 5, 7], target="greedy")
    learner.network.set_weights(
        learner.network.get_weights() | {"values/bias": np.array([0, 2, 1])}
    )
    assert target_of(learner, row(discount=1.0)) == 5


@pytest.mark.parametrize("target", ["boltzmann", "greedy"])
@pytest.mark.parametrize("logits", [None, [0, 0]])
def test_an_empty_mask_is_harmless_on_a_terminal_row(backend, target, logits):
    learner = table(backend, [0, 1], logits, target=target)
    assert target_of(learner, row([0, 0], reward=2.0, discount=0.0)) == 2
    assert all(np.isfinite(part).all() for part in first_gradient(learner).values())


def test_a_huge_q_at_a_tiny_temperature(backend):
    assert target_of(table(backend, [0, 1e4]), row(temperature=1e-3)) == pytest.approx(9500)


@pytest.mark.parametrize(("delta", "loss", "slope"), [(None, 9, -6), (2.0, 4, -2), (4.0, 4.5, -3)])
def test_squared_and_huber_loss(backend, delta, loss, slope):
    learner = table(backend, [0, 0], huber_delta=delta)
    assert learner.update(row(reward=3.0, weight=0.25), 0.0).loss == pytest.approx(loss)
    assert first_gradient(learner)["values/bias"] == pytest.approx([slope, 0])


def test_a_batch_of_no_weight_changes_nothing(backend):
    learner = table(backend, [0, 1])
    assert learner.update(row(weight=0.0), 0.1).loss == 0
    assert learner.network.get_weights()["values/bias"].tolist() == [0, 1]


def test_clipping(backend):
    learner = table(backend, [0, 0], limit=1.5)
    assert learner.update(row(reward=3.0), 0.0).grad_norm == pytest.approx(6)
    assert first_gradient(learner)["values/bias"] == pytest.approx([-1.5, 0])


def test_a_gradient_the_size_of_epsilon_takes_half_a_step(backend):
    learner = table(backend, [0, 0])
    learner.update(row(reward=0.5e-8), 0.1)
    assert learner.network.get_weights()["values/bias"] == pytest.approx([0.05, 0], rel=1e-4)


def test_polyak_and_copy(backend):
    learner = table(backend, [0, 4])
    learner.network.set_weights(learner.network.get_weights() | {"values/bias": np.array([0, 8])})
    for tau, expected in ((0.25, 5), (1.0, 8)):
        learner.sync_target(tau)
        assert learner.get_state()["target"]["values/bias"].tolist() == [0, expected]


def test_actor_critic(backend):
    # The policy is (1/4, 3/4) over the legal actions, so the expected Q is 3.
    learner = table(backend, [0, 4, 99], [0, math.log(3), 50])
    update = learner.update(row([1, 1, 0], [1, 1, 0], discount=0.5, temperature=2.0), 0.0)
    entropy = math.log(4) - 0.75 * math.log(3)
    assert update.errors == pytest.approx([-1.5])
    assert update.loss == pytest.approx(1.5**2 - 3 - 2 * entropy)
    push = 3 / 16 * (4 - 2 * math.log(3))
    gradient = first_gradient(learner)
    assert gradient["logits/bias"] == pytest.approx([push, -push, 0], rel=1e-5)
    assert gradient["values/bias"] == pytest.approx([-3, 0, 0])


def test_sparse_product(backend):
    spec = bare(3, 1)
    weights = {"values/kernel": np.array([[1], [10], [100]]), "values/bias": np.array([0.5])}
    view = sparse(np.float32([[0, 2, 3], [0, 0, 0], [4, 0, 0]]))
    values = backend.network(spec, weights).predict({"observation": view})["values"]
    assert values[:, 0].tolist() == [320.5, 0.5, 4.5]


def test_gru(backend):
    # Both gates are 1/2 and the candidate is tanh(x), so each step goes half way to it.
    spec = bare(1, 1, gru_units=1)
    weights = {name: np.zeros(shape) for name, shape in spec.shapes.items()}
    weights["gru_input/kernel"][0, 2] = 1
    inputs = {
        "observation": np.arctanh([[[0.9], [0.4], [0.8]]]),
        "present": np.array([[False, True, True]]),
        "state": np.array([[0.2]]),
    }
    assert backend.network(spec, weights).predict(inputs)["state"][0] == pytest.approx([0.55])


def test_annealed_values_take_effect(backend):
    learner = table(backend, [0, 1])
    assert target_of(learner, row(temperature=1.0)) == pytest.approx(0.6945, 1e-4)
    assert target_of(learner, row(temperature=1e-3)) == pytest.approx(0.95)
    learner.update(row(), 0.5)
    assert learner.network.get_weights()["values/bias"][0] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("encoder", ["mlp", "sparse"])
def test_tensorflow_traces_once_as_sizes_and_values_change(backends, monkeypatch, encoder):
    from marl.tensorflow import mfq, networks

    traces = []

    def counted(function):
        return lambda *given, **more: traces.append(function.__name__) or function(*given, **more)

    monkeypatch.setattr(mfq, "q_loss", counted(mfq.q_loss))
    monkeypatch.setattr(networks, "forward", counted(networks.forward))
    case = Case(encoder=encoder)
    learner = case.learner(backends[1])
    run_updates(case, learner, 8)
    for living in (9, 5, 1):
        learner.network.predict(case.inputs(np.random.default_rng(0), living))
    assert traces == ["q_loss", "forward", "forward", "forward"]
