"""What a game could mean in two ways is read as it was meant, or refused before training."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

import marl
from marl.errors import MarlError
from tests.games import Toy
from tests.helpers import SMALL, SMALL_PPO, toy


class Plain(marl.BatchedEnv):
    """Four agents, and episodes of two steps. `extra` gives more results, or other ones."""

    def __init__(self, games, extra=lambda games: {}):
        self.teams = {"agent": marl.Team(4, Box(0, 1, (1,)), Discrete(3))}
        self.time, self.extra = np.zeros(games, int), extra

    def seen(self, games):
        more = {key: x for key, x in self.extra(games).items() if key != "reward"}
        return {"observation": np.ones((games, 4, 1), np.float32), **more}

    def reset(self, games, seeds):
        self.time[games] = 0
        return {"agent": self.seen(len(games))}

    def step(self, actions):
        self.time += 1
        games = len(self.time)
        results = {"reward": np.ones((games, 4)), "terminated": self.time == 2}
        results["truncated"] = np.zeros(games, bool)
        return {"agent": results | self.seen(games) | self.extra(games)}


class Sacrifice(Plain):
    """At its first step one agent may let the other three die. The game then pays 2, not 1."""

    def __init__(self, games):
        super().__init__(games)
        self.is_alone = np.zeros(games, bool)

    def seen(self, games):
        return {"observation": np.zeros((games, 4, 1), np.float32)}

    def step(self, actions):
        results = super().step(actions)["agent"]
        is_first = self.time == 1
        self.is_alone = np.where(is_first, actions["agent"][:, 0] == 0, self.is_alone)
        has_died = (self.is_alone[:, None] & (np.arange(4) > 0)) | ~is_first[:, None]
        results["observation"] += np.where(self.is_alone, 1, 0.5)[:, None, None]
        return {
            "agent": results | {"reward": ~is_first * (1 + self.is_alone), "terminated": has_died}
        }


@pytest.mark.parametrize("algorithm", ["vdn", "qmix", "mappo"])
def test_one_reward_for_the_game_is_the_teams_however_many_are_alive(train, algorithm):
    own = SMALL_PPO if algorithm == "mappo" else (*SMALL, "learner.steps_per_update=16")
    more = "network.agent_id=true", "env.games=8", "learner.learning_rate=0.005"
    run = train(marl.load_config(None, *own, *more, algorithm=algorithm, steps=5000), env=Sacrifice)
    results = Sacrifice(1).reset(np.array([0]), np.array([1]))
    policy = marl.load_policy(run)
    assert (
        policy.probabilities({"agent_0": results["agent"]["observation"][0, 0]})["agent_0"][0] > 0.8
    )


def test_agents_who_cooperate_under_two_names_are_not_split_in_silence(train):
    config = toy("Toy", "algorithm=qmix", "env.kwargs.agents=[medic, scout]", steps=200)
    with pytest.raises(MarlError, match=r"teams\.team\.agents=\[medic, scout\]"):
        train(config)
    joined = train(marl.load_config(config, "teams.team.agents=[medic, scout]"))
    apart = train(marl.load_config(config, "teams.medic.play=learn", "teams.scout.play=learn"))
    assert "return/team" in marl.read_metrics(joined)
    assert "return/medic" in marl.read_metrics(apart)


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (lambda games: {"reward": np.ones((4, games))}, "reward"),
        (lambda games: {"reward": np.ones(4)}, "reward"),
        (lambda games: {"neighbours": 1 - np.eye(4, dtype=int)}, "adjacency"),
        (lambda games: {"legal": np.tile([0, 1, 2], (games, 4, 1))}, "legal"),
        (lambda games: {}, "'neighbours' in each team's results"),
    ],
)
def test_an_array_that_means_something_else_is_refused(train, extra, words):
    config = marl.load_config(None, *SMALL, "env.games=4", "mean_action.neighbourhood=graph")
    if "neighbours" not in words and "adjacency" not in words:
        config = marl.load_config(config, "mean_action.neighbourhood=team")
    with pytest.raises(MarlError, match=words):
        train(config, env=partial(Plain, extra=extra))


def test_a_close_that_cannot_be_called_is_refused_at_the_start(tmp_path):
    prices = type("Prices", (Plain,), {"close": np.ones(3)})
    with pytest.raises(MarlError, match="close"):
        marl.train(marl.load_config(None, *SMALL), tmp_path / "run", env=prices, progress=False)
    assert not (tmp_path / "run").exists()


class OneMask(gymnasium.Env):
    observation_space = Tuple([Box(0, 1, (1,))] * 3)
    action_space = Tuple([Discrete(3)] * 3)

    def reset(self, seed=None, options=None):
        return (np.ones(1, np.float32),) * 3, {"action_mask": np.array([0, 1, 1])}

    def step(self, actions):
        assert 0 not in actions
        seen, info = self.reset()
        return seen, 1.0, False, False, info


def test_one_mask_for_all_agents_of_a_tuple_game_is_obeyed(train):
    run = train(marl.load_config(None, *SMALL, "env.time_limit=5", steps=300), env=OneMask)
    assert marl.read_metrics(run)["return/agent"][-1] == 15
    assert 0 not in marl.load_policy(run).act(*OneMask().reset())


class Differentiable(Toy):
    def observe(self, agent):
        return [torch.ones((), requires_grad=True) * x for x in (1, self.time)]


def test_an_observation_may_be_a_list_of_tensors_with_gradients(train):
    config = toy("Toy", steps=300)
    assert marl.read_metrics(train(config, env=Differentiable))["loss/agent"][-1] > 0
