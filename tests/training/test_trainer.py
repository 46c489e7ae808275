"""Training in slices, from callbacks, from another run, and with a learner alone."""

import numpy as np
import pytest

import marl
from marl.cli import main
from marl.errors import MarlError
from marl.runs.metrics import read_metrics
from tests.games import Toy
from tests.helpers import assert_same_run, assert_same_weights, small_battle, toy, weights_of

INPUTS = {"observation": (4,), "mean_action": (3,)}


@pytest.mark.parametrize("overlap", [False, True])
def test_slices_change_nothing(train, tmp_path, overlap):
    config = toy("Rich", "replay.prioritized=true", overlap=overlap, steps=800)
    with marl.Trainer(config, tmp_path / "sliced", progress=False) as trainer:
        while trainer.steps < config.steps:
            before = trainer.steps
            trainer.train(170)
            assert trainer.steps >= min(before + 170, config.steps)
            live = trainer.policy.get_weights()
    assert_same_weights(live, weights_of(trainer.path))
    assert_same_run(trainer.path, train(marl.load_config(config, overlap=False)))


def test_a_trainer_that_is_left_early_is_an_ordinary_run(train, tmp_path):
    with marl.Trainer(toy("Rich"), tmp_path / "early", progress=False) as trainer:
        trainer.train(500)
    assert marl.evaluate(trainer.path, games=1)["steps"] == trainer.steps
    with pytest.raises(MarlError, match="closed"):
        trainer.train(1)
    assert_same_run(marl.resume(trainer.path, progress=False), train(toy("Rich")))


def test_a_callback_reaches_the_policy_logs_and_stops(train, tmp_path):
    seen = []

    class StopEarly(marl.Callback):
        def on_episode_end(self, event):
            event.log("ended_at", event.steps)

        def on_log(self, event):
            seen.append((event.steps, event.metrics, event.policy.get_weights()))
            event.log("twice", 2 * event.steps)
            if event.steps > 500:
                event.stop()

    run = train(toy("Toy"), callbacks=[StopEarly()])
    lines = read_metrics(run)
    assert [(line["steps"], line["twice"]) for line in lines] == [(300, 600), (600, 1200)]
    assert lines[0]["ended_at"] == np.mean(range(30, 301, 30))
    assert seen[-1][1] | {"twice": 1200} == lines[-1]
    assert_same_weights(seen[-1][2], weights_of(run))
    assert main(["plot", str(run), "--metric", "twice", "--out", str(tmp_path / "a.png")]) == 0
    assert b"twice" in next(run.glob("events.*")).read_bytes()


def test_numbers_in_infos_are_logged(train):
    class Telling(Toy):
        def info(self, agent):
            return {"fuel": np.float32(self.time), "name": "x", "goal": {"near": True}}

    line = read_metrics(train(toy("Toy"), env=Telling))[-1]
    figures = {name: value for name, value in line.items() if name.startswith("info")}
    assert figures == {"info/agent/fuel": 2.5, "info/agent/goal/near": 1}


def test_a_run_starts_from_anothers_weights_with_more_agents(train, battle_run):
    larger = ("env.kwargs.map_size=24", "seed=9", "learner.learning_rate=0", "steps=500")
    assert_same_weights(
        weights_of(train(small_battle(*larger, init=battle_run))), weights_of(battle_run)
    )
    with pytest.raises(MarlError, match=r"'view0/kernel' is \(845, 16\) in them and \(845, 8\)"):
        train(small_battle("network.view_layers=[8]", init=battle_run))


def test_one_seed_gives_both_backends_the_same_first_weights():
    first, second, other = (
        marl.make_learner(INPUTS, 3, backend=backend, seed=seed).network.get_weights()
        for backend, seed in (("torch", 1), ("tensorflow", 1), ("torch", 2))
    )
    assert_same_weights(first, second)
    assert not np.array_equal(first["values/kernel"], other["values/kernel"])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"action": [0, 3]}, "whole numbers from 0 to 2"),
        ({"reward": [0, np.nan]}, "finite numbers"),
        ({"discount": [[1], [1]]}, r"shape \(2,\), not \(2, 1\)"),
        ({"next": {"observation": np.ones((2, 4))}}, "holds mean_action"),
    ],
)
def test_a_learner_refuses_a_bad_batch_and_stays_as_it_was(change, reason):
    learner = marl.make_learner(INPUTS, 3, backend="torch", target="greedy")
    inputs, before = {n: np.ones((2, *s)) for n, s in INPUTS.items()}, learner.get_state()
    batch = {"now": inputs, "next": inputs, "action": [0, 1], "reward": [1, 1], "discount": [0, 0]}
    with pytest.raises(MarlError, match=reason):
        learner.update(batch | change)
    np.testing.assert_equal(learner.get_state(), before)
    q = learner.network.predict(inputs)["values"]
    assert learner.update(batch).errors == pytest.approx(q[0, :2] - 1)
