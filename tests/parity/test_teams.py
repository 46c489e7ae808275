"""The losses of MAPPO, VDN, QMIX and SAC, on both backends and by hand."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete

import marl
from examples.custom_mixer import BentSum
from marl.algorithms import MAPPO, QMIX, VDN, MeanFieldSAC
from marl.config.schema import LearnerConfig
from marl.core.backends import BACKENDS
from marl.testing import assert_parity
from tests.parity.cases import first_gradient

LAYERS = ("view_layers", "feature_layers", "mean_layers", "head_layers")


@pytest.mark.parametrize(
    ("algorithm", "learner", "settings"),
    [
        (VDN(), {"target": "boltzmann", "loss": "huber"}, {}),
        (QMIX(mixer_units=4), {"target": "greedy"}, {"encoder": "gru", "gru_units": 4}),
        (BentSum(), {"target": "greedy"}, {}),
        (MAPPO(), {}, {"actions": MultiDiscrete([2, 3])}),
        (MAPPO(), {}, {"actions": Box(-2, 2, (2,))}),
        (MeanFieldSAC(), {}, {"actions": Box(-2, 2, (3,))}),
    ],
    ids=["vdn", "qmix", "own mixer", "mappo", "mappo on a Box", "mfsac"],
)
def test_the_backends_agree(algorithm, learner, settings):
    losses = (algorithm.loss(backend, LearnerConfig(**learner)) for backend in BACKENDS)
    layers = {name: [6] for name in LAYERS}
    assert_parity(*losses, algorithm=algorithm, **layers, **settings)


def linear(backend, algorithm, inputs, actions, weights, **settings):
    """A learner whose hidden layer passes its inputs on. Other weights are as given, or 0."""
    settings |= {"view_layers": [4], "head_layers": [], "max_grad_norm": None}
    learner = marl.make_learner(inputs, actions, backend=backend, algorithm=algorithm, **settings)
    own = {
        name: np.eye(*x.shape) if name.endswith(("view0/kernel", "features0/kernel")) else 0 * x
        for name, x in learner.network.get_weights().items()
    }
    assert weights.keys() <= own.keys()
    learner.network.set_weights({name: x + weights.get(name, 0) for name, x in own.items()})
    learner.sync_target(1.0)
    return learner


def test_vdn_adds_the_living(backend_name):
    # An agent's Q-values are its observation. The second agent dies, and the third joins.
    inputs = {"observation": (2,), "alive": (3,)}
    learner = linear(
        backend_name, "vdn", inputs, 2, {"values/kernel": np.eye(4, 2)}, target="greedy"
    )
    now = {"observation": [[[1, 2], [3, 5], [99, 99]]], "alive": [[1, 1, 0]]}
    after = {"observation": [[[4, 9], [99, 99], [1, 6]]], "alive": [[1, 0, 1]]}
    after["legal"] = [[[1, 0], [0, 0], [1, 1]]]
    batch = {"now": now, "next": after, "action": [[1, 0, 0]], "reward": [3], "discount": [0.5]}
    update = learner.update(batch)
    assert update.errors.tolist() == [(2 + 3) - (3 + 0.5 * (4 + 6))]
    assert update.loss == 9
    assert first_gradient(learner)["values/bias"] == pytest.approx([-6, -6])


def test_qmix_mixes_with_the_size_of_each_weight(backend_name):
    weights = {
        "values/kernel": np.eye(4, 2),
        "sub/mixer/first1/bias": np.array([-2, 3]),
        "sub/mixer/bias/kernel": -14,
        "sub/mixer/second1/bias": -0.5,
        "sub/mixer/value1/bias": 1,
    }
    inputs = {"observation": (2,), "alive": (2,), "global_state": (1,)}
    learner = linear(backend_name, QMIX(mixer_units=1), inputs, 2, weights, target="greedy")
    now = {"observation": [[[1, 2], [3, 5]]], "alive": [[1, 1]], "global_state": [[1]]}
    after = {"observation": [[[4, 0], [99, 99]]], "alive": [[1, 0]], "global_state": [[0]]}
    batch = {"now": now, "next": after, "action": [[1, 0]], "reward": [1], "discount": [0.5]}
    q = 0.5 * (math.exp(2 * 2 + 3 * 3 - 14) - 1) + 1
    error = q - (1 + 0.5 * (0.5 * 2 * 4 + 1))
    assert learner.update(batch).errors == pytest.approx([error])
    slopes = 2 * error * 0.5 * math.exp(-1) * np.array([3, 2])
    assert first_gradient(learner)["values/bias"] == pytest.approx(slopes, rel=1e-5)


def test_mappo_moves_the_living_by_the_teams_advantage(backend_name):
    # The policy is [1/4, 3/4], and the critic's value is the global state + the living - 1.
    weights = {
        "logits/bias": np.log([1, 3]),
        "sub/critic/values/bias": -1,
        "sub/critic/values/kernel": 1,
    }
    inputs = {"observation": (1,), "alive": (3,), "global_state": (1,)}
    learner = linear(backend_name, "mappo", inputs, 2, weights)
    now = {"observation": np.zeros((1, 3, 1)), "alive": [[1, 1, 0]], "global_state": [[0.5]]}
    batch = {"now": now, "action": [[1, 0, 0]], "advantage": [2], "return": [3.5]}
    update = learner.update(batch | {"log_probability": np.log([[0.5, 0.5, 1e-60]])})
    entropy = np.log(4) / 4 + 0.75 * np.log(4 / 3)
    assert update.errors == pytest.approx([-2])
    assert update.loss == pytest.approx(0.5 * 4 - (1.2 * 2 + 0.5 * 2) / 2 - 0.01 * entropy)


def test_sac_trains_each_network_on_its_own_term(backend_name):
    # The actor is tanh(N(0.5, 2²)), and the critics are 2a + 1 and 2.5.
    weights = {
        "locations/bias": 0.5,
        "log_scales/bias": math.log(2),
        "sub/critic1/features0/bias": np.array([1, 0, 0, 0]),
        "sub/critic1/values/kernel": 2,
        "sub/critic1/values/bias": -1,
        "sub/critic2/values/bias": 2.5,
    }
    algorithm = marl.algorithms.IndependentSAC(first_temperature=0.1, target_entropy=-1)
    learner = linear(backend_name, algorithm, {"observation": (1,)}, Box(-1, 1, (1,)), weights)
    rows = {"observation": [[0]]}
    batch = {"now": rows, "next": rows, "action": [[0.25]], "reward": [1], "discount": [0.5]}
    update = learner.update(batch | {"noise": [[-0.5]], "next_noise": [[1]]})

    def log_density(noise):
        normal = math.exp(-(noise**2) / 2) / (2 * math.sqrt(math.tau))
        return math.log(normal / (1 - math.tanh(0.5 + 2 * noise) ** 2))

    goal = 1 + 0.5 * (2.5 - 0.1 * log_density(1))  # the second critic is the lower there
    action = math.tanh(-0.5)  # and the first one here
    actor = 0.1 * log_density(-0.5) - (2 * action + 1)
    assert update.loss == pytest.approx(((1.5 - goal) ** 2 + (2.5 - goal) ** 2) / 2 + actor, 1e-5)
    expected = {
        "sub/critic1/values/bias": 1.5 - goal,
        "sub/critic2/values/bias": 2.5 - goal,
        "sub/temperature/number": 1 - log_density(-0.5),
        "locations/bias": 0.1 * 2 * action - 2 * (1 - action**2),
    }
    gradient = first_gradient(learner)
    assert {name: gradient[name].item() for name in expected} == pytest.approx(expected, 1e-5)
