"""`env.pad` makes one team of agents whose spaces differ in size."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import marl
from marl.errors import MarlError
from tests.games import TwoKinds
from tests.helpers import assert_same_run, stopped, toy
from tests.onnx.test_export import Exported

PAD = ("env.pad=true", "steps=600")


class Herds(marl.BatchedEnv):
    """TwoKinds as a batched game. Its higher actions pay more, so a missing mask shows."""

    def __init__(self, games):
        self.teams = {
            "cat": marl.Team(2, Box(0, 1, (2,)), Discrete(3)),
            "mouse": marl.Team(3, Box(0, 1, (4,)), Discrete(5)),
        }

    def reset(self, games, seeds):
        return {
            name: {"observation": np.ones((len(games), team.agents, *team.observation_space.shape))}
            for name, team in self.teams.items()
        }

    def step(self, actions):
        results = self.reset(actions["cat"], None)
        for name, own in actions.items():
            assert own.max() < self.teams[name].action_space.n
            results[name] |= {"reward": own, "terminated": own >= 0, "truncated": own < 0}
        return results


def test_two_kinds_train_play_and_resume_as_one_team(train, tmp_path):
    seen = []

    def loss(online, target, batch):
        seen.append({name: x.numpy().copy() for name, x in batch["now"].items()})
        return marl.torch.q_loss(online, target, batch)

    train(toy("TwoKinds", *PAD), loss=loss)
    is_cat = np.isin(seen[0]["observation"][:, 0], [0, 2])
    assert (seen[0]["observation"][is_cat, 2:] == 0).all()
    assert (seen[0]["legal"] == (np.arange(5) < np.where(is_cat, 3, 5)[:, None])).all()

    config = toy("TwoKinds", *PAD, "play.epsilon=1")
    run, broken = train(config), stopped(config, tmp_path / "broken")
    assert_same_run(run, marl.resume(broken, progress=False))
    assert list(marl.evaluate(run, games=1)["results"][0]["teams"]) == ["agent"]
    policy, env = marl.load_policy(run), TwoKinds()
    observations, _ = env.reset()
    assert [len(policy.q_values(observations)[own]) for own in ("cat_0", "mouse_0")] == [3, 5]
    while env.agents:
        observations, *_ = env.step(policy.act(observations))  # it checks the actions
    assert Exported(run, tmp_path).facts["unpadded"]["cat_0"] == {"observation": 2, "actions": 3}


def test_listed_agents_stay_apart(train):
    run = train(toy("TwoKinds", *PAD, "teams.pair=[cat_0,mouse_0]", "algorithm=qmix"))
    assert set(marl.evaluate(run, games=1)["results"][0]["teams"]) == {"pair", "agent"}


def test_a_batched_games_teams_are_padded(train):
    policy, env = marl.load_policy(train(toy("Toy", *PAD), env=Herds)), Herds(2)
    actions = policy.act_batch(env.reset(np.arange(2), None))
    assert {name: own.shape for name, own in actions.items()} == {"cat": (2, 2), "mouse": (2, 3)}
    values = policy.q_values(env.step(actions))
    for name, team in env.teams.items():
        assert values[name].shape == (2, team.agents, team.action_space.n)


@pytest.mark.parametrize(
    ("method", "space", "message"),
    [
        ("observation_space", Box(0, 1, (2, 2)), "different observations"),
        ("action_space", Box(0, 1, (2,)), "different actions"),
    ],
)
def test_other_differences_are_refused(train, method, space, message):
    def own(self, agent):
        return space if "mouse" in agent else getattr(TwoKinds, method)(self, agent)

    with pytest.raises(MarlError, match=f"env.pad: cat_0 and mouse_0 have {message}"):
        train(toy("Toy", *PAD), env=type("Unlike", (TwoKinds,), {method: own}))
