"""Sweeps, and the statistics and figures that are made of them."""

import csv
import json
import os
import shutil

import numpy as np
import pytest

import marl
from marl.cli import main
from marl.config.loading import dump_config
from marl.errors import MarlError
from marl.evaluation.statistics import bootstrap, chance_of_beating, interquartile_mean
from marl.sweeps import launchers
from marl.sweeps.grid import plan, read_grid
from tests.helpers import ROOT, assert_same_run, finish, small_battle, start, stopped, toy

GRID = {"algorithm": ["mfq", "iql"]}


def in_this_process(jobs, *_):
    from marl.sweeps.job import do

    yield from ((job, do(job)) for job in jobs)


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setitem(launchers.LAUNCHERS, "local", in_this_process)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    marl.sweep(toy("Toy", steps=600), GRID, out, seeds=3, jobs=1, progress=False)
    return out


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


def test_its_runs_are_ordinary_ones(swept, train):
    assert len(list(swept.iterdir())) == 6
    alone = train(toy("Toy", steps=600, algorithm="iql", seed=3))
    assert_same_run(swept / "algorithm-iql_seed-3", alone)


@pytest.mark.usefixtures("quickly")
def test_it_carries_on_and_takes_no_other_settings_for_its_own(swept, tmp_path):
    out, config = shutil.copytree(swept, tmp_path / "out"), toy("Toy", steps=600)
    shutil.rmtree(broken := out / "algorithm-iql_seed-1")
    stopped(marl.load_config(config, algorithm="iql"), broken)
    times = {path: path.stat().st_mtime_ns for path in out.glob("*mfq*/metrics.jsonl")}
    runs = marl.sweep(config, GRID, out, seeds=3, progress=False)
    assert sorted(runs) == sorted(out.iterdir())
    assert_same_run(broken, swept / broken.name)
    others = marl.sweep(config, GRID | {"learner.gamma": 0.5}, out, progress=False)
    assert [marl.load_config(run / "config.yaml").learner.gamma for run in others] == [0.5, 0.5]
    assert times == {path: path.stat().st_mtime_ns for path in times}


def test_runs_that_raise_or_die_do_not_stop_the_rest(tmp_path, capsys):
    (file := tmp_path / "config.yaml").write_text(dump_config(toy("Faulty", steps=300)))
    grid = ["env.kwargs.fault=raises,dies,no_fault", "env.kwargs.after=3", "--jobs", "1"]
    assert main(["sweep", str(file), *grid, "--out", str(tmp_path / "out")]) == 2
    err = capsys.readouterr().err
    assert all(words in err for words in ("fell over", "status -9", "2 of 3 runs failed"))
    assert marl.read_metrics(tmp_path / "out/fault-no_fault_seed-1")["steps"][-1] == 300


@pytest.mark.parametrize("on", ["ray", "slurm"])
def test_a_cluster_makes_the_same_runs(swept, tmp_path, on):
    (file := tmp_path / "config.yaml").write_text(dump_config(toy("Toy", steps=600)))
    offline = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ADDRESS": "local", "PATH": os.defpath}
    finish(
        start("-m", "marl", "sweep", file, "--on", on, "--out", tmp_path / "a", variables=offline)
    )
    assert_same_run(tmp_path / "a/seed-1", swept / "algorithm-mfq_seed-1")


def test_the_statistics_by_hand():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -100])) == 3.5
    assert chance_of_beating(np.array([1, 3]), np.array([1, 2])) == (0.5 + 0 + 1 + 1) / 4
    values = np.random.default_rng(0).normal(size=400)
    low, high = bootstrap(lambda picks: values[picks].mean(), 400)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.05)


def test_compare_groups_seeds_and_gives_its_numbers(swept, tmp_path, capsys):
    files = ["--out", str(tmp_path / "a.pdf"), "--csv", str(tmp_path / "a.csv")]
    assert main(["compare", str(swept), "--metric", "loss/agent", "--json", *files]) == 0
    result = json.loads(capsys.readouterr().out)
    iql, mfq = result["settings"]
    assert (iql["label"], mfq["label"]) == ("algorithm=iql", "algorithm=mfq")
    assert iql["values"] == [marl.read_metrics(run)["loss/agent"][-1] for run in iql["runs"]]
    assert min(iql["values"]) <= iql["interval"][0] < iql["iqm"] < iql["interval"][1]
    wins = sum(ours > theirs for ours in iql["values"] for theirs in mfq["values"])
    assert result["beats"][0]["probability"] == pytest.approx(wins / 9)
    assert str(iql["iqm"]) in (tmp_path / "a.csv").read_text()
    assert main(["compare", str(swept)]) == 0
    assert "return/agent: interquartile mean" in capsys.readouterr().out


def test_a_tournaments_scores_are_against_the_other_settings(train, battle_run):
    runs = [battle_run, *(train(small_battle(algorithm="iql", steps=1, seed=n)) for n in (1, 2))]
    mfq, iql = marl.compare(runs, "tournament", games=2)["settings"]
    assert mfq["values"] == pytest.approx([1 - np.mean(iql["values"])])


def test_a_figure_is_fit_for_a_paper(swept, tmp_path):
    pdf, table = tmp_path / "a.pdf", tmp_path / "a.csv"
    words = ["--smooth", "2", "--labels", "N=1", "Ours", "--ylabel", "return"]
    assert main(["plot", str(swept), *words, "--out", str(pdf), "--csv", str(table)]) == 0
    assert b"/Type3" not in pdf.read_bytes()
    assert b"/FontFile2" in pdf.read_bytes()
    *_, last = csv.reader(table.read_text().splitlines())
    ends = [marl.read_metrics(run)["return/agent"][-2:].mean() for run in swept.glob("*mfq*")]
    assert last[:2] == ["Ours", "600.0"]
    assert list(map(float, last[2:])) == pytest.approx([np.mean(ends), min(ends), max(ends)])


def test_evaluate_gives_each_episode_and_agent(train):
    (result,) = marl.evaluate(train(toy("Mortal", steps=30)), games=3)["results"]
    assert [episode["length"] for episode in result["episodes"]] == [5] * 3
    own = result["episodes"][0]
    assert sum(own["agent_returns"].values()) == own["returns"]["agent"]
    assert own["agent_returns"]["agent_1"] // 10 == 21  # it died after two steps


def test_periodic_evaluation_changes_nothing_and_keeps_the_best(train, tmp_path):
    config = toy("Rich", "evaluation.steps=600", "evaluation.games=2")
    run = marl.resume(stopped(config, tmp_path / "a"), progress=False)
    table, plain = marl.read_metrics(run), marl.read_metrics(train(toy("Rich")))
    np.testing.assert_array_equal(table["loss/agent"], plain["loss/agent"])
    scores = table["evaluation/score"]
    assert (table["steps"][~np.isnan(scores)] // 300).tolist() == [2, 4, 5]
    best = marl.evaluate(run / "best", games=2)
    assert best["steps"] == table["steps"][np.nanargmax(scores)]
    assert best["results"][0]["teams"]["agent"]["return"] == np.nanmax(scores)


def test_an_opponent_who_cannot_play_is_refused_before_training(tmp_path):
    config = toy("TwoKinds", "teams.mouse=random", "evaluation={steps: 400, against: rush}")
    with pytest.raises(MarlError, match="rush plays battle"):
        marl.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
