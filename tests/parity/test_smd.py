"""Structural mirror descent, on both backends and by hand."""

import numpy as np
import pytest

import marl
from marl.algorithms import Expectations, backend_module
from marl.core.backends import BACKENDS
from marl.testing import assert_parity
from tests.games.modelled import Weather, solved
from tests.helpers import assert_same_weights, weights_of


def test_the_backends_agree():
    assert_parity(*(backend_module(name).imitation_loss for name in BACKENDS), algorithm="smd")


def test_the_loss_by_hand(backend_name):
    learner = marl.make_learner({"observation": (1,)}, 3, backend=backend_name, algorithm="smd")
    weights = {name: 0 * array for name, array in learner.network.get_weights().items()}
    learner.network.set_weights(weights | {"logits/bias": [0, np.log(3), 99]})  # 1/4, 3/4, illegal
    now = {"observation": np.zeros((1, 1)), "legal": [[1, 1, 0]]}
    update = learner.update({"now": now, "policy": np.float32([[0.5, 0.5, 0]])})
    assert update.loss == pytest.approx(-np.log(3 / 16) / 2, abs=1e-6)
    assert update.grad_norm == pytest.approx(np.hypot(0.25, 0.25), abs=1e-6)


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_a_step_by_hand(tmp_path):
    seen = []

    class Watched(marl.algorithms.StructuralMirrorDescent.experience):
        def add_expectations(self, expectations: Expectations):
            super().add_expectations(expectations)
            seen.append(expectations)

        def batches(self, steps):
            seen.extend(batches := list(super().batches(steps)))
            return iter(batches)

    class Choice(marl.CommonNoiseGame):
        """Action 1 pays 4 if the noise turns to 1, which has a probability of 1/4."""

        places, actions, horizon, noises = 2, 2, 2, 2

        def start(self, noise):
            return [1, 0]

        def noise_moves(self, time):
            return [[0.75, 0.25], [0, 1]]

        def moves(self, time, crowd, noise):
            return np.tile(np.eye(2), (2, 1, 1))

        def legal(self, time, noise):
            return [[True, time == 0], [True, False]]

        def rewards(self, time, crowd, noise):
            return np.array([[0], [4 * noise]])

    class Watching(marl.algorithms.StructuralMirrorDescent):
        experience = Watched

    config = marl.load_config("steps=1", "options.step_size=1", "options.first_temperature=1")
    marl.solve(config, tmp_path, Choice, algorithm=Watching, progress=False)
    expectations, (batch, rows) = seen[:2]
    assert expectations.q[0].tolist() == [0, 1]
    # Advantages of ±1/2 are the unit, so the log-odds grow by 2, and the temperature halves them.
    before, after = (np.log(x[0, 1] / x[0, 0]) for x in (expectations.policy, batch["policy"]))
    assert not rows.any()
    assert after == pytest.approx((before + 2) / 2, abs=1e-6)


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_solving_agrees(tmp_path):
    brief = "steps=3", "options.updates=2", "learner.adam_epsilon=1e-4"
    runs = (solved(Weather, tmp_path, *brief, f"backend={name}") for name in BACKENDS)
    (first, solution), (second, _) = runs
    assert solution["exploitability"] < solution["uniform"]
    assert_same_weights(weights_of(first), weights_of(second), 1e-5)


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_a_step_starts_from_the_trained_policy_and_not_the_lookahead(tmp_path):
    def second_iteration(lookahead):
        seen = []

        class Watched(marl.algorithms.StructuralMirrorDescent.experience):
            def add_expectations(self, expectations):
                super().add_expectations(expectations)
                seen.append(expectations)

        class Watching(marl.algorithms.StructuralMirrorDescent):
            experience = Watched

        config = marl.load_config("steps=2", f"options.lookahead={lookahead}")
        marl.solve(config, tmp_path / str(lookahead), Weather, algorithm=Watching, progress=False)
        return seen[1]

    # The first four rows are at time 0, where no policy has yet moved the crowd.
    near, far = map(second_iteration, (0, 5))
    np.testing.assert_array_equal(near.policy[:4], far.policy[:4])
    assert np.abs(near.q[:4] - far.q[:4]).max() > 1e-4
