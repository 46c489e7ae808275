"""Online mirror descent, and policies as distributions."""

from collections import Counter

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete

import marl
from examples.custom_algorithm import QuantileQ
from marl.algorithms import MeanFieldQ
from marl.envs import CrowdModelling, LeftRight
from tests.games import Toy
from tests.helpers import (
    assert_same_run,
    assert_same_weights,
    ppo,
    small_omd,
    stopped,
    toy,
    weights_of,
)
from tests.onnx.test_export import Exported, Spaces


def test_it_finds_the_mixed_equilibrium_that_q_learning_misses(train, backend_name):
    settings = {"steps": 30_000, "env.kwargs.agents": 100, "backend": backend_name}
    run = train(small_omd("left_right", **settings))
    seen = dict.fromkeys(["agent_0", "agent_1"], LeftRight(1).observations(0)[0])
    assert marl.load_policy(run).probabilities(seen)["agent_0"] == pytest.approx(
        [2 / 3, 1 / 3], abs=0.04
    )
    assert marl.exploit(run)["exploitability"] < 0.025
    assert marl.exploit(run, overrides="play.temperature=0")["exploitability"] == pytest.approx(1)


class InOtherUnits(CrowdModelling):
    scale = 1024

    def rewards(self, time, crowd):
        return self.scale * super().rewards(time, crowd)


class OutOfTime(CrowdModelling):
    scale = 1

    def step(self, actions):
        own = super().step(actions)["agent"]
        return {"agent": own | {"terminated": own["truncated"], "truncated": own["terminated"]}}


def test_the_units_of_reward_change_nothing_nor_does_a_time_limit_without_a_discount(train):
    config = small_omd("crowd")
    plain = weights_of(train(config))
    for game in (InOtherUnits, OutOfTime):
        own = weights_of(train(config, env=game))
        own["agent/statistics/values/mean"] /= game.scale
        own["agent/statistics/values/log_deviation"] -= np.log(game.scale)
        assert_same_weights(plain, own, 1e-4)


def test_with_a_discount_a_time_limit_bootstraps(train):
    config = small_omd("crowd", "learner.gamma=0.5")
    ended, cut = (weights_of(train(config, env=game)) for game in (CrowdModelling, OutOfTime))
    assert not np.array_equal(ended["agent/values/bias"], cut["agent/values/bias"])


def test_it_resumes_exactly(train, tmp_path, backend_name):
    config = small_omd("epidemic", "mean_action.estimator=observations", backend=backend_name)
    assert_same_run(train(config), marl.resume(stopped(config, tmp_path / "cut"), progress=False))


def test_it_is_exported_as_the_distribution_that_it_plays(train, tmp_path):
    run = train(small_omd("crowd", "mean_action.estimator=observations"))
    graph, seen = Exported(run, tmp_path), np.float32(CrowdModelling(1).observations(3))
    play, others = graph.facts["play"], (seen.sum(0) - seen) / 9
    odds = np.exp(graph(observation=seen, mean_action=others)[play["output"]] / play["temperature"])
    own = marl.load_policy(run).probabilities({f"agent_{i}": x for i, x in enumerate(seen)})
    assert np.array([*own.values()]) == pytest.approx(odds / odds.sum(1, keepdims=True), abs=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        toy("Toy", "play={temperature: 0.1, epsilon: 0.2}"),
        toy("Toy", "algorithm=mfac", "play.temperature=0.05"),
        toy("Toy", "play.epsilon=0.5", "inertia=0.4"),
        ppo("Toy", "play={temperature: 1, epsilon: 0.1}"),
    ],
)
def test_probabilities_are_how_often_the_policy_acts_so(train, config):
    policy, env = marl.load_policy(train(marl.load_config(config, steps=300))), Toy()
    seen, _ = env.reset(seed=1)
    agent = env.agents[0]
    infos = {agent: {"action_mask": np.arange(env.action_space(agent).n) != 1}}
    policy.reset(seed=0)
    expected, taken = 0, Counter()
    for _ in range(400):
        expected = expected + policy.probabilities(seen, infos)[agent]
        taken[policy.act(seen, infos)[agent]] += 1
    assert expected[1] == 0
    assert [taken[action] for action in range(len(expected))] == pytest.approx(expected, abs=30)


def test_each_choice_has_its_own_probabilities(train):
    env = Spaces(Box(0, 1, (2,)), MultiDiscrete([2, 3]))
    run = train(ppo("Toy", "play.temperature=1"), env=lambda: Spaces(env.seen, env.actions))
    for own in marl.load_policy(run).probabilities(env.reset(seed=1)[0]).values():
        assert [own[:2].sum(), own[2:].sum()] == pytest.approx([1, 1])


class Contrary(MeanFieldQ):
    def act(self, outputs, legal, exploration, rng):
        return outputs["values"].argmin(axis=1)


def test_an_own_algorithm_has_probabilities_unless_they_might_be_wrong(train):
    seen, config = Toy().reset(seed=1)[0], toy("Toy", steps=200)
    policy = marl.load_policy(train(config, algorithm=QuantileQ), algorithm=QuantileQ)
    chances = policy.probabilities(seen)
    assert {agent: own.argmax() for agent, own in chances.items()} == policy.act(seen)
    policy = marl.load_policy(train(config, algorithm=Contrary), algorithm=Contrary)
    with pytest.raises(marl.MarlError, match="defines `act`, and no `probabilities`"):
        policy.probabilities(seen)


class Majority(marl.MeanFieldGame):
    """Agents are scattered over two places, and earn 1 for naming the fuller."""

    places, actions, horizon = 2, 2, 1

    def moves(self, time, crowd):
        return np.full((2, 2, 2), 0.5)

    def rewards(self, time, crowd):
        return np.tile(np.arange(2) == crowd.sum(axis=1).argmax(), (2, 1))


def test_the_mean_observation_shows_where_the_crowd_is(train):
    def share_right(estimator):
        own = {
            "env.kwargs.agents": 9,
            "steps": 12_000,
            "env.games": 16,
            "learner.learning_rate": 0.01,
        }
        config = small_omd(
            "tests.algorithms.test_omd:Majority", f"mean_action.estimator={estimator}", **own
        )
        result = marl.evaluate(train(config), games=100, overrides="play.temperature=0")
        return result["results"][0]["teams"]["agent"]["return"] / 9

    assert share_right("mean") < 0.7 < 0.9 < share_right("observations")


@pytest.mark.parametrize("setting", ["estimator=dirichlet", "rounds=2"])
def test_a_mean_field_that_is_drawn_leaves_no_probabilities(train, setting):
    policy = marl.load_policy(train(toy("Toy", f"mean_action.{setting}", steps=200)))
    with pytest.raises(marl.MarlError, match="sampled at random"):
        policy.probabilities(Toy().reset(seed=1)[0])
