"""Environments that fork, hang, or allow one instance, and the processes that they live in."""

import math
import resource
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

import marl
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from marl.runs.metrics import read_metrics
from marl.system.worker import Worker
from tests.games import unruly
from tests.helpers import (
    SMALL,
    assert_same_run,
    finish,
    has_ended,
    helpers_of,
    limited,
    start,
    toy,
    wait_for,
)


def simulator(name, *overrides, **settings):
    return toy("Toy", f"env.id=tests.games.unruly:{name}", "steps=90", *overrides, **settings)


def command(run, name, *overrides):
    game = f"env.id=tests.games.unruly:{name}"
    return "-m", "marl", "train", *SMALL, game, *overrides, "--out", run, "--no-score"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("shape", ["env.games=1", "env.games=2 env.workers=2"])
def test_nothing_makes_more_instances_in_a_process_than_the_run_did(train, shape):
    periodic = ("evaluation.steps=60", "evaluation.games=2")
    run = train(simulator("Exclusive", *shape.split(), *periodic))
    (result,) = marl.evaluate(run, games=2)["results"]
    assert result["teams"]["agent"]["return"] == read_metrics(run)[-1]["evaluation/score"]
    assert len({episode["returns"]["agent"] for episode in result["episodes"]}) == 2


def test_a_score_does_not_depend_on_how_many_games_are_played_at_once(train):
    run = train(toy("Rich", "env.games=1", steps=1), env=unruly.Exclusive)
    free = type("Free", (unruly.Toy,), {"reward": unruly.Exclusive.reward})
    alone, together = (
        marl.evaluate(run, env=free, games=5, overrides=overrides)["results"][0]["episodes"]
        for overrides in ((), "env.games=20")
    )
    assert alone == together


def test_evaluation_says_when_it_must_make_a_second_instance(train):
    with pytest.warns(UserWarning, match="makes a second environment.*cannot import"):
        train(toy("Toy", "env.games=1", "evaluation.steps=9", steps=9), env=lambda: unruly.Toy())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_helper_that_an_environment_forks_can_be_terminated(train, workers):
    run = train(simulator("Forking", f"env.workers={workers}", "env.games=1", steps=30))
    assert read_metrics(run)[-1]["steps"] == 30


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (unruly, "BONUS", 1),
        (unruly, "MAP", Path("south")),
        (unruly, "SQUASH", math.ceil),
        (unruly, "OPTIONS", {"map_seed": 1}),
        (unruly.Generous, "pay", 2.0),
        (unruly.Generous, "reward", lambda *_: 0.0),
        (unruly.Toy, "dies", lambda *_: False),
    ],
)
def test_a_scripts_change_that_workers_would_miss_is_named(train, monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    with pytest.warns(UserWarning, match=rf"without the change .* to tests\.\S+[.:]{name};"):
        train(simulator("Generous", "env.workers=1", steps=6))


@pytest.mark.parametrize("shape", ["env.workers=1", "env.games=1 evaluation.steps=30"])
def test_a_change_between_slices_that_workers_would_miss_is_named(tmp_path, monkeypatch, shape):
    with marl.Trainer(simulator("Generous", *shape.split()), tmp_path, progress=False) as trainer:
        trainer.train(6)
        monkeypatch.setattr(unruly, "BONUS", 1)
        with pytest.warns(UserWarning, match=r"the change .* to tests\.games\.unruly:BONUS;"):
            trainer.train(6)


def test_evaluation_plays_the_game_as_a_callback_has_changed_it(train, monkeypatch):
    class Curriculum(marl.Callback):
        def on_episode_end(self, event):
            monkeypatch.setattr(unruly, "BONUS", 100)

    config = simulator("Generous", "env.games=1", "evaluation.steps=90", "evaluation.games=1")
    with pytest.warns(UserWarning, match="makes a second environment.*a callback's changes"):
        run = train(config, callbacks=[Curriculum()])
    assert read_metrics(run)[-1]["evaluation/score"] > 100


def test_workers_for_a_game_that_is_not_declared_independent_are_pointed_out(train):
    with pytest.warns(UserWarning, match="depend on the number of workers") as caught:
        train(simulator("Sharing", "env.workers=2"))
    assert len(caught) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_unchanged_game_gets_no_such_warning(train):
    assert_same_run(train(simulator("Generous", "env.workers=1")), train(simulator("Generous")))


def test_a_worker_that_is_stuck_in_c_ends_when_its_run_is_killed(tmp_path):
    flag = tmp_path / "stuck"
    run = start(*command(tmp_path / "run", "Stuck", "env.workers=1", f"env.kwargs.flag={flag}"))
    wait_for(flag.exists, run)
    (worker,) = psutil.Process(run.pid).children()
    run.kill()
    assert has_ended(worker)
    finish(run, -signal.SIGKILL)


def test_a_trainer_that_is_dropped_ends_its_workers_and_frees_its_folder(tmp_path):
    trainer = marl.Trainer(toy("Toy", "env.workers=1"), tmp_path, progress=False)
    (worker,) = helpers_of("marl.envs.workers.server")
    del trainer
    assert has_ended(worker)
    marl.Trainer.resume(tmp_path, progress=False).close()


def test_a_signal_to_every_process_saves_and_a_full_log_does_no_harm(tmp_path):
    run, helped = tmp_path / "run", ("env.workers=1", "overlap=true", "steps=1e9")
    with open("/dev/full", "w") as full:
        process = start(*command(run, "Chatty", *helped), stdout=full, stderr=full)
    wait_for(lambda: read_metrics(run), process)
    family = [*psutil.Process(process.pid).children(), psutil.Process(process.pid)]
    assert len(family) > 1
    for member in family:
        member.send_signal(signal.SIGINT)
    finish(process, 128 + signal.SIGINT)
    assert RunFolder(run).checkpoints.newest_steps() >= 300


def test_many_helpers_raise_the_limit_of_open_files_or_say_what_to_raise(monkeypatch):
    def open_some():
        with limited(resource.RLIMIT_NOFILE, psutil.Process().num_fds() + 20), ExitStack() as stack:
            for _ in range(4):
                stack.enter_context(closing(Worker("marl.envs.workers.server", str, (), {}, 5)))
            return len(helpers_of("marl.envs.workers.server"))

    assert open_some() == 4
    monkeypatch.setattr("marl.system.worker._allow_files", lambda count: None)  # a hard limit
    with pytest.raises(MarlError, match=r"Too many open files.*ulimit -n"):
        open_some()


def test_an_endless_game_keeps_a_bounded_history(tmp_path, monkeypatch):
    monkeypatch.setattr("marl.envs.history.MAX_HISTORY", 20)
    config = toy("Toy", "env.kwargs.length=1e9", steps=300)
    with marl.Trainer(config, tmp_path, progress=False) as trainer:
        trainer.train(200)
    games = RunFolder(tmp_path).checkpoints.load("state")["state"]["trainer"]["envs"]
    assert [len(game["actions"]) for game in games] == [0, 0]
    with pytest.warns(UserWarning, match="over 20 steps is kept only under an env.time_limit"):
        marl.resume(tmp_path, progress=False)
    assert read_metrics(tmp_path)[-1]["steps"] == 300
