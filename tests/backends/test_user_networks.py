"""A user's own module goes wherever the built-in network does."""

from functools import partial

import numpy as np
import pytest

import marl
from marl.cli import main
from marl.errors import MarlError
from tests.helpers import assert_same_run, finish, small_battle, start, stopped, toy
from tests.own_parts import LINEAR, NETWORKS


@pytest.mark.filterwarnings("error:updates are made inline")
def test_dropout_and_batch_norm_survive_overlap_and_resuming(train, tmp_path, backend_name):
    network = NETWORKS[backend_name]
    config = small_battle("self_play.pool_size=2", "steps=900", backend=backend_name, overlap=True)
    run = stopped(config, tmp_path / "stopped", network=network)
    marl.resume(run, progress=False)  # by the name that the run saved
    assert_same_run(run, train(marl.load_config(config, overlap=False), network=network))

    with pytest.raises(MarlError, match="pass it as network="):
        marl.load_policy(run)
    policy = marl.load_policy(run, network=network)
    (statistics,) = [x for name, x in policy.get_weights().items() if name.endswith("_mean")]
    assert statistics.any()
    seen = {"red_0": np.ones((13, 13, 5))}
    np.testing.assert_equal(policy.q_values(seen), policy.q_values(seen))  # no dropout in play
    assert marl.evaluate(run, games=2)["results"][0]["games"] == 2
    assert main(["render", str(run), "--out", str(tmp_path / "game.gif")]) == 0
    with pytest.raises(MarlError, match=f"is a {backend_name} module"):
        marl.resume(run, backend=next(name for name in NETWORKS if name != backend_name))


def test_replicas_train_it(tmp_path, backend_name):
    factory = f"network.factory=examples.custom_network:{backend_name}_network"
    small = ("env.id=tests.games:Toy", "steps=600", "learner.warmup_steps=50", "replicas=2")
    options = ("--backend", backend_name, "--no-score", "--out", tmp_path / "run")
    finish(start("-m", "marl", "train", *small, factory, *options))
    weights = marl.load_policy(tmp_path / "run", network=NETWORKS[backend_name]).get_weights()
    assert next(x for name, x in weights.items() if name.endswith("_mean")).any()


def test_it_sees_the_observation_in_its_spaces_shape(train):
    given = []

    def network(inputs, actions):
        given.append((inputs, actions))
        return LINEAR["torch"](inputs, actions)

    train(small_battle(steps=10), network=network)
    train(toy("Toy", "frames.count=4", steps=10), network=network)
    assert given[0] == ({"observation": (13, 13, 5), "mean_action": (21,)}, 21)
    assert given[-1] == ({"observation": (4, 2), "mean_action": (3,)}, 3)


def test_a_wrong_shape_or_backend_is_refused_before_training(tmp_path, backend_name):
    config, run = toy("Toy", backend=backend_name), tmp_path / "run"
    with pytest.raises(MarlError, match=r"\(2, 3\) was expected, and it gave shape \(2, 7\)"):
        marl.train(config, run, network=partial(LINEAR[backend_name], width=7))
    other = next(name for name in LINEAR if name != backend_name)
    with pytest.raises(MarlError, match=f"must return a .*; set backend={other}"):
        marl.train(config, run, network=LINEAR[other])
    assert not run.exists()


def test_one_module_cannot_be_both_online_and_target(train):
    module = LINEAR["torch"]({"observation": (2,)}, 3)
    with pytest.raises(MarlError, match="new weights at each call"):
        train(toy("Toy"), network=lambda inputs, actions: module)
    with pytest.raises(MarlError, match="function or a class"):
        train(toy("Toy"), network=module)


def wide(inputs, actions, backend, width=1):
    assert width == 6
    return LINEAR[backend](inputs, actions)


def test_its_options_are_saved_with_the_run(train, backend_name):
    options = {"options": {"backend": backend_name, "width": 6}}
    run = train(toy("Toy", backend=backend_name, steps=10, network=options), network=wide)
    assert marl.load_policy(run, network=wide).get_weights()
    with pytest.raises(MarlError, match="widht"):
        train(toy("Toy", "network.options.widht=6", backend=backend_name), network=wide)
    with pytest.raises(MarlError, match=r"network\.options"):
        train(toy("Toy", "network.options.width=6"))
