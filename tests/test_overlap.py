"""Updates in a second process."""

import os

import psutil
import pytest

import marl
from marl.errors import MarlError
from tests.helpers import assert_same_run, small_battle, stopped, toy


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)


def sidecars():
    alive = (child for child in psutil.Process().children() if child.status() != "zombie")
    return [child for child in alive if "marl.updates.sidecar" in child.cmdline()]


class Watch(marl.Callback):
    def __init__(self, action):
        self.action = action

    def on_episode_end(self, event):
        self.action()


def test_the_result_is_the_same_with_and_without_it(train, tmp_path, backend_name):
    options = ("replay.prioritized=true", "learner.steps_per_update=2", f"backend={backend_name}")
    config, seen = small_battle(*options, "steps=800", "env.kwargs.max_cycles=5", overlap=True), []
    run = stopped(config, tmp_path / "stopped")
    marl.resume(run, callbacks=[Watch(lambda: seen.extend(sidecars()))], progress=False)
    assert seen
    assert not sidecars()
    assert_same_run(run, train(marl.load_config(config, overlap=False)))


def test_its_errors_and_its_death_are_reported(train):
    with pytest.raises(MarlError, match="loss became NaN"):
        train(toy("Faulty", "env.kwargs={fault: loss, after: 32}", overlap=True))
    victims = []

    def kill_once():
        if not victims:
            victims.extend(sidecars())
            victims[0].kill()

    with pytest.raises(MarlError, match="makes the updates ended"):
        train(toy("Toy", overlap=True), callbacks=[Watch(kill_once)])
