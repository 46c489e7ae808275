"""Updates in a second process."""

import time

import psutil
import pytest

import marl
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from marl.runs.metrics import read_metrics
from tests.helpers import (
    SMALL,
    assert_same_run,
    finish,
    has_ended,
    helpers_of,
    small_battle,
    start,
    stopped,
    toy,
    wait_for,
)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("marl.training.updating.usable_cores", lambda: 2)


def updaters():
    return helpers_of("marl.learners.remote")


class Watch(marl.Callback):
    def __init__(self, action):
        self.action = action

    def on_episode_end(self, event):
        self.action()


def test_the_result_is_the_same_with_and_without_it(train, tmp_path, backend_name):
    options = ("replay.prioritized=true", "learner.steps_per_update=2", f"backend={backend_name}")
    config, seen = (
        small_battle(*options, "steps=800", "env.kwargs.max_cycles=5", overlap=True),
        [],
    )
    run = stopped(config, tmp_path / "stopped")
    marl.resume(run, callbacks=[Watch(lambda: seen.extend(updaters()))], progress=False)
    assert seen
    assert all(map(has_ended, seen))
    assert_same_run(run, train(marl.load_config(config, overlap=False)))


def test_its_errors_and_its_death_are_reported(train):
    with pytest.raises(MarlError, match="loss became NaN"):
        train(toy("Toy", "learner.learning_rate=1e15", "learner.refresh_period=99", overlap=True))
    victims = []

    def kill_once():
        if not victims:
            victims.extend(updaters())
            victims[0].kill()

    with pytest.raises(MarlError, match="makes the updates ended"):
        train(toy("Toy", overlap=True), callbacks=[Watch(kill_once)])


def test_a_frozen_update_process_stops_the_run(train):
    freeze = Watch(lambda: [process.suspend() for process in updaters()])
    with pytest.raises(MarlError, match=r"did nothing for 1 seconds \(worker_timeout\)"):
        train(toy("Toy", overlap=True, worker_timeout=1), callbacks=[freeze])
    assert not updaters()


def test_a_run_that_is_suspended_as_a_whole_carries_on(tmp_path):
    busy = (
        "overlap=true",
        "worker_timeout=1",
        "learner.steps_per_update=1",
        "steps=400",
        "--no-score",
    )
    command = ("train", "tests/fixtures/rich.yaml", "--out", tmp_path / "run", *SMALL, *busy)
    process = start("-m", "marl", *command)
    wait_for(lambda: read_metrics(tmp_path / "run"), process)
    family = [*psutil.Process(process.pid).children(), psutil.Process(process.pid)]
    for member in family:
        member.suspend()
    time.sleep(1.5)
    for member in reversed(family):
        member.resume()
    assert "Saved in" in finish(process)[0]


@pytest.mark.parametrize("per_update", [12, 64])
def test_a_stop_after_an_update_lands_in_the_same_round_with_and_without_it(train, per_update):
    class Enough(marl.Callback):
        def on_update_end(self, event):
            if event.updates >= 3:
                event.stop()

    config = toy("Toy", f"learner.steps_per_update={per_update}", "env.games=4", log_steps=999)
    runs = [
        train(marl.load_config(config, overlap=on), callbacks=[Enough()]) for on in (True, False)
    ]
    first, second = (RunFolder(run).checkpoints.newest_steps() for run in runs)
    assert first == second < 400
    assert_same_run(*runs)
