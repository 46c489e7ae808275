"""A user's own loss, estimator and algorithm, and where they can come from."""

import numpy as np
import pytest

import marl
from examples.custom_algorithm import QuantileQ
from marl.errors import MarlError
from marl.runs.metrics import read_metrics
from marl.torch import capturable
from tests import own_parts
from tests.helpers import (
    assert_same_run,
    assert_same_weights,
    finish,
    start,
    stopped,
    toy,
    weights_of,
)
from tests.own_parts import LOSSES, Clock, Mixed

SCRIPT = """
import sys, marl.torch
from tests.helpers import toy
from tests.own_parts import torch_loss

@marl.torch.capturable
def loss(online, target, batch):
    return torch_loss(online, target, batch)

print("started")
marl.train(toy("Toy", overlap=True), sys.argv[1], loss=loss, progress=False)
"""


def test_a_loss_is_the_same_from_a_name_a_lambda_and_a_script(train, tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(SCRIPT)
    process = start(script, tmp_path / "scripted")
    named = train(toy("Toy", "learner.objective=examples.custom_loss:torch_loss"))
    assert "q/agent" in read_metrics(named)[-1]
    with pytest.warns(UserWarning, match="updates are made inline") as caught:
        run = train(
            toy("Toy", overlap=True), loss=capturable(lambda a, b, c: LOSSES["torch"](a, b, c))
        )
    assert len(caught) == 1
    assert_same_run(run, named)
    with pytest.raises(MarlError, match="pass it as loss="):
        marl.resume(run, steps=2000)
    out, err = finish(process)
    assert (out, err.count("updates are made inline")) == ("started\n", 1)
    assert_same_run(tmp_path / "scripted", named)


def test_code_that_a_second_process_would_find_changed_is_run_here(train, monkeypatch):
    monkeypatch.setitem(own_parts.TUNED, "scale", 3.0)
    with pytest.warns(UserWarning, match="other results when it is imported afresh"):
        run = train(toy("Toy", overlap=True), loss=own_parts.tuned_loss)
    assert_same_run(run, train(toy("Toy"), loss=own_parts.tuned_loss))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda losses, errors: losses, "must return \\(loss of each row, error of each row\\)"),
        (lambda losses, errors: (losses[0], errors), r"loss of each row.*returned shape \(\)"),
        (lambda losses, errors: 1 / 0, r"the loss raised ZeroDivisionError.*test_registry"),
    ],
    ids=["one value", "a scalar", "raises"],
)
def test_a_faulty_loss_is_named(train, backend_name, change, reason):
    def loss(online, target, batch):
        return change(*LOSSES[backend_name](online, target, batch)[:2])

    with pytest.raises(MarlError, match=reason):
        train(toy("Toy", backend=backend_name), loss=loss)


def test_an_estimators_memory_follows_its_agent_and_is_saved(train, tmp_path):
    pairs = set()

    def loss(online, target, batch):
        now = batch["now"]
        pairs.update(
            zip(now["observation"][:, 1].tolist(), now["mean_action"][:, 0].tolist(), strict=True)
        )
        return LOSSES["torch"](online, target, batch)

    whole = train(toy("Mortal"), mean_field=Clock, loss=loss)
    assert pairs == {(time, time) for time in range(5)}
    run = stopped(toy("Mortal"), tmp_path / "stopped", mean_field=Clock, loss=loss)
    assert_same_run(marl.resume(run, loss=loss, progress=False), whole)


def test_an_estimators_weights_train_alike_on_both_backends(train):
    runs = [
        train(toy("Toy", "exploration.epsilon=1", **settings), mean_field=Mixed(size=5))
        for settings in ({"steps": 1}, {"backend": "torch"}, {"backend": "tensorflow"})
    ]
    first, ours, theirs = map(weights_of, runs)
    assert first["agent/mean_field/mix"].shape == (3, 5)
    assert np.abs(first["agent/mean_field/mix"] - ours["agent/mean_field/mix"]).max() > 1e-3
    assert_same_weights(ours, theirs, 1e-4)


def test_a_plain_function_is_an_estimator(train):
    run = train(toy("Toy"), mean_field=lambda crowd: crowd.mean())
    assert_same_run(run, train(toy("Toy")))
    with pytest.raises(MarlError, match="a row of finite numbers for each of 3 agents"):
        train(toy("Toy"), mean_field=lambda crowd: np.zeros((1, 2)))


def test_an_algorithm_in_one_file_learns_and_has_its_own_settings(train):
    name = "algorithm=examples.custom_algorithm:QuantileQ"
    quick = ("learner.gamma=0", "learner.steps_per_update=6", "learner.learning_rate=0.01")
    run = train(toy("Toy", name, "options.quantiles=3", *quick))
    assert marl.evaluate(run, games=1)["results"][0]["teams"]["agent"]["return"] == 30
    assert (
        len(marl.load_policy(run, algorithm=QuantileQ).get_weights()["agent/quantiles/bias"]) == 9
    )
    with pytest.raises(MarlError, match="did you mean 'quantiles'"):
        train(toy("Toy", name, "options.quantile=3"))
