"""A `separable` loss's large batch is split among threads, which changes no result."""

import threading
from functools import partial

import numpy as np
import pytest

import marl
from marl.core.backends import backend_function
from marl.core.capture import capturable, separable
from tests.helpers import assert_same_run, assert_same_weights, helpers_of, ppo, weights_of


@pytest.fixture
def shards(monkeypatch):
    """Makes every batch a large one. It lists the threads, and the shards, of each update."""

    def note(function, items, threads):
        seen.append((threads, len(items)))
        assert not helpers_of("marl.learners.remote")
        return real(function, items, threads)

    seen, real = [], marl.system.threads.map_on_threads
    monkeypatch.setattr("marl.core.shards.map_on_threads", note)
    monkeypatch.setattr("marl.core.shards.LEAST_SHARD_WORK", 1)
    monkeypatch.setattr("marl.training.updating.usable_cores", lambda: 2)
    return seen


@pytest.mark.parametrize("algorithm", ["mfppo", "mappo"])
def test_threads_change_nothing_and_shards_only_rounding(
    train, backend_name, shards, monkeypatch, algorithm
):
    config = ppo("Mortal", algorithm=algorithm, backend=backend_name, overlap=True, steps=600)
    before, run = threading.active_count(), train(config)
    assert set(shards) == {(2, 2)}
    assert threading.active_count() <= before
    assert_same_run(run, train(marl.load_config(config, overlap=False)))
    assert shards[-1] == (1, 2)
    monkeypatch.setattr("marl.core.shards.LEAST_SHARD_WORK", 2**60)
    assert_same_weights(weights_of(run), weights_of(train(config)), tolerance=1e-4)


def test_only_a_marked_loss_is_split_and_its_report_is_the_whole_batchs(backend_name, shards):
    rng, rows = np.random.default_rng(0), 11
    batch = {name: rng.normal(size=rows) for name in ("advantage", "return", "log_probability")}
    batch |= {"now": {"observation": rng.normal(size=(rows, 2))}, "action": np.arange(rows) % 3}

    def update(mark):
        loss = mark(partial(backend_function(backend_name, "ppo:ppo_loss")))
        settings = {"backend": backend_name, "algorithm": "ippo", "loss": loss}
        return marl.make_learner({"observation": (2,)}, 3, **settings).update(batch)

    whole, _ = update(capturable), update(separable)
    assert not shards
    split = update(lambda loss: separable(capturable(loss)))
    assert shards == [(1, 2)]
    assert split[:2] == pytest.approx(whole[:2], rel=1e-5)
    assert split.errors == pytest.approx(whole.errors, abs=1e-6)
    assert split.metrics == pytest.approx(whole.metrics, abs=1e-6)


def test_code_that_promised_nothing_sees_the_whole_batch(train, shards):
    train(ppo("Mortal", "mean_action.estimator=predicted", overlap=True))
    assert not shards
