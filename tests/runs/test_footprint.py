"""What a run takes is counted beforehand, and given back."""

from collections import Counter

import numpy as np
import pytest
from gymnasium.spaces import Box

import marl
from marl.buffers import TrajectoryReplay
from marl.errors import MarlError
from marl.system import memory
from tests.games import Faulty, Toy
from tests.helpers import helpers_of, prefer_workers, toy


@pytest.fixture
def eight_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 8 * 10**9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (f"network.view_layers={[8192] * 16}".replace(" ", ""), "network"),
        ("env.games=1024 env.kwargs.map_size=400", r"env\.games"),
        ("replicas=64", "replicas=64"),
        ("replay.capacity=1e8 steps=1e9", r"replay\.capacity"),
        ("learner.batch_size=65536 network.encoder=conv frames.count=64", r"learner\.batch_size"),
    ],
    ids=lambda text: text[:16],
)
def test_what_cannot_fit_is_refused_with_its_size_and_setting(
    eight_gigabytes, tmp_path, options, cause
):
    with pytest.raises(MarlError, match=rf"needs [\d,.]+ GB .* has 8.0 GB.*largest .*{cause}"):
        marl.train(marl.load_config("battle", "backend=torch", *options.split()), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_replay_that_a_run_could_never_fill_is_not_counted(eight_gigabytes, train):
    class Film(Toy):
        def observation_space(self, agent):
            return Box(0, 255, (100, 100, 3), np.uint8)

        def observe(self, agent):
            return np.zeros((100, 100, 3), np.uint8)

    run = train(toy("Toy", "replay.capacity=2e6", "steps=120"), env=Film)  # 60 GB, if it filled
    assert marl.load_policy(run).get_weights()


def test_a_replay_grows_past_what_was_expected_and_loses_nothing():
    roomy, tight = (TrajectoryReplay(50, gamma=0.5, seed=0, expected=n) for n in (None, 4))
    for step in range(30):
        for replay in (roomy, tight):
            ones = np.ones(3)
            seen = {"time": step * ones}
            replay.add([0, 1, 2], seen, action=ones, reward=step * ones, terminated=ones > step % 7)
        assert tight.nbytes < roomy.nbytes or step > 3
        np.testing.assert_equal(tight.sample(20).rows, roomy.sample(20).rows)


class Ledger:
    """A factory that counts how often each environment that it made was closed."""

    def __init__(self, kind, *arguments):
        self.kind, self.arguments, self.closes = kind, arguments, Counter()

    def __call__(self):
        env, number = self.kind(*self.arguments), len(self.closes)
        self.closes[number] = 0
        env.close = lambda: self.closes.update([number])
        return env


def test_training_and_resuming_close_each_environment_once(train):
    ledger = Ledger(Toy)
    marl.resume(train(toy("Toy", steps=50), env=ledger), steps=100, env=ledger, progress=False)
    assert list(ledger.closes.values()) == [1] * 4


@pytest.mark.parametrize(
    ("arguments", "options"),
    [((Faulty, "raises", 3), ()), ((Toy,), ("network.encoder=conv",)), ((Faulty, "mask", 0), ())],
    ids=["in training", "refused", "at the first step"],
)
def test_a_failure_closes_them_too(train, arguments, options):
    ledger = Ledger(*arguments)
    with pytest.raises(MarlError):
        train(toy("Toy", *options), env=ledger)
    assert set(ledger.closes.values()) == {1}


def test_the_update_process_and_a_sweeps_other_jobs_are_counted(train, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 0.8e9)
    monkeypatch.setattr("marl.training.updating.usable_cores", lambda: 2)
    train(toy("Toy", steps=1))
    with pytest.raises(MarlError, match=r"needs 1\.0 GB"):
        train(toy("Toy", steps=1, overlap=True))
    monkeypatch.setenv(memory.JOBS_ON_MACHINE, "4")
    with pytest.raises(MarlError, match=r"has 0\.2 GB for each of 4 jobs"):
        train(toy("Toy", steps=1))


@pytest.mark.parametrize(("gigabytes", "workers"), [(0.6, 0), (0.85, 2), (8, 3)])
def test_auto_takes_only_the_workers_that_fit(tmp_path, monkeypatch, gigabytes, workers):
    monkeypatch.setattr(memory, "available_memory", lambda: gigabytes * 1e9)
    monkeypatch.setattr("marl.training.game_task.usable_cores", lambda: 3)
    prefer_workers(monkeypatch, 3)
    with marl.Trainer(
        toy("Toy", "env.id=tests.games.unruly:Generous", "env.workers=auto", "env.games=3"),
        tmp_path,
    ) as trainer:
        trainer.train(120)
        assert len(helpers_of("marl.envs.workers.server")) == workers
