"""Sweeps: their grids, their folders, and their jobs on this machine."""

import itertools
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import marl
from marl.cli import main
from marl.config.loading import dump_config
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from marl.sweeps import launchers
from marl.sweeps.grid import plan, read_grid
from marl.sweeps.job import Job, do
from marl.trackers import Tracker
from tests.games.sweep_probe import witnessed
from tests.helpers import ROOT, assert_same_run, stopped, toy

GRID = {"algorithm": ["mfq", "iql"]}
CONFIG = toy("Toy", steps=400)


class Service(Tracker):
    """Keeps the steps that it is sent for each run, once it is up."""

    state, steps, release = "down", None, threading.Event()

    def open(self, config, path, run_id):
        if self.state == "hanging":
            self.release.wait()
        if self.state != "up":
            raise ConnectionError("the service is down")
        self.name = path.name
        return "id"

    def send(self, steps, metrics):
        self.steps.setdefault(self.name, []).append(steps)


def write_run(path, config):
    path.mkdir()
    (path / "run.json").write_text('{"format": 1}')
    RunFolder(path).write_config(config)


def in_this_process(jobs, *_):
    yield from ((job, do(job)) for job in jobs)


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setitem(launchers.LAUNCHERS, "local", in_this_process)


@pytest.fixture
def no_training(monkeypatch):
    def write_configs(jobs, *_):
        for job in jobs:
            write_run(Path(job.path), marl.Config.model_validate(job.config))
            yield job, ""

    monkeypatch.setitem(launchers.LAUNCHERS, "local", write_configs)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(launchers.LAUNCHERS, "local", in_this_process)
        return marl.sweep(CONFIG, GRID, out, seeds=2, progress=False)


@pytest.fixture
def out(swept, tmp_path):
    return shutil.copytree(swept[0].parent, tmp_path / "out")


def names(grid, out, seeds=1):
    return [point.path.name for point in plan("congestion", grid, seeds, out)]


def sweep_command(config, folder, *words):
    (file := folder / "config.yaml").write_text(dump_config(config))
    return main(["sweep", str(file), *words, "--out", str(folder / "out")])


def test_a_grid_is_read_as_people_type_it():
    words = ["a=1e-3,2", "b=[8],[16, 16]", "c=my.game:Env", "d='x,y',z", "e={start: 1, end: 0}"]
    assert list(read_grid(words).values()) == [
        [0.001, 2],
        [[8], [16, 16]],
        ["my.game:Env"],
        ["x,y", "z"],
        [{"start": 1, "end": 0}],
    ]
    with pytest.raises(MarlError, match=r"did you mean 'learner.gamma'"):
        plan("battle", {"learner.gama": [0, 1]}, 1, ROOT / "nowhere")
    assert len(plan("battle", {"env.workers": [0, 2]}, 2, ROOT / "nowhere")) == 4
    with pytest.raises(MarlError, match="10,000 runs"):
        plan("battle", GRID, 10**9, ROOT / "nowhere")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.linspace(0, 1, 3), [0, 0.5, 1]),
        (np.arange(2), [0, 1]),
        ((n * n for n in range(3)), [0, 1, 4]),
        ({10, 9, -1}, [-1, 9, 10]),
        ({"b", "a", None}, [None, "a", "b"]),
        ({"b": 1, "a": 2}.keys(), ["b", "a"]),
        ("ab", ["ab"]),
        ({"a": 1, "b": 2}, [{"a": 1, "b": 2}]),
        (np.array(3), [3]),
        (np.eye(2), [[[1, 0], [0, 1]]]),
    ],
)
@pytest.mark.usefixtures("no_training")
def test_any_iterable_is_a_keys_values(given, expected, tmp_path):
    runs = marl.sweep("congestion", {"env.kwargs.x": given}, tmp_path, progress=False)
    assert [RunFolder(run).read_config().env.kwargs["x"] for run in runs] == expected


def test_the_rows_of_an_array_are_values(tmp_path):
    points = plan("congestion", {"network.head_layers": np.array([[8, 4], [6, 2]])}, 1, tmp_path)
    assert [point.config.network.head_layers for point in points] == [(8, 4), (6, 2)]


@pytest.mark.parametrize("values", [range(10**30), itertools.count(), iter(())])
def test_too_many_values_or_none_are_refused(values, tmp_path):
    with pytest.raises(MarlError, match="from 1 to 10,000 runs, and 'seed' has"):
        marl.sweep("congestion", {"seed": values}, tmp_path)


