"""Tournaments, and the pictures of their runs."""

import json

import numpy as np
import pytest
from PIL import Image

from marl.cli import main
from marl.evaluation.tournament import ratings
from tests.helpers import group_by_settings, small_battle


def test_ratings_are_on_the_elo_scale():
    # With the extra draw the odds are 10 to 1, which is 400 points.
    assert ratings(np.array([[0, 9.5], [0.5, 0]])) == pytest.approx([200, -200])


def test_tournament_and_plot(capsys, train, battle_run, tmp_path):
    runs = [
        str(r)
        for r in (battle_run, train(small_battle(seed=2)), train(small_battle(algorithm="iac")))
    ]
    heat_map, curves = str(tmp_path / "map.png"), str(tmp_path / "curves.png")
    arguments = ["tournament", *runs, "rush", "--games", "4", "env.kwargs.max_cycles=99"]
    assert main([*arguments, "--json", "--out", heat_map]) == 0
    result = json.loads(capsys.readouterr().out)
    wins = np.array(result["wins"])
    np.testing.assert_array_equal(wins + wins.T + result["draws"], 4 * (1 - np.eye(4)))
    assert np.argmax(result["ratings"]) == 3
    assert main(arguments) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["1", "rush"]

    groups = {label: len(paths) for label, paths in group_by_settings(runs).items()}
    assert groups == {"algorithm=mfq": 2, "algorithm=iac": 1}
    assert main(["plot", *runs, "--out", curves]) == 0
    assert all(len(Image.open(path).getcolors(10**6)) > 20 for path in (heat_map, curves))
    assert main(["plot", *runs, "--metric", "los/red", "--out", curves]) == 2
    assert "did you mean 'loss/red'" in capsys.readouterr().err
