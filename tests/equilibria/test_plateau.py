"""A learned best response stops when it has surely stopped improving, and not before."""

import numpy as np
import pytest

import marl
from marl.equilibria.plateau import has_levelled_off
from tests.helpers import small_omd

TIME = np.linspace(0, 1, 3000)
NOISE = np.random.default_rng(0).normal(size=len(TIME))
LEVEL = np.minimum(5 * TIME, 1)


@pytest.mark.parametrize(
    ("returns", "usual", "is_level"),
    [
        (LEVEL + 0.1 * NOISE, 0.5, True),
        (LEVEL, 1, True),  # nothing to gain
        (LEVEL + 3 * NOISE, 0.5, False),  # too noisy to tell
        (TIME + 0.1 * NOISE, 0, False),
        (LEVEL - TIME, -1, False),  # it is getting worse
        (100 * LEVEL + 3 * TIME, 100, False),  # little is left of the rise, but much of the gain
        (LEVEL[::20], 0.5, False),  # too few episodes
    ],
)
def test_returns_are_level_only_beside_the_gain(returns, usual, is_level):
    assert has_levelled_off(returns, usual) == is_level


def test_an_easy_game_ends_early_with_the_exact_value_and_shows_progress(
    train, monkeypatch, capsys
):
    monkeypatch.setattr("marl.equilibria.learned.CHECK_STEPS", 10_000)
    monkeypatch.setattr("marl.system.progress.SECONDS_BETWEEN_LINES", 0)
    run = train(small_omd("left_right", "env.kwargs.agents=200", steps=200))
    result = marl.exploit(
        run, method="learned", games=2000, overrides="play.epsilon=1", progress=True
    )
    assert result["exploitability"] == pytest.approx(0.25, abs=0.03)
    assert result["reply_steps"] < 200_000
    shown = capsys.readouterr().err
    assert "learning a best response, which earns" in shown
    assert "one of agent gains 0.2" in shown
