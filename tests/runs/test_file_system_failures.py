"""Files that cannot grow, folders that are odd or gone, and signals at awkward moments."""

import json
import resource
import runpy
import shutil
import signal
import sys

import numpy as np
import pytest

import marl
from marl.cli import main
from marl.errors import MarlError, Stopped
from marl.runs.folder import RunFolder
from marl.runs.metrics import EVENTS, MetricsLog, read_metrics
from tests.helpers import ROOT, assert_same_run, limited, small_battle, stopped, toy, weights_of


@pytest.fixture
def copied(battle_run, tmp_path):
    return shutil.copytree(battle_run, tmp_path / "copy")


def files_of(size):
    return limited(resource.RLIMIT_FSIZE, size)


@pytest.mark.parametrize(("name", "more"), [("$array", "env.workers=1"), ("$type", "overlap=true")])
def test_a_team_may_have_any_name(train, name, more):
    run = train(toy("Toy", more, steps=200, teams={name: ["agent_0", "agent_1", "agent_2"]}))
    assert f"{name}/values/bias" in weights_of(marl.resume(run, steps=220, progress=False))


def test_arrays_whose_paths_read_alike_are_kept_apart(tmp_path):
    tree = {"a/b": np.ones(1), "a": {"b": np.zeros(1)}, "$array": "text"}
    RunFolder(tmp_path).checkpoints.save(1, {"result": tree}, keep=1)
    np.testing.assert_equal(RunFolder(tmp_path).read_result(), tree)


@pytest.mark.parametrize("name", ["game.gif", "policy.onnx", "config.yaml"])
def test_a_write_that_fails_leaves_the_earlier_file_alone(battle_run, tmp_path, name):
    write = {
        "game.gif": lambda: marl.render(battle_run, out, overrides="env.kwargs.max_cycles=2"),
        "policy.onnx": lambda: marl.export(battle_run, out),
        "config.yaml": lambda: RunFolder(tmp_path).write_config(marl.Config()),
    }[name]
    (out := tmp_path / name).write_text("earlier")
    with pytest.raises(MarlError, match=f"cannot write {out}: File too large"), files_of(100):
        write()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "earlier")]


def test_a_library_call_goes_on_without_its_progress_lines(tmp_path, monkeypatch):
    class Full:
        def write(self, text):
            raise OSError(28, "No space left on device")

        flush = isatty = lambda _: False

    monkeypatch.setattr(sys, "stderr", Full())
    assert read_metrics(marl.train(toy("Toy", steps=30), tmp_path))[-1]["steps"] == 30


def test_a_loop_is_compiled_though_its_cache_cannot_grow(tmp_path):
    (source := tmp_path / "loop.py").write_text(
        "from marl.system.jit import jit\nf = jit(lambda x: x + 1)"
    )
    with files_of(100):
        assert runpy.run_path(source)["f"](1) == 2


def test_an_events_file_that_cannot_grow_is_the_one_named(tmp_path):
    log = MetricsLog(tmp_path, 0)
    with pytest.raises(MarlError, match=f"cannot write .*{EVENTS}"), files_of(40):
        log.write({"steps": 1, "loss": 2})
    log.close()


def test_shared_memory_that_cannot_grow_is_named_with_no_advice_to_resume(tmp_path):
    with pytest.raises(MarlError, match=r"shared memory.*ulimit -f") as caught, files_of(20_000):
        marl.train(small_battle(overlap=True), tmp_path / "run", progress=False)
    assert "resume" not in str(caught.value)


def test_resuming_is_advised_only_if_there_is_a_checkpoint(tmp_path):
    for after, is_advised in ((1, False), (3, True)):
        dying = ("env.workers=1", f"env.kwargs={{fault: dies, after: {after}}}")
        with pytest.raises(MarlError, match="ended with status -9") as caught:
            marl.train(toy("Faulty", *dying, checkpoint_seconds=0), tmp_path / "run")
        assert ("marl resume" in str(caught.value)) == (tmp_path / "run").exists() == is_advised