def test_names_keep_signs_and_never_clash(tmp_path):
    values = [-1, 1, 1e20, 1e-20, [1, -1], [-1, 1], "a/b", "a b", "A b"]
    ends = ["-1", "1", "1e+20", "1e-20", "1--1", "-1-1", "a-b", "a-b", "A-b"]
    numbers = [""] * 7 + ["-2", "-3"]
    assert names({"env.kwargs.shift": values}, tmp_path) == [
        f"shift-{end}_seed-1{number}" for end, number in zip(ends, numbers, strict=True)
    ]
    assert names({"seed": [1, 2]}, tmp_path, seeds=2) == ["seed-1", "seed-2", "seed-3"]


@pytest.mark.usefixtures("no_training")
def test_long_values_of_wide_characters_get_folders(tmp_path):
    values = ["甲" + "語" * 89, "乙" + "語" * 89, "𠮷" * 90]
    runs = marl.sweep("congestion", {"env.kwargs.x": values}, tmp_path, progress=False)
    assert [RunFolder(run).read_config().env.kwargs["x"] for run in runs] == values


@pytest.mark.usefixtures("no_training")
def test_every_seed_of_a_refused_setting_counts_as_failed(tmp_path, capsys):
    with pytest.raises(MarlError, match="6 of 9 runs failed"):
        marl.sweep("congestion", {"learner.gamma": [0.5, 2, -2]}, tmp_path, seeds=3)
    err = capsys.readouterr().err
    assert (err.count("gamma-2: failed"), err.count("gamma--2: failed")) == (1, 1)


@pytest.mark.usefixtures("no_training")
def test_runs_are_found_by_their_settings_whatever_their_names(tmp_path):
    grid = {"env.kwargs.shift": [-1, 1, 2]}
    first, second, edited = marl.sweep("congestion", grid, tmp_path, progress=False)
    second.rename(tmp_path / "shift-1_seed-1-2")
    first.rename(second)
    config = RunFolder(edited).read_config().model_dump(mode="json")
    (edited / "config.yaml").write_text(json.dumps(config), encoding="utf-16")
    assert names(grid, tmp_path) == ["shift-1_seed-1", "shift-1_seed-1-2", "shift-2_seed-1"]


def test_a_large_sweep_says_that_it_plans_and_resolves_no_seed_by_itself(tmp_path, monkeypatch):
    said, made = [], []
    validate = marl.Config.model_validate
    monkeypatch.setattr(marl.Config, "model_validate", lambda x: made.append(1) or validate(x))
    for point in plan("congestion", GRID, 10, tmp_path):
        write_run(point.path, point.config)
    points = plan("congestion", GRID, 150, tmp_path, said.append)
    assert len(made) < 40
    assert [(point.path.name, point.config.seed) for point in points] == [
        (f"algorithm-{name}_seed-{n}", n) for n in range(1, 151) for name in GRID["algorithm"]
    ]
    assert said == [f"planning 300 runs, and looking for them in {tmp_path}"]


def test_its_runs_are_ordinary_ones(swept, train):
    assert sorted(swept[0].parent.iterdir()) == sorted(swept)
    assert swept[3].name == "algorithm-iql_seed-2"
    assert_same_run(swept[3], train(marl.load_config(CONFIG, algorithm="iql", seed=2)))


@pytest.mark.usefixtures("quickly")
def test_it_carries_on_and_takes_no_other_settings_for_its_own(swept, out):
    shutil.rmtree(broken := out / swept[1].name)
    stopped(marl.load_config(CONFIG, algorithm="iql"), broken)
    times = {path: path.stat().st_mtime_ns for path in out.glob("*mfq*/metrics.jsonl")}
    runs = marl.sweep(CONFIG, GRID, out, seeds=2, progress=False)
    assert sorted(runs) == sorted(out.iterdir())
    assert_same_run(broken, swept[1])
    others = marl.sweep(CONFIG, GRID | {"steps": 50}, out, progress=False)
    assert [marl.load_config(run / "config.yaml").steps for run in others] == [50, 50]
    assert times == {path: path.stat().st_mtime_ns for path in times}


def test_a_queued_job_does_not_take_another_sweeps_run_for_its_own(swept):
    other = RunFolder(swept[1]).read_config().model_dump()
    assert "other settings" in do(Job(other, str(swept[0]), str(ROOT)))


def test_finished_runs_send_what_their_trackers_lack(swept, out, monkeypatch):
    def sweep_while(state):
        monkeypatch.setattr(Service, "state", state)
        config = marl.load_config(CONFIG, "trackers=tests.sweeps.test_sweeps:Service")
        marl.sweep(config, GRID, out, progress=False)

    monkeypatch.setattr(Service, "steps", {})
    with pytest.warns(UserWarning, match="the service is down"):
        sweep_while("down")
    run = RunFolder(out / swept[0].name)
    run.write_config(marl.load_config(config := run.read_config(), worker_timeout=0.01))
    with pytest.warns(UserWarning, match="had not finished") as caught:
        sweep_while("hanging")
    assert len(caught) == 1  # the second run was not tried
    Service.release.set()
    run.write_config(config)
    for _ in range(2):
        sweep_while("up")
        assert Service.steps == {run.name: [300, 402] for run in swept[:2]}


