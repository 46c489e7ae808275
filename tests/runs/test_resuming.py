"""Stopping, crashing, damage and resuming."""

import errno
import json
import shutil
import signal
import warnings

import numpy as np
import pytest

import marl
from marl.errors import MarlError
from marl.runs import checkpoints
from marl.runs.folder import RunFolder
from marl.runs.metrics import read_metrics
from tests.games import Toy
from tests.helpers import (
    ROOT,
    SMALL,
    assert_same_run,
    assert_same_weights,
    finish,
    small_battle,
    start,
    stopped,
    toy,
    weights_of,
)
from tests.runs.kill_and_resume import kill_and_resume

STOPPED = {
    "pool": small_battle("self_play.pool_size=9", "replay.prioritized=true", "learner.n_step=3"),
    "scripted": small_battle("teams.blue=rush", "frames.count=2", algorithm="mfac"),
    "gru": toy("Rich", "network.encoder=gru", "network.sequence_length=2", steps=700),
    "unshared": toy("Rich", "network.sharing=none", "mean_action.neighbourhood=graph", steps=1000),
}


@pytest.mark.parametrize(
    ("name", "backend_name"), [*((name, "torch") for name in STOPPED), ("pool", "tensorflow")]
)
def test_a_stopped_run_resumes_exactly(train, tmp_path, name, backend_name):
    config = marl.load_config(STOPPED[name], backend=backend_name)
    number = signal.SIGINT if backend_name == "torch" else signal.SIGTERM
    moved = stopped(config, tmp_path / "stopped", number).rename(tmp_path / "moved")
    assert_same_run(marl.resume(moved, progress=False), train(config))


def test_a_run_resumes_and_plays_on_the_other_backend(train, tmp_path, backend_name):
    other = "torch" if backend_name == "tensorflow" else "tensorflow"
    config = small_battle("exploration.epsilon=1", backend=backend_name)
    run = marl.resume(stopped(config, tmp_path / "a"), backend=other, progress=False)
    assert_same_weights(weights_of(run), weights_of(train(config)), tolerance=1e-4)
    seen = {"blue_0": np.random.default_rng(0).random((13, 13, 5))}
    values = [
        marl.load_policy(run, backend=b).q_values(seen)["blue_0"] for b in (backend_name, other)
    ]
    np.testing.assert_allclose(*values, atol=1e-5)


def test_kills_at_random_moments(tmp_path, backend_name):
    own = f"network.factory=examples.custom_network:{backend_name}_network"
    kill_and_resume(small_battle(own, backend=backend_name), tmp_path, 2, longest_wait=0.2)


def test_kills_of_a_batched_game_with_workers(tmp_path):
    game = "env={id: 'examples.batched_env:Walkers', games: 3, workers: 2, kwargs: {agents: 5}}"
    kill_and_resume(marl.load_config(None, *SMALL, game), tmp_path, 2, longest_wait=0.2)


@pytest.fixture
def copied(battle_run, tmp_path):
    return shutil.copytree(battle_run, tmp_path / "copy")