def test_a_run_resumes_without_the_folder_that_it_is_evaluated_against(train, copied, tmp_path):
    scoring = {"steps": 200, "against": str(copied), "games": 2}
    config = small_battle("env.kwargs.max_cycles=9", steps=600, evaluation=scoring)
    whole, broken = train(config), stopped(config, tmp_path / "broken")
    shutil.rmtree(copied)
    assert_same_run(marl.resume(broken, progress=False), whole)


def test_an_older_run_with_no_copy_of_that_opponent_goes_on_without_it(tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/release-2/pool", tmp_path / "run")
    gone = {"steps": 100, "against": "gone"}
    RunFolder(run).write_config(marl.load_config(run / "config.yaml", evaluation=gone))
    with pytest.warns(UserWarning, match="gone is gone, so the run goes on without evaluation"):
        marl.resume(run, progress=False)
    assert read_metrics(run)[-1]["steps"] >= 500


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("{}", "is not like"),
        ("[1]", "is not like"),
        ('{"steps": null}', "has no number for 'steps'"),
        ('{"steps": 1, "loss": "low"}', "has no number for 'loss'"),
        ("{", "is not JSON"),
    ],
)
def test_an_odd_line_of_metrics_is_named(copied, line, fault):
    with (copied / "metrics.jsonl").open("a") as file:
        print(line, file=file)
    for use in (marl.read_metrics, marl.compare, lambda run: marl.resume(run, steps=1600)):
        with pytest.raises(MarlError, match=f"line 6 of .*metrics.jsonl {fault}"):
            use(copied)


def test_a_policy_without_its_state_is_not_called_damaged(copied, tmp_path):
    best = shutil.copytree(
        ROOT / "tests/fixtures/release-2-final/own-parts/best", tmp_path / "best"
    )
    for file in copied.glob("checkpoints/*/state.*"):
        file.unlink()
    for run in (best, copied):
        with pytest.raises(MarlError, match=f"holds a policy, and not the state.*init={run}"):
            marl.resume(run)


@pytest.mark.parametrize(
    "words",
    [
        "resume {theirs} --no-score",
        "evaluate {theirs} --games 1",
        "export {theirs} --out a.onnx",
        "evaluate {ours} --against {theirs} --games 1",
        "tournament {ours} {theirs} --games 1",
        "train {ours}/config.yaml self_play.rivals={theirs} --steps 1 --no-score",
        "train {ours}/config.yaml teams.blue={theirs} --steps 1 --no-score",
    ],
)
def test_what_is_imported_for_a_folder_is_said(battle_run, downloaded, words, capsys, monkeypatch):
    monkeypatch.chdir(downloaded.parent)
    monkeypatch.delitem(sys.modules, "stranger", raising=False)
    assert main(words.format(ours=battle_run, theirs=downloaded).split()) == 0
    assert capsys.readouterr().err.count(f"importing stranger:Own for {downloaded}\n") == 1


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("downloads")
    (folder / "stranger.py").write_text("import marl\nclass Own(marl.mean_fields.Predicted): pass")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        config = small_battle("mean_action.estimator=stranger:Own", steps=1)
        return marl.train(config, folder / "theirs", progress=False)


@pytest.mark.parametrize("steps", [300, None], ids=["a slice", "the run"])
def test_ctrl_c_in_the_last_round_is_obeyed(tmp_path, steps):
    class Late(marl.Callback):
        def on_line_written(self, event):
            if event.steps == (steps or 600):
                signal.raise_signal(signal.SIGINT)

    with marl.Trainer(toy("Toy", steps=600), tmp_path, callbacks=[Late()]) as trainer:
        with pytest.raises(Stopped, match="stopped and saved"):
            trainer.train(steps)
        assert RunFolder(tmp_path).checkpoints.newest_steps() == trainer.steps == (steps or 600)


def test_several_learning_teams_log_their_total(train):
    line = read_metrics(train(toy("TwoKinds", steps=100)))[-1]
    assert line["total_return"] == pytest.approx(line["return/cat"] + line["return/mouse"])
    assert "total_return" not in json.dumps(read_metrics(train(toy("Toy", steps=100))))
