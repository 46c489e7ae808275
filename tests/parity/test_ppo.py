"""PPO's loss, on both backends and by hand."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import marl
from marl.algorithms import MeanFieldPPO
from marl.core.backends import BACKENDS, backend_function
from marl.testing import assert_parity

SPACES = [Discrete(3), MultiDiscrete([2, 3]), Box(-2, 2, (2,))]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_the_backends_agree(space):
    losses = (partial(backend_function(name, "ppo:ppo_loss"), clip=0.5) for name in BACKENDS)
    assert_parity(*losses, actions=space, algorithm=MeanFieldPPO(normalise_observations=True))


def learner_with_biases(backend, space, **biases):
    learner = marl.make_learner({"observation": (1,)}, space, backend=backend, algorithm="ippo")
    weights = {name: 0 * array for name, array in learner.network.get_weights().items()}
    learner.network.set_weights(weights | {n.replace("__", "/"): x for n, x in biases.items()})
    return learner


def test_a_choice_by_hand(backend_name):
    # The policy is [1/4, 3/4, illegal], and the value 1.
    biases = {"logits__bias": [0, np.log(3), 99], "values__bias": [1]}
    learner = learner_with_biases(backend_name, 3, **biases)
    now = {"observation": np.zeros((3, 1)), "legal": [[1, 1, 0]] * 3}
    batch = {"now": now, "action": [1, 0, 1], "advantage": [2, 1, -1], "return": [3, 1, 1]}
    update = learner.update(batch | {"log_probability": np.log([0.5, 0.5, 0.5])})
    entropy = np.log(4) / 4 + 0.75 * np.log(4 / 3)
    # The ratios are 1.5, 0.5 and 1.5. Clipping counts only where it lowers the gain: the first.
    gains = 1.2 * 2 + 0.5 * 1 + 1.5 * -1
    assert update.loss == pytest.approx((0.5 * 4 - gains) / 3 - 0.01 * entropy, abs=1e-6)
    assert update.errors.tolist() == [-2, 0, 0]
    assert update.metrics == pytest.approx({"entropy": entropy, "clipped": 1})


def test_a_real_action_by_hand(backend_name):
    biases = {"means__bias": [0.5], "shared__log_deviation": [np.log(2)]}
    learner = learner_with_biases(backend_name, Box(-1, 1, (1,)), **biases)
    density = np.exp(-0.5) / (2 * np.sqrt(2 * np.pi))  # one deviation from the mean
    batch = {"now": {"observation": [[0]]}, "action": [[2.5]], "advantage": [1], "return": [0]}
    update = learner.update(batch | {"log_probability": [np.log(density / 1.1)]})
    assert update.loss == pytest.approx(-1.1 - 0.01 * np.log(2 * np.sqrt(2 * np.pi * np.e)))
