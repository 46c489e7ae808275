"""GIFs of a game."""

import numpy as np
import pytest
from PIL import Image, ImageSequence

import marl
from marl.cli import main
from tests.helpers import SMALL

CALLS = []


def spy(observations, legal, rng):
    CALLS.append(int(observations[0, 0]))  # a toy's agent sees its own number
    return legal.argmax(axis=1)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    config = marl.load_config(None, *SMALL, "env.id=tests.games.scored:Counted", steps=8)
    return marl.train(config, tmp_path_factory.mktemp("pair") / "run", progress=False)


def film(run, folder, *words):
    assert main(["render", str(run), "--out", str(folder / "a.gif"), *words]) == 0
    with Image.open(folder / "a.gif") as gif:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


@pytest.mark.parametrize(("words", "agent"), [([], 1), (["--team", "right"], 0)])
def test_the_named_opponent_plays_though_the_run_learned_every_team(pair, tmp_path, words, agent):
    CALLS.clear()
    film(pair, tmp_path, "--against", "tests.pictures.test_video:spy", *words)
    assert [agent] * 5 == CALLS


def test_with_no_opponent_named_the_run_plays_every_team(pair, tmp_path, capsys):
    film(pair, tmp_path)
    assert f"left: {pair}\n  right: {pair}\n" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["buffer", "shares", "floats", "int64", "grey"])
def test_any_kind_of_pixels_makes_the_same_gif(pair, tmp_path, kind):
    frames = film(pair, tmp_path, f"env.kwargs.frames={kind}")
    bars = [[51] * time + [255] * (8 - time) for time in range(6)]
    assert [frame[0, :, 0].tolist() for frame in frames] == bars


@pytest.mark.parametrize(("kind", "got"), [("none", "None"), ("channels first", "(3, 4, 8)")])
def test_a_frame_that_is_no_picture_is_named(pair, tmp_path, capsys, kind, got):
    words = ["render", str(pair), "--out", str(tmp_path / "a.gif"), f"env.kwargs.frames={kind}"]
    assert main(words) == 2
    err = capsys.readouterr().err
    assert "render() must return" in err
    assert got in err


@pytest.mark.parametrize("seed", ["0", "1", "2"])
def test_the_last_frame_of_a_wipe_out_shows_none_of_the_dead(battle_run, tmp_path, seed):
    frames = film(
        battle_run, tmp_path, "--against", "rush", "--seed", seed, "env.kwargs.max_cycles=300"
    )
    fields = [frame[16:].astype(int) for frame in frames]  # below the banner
    reds = [(field[..., 0] - field[..., 2] > 60).any() for field in fields]
    assert reds == [True] * (len(frames) - 1) + [False]
