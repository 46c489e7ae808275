"""Games that are given by their models: the simulator, and the exact judge."""

import json
import resource
from functools import partial

import numpy as np
import psutil
import pytest

import marl
from experiments.mfglib_answers import GAMES, RECORD, policies
from marl.envs import CrowdModelling, FourRooms, LeftRight, LinearQuadratic
from marl.envs.games.model import Model
from marl.equilibria.exact import judge, uniform_play
from tests.helpers import assert_same_run, limited, small_omd


def following(policy):
    return lambda time, *_: policy[time]


@pytest.mark.parametrize("name", GAMES)
def test_the_judge_agrees_with_mfglib(name):
    game = GAMES[name](1)
    ours = [judge(Model(game), following(own)).exploitability for own in policies(game)]
    assert ours == pytest.approx(json.loads(RECORD.read_text())[name], abs=1e-4)


def test_values_known_from_elsewhere():
    crowd, sides = Model(CrowdModelling(1)), Model(LeftRight(1))
    assert judge(crowd, uniform_play(crowd)).exploitability == pytest.approx(2.78668, abs=1e-5)
    # Halves pay 1/2 and 1, and shares of 2/3 and 1/3 both pay 2/3.
    assert judge(sides, uniform_play(sides)) == pytest.approx((-0.75, -0.5))
    assert judge(sides, lambda *_: np.tile([2 / 3, 1 / 3], (3, 1))) == pytest.approx([-2 / 3] * 2)


def test_rules_that_mfglib_does_not_check():
    # From the corner, a step down; then a random one, of which left meets the wall.
    rooms = FourRooms(1)
    moves = rooms.moves(0, None)[0, 2]
    ends = {tuple(rooms.cells[place]): moves[place] for place in np.flatnonzero(moves)}
    assert ends == pytest.approx({(2, 1): 0.4, (1, 1): 0.2, (3, 1): 0.2, (2, 2): 0.2})
    assert rooms.places == 104

    line, crowd = LinearQuadratic(1), np.zeros((21, 7))
    crowd[10, 0] = 1
    assert line.rewards(0, crowd)[6, 5] == pytest.approx(-2 + 0.08 - 4)  # 4 short, and 2 a step
    assert line.rewards(9, crowd)[6, 0] == -8
    assert line.moves(0, crowd)[6, 5] @ np.arange(21) == pytest.approx(8)


@pytest.mark.parametrize("name", GAMES)
def test_a_large_simulated_crowd_earns_what_the_judge_says(name):
    agents, rng = 20_000, np.random.default_rng(0)
    game = GAMES[name](1, agents=agents)
    policy, earned = policies(game)[1], 0
    result = game.reset(np.array([0]), np.array([5]))["agent"]
    for time in range(game.horizon):
        seen = result["observation"][0]
        assert seen[:, game.places + time].all()
        running = policy[time].cumsum(axis=1)[seen[:, : game.places].argmax(axis=1)]
        actions = (rng.random((agents, 1)) > running[:, :-1]).sum(axis=1)
        result = game.step({"agent": actions[None]})["agent"]
        earned += result["reward"].mean()
        assert result["terminated"].all() == (time == game.horizon - 1)
    assert earned == pytest.approx(judge(Model(game), following(policy)).policy, rel=0.015)


def test_workers_change_nothing(train):
    assert_same_run(*(train(small_omd("epidemic", f"env.workers={count}")) for count in (0, 2)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"horizon": 2.5}, r"Odd\.horizon must be a whole number"),
        ({"start": lambda _: [1, 1, 0]}, r"Odd\.start must return probabilities"),
        ({"moves": lambda *_: np.eye(3)}, r"moves must return the shape \(3, 2, 3\), not \(3, 3\)"),
        ({"moves": lambda *_: np.full((3, 2, 3), np.nan)}, "sum to 1"),
        ({"moves": lambda *_: np.full((3, 2, 3), 0.3)}, "time 0, place 0 and action 0"),
        ({"rewards": lambda *_: np.ones(2)}, r"rewards must return the shape \(3, 2\)"),
        ({"rewards": lambda *_: 1 / 0}, r"Odd\.rewards raised ZeroDivisionError"),
        ({"observations": lambda *_: np.ones((2, 2))}, "must return 3 rows"),
    ],
)
def test_a_wrong_model_is_refused(train, change, words):
    with pytest.raises(marl.MarlError, match=words):
        train(small_omd("crowd"), env=type("Odd", (LeftRight,), change))


class Unbounded(LeftRight):
    def rewards(self, time, crowd):
        return -np.log(crowd.sum(axis=1, keepdims=True))


def test_an_infinite_reward_matters_only_where_an_agent_can_get():
    model = Model(Unbounded(1))
    assert judge(model, uniform_play(model)) == pytest.approx([np.log(2)] * 2)
    with pytest.raises(marl.MarlError, match="time 1, place 2 and action 0 is inf"):
        judge(model, lambda *_: np.eye(2)[[0, 0, 0]])


def test_the_number_of_agents_may_stand_in_the_class_or_be_written_as_1e3(train):
    few = type("Few", (LeftRight,), {"agents": 20})
    assert (few(1).teams["agent"].agents, few(1, agents=7).teams["agent"].agents) == (20, 7)
    run = train(small_omd("crowd", "env.kwargs.agents=1e3", "env.games=1", steps=1))
    assert marl.read_metrics(run)["steps"].tolist() == [1000]


def test_what_cannot_fit_in_memory_is_refused_before_it_is_made(train):
    run = train(small_omd("crowd", steps=100))
    with limited(resource.RLIMIT_AS, psutil.Process().memory_info().vms + 2**31):
        for command in (marl.evaluate, partial(marl.exploit, method="learned")):
            with pytest.raises(marl.MarlError, match=r"needs .* of memory"):
                command(run, overrides="env.kwargs.agents=300_000_000")
        with pytest.raises(marl.MarlError, match="moves between 30,000 places"):
            train(small_omd("crowd", "env.kwargs.places=30_000"))
