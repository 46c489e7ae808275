import importlib.util
import json
import re

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import marl
from marl.cli import main
from marl.evaluation.scores import wilson_interval
from marl.runs.metrics import read_metrics
from tests.helpers import ROOT, SMALL_BATTLE, finish, small_battle, start

WITHOUT = """
import sys
sys.modules[other := sys.argv[1]] = None
from marl.cli import main
assert main(sys.argv[2:]) == 0

del sys.modules[other]
from marl.core.backends import BACKENDS, load_backend
from tests.parity.cases import Case, run_updates
for name in sorted(BACKENDS, key=other.__eq__):
    print(run_updates(Case(), Case().learner(load_backend(name)), 2)[-1].loss)
"""


def run_cli(capsys, *arguments, status=0):
    assert main([*map(str, arguments)]) == status
    return capsys.readouterr()


def test_a_reader_that_leaves_early_causes_no_traceback():
    with start("-m", "marl", "config") as process:
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 1


def test_a_backend_trains_quietly_with_the_other_absent_and_then_beside_it(tmp_path, backend_name):
    """So each order of importing the two takes an optimizer step in both."""
    other, run = "torch" if backend_name == "tensorflow" else "tensorflow", tmp_path / "run"
    options = [option for option in SMALL_BATTLE if not option.startswith("backend")]
    out, err = finish(start("-c", WITHOUT, other, "train", "battle", *options, "--out", run))
    teams = re.escape("Teams: red (6, learns), blue (6, shares red's policy)\n")
    training = r"[\d,]+ of 1,500 steps \| [\d,]+ steps/s \| [\d:]+ left.*\n"
    assert re.fullmatch(f"{teams}({training})+(scoring: .*\n)*", err)
    assert "against random" in out
    assert f"marl render {run}" in out
    assert marl.load_config(run / "config.yaml").backend == backend_name
    first, second = map(float, out.split()[-2:])
    assert first == pytest.approx(second, abs=1e-5)


def test_a_missing_backend_says_how_to_install_it(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    err = run_cli(capsys, "train", "battle", "--backend", "TF", "--out", tmp_path, status=2).err
    assert 'pip install ".[tensorflow]"' in err


def test_help_and_config_load_no_framework():
    check = "assert not {'torch', 'tensorflow'} & set(sys.modules)"
    script = (
        f"import sys, marl.cli; marl.cli.main(['config']); marl.train, marl.load_policy; {check}"
    )
    assert "battle" in finish(start("-c", script))[0]
    assert "evaluate" in finish(start("-m", "marl", "--help"))[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train batle", "did you mean 'battle'"),
        ("train battle learner.gama=1", "did you mean 'learner.gamma'"),
        ("train battle --steps 0", "steps"),
        ("train", "name a preset"),
        ("evaluate {run} play.temprature=1", "did you mean 'play.temperature'"),
        ("evaluate {run} --device gpuu", "did you mean 'gpu'"),
        ("evaluate {run}/checkpoints/step-1", "the run has step-0"),
        ("render {run} --team rad --out film.gif", "did you mean 'red'"),
        ("resume nowhere", "not a run folder"),
        ("evaluate {run} --against rsh", "no run folder or script"),
        ("evaluate {run} --games 0", "at least 1"),
        ("evaluate {run} learner.gamma=0", "cannot change a trained run"),
        ("render {run} --out film.mp4", ".gif"),
        ("train battle --out {run}", "already exists"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line(capsys, battle_run, arguments, message):
    out, err = run_cli(capsys, *arguments.format(run=battle_run).split(), status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_evaluate_plays_both_sides_against_scripts_and_runs(capsys, battle_run, train):
    other = train(small_battle("env.kwargs.minimap_mode=true", "env.kwargs.extra_features=true"))
    arguments = ("--against", "random", "rush", other, "--games", "5", "env.kwargs.max_cycles=99")
    results = json.loads(run_cli(capsys, "evaluate", battle_run, *arguments, "--json").out)[
        "results"
    ]
    assert [result["opponent"] for result in results] == ["random", "rush", str(other)]
    assert all(r["wins"] + r["draws"] + r["losses"] == 5 for r in results)
    assert results[1]["losses"] == 5
    assert results[1]["own_survivors"] < results[1]["enemy_survivors"] <= 6
    assert marl.evaluate(other, [battle_run], games=2)["results"][0]["games"] == 2


def test_wilson_interval():
    assert wilson_interval(20, 20) == pytest.approx([0.8389, 1], abs=1e-4)
    assert wilson_interval(5, 10) == pytest.approx([0.2366, 0.7634], abs=1e-4)


def test_render_writes_a_moving_gif(capsys, battle_run, tmp_path):
    run_cli(capsys, "render", battle_run, "--against", "rush", "--out", tmp_path / "new" / "a.gif")
    with Image.open(tmp_path / "new" / "a.gif") as film:
        assert film.n_frames > 10


def test_tensorboard_holds_the_same_metrics(battle_run):
    events = EventAccumulator(str(battle_run)).Reload().Scalars("loss/red")
    lines = [line for line in read_metrics(battle_run) if "loss/red" in line]
    assert [event.step for event in events] == [line["steps"] for line in lines]
    assert [event.value for event in events] == pytest.approx([line["loss/red"] for line in lines])


def test_a_result_that_cannot_be_written_is_one_line_and_status_2():
    with open("/dev/full", "w") as full:
        _, err = finish(start("-m", "marl", "config", "battle", stdout=full), 2)
    assert err == "marl: error: cannot write to standard output: No space left on device\n"


def test_the_version_is_printed_and_saved(capsys, battle_run):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"marl {marl.__version__}\n"
    assert json.loads((battle_run / "run.json").read_text())["version"] == marl.__version__
    assert f"## {marl.__version__}" in (ROOT / "CHANGELOG.md").read_text()
