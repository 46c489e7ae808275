"""The examples run: today's, and the latest release's as they were."""

import ast
import re
import runpy

import pytest

import marl
from marl.runs.metrics import read_metrics
from tests.helpers import ROOT, finish, start
from tests.release.conftest import LATEST

FOLDERS = [folder / "examples" for folder in (LATEST, ROOT)]


def program(path):
    """A file's text, or for Python its code without comments and docstrings."""
    if path.suffix != ".py":
        return path.read_text()
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return ast.dump(tree)


def versions(*names):
    """One that the release shares with today is run once."""
    paths = (folder / name for name in names for folder in FOLDERS)
    distinct = {program(path): path for path in paths if path.exists()}.values()
    return pytest.mark.parametrize("path", distinct, ids=lambda p: f"{p.parents[1].name}-{p.stem}")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@versions("custom_network.py", "custom_loss.py", "custom_estimator.py", "custom_algorithm.py")
def test_an_own_part_trains(path, backend_name, tmp_path, capsys):
    brief = ("steps=800", "learner.warmup_steps=200", "learner.batch_size=32", "overlap=false")
    small = ("env.kwargs.max_cycles=5", "env.games=2", "self_play.pool_size=0")
    runpy.run_path(path)["main"](backend_name, *brief, *small)
    assert "loss/red" in read_metrics(next((tmp_path / "runs").iterdir()))[-1]
    assert capsys.readouterr().out


@versions("custom_env.py")
def test_the_commuters_beat_random_play(path, capsys):
    runpy.run_path(path, run_name="__main__")
    trained, random = map(float, re.findall(r"-?\d+", capsys.readouterr().out))
    assert trained > random + 20


@versions("batched_env.py")
def test_the_walkers_find_their_goals_in_a_larger_crowd_too(path, capsys):
    runpy.run_path(path, run_name="__main__")
    numbers = re.findall(r"-?\d[\d.]*", capsys.readouterr().out.replace(",", ""))
    trained, random, _, distance = map(float, numbers)
    assert trained > random / 2
    assert distance < 0.3


@versions("custom_mixer.py")
def test_an_own_mixer_finds_the_plan_that_vdn_misses(path, backend_name, capsys):
    small = ("network.view_layers=[16]", "network.feature_layers=[8]", "network.head_layers=[32]")
    runpy.run_path(path)["main"](backend_name, "steps=10_000", "learner.learning_rate=0.01", *small)
    assert capsys.readouterr().out.splitlines() == ["VDN earns 7 of 8", "BentSum earns 8 of 8"]


@versions("commute.yaml")
def test_their_config_trains(path, train):
    assert (
        "return/driver" in read_metrics(train(marl.load_config(path, steps=800, overlap=False)))[0]
    )


@versions("custom_callback.py")
def test_the_callback_reports(path, capsys):
    runpy.run_path(path, run_name="__main__")
    assert "record after" in capsys.readouterr().out


@versions("bare_learner.py")
def test_the_bare_learner_finds_the_true_values(path, backend_name):
    assert runpy.run_path(path)["main"](backend_name) == pytest.approx([0.2, 0.4, -0.1], abs=0.06)


@versions("play_onnx.py")
def test_an_export_wins_a_battle_with_neither_framework(path, tmp_path):
    """Importing a module that `sys.modules` holds as None fails."""
    block = "import sys; sys.modules.update(torch=None, tensorflow=None); "
    export = "from marl.cli import main; assert main('export champion --out c.onnx'.split()) == 0; "
    example = f"import runpy; runpy.run_path({str(path)!r})['main']"
    code = f"{block}{export} sys.modules.update(marl=None); {example}('c.onnx', 20)"
    out, _ = finish(start("-c", code, cwd=tmp_path))
    assert [line.endswith(" to 0") for line in out.splitlines()[1:]] == [True, True], out


@versions("mean_field_game.py")
def test_an_own_mean_field_game_trains_and_is_judged(path, capsys):
    runpy.run_path(path)["main"](60_000)
    trained, uniform = map(float, re.findall(r"\d[\d.]*", capsys.readouterr().out))
    assert trained < uniform
