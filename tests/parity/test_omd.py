"""Munchausen's loss, on both backends and by hand."""

from functools import partial

import numpy as np
import pytest

import marl
from marl.algorithms import backend_module
from marl.core.backends import BACKENDS
from marl.testing import assert_parity


def test_the_backends_agree():
    options = {"temperature": 2.0, "alpha": 0.9, "log_clip": 1.1}
    losses = (partial(backend_module(name).munchausen_loss, **options) for name in BACKENDS)
    assert_parity(*losses, algorithm="omd")


def learner_of_biases(backend, logits, **options):
    inputs = {"observation": (1,)}
    learner = marl.make_learner(inputs, 3, backend=backend, algorithm="omd", options=options)
    weights = {name: 0 * array for name, array in learner.network.get_weights().items()}
    learner.network.set_weights(weights | {"logits/bias": logits, "values/bias": [1]})
    return learner


def test_the_loss_by_hand(backend_name):
    # The policy is [1/4, 3/4, illegal], and the value 1.
    learner = learner_of_biases(
        backend_name, [0, np.log(3), 99], temperature=2, alpha=0.5, log_clip=3
    )
    now = {"observation": np.zeros((2, 1)), "legal": [[1, 1, 0]] * 2}
    batch = {"now": now, "action": [0, 1], "advantage": [1, -4], "return": [3, 1]}
    update = learner.update(batch | {"log_probability": [-1, -7]})
    # The targets are -1/2 + 1/2, and with the log cut at -3, -3/2 - 4/2.
    gaps = np.log(1 / 4) ** 2 + (np.log(3 / 4) + 3.5) ** 2
    assert update.loss == pytest.approx((gaps + 0.5 * 4) / 2, abs=1e-5)
    assert update.errors.tolist() == [-2, 0]


def test_fitting_it_is_a_step_of_mirror_descent(backend_name):
    before, q = np.array([0.5, 0.3, 0.2]), np.array([0.0, 0.2, 0.6])
    learner = learner_of_biases(backend_name, np.log(before), temperature=2, alpha=1)
    now = {"observation": np.zeros((3, 1))}
    batch = {"now": now, "action": [0, 1, 2], "advantage": q - before @ q, "return": [1] * 3}
    for rate in np.linspace(0.02, 0, 100):
        learner.update(batch | {"log_probability": np.log(before), "weight": before}, rate)
    after, expected = np.exp(learner.network.predict(now)["logits"][0]), before * np.exp(q / 2)
    assert after / after.sum() == pytest.approx(expected / expected.sum(), abs=2e-3)
