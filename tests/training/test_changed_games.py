"""A run plays the game that its user wrote, from its start to its end."""

import importlib
import sys
from functools import partial

import pytest

import marl
from marl.cli import main
from marl.errors import MarlError
from tests.games import Toy, curricula
from tests.helpers import SMALL, assert_same_run, prefer_workers, stopped, toy


def curriculum(name, *overrides):
    curricula.forget()
    return toy("Toy", f"env.id=tests.games.curricula:{name}", *overrides)


def test_auto_leaves_a_game_where_it_is_unless_it_is_independent(train, monkeypatch):
    here = train(curriculum("OnTheClass"))
    prefer_workers(monkeypatch, 2)
    monkeypatch.setattr("marl.training.game_task.usable_cores", lambda: 2)
    # Its first episodes are alike in any process, so a trial of a few steps shows nothing.
    late = "env.kwargs.length=20", "env.games=4"
    runs = [
        train(curriculum("InAGlobal", *late, "steps=3000", f"env.workers={w}")) for w in (0, "auto")
    ]
    assert_same_run(*runs)
    assert_same_run(train(curriculum("OnTheClass", "env.workers=auto")), here)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.filterwarnings("ignore:the environment does not say")
def test_a_curriculum_with_get_state_and_set_state_resumes_exactly(train, tmp_path, workers):
    config = curriculum("Saved", f"env.workers={workers}")
    assert_same_run(marl.resume(stopped(config, tmp_path / "a"), progress=False), train(config))


@pytest.mark.parametrize("name", ["Harder", "InAGlobal", "OnTheClass"])
def test_a_state_that_no_checkpoint_holds_needs_consent(tmp_path, capsys, name):
    run = stopped(curriculum(name), tmp_path / "run")
    curricula.forget()
    assert main(["resume", str(run), "--no-score"]) == 2
    assert "--accept-changes" in capsys.readouterr().err
    curricula.forget()
    assert main(["resume", str(run), "--no-score", "--accept-changes"]) == 0
    assert marl.read_metrics(run)["steps"][-1] >= 1500


def test_a_factory_with_other_arguments_needs_consent(tmp_path):
    def closure(length):
        return lambda: Toy(agents=3, length=length)

    config = marl.load_config(None, *SMALL, steps=300)
    for name, make in {"partial": lambda n: partial(Toy, length=n), "closure": closure}.items():
        run = marl.train(config, tmp_path / name, env=make(10), progress=False)
        resume = partial(marl.resume, run, progress=False)
        resume(env=make(10), steps=400)
        with pytest.raises(MarlError, match="accept_changes=True"):
            resume(env=make(20), steps=500)
        resume(env=make(20), steps=500, accept_changes=True)
        resume(env=make(20), steps=600)


GAME = """
from tests.games import Toy

class Game(Toy):
    def reward(self, agent, actions):  {comment}
        return {pay}
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes the module `edited_game`, as a user would between two commands."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write(pay, comment=""):
        (tmp_path / "edited_game.py").write_text(GAME.format(pay=pay, comment=comment))
        sys.modules.pop("edited_game", None)
        importlib.invalidate_caches()
        return toy("Toy", "env.id=edited_game:Game", steps=300)

    yield write
    sys.modules.pop("edited_game", None)


def test_an_edited_game_needs_consent_but_a_comment_does_not(train, edit):
    run = train(edit(1.0))
    edit(1.0, "# the same")
    marl.resume(run, steps=400, progress=False)
    edit(20.0)
    with pytest.raises(MarlError, match="has been edited"):
        marl.resume(run, steps=500, progress=False)


def test_a_sweep_keeps_the_runs_of_an_edited_game_apart(tmp_path, edit):
    sweep = partial(marl.sweep, grid={}, out=tmp_path / "out", jobs=1, progress=False)
    old, new = sweep(edit(1.0)), sweep(edit(20.0), seeds=2)
    assert not set(old) & set(new)
    result = marl.compare(tmp_path / "out")
    assert sorted(own["values"] for own in result["settings"]) == [[15], [300, 300]]
    assert "edited" in result["notes"][0]
    assert sweep(edit(1.0, "# as at first")) == old
