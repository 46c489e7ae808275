"""Exploration, mean actions and schedules."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import marl
from marl.algorithms.exploration import choose, herd_noise, sticky
from marl.config.schema import MeanActionConfig
from marl.envs.adapters.pettingzoo.game import PettingZooGame
from marl.envs.adapters.pettingzoo.simulator import PettingZooSimulator
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.teams import Scene
from marl.envs.vector import VectorEnv
from marl.mean_fields import Crowd
from tests.games import Mortal
from tests.helpers import mean_actions


def shares(q, legal=None, temperature=0.0, epsilon=0.0):
    legal = None if legal is None else np.tile(np.array(legal, bool), (100_000, 1))
    scores, rng = np.tile(np.float32(q), (100_000, 1)), np.random.default_rng(0)
    actions = choose(scores, legal, rng, temperature=temperature, epsilon=epsilon)
    return np.bincount(actions, minlength=len(q)) / 100_000


def test_boltzmann_shares():
    assert shares([0, 1], temperature=1)[1] == pytest.approx(0.731, abs=0.004)
    assert shares([0, 1e4], temperature=1e-3).tolist() == [0, 1]


def test_epsilon_spreads_over_the_legal_actions():
    assert shares([0, 1, 9], [1, 1, 0], epsilon=0.2) == pytest.approx([0.1, 0.9, 0], abs=0.004)


@pytest.mark.parametrize("temperature", [0, 1e-3, 100])
def test_an_illegal_action_is_never_chosen(temperature):
    assert shares([9, 0, 1], [0, 1, 1], temperature, epsilon=0.5)[0] == 0


@pytest.mark.parametrize(
    ("dead", "expected"), [((3,), [0, 1, 0]), ((1, 2, 3), [0, 0, 0]), ((), [0, 2 / 3, 1 / 3])]
)
def test_the_dead_add_nothing_to_a_mean_action(dead, expected):
    env = Mortal({f"agent_{index}": 1 for index in dead}, agents=4)
    envs, seats = (
        VectorEnv(PettingZooSimulator([PettingZooGame(env)]), np.random.default_rng(0)),
        np.ones((1, 1), bool),
    )
    envs.step([(envs.view(seats), np.array([0, 1, 1, 2]))])
    view = envs.view(seats)
    assert mean_actions(view)[0] == pytest.approx(expected)


@given(st.integers(0, 10**6), st.sampled_from(["team", "radius", "graph"]), st.booleans())
def test_neighbourhoods_match_their_definition(seed, neighbourhood, all_teams):
    rng, counts, size = np.random.default_rng(seed), (3, 5, 2), 40
    games, teams = rng.integers(2, size=size), np.arange(size) % 3
    together = games[:, None] == games
    linked = together & (rng.random((size, size)) < 0.3)
    positions = rng.integers(-8, 8, (size, 2)).astype(float)
    seen = np.float32(rng.normal(size=(size, 4)))
    scene = Scene(
        action_counts=counts,
        keys=np.arange(size),
        games=games,
        teams=teams,
        actions=rng.integers(-1, np.take(counts, teams)),
        positions=lambda: positions,
        states=None,
        observations=None,
        seen=lambda: seen,
        layouts=tuple(ObservationSpec(view_shape=(width,)) for width in (4, 2, 3)),
        edges=lambda: np.argwhere(linked).T.copy(),
    )
    near = together & (np.linalg.norm(positions[:, None] - positions, axis=2) <= 6)
    neighbours = {"team": together, "radius": near, "graph": linked}[neighbourhood]
    own = int(rng.integers(3))
    rows = np.flatnonzero(teams == own)

    view = SimpleNamespace(scene=scene, rows=rows)
    means = mean_actions(view, neighbourhood=neighbourhood, all_teams=all_teams)
    for row, actual in zip(rows, means, strict=True):
        expected = []
        for team in [own, (own + 1) % 3, (own + 2) % 3][: 3 if all_teams else 1]:
            counted = neighbours[row] & (teams == team) & (scene.actions >= 0)
            counted[row] = False
            tally = np.bincount(scene.actions[counted], minlength=counts[team])
            expected += list(tally / max(1, counted.sum()))
        assert actual == pytest.approx(expected)

    settings = MeanActionConfig(neighbourhood=neighbourhood, all_teams=all_teams)
    for row, actual in zip(rows, Crowd(view, settings, {}, rng).mean_observation(), strict=True):
        expected = []
        for team in [own, (own + 1) % 3, (own + 2) % 3][: 3 if all_teams else 1]:
            counted = neighbours[row] & (teams == team) & (np.arange(size) != row)
            expected += list(seen[counted, : (4, 2, 3)[team]].sum(0) / max(1, counted.sum()))
        assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (0.5, [0.5, 0.5, 0.5]),
        ({"start": 1, "end": 0}, [1, 0.75, 0]),
        ({"start": 1, "end": 0, "fraction": 0.5}, [1, 0.5, 0]),
        ({"start": 1, "end": 0, "steps": 200}, [1, 0.875, 0.5]),
    ],
)
def test_schedules(schedule, values):
    epsilon = marl.load_config(exploration={"epsilon": schedule}).exploration.epsilon
    assert [epsilon.at(steps, total=100) for steps in (0, 25, 100)] == values


def test_inertia_keeps_only_legal_earlier_actions():
    latest, legal = np.array([-1, 1, 2]), np.array([[True, True, False]] * 3)
    assert sticky(np.zeros(3, int), latest, legal, 1.0, np.random.default_rng(0)).tolist() == [
        0,
        1,
        0,
    ]


def test_a_herd_is_one_game():
    first, second, third = herd_noise(np.array([0, 0, 1]), 4, np.random.default_rng(0)).tolist()
    assert first == second != third