def test_runs_that_die_or_raise_do_not_stop_the_rest_and_ctrl_c_saves(swept, tmp_path, capfd):
    grid = ["env.kwargs.fate=dies,raises,lives,interrupts,waits", "--jobs", "1"]
    assert sweep_command(witnessed(tmp_path, steps=400), tmp_path, *grid) == 130
    _, died, raised, *rest = capfd.readouterr().err.splitlines()
    assert "status -9" in died
    assert "fell over" in raised
    assert rest == ["3 of 5: fate-lives_seed-1: done", "marl: interrupted"]
    assert_same_run(tmp_path / "out/fate-lives_seed-1", swept[0])
    assert 0 < RunFolder(tmp_path / "out/fate-interrupts_seed-1").checkpoints.newest_steps() < 400
    assert not (tmp_path / "out/fate-waits_seed-1").exists()


@pytest.mark.spawns
def test_ctrl_c_while_processes_start_is_one_line(tmp_path, capfd, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, time\nos.kill(os.getppid(), signal.SIGTERM)\ntime.sleep(600)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert sweep_command(CONFIG, tmp_path, "--jobs", "8") == 130
    assert capfd.readouterr().err.splitlines()[1:] == ["marl: interrupted"]


def test_ctrl_c_while_a_run_opens_does_not_wait_for_it(tmp_path, capfd):
    config = witnessed(tmp_path, "env.kwargs.fate=never_opens")
    assert sweep_command(config, tmp_path, "--jobs", "8") == 130
    assert capfd.readouterr().err.splitlines()[1:] == ["marl: interrupted"]
    (seen,) = (json.loads(file.read_text()) for file in tmp_path.glob("*.json"))
    assert seen["MARL_JOBS_ON_MACHINE"] == "1"


def test_a_process_that_cannot_be_started_is_the_sweeps_one_error(tmp_path, monkeypatch):
    def refuse(*_):
        raise MarlError("raise the limit of open files")

    monkeypatch.setattr("marl.system.worker.Worker.__init__", refuse)
    with pytest.raises(MarlError, match=r"^raise the limit of open files$"):
        marl.sweep(CONFIG, GRID, tmp_path, progress=False)


def test_evaluate_gives_each_episode_and_agent(train):
    (result,) = marl.evaluate(train(toy("Mortal", steps=30)), games=3)["results"]
    assert [episode["length"] for episode in result["episodes"]] == [5] * 3
    own = result["episodes"][0]
    assert sum(own["agent_returns"].values()) == own["returns"]["agent"]
    assert own["agent_returns"]["agent_1"] // 10 == 21  # it died after two steps


def test_periodic_evaluation_changes_nothing_and_keeps_the_best(train, tmp_path):
    config = toy("Rich", "evaluation.steps=300", "evaluation.games=2", steps=750, log_steps=150)
    run = marl.resume(stopped(config, tmp_path / "a"), progress=False)
    table, plain = (
        marl.read_metrics(run),
        marl.read_metrics(train(toy("Rich", steps=750, log_steps=150))),
    )
    np.testing.assert_array_equal(table["loss/agent"], plain["loss/agent"])
    scores = table["evaluation/score"]
    assert (table["steps"][~np.isnan(scores)] // 150).tolist() == [2, 4, 5]
    best = marl.evaluate(run / "best", games=2)
    assert best["steps"] == table["steps"][np.nanargmax(scores)]
    assert best["results"][0]["teams"]["agent"]["return"] == np.nanmax(scores)


def test_an_opponent_who_cannot_play_is_refused_before_training(tmp_path):
    config = toy("TwoKinds", "teams.mouse=random", "evaluation={steps: 400, against: rush}")
    with pytest.raises(MarlError, match="rush plays battle"):
        marl.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_each_built_in_game_gets_the_algorithm_that_training_would_choose(tmp_path):
    points = plan(None, {"env.id": ["congestion", "crowd", "systemic_risk"]}, 1, tmp_path)
    assert [point.config.algorithm for point in points] == ["mfq", "omd", "mfppo"]


def test_teams_may_list_agents_that_only_a_built_in_games_arguments_add(tmp_path):
    agents = [f"agent_{number}" for number in range(102)]
    teams = {"first": agents[:51], "second": agents[51:]}
    config = marl.load_config("env.id=squeeze", "env.kwargs.agents=102", teams=teams)
    (point,) = plan(config, {}, 1, tmp_path)
    assert point.config.teams == config.teams
