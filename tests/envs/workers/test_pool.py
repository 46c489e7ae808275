"""Games in worker processes."""

import gc
import os
import subprocess
from pathlib import Path

import psutil
import pytest

import marl
from marl.envs.workers.trial import count_workers
from marl.errors import MarlError
from tests.games import Rich, Toy
from tests.helpers import assert_same_run, helpers_of, prefer_workers, small_battle, stopped, toy


def workers():
    return helpers_of("marl.envs.workers.server")


class Count(marl.Callback):
    most = 0

    def on_log(self, event):
        self.most = max(self.most, len(workers()))


class Closing(Rich):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.simulator = Path(folder), subprocess.Popen(["sleep", "99"])

    def close(self):
        self.simulator.terminate()
        self.simulator.wait(5)
        (self.folder / f"{os.getpid()} {id(self)}").touch(exist_ok=False)


class Tunable(Toy):
    pay, independent_games = 1.0, True

    def reward(self, agent, actions):
        return self.pay


def test_the_number_of_workers_changes_nothing_and_resuming_is_exact(train, tmp_path):
    config = small_battle(
        "env.games=3", "mean_action.neighbourhood=radius", "self_play.pool_size=2"
    )
    run, count = stopped(marl.load_config(config, "env.workers=2"), tmp_path / "stopped"), Count()
    marl.resume(run, callbacks=[count], progress=False)
    assert (count.most, workers()) == (2, [])
    assert_same_run(run, train(config))


def test_a_factorys_masks_graphs_and_deaths_come_back_and_its_games_are_closed(train, tmp_path):
    (closed := tmp_path / "closed").mkdir()
    config = toy("Rich", "mean_action.neighbourhood=graph", steps=500)
    remote = marl.load_config(config, "env.workers=1", f"env.kwargs.folder={closed}")
    assert_same_run(train(remote, env=Closing), train(config))
    assert len(list(closed.iterdir())) == 1 + 2  # the first process makes one, to learn the teams


def test_a_factory_that_cannot_be_imported_is_stepped_here(train):
    with pytest.warns(UserWarning, match="without env.workers, since they cannot import"):
        run = train(toy("Toy", "env.workers=2"), env=lambda: Toy())
    assert_same_run(run, train(toy("Toy")))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", "in game 0, the environment's step raised RuntimeError: the simulator"),
        ("hangs", r"steps game 0 gave no answer for 1 seconds \(worker_timeout\)"),
        ("dies", "steps game 0 ended with status -9"),
    ],
    ids=["raises", "hangs", "dies"],
)
def test_a_failure_names_the_game_and_leaves_only_the_checkpoint(tmp_path, fault, message):
    options = ("env.workers=1", f"env.kwargs={{fault: {fault}, after: 4}}", "checkpoint_seconds=0")
    files = psutil.Process().num_fds()
    with pytest.raises(MarlError, match=message):
        marl.train(toy("Faulty", *options, worker_timeout=1), tmp_path / "run", progress=False)
    assert not workers()
    gc.collect()
    assert psutil.Process().num_fds() <= files  # shared memory has no name, only descriptors
    assert marl.load_policy(tmp_path / "run").get_weights()


@pytest.mark.parametrize(("pay", "within", "expected"), [(1.0, 1e9, 1), (2.0, 1e9, 0), (1.0, 0, 0)])
def test_by_default_workers_take_over_only_if_they_repeat_the_games_in_time(
    train, tmp_path, monkeypatch, pay, within, expected
):
    monkeypatch.setattr("marl.training.game_task.usable_cores", lambda: 2)
    prefer_workers(monkeypatch, 1, within)
    monkeypatch.setattr(Tunable, "pay", pay)  # which a new process cannot know
    config, run = toy("Toy", "env.id=tests.envs.workers.test_pool:Tunable"), tmp_path / "sliced"
    with marl.Trainer(marl.load_config(config, "env.workers=auto"), run, progress=False) as trainer:
        trainer.train()
        assert len(workers()) == expected
    assert_same_run(run, train(config))


@pytest.mark.parametrize(
    ("round_seconds", "games", "agents", "steps", "cores", "expected"),
    [
        (0.008, 8, 4, 1e6, 2, 2),  # slow games get every core
        (0.032, 32, 4, 1e6, 16, 16),
        (0.008, 8, 4, 1e3, 2, 0),  # the run would be over before they had started
        (0.008, 8, 128, 1e7, 2, 0),  # a battle leaves the second core to its updates
        (0.064, 64, 128, 1e7, 16, 14),
        (0.0004, 4, 2, 1e9, 16, 0),  # messages would cost more than the steps
    ],
)
def test_how_many_workers_pay(round_seconds, games, agents, steps, cores, expected):
    assert count_workers(round_seconds, games, agents, steps, cores) == expected
