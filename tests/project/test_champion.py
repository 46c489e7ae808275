"""The army that ships."""

import shutil

import numpy as np
import pytest
from PIL import Image

import marl
from experiments.champion import league, symmetry
from marl.cli import main
from marl.errors import MarlError
from marl.runs.folder import CHAMPION
from tests.helpers import assert_same_weights, small_battle, weights_of

SMALL_MAP = "env.kwargs.map_size=24"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_is_small_and_names_no_code():
    assert sum(file.stat().st_size for file in CHAMPION.rglob("*") if file.is_file()) < 2_000_000
    config = marl.load_config(CHAMPION / "config.yaml")
    assert (config.learner.objective, config.init, config.self_play.rivals) == (None, None, ())


def test_it_beats_rush_on_both_sides(backend_name):
    short = "env.time_limit=100"
    result = marl.evaluate("champion", "rush", games=4, backend=backend_name, overrides=short)
    assert result["results"][0]["wins"] == 4


def test_it_is_an_opponent_and_can_be_filmed(battle_run):
    assert marl.evaluate(battle_run, "Champion", games=2)["results"][0]["losses"] == 2
    assert main(["render", "champion", "--against", "rush", "--out", "a.gif", SMALL_MAP]) == 0
    assert Image.open("a.gif").n_frames > 10


def test_it_plays_a_team_in_training(train):
    run = train(small_battle("teams.blue=champion", "env.kwargs.max_cycles=40"))
    metrics = marl.read_metrics(run)
    assert np.nanmean(metrics["survivors/blue"]) > np.nanmean(metrics["survivors/red"]) + 3


def test_init_gives_its_layers_unless_others_are_asked_for(train, backend_name):
    config = marl.load_config("battle", SMALL_MAP, init="champion", steps=10, overlap=False)
    run = train(marl.load_config(config, backend=backend_name))
    assert_same_weights(weights_of(run), weights_of("champion"))
    marl.resume(run, steps=1000, progress=False)
    with pytest.raises(MarlError, match="init=champion: the weights do not fit"):
        train(marl.load_config(config, "network.view_layers=[128]"))
    with pytest.raises(MarlError, match="init=champion: the weights do not fit"):
        train(marl.Config(env=config.env, init="champion", steps=9, network={"view_layers": [128]}))


def test_it_cannot_be_resumed_and_a_users_run_of_its_name_comes_first(battle_run):
    with pytest.raises(MarlError, match="init=champion"):
        marl.resume("champion")
    shutil.copytree(battle_run, "champion")
    assert_same_weights(weights_of("champion"), weights_of(battle_run))


def test_its_league_holds_only_its_own_members():
    earlier = set()
    for name, member in league.LEAGUE.items():
        assert {member.parent, *member.rivals} <= earlier | {None}, name
        assert "teams" not in member.settings
        earlier.add(name)


def test_tied_kernels_answer_a_turned_view_with_the_turned_action():
    layers = {"view_layers": [64], "head_layers": [64], "algorithm": "iql", "backend": "torch"}
    learner = marl.make_learner({"observation": (13, 13, 5)}, 21, loss=league.Loss(), **layers)
    rng = np.random.default_rng(0)
    rows = {"observation": rng.random((4, 13, 13, 5), np.float32)}
    batch = {"now": rows, "next": rows, "action": [0, 8, 13, 17], "temperature": 1.0}
    for _ in range(3):
        learner.update(batch | {"reward": [1, 0, 2, 3], "discount": [0.9] * 4}, 0.001)
    weights = learner.network.get_weights()
    learner.network.set_weights({n: x * n.endswith("kernel") for n, x in weights.items()})

    values = learner.network.predict(rows)["values"]
    flipped = learner.network.predict({"observation": rows["observation"][:, :, ::-1]})["values"]
    mirror = [0, 3, 2, 1, 8, 7, 6, 5, 4, 11, 10, 9, 12, 15, 14, 13, 17, 16, 20, 19, 18]
    np.testing.assert_allclose(flipped[:, mirror], values, atol=1e-5)
    assert np.abs(flipped - values).max() > 1e-3
    assert len({tuple(symmetry.permutation(21, each)) for each in symmetry.SQUARE}) == 8
