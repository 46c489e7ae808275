"""Keys and tokens reach the game that needs them, and no run folder, tracker or scheduler."""

from functools import partial

import pytest

import marl
from marl.cli import main
from marl.errors import MarlError
from tests.games import Toy
from tests.helpers import SMALL, finish, start, toy

TOKEN = "sk-0123456789abcdef"
GAME = "env.id=tests.system.test_secrets:Licensed"


class Licensed(Toy):
    def __init__(self, api_key):
        assert api_key == TOKEN
        super().__init__()


def files_with_the_token(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if TOKEN.encode() in path.read_bytes()]


def test_what_a_factory_holds_is_saved_only_as_a_checksum(train):
    def closure(held):
        return lambda: Licensed(held)

    for factory in (closure(TOKEN), lambda: Licensed(TOKEN), partial(Licensed, TOKEN)):
        run = train(marl.load_config(None, *SMALL, steps=100), env=factory)
        assert not files_with_the_token(run)


class Listening(marl.trackers.Tracker):
    def open(self, config, path, run_id):
        self.told = repr(config.model_dump())
        return "id"

    def send(self, steps, metrics):
        pass


def test_a_secret_among_the_settings_is_neither_saved_nor_sent(train, monkeypatch, capsys):
    overrides, tracker = (GAME, f"env.kwargs.api_key={TOKEN}"), Listening()
    config = toy("Toy", *overrides, "evaluation={steps: 100, games: 1}", steps=200)
    run = train(config, callbacks=[tracker])
    assert main(["config", *overrides]) == 0
    assert TOKEN not in tracker.told + capsys.readouterr().out
    marl.resume(run, steps=300, progress=False)
    assert not files_with_the_token(run)

    monkeypatch.setattr("marl.system.secrets._SEEN", {})  # as in a new process
    with pytest.raises(MarlError, match="MARL_SECRET_ENV_KWARGS_API_KEY"):
        marl.evaluate(run, games=1)
    monkeypatch.setenv("MARL_SECRET_ENV_KWARGS_API_KEY", TOKEN)
    assert marl.evaluate(run, games=1)["steps"] >= 300


def test_a_secret_on_the_command_line_does_not_reach_wandb(tmp_path):
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DIR": str(tmp_path),
    }
    words = *SMALL, GAME, f"env.kwargs.api_key={TOKEN}", "trackers=wandb", "steps=100"
    finish(
        start(
            "-m",
            "marl",
            "train",
            *words,
            "--no-score",
            "--out",
            tmp_path / "run",
            variables=variables,
        )
    )
    assert list(tmp_path.rglob("*.wandb"))
    assert not files_with_the_token(tmp_path)


@pytest.mark.filterwarnings("ignore:this machine has no Slurm")
@pytest.mark.parametrize("on", ["local", "slurm"])
def test_a_sweeps_runs_get_the_secret_and_its_files_do_not(tmp_path, on):
    config = toy("Toy", GAME, f"env.kwargs.api_key={TOKEN}", steps=100)
    runs = marl.sweep(config, {}, tmp_path, on=on, progress=False)
    assert not files_with_the_token(tmp_path)
    assert marl.sweep(config, {}, tmp_path, on=on, progress=False) == runs
    config = marl.load_config(config, algorithm="mfq")
    with pytest.raises(MarlError, match="varies a setting that looks like a secret"):
        marl.sweep(config, {"env.kwargs.api_key": ["a", "b"]}, tmp_path, progress=False)


def test_ray_is_given_the_trackers_variables_but_for_secrets(monkeypatch):
    from marl.sweeps.ray import _options

    monkeypatch.setenv("WANDB_PROJECT", "battles")
    for name in ("WANDB_API_KEY", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, TOKEN)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql://me:{TOKEN}@localhost/runs")
    variables = _options({}, {})["runtime_env"]["env_vars"]
    assert variables["WANDB_PROJECT"] == "battles"
    assert TOKEN not in repr(variables)
