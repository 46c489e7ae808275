"""VMAS and Gymnasium's tuple games, by name alone and against the real packages."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import vmas
from PIL import Image
from rware.warehouse import RewardType, Warehouse

import marl
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.vmas import Vmas
from marl.errors import MarlError
from marl.runs.metrics import read_metrics
from tests.helpers import (
    SMALL,
    SMALL_PPO,
    assert_same_run,
    assert_same_weights,
    step_all,
    stopped,
    weights_of,
)

FORAGING = "lbforaging:Foraging-8x8-2p-2f-coop-v3"


def navigation(*overrides):
    game = "env={id: 'vmas:navigation', games: 8, kwargs: {n_agents: 3, max_steps: 10}}"
    return marl.load_config(None, *SMALL_PPO, game, "options.rollout_steps=240", *overrides)


def test_vmas_trains_with_its_positions_infos_and_time_limit(train, backend_name):
    run = train(navigation("mean_action.neighbourhood=radius", f"backend={backend_name}"))
    line = read_metrics(run)[-1]
    assert (line["episode_length"], line["survivors/agent"]) == (10, 3)
    assert "info/agent/pos_rew" in line
    assert len(marl.evaluate(run, games=2)["results"][0]["episodes"][0]["agent_returns"]) == 3


def test_evaluation_does_not_disturb_the_generator_that_vmas_shares(train):
    plain, evaluated = train(navigation()), train(navigation("evaluation.steps=300"))
    assert_same_weights(weights_of(plain), weights_of(evaluated))


@pytest.mark.parametrize("continuous", [True, False])
def test_each_vmas_agent_gets_its_own_action_and_results(continuous):
    ours = Vmas("simple_tag", 4, max_steps=2, continuous_actions=continuous)
    assert {name: team.agents for name, team in ours.teams.items()} == {"adversary": 3, "agent": 1}
    theirs = vmas.make_env("simple_tag", 4, continuous_actions=continuous)
    ours.reset(np.arange(4), np.arange(4))
    for own, other in zip(ours._env.world.entities, theirs.world.entities, strict=True):
        other.set_pos(own.state.pos.clone(), None)
    for is_last in (False, True):
        orders = theirs.get_random_actions()
        actions = np.stack(orders, axis=1)
        results = ours.step({"adversary": actions[:, :3], "agent": actions[:, 3:]})
        observations, rewards, *_ = theirs.step(orders)
        for name, span in (("adversary", slice(3)), ("agent", slice(3, 4))):
            assert np.array_equal(results[name]["observation"], np.stack(observations[span], 1))
            assert np.array_equal(results[name]["reward"], np.stack(rewards[span], 1))
            assert results[name]["truncated"].tolist() == [is_last] * 4
            assert not results[name]["terminated"].any()
    before = results["agent"]["position"]
    assert not np.array_equal(ours.reset([2], [7])["agent"]["position"][0], before[2])
    assert np.array_equal(ours._env.agents[3].state.pos[[0, 1, 3]], before[[0, 1, 3], 0])


@pytest.mark.parametrize("name", [FORAGING, "rware:rware-tiny-2ag-v2"])
def test_a_tuple_game_trains_and_resumes_exactly(train, tmp_path, name):
    config = marl.load_config(None, *SMALL, "steps=400", env={"id": f"gymnasium:{name}"})
    assert_same_run(marl.resume(stopped(config, tmp_path / "a"), progress=False), train(config))


def test_each_agent_of_a_tuple_game_gets_its_own_action_and_results():
    name, rng, earned = "lbforaging:Foraging-5x5-2p-1f-v3", np.random.default_rng(0), 0
    ours = GameFactory(marl.load_config(env={"id": f"gymnasium:{name}"}).env, {}).open(1)
    theirs = gymnasium.make(name, disable_env_checker=True)
    for seed in range(1, 9):
        ours.reset(np.array([0]), np.array([seed]))
        theirs.reset(seed=seed)
        is_over = False
        while not is_over:
            actions = rng.integers(6, size=(1, 2))
            arrays = step_all(ours, {"agent": actions})["agent"]
            seen, rewards, terminated, truncated, _ = theirs.step(tuple(actions[0]))
            assert arrays["reward"][0].tolist() == list(rewards)
            is_over, earned = terminated or truncated, earned + sum(rewards)
            assert (arrays["terminated"] | arrays["truncated"]).tolist() == [[is_over] * 2]
            assert is_over or np.array_equal(arrays["observation"][0], seen)
    assert earned


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vmas:navigaton", "did you mean 'navigation'"),
        ("gymnasium:lbforaging:Foraging-v0", "Gymnasium cannot make"),
        ("gymnasium:no_such_package:Game-v0", "with the package installed"),
        ("gymnasium:CartPole-v1", "needs Tuple spaces"),
    ],
)
def test_a_name_that_is_no_such_game_is_refused(train, name, message):
    with pytest.raises(MarlError, match=message):
        train(marl.load_config(None, *SMALL, env={"id": name}))


def tuple_game(name, **kwargs):
    return marl.load_config(None, *SMALL, env={"id": f"gymnasium:{name}", "kwargs": kwargs})


def test_foragings_episodes_are_as_long_as_asked(train):
    run = train(marl.load_config(tuple_game(FORAGING, max_episode_steps=200), steps=900))
    assert {line["episode_length"] for line in read_metrics(run) if "episode_length" in line} == {
        200
    }


def test_an_enum_among_a_games_arguments_goes_by_its_name():
    env = tuple_game("rware:rware-tiny-2ag-v2", reward_type="global").env
    assert (
        GameFactory(env, {}).open(1)._games[0].env._env.unwrapped.reward_type is RewardType.GLOBAL
    )
    with pytest.raises(MarlError, match="did you mean 'global'"):
        GameFactory(tuple_game("rware:rware-tiny-2ag-v2", reward_type="globl").env, {}).open(1)


def test_a_policy_plays_and_renders_the_warehouse(train, tmp_path, monkeypatch):
    name = "rware:rware-tiny-2ag-v2"
    run = train(marl.load_config(tuple_game(name, max_steps=3), steps=20))
    game = gymnasium.make(name, disable_env_checker=True).unwrapped
    observations, info = game.reset(seed=0)
    policy = marl.load_policy(run, env=game)
    by_name = policy.act(dict(zip(["agent_0", "agent_1"], observations, strict=True)))
    policy.reset()
    assert policy.act(observations, info) == tuple(by_name.values())
    assert len(by_name) == 2

    def render(self, mode="human"):  # its own needs a display, and returns pixels only if asked
        return np.zeros((8, 8, 3), np.uint8) if mode == "rgb_array" else True

    monkeypatch.setattr(Warehouse, "render", render)
    marl.render(run, out=tmp_path / "game.gif")
    assert Image.open(tmp_path / "game.gif").width >= 8


SCENARIO = """
from vmas.scenarios.navigation import Scenario as Navigation

class Scenario(Navigation):
    def reward(self, agent):
        return 0 * super().reward(agent) + 7
"""


@pytest.mark.parametrize(
    "name", ["vmas:navigation.py", "vmas:navigation:Scenario", "navigation:Scenario"]
)
def test_a_vmas_scenario_of_ones_own_trains(train, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("navigation.py").write_text(SCENARIO)
    run = train(navigation(f"env.id={name}", "steps=240"))
    assert read_metrics(run)[-1]["return/agent"] == 7 * 3 * 10


def test_vmas_episodes_are_as_long_as_benchmarls():
    lengths = {"balance": 100, "multi_give_way": 200, "passage": 500, "football": 500}
    assert {name: Vmas(name, 1)._env.max_steps for name in lengths} == lengths


def test_vmas_leaves_the_callers_generators_alone(monkeypatch):
    game, before, seeded = Vmas("balance", 2), torch.get_rng_state(), []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    game.reset(np.arange(2), np.arange(2))
    game.step({"agent": np.zeros((2, 3, 2), np.float32)})
    assert not seeded
    assert torch.equal(torch.get_rng_state(), before)