def test_killed_before_its_first_checkpoint_a_run_starts_over(battle_run, copied):
    shutil.rmtree(copied / "checkpoints")
    with (copied / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 16')
    with pytest.raises(MarlError, match="no checkpoint yet"):
        marl.load_policy(copied)
    assert_same_run(marl.resume(copied, progress=False), battle_run)


@pytest.mark.parametrize(
    "name",
    ["manifest.json", "result.json", "result.safetensors", "state.json", "state.safetensors"],
)
@pytest.mark.parametrize("damage", ["truncated", "altered", "missing"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(copied, tmp_path, name, damage):
    marl.resume(copied, steps=1600, progress=False)
    whole = shutil.copytree(copied, tmp_path / "whole")
    file = RunFolder(copied).checkpoints.paths()[0] / name
    data = bytearray(file.read_bytes())
    data[len(data) - 9] ^= 1
    file.unlink()
    if damage != "missing":
        file.write_bytes(data if damage == "altered" else data[: len(data) // 2])
    with pytest.warns(UserWarning, match="is damaged"):
        marl.resume(copied, progress=False)
    assert_same_run(copied, whole)


def test_with_no_sound_checkpoint_nothing_is_overwritten(copied):
    (RunFolder(copied).checkpoints.paths()[0] / "result.json").write_text("{}")
    with pytest.raises(MarlError, match=r"result\.json was truncated or altered"):
        marl.resume(copied, steps=2000)
    assert len(read_metrics(copied)) == 5


def test_a_full_disk_keeps_the_last_checkpoint(battle_run, copied, monkeypatch):
    def full(arrays, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints, "save_file", full)
    with pytest.raises(MarlError, match="No space left on device"):
        marl.resume(copied, steps=2000, progress=False)
    assert_same_weights(weights_of(copied), weights_of(battle_run))
    assert len(list((copied / "checkpoints").iterdir())) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "raises",
            r"step raised RuntimeError: the simulator fell over \(.*games/__init__.py:\d+\)",
        ),
        ("observation", "observation of agent_0 holds NaN"),
        ("reward", "reward of agent_0 is NaN"),
        ("huge", r"reward of agent_0 holds 1e\+30"),
        ("mask", "agent_1 has no legal action"),
    ],
)
def test_a_fault_is_named_and_the_last_checkpoint_survives(tmp_path, fault, message):
    run, kwargs = tmp_path / "run", {"fault": fault, "after": 32}
    with pytest.raises(MarlError, match=message):
        marl.train(toy("Faulty", env={"kwargs": kwargs}, checkpoint_seconds=0, steps=260), run)
    assert all(np.isfinite(array).all() for array in weights_of(run).values())
    marl.resume(run, env=lambda **_: Toy(), progress=False, accept_changes=True)
    assert read_metrics(run)[-1]["steps"] == 264


def test_a_loss_that_diverges_is_named_and_the_last_checkpoint_survives(tmp_path):
    wild = ("learner.learning_rate=1e15", "learner.refresh_period=99", "checkpoint_seconds=0")
    with pytest.raises(MarlError, match="loss became NaN or infinite"):
        marl.train(toy("Toy", *wild), tmp_path)
    assert all(np.isfinite(array).all() for array in weights_of(tmp_path).values())


def test_an_environment_that_does_not_repeat_itself_resumes_only_with_consent(tmp_path):
    class Restless(Toy):
        def observe(self, agent):
            return np.random.default_rng().random(2)

    run = stopped(toy("Toy"), tmp_path / "run", env=Restless)
    with pytest.raises(MarlError, match="did not repeat itself"):
        marl.resume(run, env=Restless, progress=False)
    with pytest.warns(UserWarning, match="did not repeat itself"):
        marl.resume(run, env=Restless, progress=False, accept_changes=True)
    assert read_metrics(run)[-1]["steps"] >= 1500


@pytest.mark.parametrize("change", [{"steps": 100}, {"replicas": 2, "env": Toy}])
def test_a_refused_resume_leaves_the_config_alone(battle_run, copied, change):
    with pytest.raises(MarlError, match=r"taken .* already|name the environment"):
        marl.resume(copied, **change)
    assert RunFolder(copied).read_config() == RunFolder(battle_run).read_config()


def test_a_run_of_format_1_still_plays_and_resumes(tmp_path, backend_name):
    run = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "run")
    seen = {"blue_0": np.linspace(0, 1, 845).reshape(13, 13, 5)}
    q = marl.load_policy(run, backend=backend_name).q_values(seen)["blue_0"]
    assert q[:3] == pytest.approx([0.0116492, 0.0030623, 0.0039652], abs=1e-6)
    with warnings.catch_warnings(action="error", category=UserWarning):
        marl.resume(run, backend=backend_name, steps=400, progress=False)
    assert [line["steps"] // 100 for line in read_metrics(run)] == [1, 2, 3, 4]


def test_two_processes_cannot_write_to_one_run(copied):
    with RunFolder(copied).locked():
        assert "another process" in finish(start("-m", "marl", "resume", copied), 2)[1]


def test_train_leaves_an_occupied_folder_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(MarlError, match="not empty"):
        marl.train(small_battle(), tmp_path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("config.yaml", "mine")]


@pytest.mark.parametrize("use", [marl.resume, marl.load_policy, marl.evaluate])
def test_a_newer_format_is_refused_by_name(copied, use):
    (copied / "run.json").write_text(json.dumps({"format": 7}))
    with pytest.raises(MarlError, match="format version 7"):
        use(copied)


def test_load_policy_imports_nothing_that_the_folder_names(copied):
    config = copied / "config.yaml"
    config.write_text(config.read_text().replace("id: battle", "id: no_such_module:make"))
    assert set(marl.load_policy(copied).act({"red_0": np.zeros((13, 13, 5))})) == {"red_0"}


@pytest.mark.parametrize("memory", ["frames.count=2", "network.encoder=gru"])
def test_q_values_change_no_state_and_reset_forgets(train, memory):
    policy = marl.load_policy(train(toy("Toy", memory, "steps=200")))
    first, second = ({f"agent_{i}": np.array([i, time]) for i in range(3)} for time in (0, 1))
    fresh = policy.q_values(second)["agent_0"]
    policy.act(first)
    remembering = policy.q_values(second)["agent_0"]
    assert not np.allclose(fresh, remembering)
    np.testing.assert_array_equal(policy.q_values(second)["agent_0"], remembering)
    policy.reset(seed=0)
    np.testing.assert_array_equal(policy.q_values(second)["agent_0"], fresh)
