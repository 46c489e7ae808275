"""torch, TensorFlow and numpy agree, from the same weights and batches."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import assert_same_weights, toy, weights_of
from tests.parity import reference
from tests.parity.cases import Case, first_gradient, run_updates

TARGETS, BOTH = ("boltzmann", "greedy"), (False, True)
# Eight cases, in which each pair of these five choices meets in all four ways.
GRID = [
    Case(TARGETS[a], ("team", "id")[b], bool(a ^ b), ("mlp", "conv")[c], bool(a ^ c))
    for a, b, c in product((0, 1), repeat=3)
]
EXTRAS = [
    Case("greedy", encoder="sparse"),
    Case("boltzmann", encoder="gru"),
    Case("greedy", loss="mfac", masks=True),
    Case("boltzmann", loss="mfac", masks=False),
    *(Case(loss=loss, mean_field=False) for loss in ("mfq", "mfac")),
    Case(loss="mfac", encoder="gru", sharing="id"),
    Case(loss="mfac", encoder="sparse"),
    Case(huber=0.5),
    *(Case(scale=scale, clipping=True) for scale in (1e-4, 1e-6, 1e-7)),
    Case(scale=1e-7, clipping=False),
]


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", GRID + EXTRAS, ids=str)
def test_one_update_and_then_a_hundred(backends, case):
    learners = [case.learner(backend) for backend in backends]
    batch = case.batch(np.random.default_rng(0))
    gradients = [check_against_numpy(case, learner, batch) for learner in learners]
    assert_same_weights(*gradients, tolerance=1e-5 * case.scale)

    before = learners[0].network.get_weights()
    for learner in learners:
        run_updates(case, learner, 100)
    first, second = (learner.get_state() for learner in learners)
    # Gradients clipped to near Adam's epsilon move weights less, so they must agree closer.
    tolerance, least = (1e-5, 1e-4) if case.clipping and case.scale <= 1e-6 else (1e-4, 1e-3)
    assert_same_weights(first["online"], second["online"], tolerance)
    assert_same_weights(first["target"], second["target"], tolerance)
    assert max(np.abs(first["online"][name] - before[name]).max() for name in before) > least


def check_against_numpy(case, learner, batch):
    """Q-values, targets, loss and gradient of one update. Returns the gradient."""
    spec, state = case.spec, learner.get_state()
    online = state["online"]
    q, _ = reference.forward(spec, online, batch["now"])
    y = reference.targets(spec, case, online, state["target"], batch)

    predicted = learner.network.predict(batch["now"])["values"]
    update = learner.update(batch, 1e-3)
    close(predicted, q)
    close(predicted[np.arange(len(q)), batch["action"]] - update.errors, y)
    close(update.loss, reference.mean_loss(spec, case, online, batch, y, q))

    gradient = first_gradient(learner)
    norm = np.sqrt(sum((part.astype(float) ** 2).sum() for part in gradient.values()))
    close(norm, 0.05 * case.scale if case.clipping else update.grad_norm, 1e-5 * case.scale)
    for name, part in gradient.items():
        direction = np.random.default_rng(0).normal(size=part.shape) / np.sqrt(part.size)
        up, down = (
            reference.mean_loss(spec, case, online | {name: online[name] + step}, batch, y, q)
            for step in (1e-7 * direction, -1e-7 * direction)
        )
        close((part * direction).sum() * update.grad_norm / norm, (up - down) / 2e-7)
    return gradient


@pytest.mark.parametrize("encoder", ["mlp", "conv", "sparse", "gru"])
def test_eager_and_compiled_tensorflow_agree(backends, encoder):
    case = replace(Case(), encoder=encoder)
    compiled, eager = case.learner(backends[1]), case.learner(backends[1])
    expected = run_updates(case, compiled, 6)
    tf.config.run_functions_eagerly(True)
    try:
        actual = run_updates(case, eager, 6)
    finally:
        tf.config.run_functions_eagerly(False)
    close([update.loss for update in actual], [update.loss for update in expected])
    assert_same_weights(eager.network.get_weights(), compiled.network.get_weights(), 1e-5)


@pytest.mark.parametrize("sharing", ["sharing=team", "agent_id=true", "sharing=none"])
def test_whole_runs_agree(train, sharing):
    # With epsilon at 1 the games do not depend on the last bits of a Q-value.
    overrides = (
        f"network.{sharing}",
        "exploration.epsilon=1",
        "replay.prioritized=true",
        "steps=700",
    )
    overrides += ("env.workers=2",) * (sharing == "sharing=team")
    runs = [train(toy("Rich", *overrides, backend=name)) for name in ("torch", "tensorflow")]
    assert_same_weights(*map(weights_of, runs), tolerance=1e-4)
