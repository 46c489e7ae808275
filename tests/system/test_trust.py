"""A run folder is data: opening a stranger's calls nothing that is not plainly a game or a part."""

import re
import shutil

import pytest
import yaml

import marl
from marl.cli import main
from marl.errors import MarlError
from tests.helpers import toy


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    return marl.train(toy("Toy", steps=300), tmp_path_factory.mktemp("honest"), progress=False)


@pytest.fixture
def tampered(honest, tmp_path):
    def edit(**sections):
        run = shutil.copytree(honest, tmp_path / "run")
        config = yaml.safe_load((run / "config.yaml").read_text())
        for key, value in sections.items():
            config[key] = config[key] | value if isinstance(value, dict) else value
        (run / "config.yaml").write_text(yaml.safe_dump(config))
        return run

    return edit


@pytest.mark.parametrize(
    "name", ["os:makedirs", "tests.games:os.makedirs", "marl.process:os.makedirs"]
)
@pytest.mark.parametrize("command", ["evaluate", "exploit", "resume", "render --out game.gif"])
def test_a_function_that_is_no_game_is_not_called(tampered, tmp_path, capsys, name, command):
    run = tampered(env={"id": name, "kwargs": {"name": str(tmp_path / "made")}}, steps=600)
    assert main([*command.split(), str(run)]) == 2
    assert not (tmp_path / "made").exists()
    assert re.search(f"names '{name}'.*--trust", capsys.readouterr().err)


def test_with_trust_it_is(tampered, tmp_path):
    run = tampered(env={"id": "os:makedirs", "kwargs": {"name": str(tmp_path / "made")}})
    with pytest.raises(MarlError, match="NoneType"):
        marl.evaluate(run, trust=True)
    assert (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "sections",
    [
        {"network": {"factory": "builtins:print"}},
        {"learner": {"objective": "builtins:print"}},
        {"mean_action": {"estimator": "builtins:print"}},
        {"algorithm": "builtins:print"},
        {"trackers": ["builtins:print"]},
        {"teams": {"other": {"agents": ["agent_2"], "play": "builtins:print"}}},
    ],
    ids=lambda sections: next(iter(sections)),
)
def test_no_other_setting_names_a_function_of_a_library(tampered, sections):
    with pytest.raises(MarlError, match=r"names 'builtins:print'.*trust=True"):
        marl.resume(tampered(**sections), steps=600, progress=False)


def test_a_module_inside_the_run_is_not_imported(tampered, tmp_path, monkeypatch):
    run = tampered(env={"id": "run.planted:Game"})
    (run / "planted.py").write_text(f"open({str(tmp_path / 'made')!r}, 'w').close()")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(MarlError, match="--trust"):
        marl.evaluate("run")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "name", ["mpe2.simple_v3", "mpe2.simple_v3:parallel_env", "tests.games:Toy"]
)
def test_a_librarys_game_and_ones_own_need_no_flag(train, name):
    run = train(toy("Toy", f"env.id={name}", steps=100))
    assert marl.evaluate(run, games=1)["results"][0]["games"] == 1
