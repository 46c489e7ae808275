"""A lookup table as the network: by hand, and trained from samples on both backends."""

import numpy as np
import pytest

import marl
from marl.agents import layers
from marl.core.backends import BACKENDS, backend_module
from marl.core.models import ModelSpec
from marl.core.specs import TABLE_GAIN, NetworkSpec, OptimizerSpec
from tests.games.modelled import Corridor
from tests.helpers import assert_same_run, assert_same_weights, ppo, small_omd, stopped, weights_of

SPEC = NetworkSpec(inputs={"observation": (2,)}, actions=2, outputs={"values": 2}, table=(2, 3))
WEIGHTS = {"table/values": np.arange(12, dtype=np.float32).reshape(6, 2) / TABLE_GAIN}
TABLE = "network.encoder=table"


def test_a_row_for_each_time_and_place(backend):
    inputs = {"observation": np.float32([[1, 0], [0, 2]])}
    for found in (
        backend.network(SPEC, WEIGHTS).predict(inputs),
        layers.predict(SPEC, WEIGHTS, inputs),
    ):
        assert found["values"].tolist() == [[6, 7], [4, 5]]


def test_an_update_moves_only_the_entry_that_was_sampled(backend):
    loss = backend_module(backend.name).q_loss
    learner = backend.learner(ModelSpec(SPEC), WEIGHTS, loss, OptimizerSpec())
    seen, one = {"observation": np.float32([[1, 0]] * 2)}, np.ones(2, np.float32)
    batch = {"now": seen, "next": seen, "action": np.array([1, 1]), "temperature": 1.0}
    update = learner.update(batch | {"reward": 5 * one, "discount": 0 * one, "weight": one}, 0.01)
    # The error is 7 - 5, and Adam's first step is as long as the learning rate.
    assert (update.loss, update.grad_norm) == pytest.approx((4, 4 * TABLE_GAIN))
    change = learner.network.get_weights()["table/values"] - WEIGHTS["table/values"]
    np.testing.assert_allclose(change.ravel(), -0.01 * (np.arange(12) == 7), atol=1e-7)


@pytest.mark.parametrize("algorithm", ["omd", "mfppo"])
def test_training_agrees(train, algorithm):
    runs = (
        train(small_omd("crowd", TABLE, algorithm=algorithm, backend=name, steps=450))
        for name in BACKENDS
    )
    first, second = map(weights_of, runs)
    assert np.abs(first["agent/table/logits"]).max() > 1e-3
    assert_same_weights(first, second, 1e-5)


def test_it_learns_an_equilibrium(train):
    run = train(marl.load_config("linear-quadratic", TABLE, steps=600_000))
    found = marl.exploit(run)
    assert found["exploitability"] < found["uniform"] / 5


def test_indices_resume_and_reach_workers(train, tmp_path):
    config = small_omd("tests.games.modelled:Corridor", TABLE, "env.kwargs.places=5000")
    whole = train(config)
    assert_same_run(marl.resume(stopped(config, tmp_path / "cut"), progress=False), whole)
    assert_same_run(train(marl.load_config(config, "env.workers=2")), whole)
    assert marl.exploit(whole, env=Corridor, method="learned", steps=200, games=2)["return"] > 0


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ppo("Toy", TABLE), "table needs a marl.MeanFieldGame"),
        (lambda: small_omd("crowd", TABLE, "frames.count=2"), "'frames' has no effect"),
        (lambda: small_omd("crowd", TABLE, "mean_action.estimator=types"), "'estimator' has no"),
    ],
)
def test_what_a_table_cannot_read_is_refused(train, make, words):
    with pytest.raises(marl.MarlError, match=words):
        train(make())
