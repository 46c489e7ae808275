"""Users' own environments, through the general adapter."""

from tempfile import TemporaryDirectory

import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from magent2.environments import battle_v4
from mpe2 import simple_spread_v4
from pettingzoo.utils.conversions import parallel_to_aec

import marl
from marl.envs.adapters.pettingzoo.game import PettingZooGame
from marl.envs.spec.spaces import describe_space
from marl.errors import MarlError
from marl.runs.metrics import read_metrics
from tests.games import Mortal, Toy, TwoKinds
from tests.helpers import SMALL, read_one, toy, weights_of


class Episodes(marl.Callback):
    def __init__(self):
        self.events = []

    def on_episode_end(self, event):
        self.events.append(event)


def collect(env, rounds, *overrides):
    """Plays without learning. Returns every replayed transition, the episodes and the agent."""
    config, episodes = toy("Toy", "env.games=1", "learner.warmup_steps=1e6", *overrides), Episodes()
    options = {"callbacks": [episodes], "env": lambda: env, "progress": False}
    with TemporaryDirectory() as folder, marl.Trainer(config, folder, **options) as trainer:
        for _ in range(rounds):
            trainer.train(1)
        agent = trainer._loop._agents["agent"]
    return agent.experiences[0].buffer.sample(2000).rows, episodes.events, agent


def test_a_death_in_the_middle_leaves_every_row_with_its_agent():
    rows, _, _ = collect(Mortal(), 5, "frames.count=2")
    now, after = rows["now"]["observation"], rows["next"]["observation"]
    who, when = now[:, -1].T
    lives = {0: 5, 1: 2, 2: 5}
    assert set(zip(who, when, strict=True)) == {(a, t) for a in lives for t in range(lives[a])}
    np.testing.assert_array_equal(rows["reward"], 100 * who + 10 * when + rows["action"])
    np.testing.assert_array_equal(now[:, 0], np.stack([who, np.maximum(when - 1, 0)], 1))

    died = (who == 1) & (when == 1)
    np.testing.assert_allclose(rows["discount"], 0.9 * ~died)
    # The last step bootstraps from the final observation, at time 5, and not from the reset.
    np.testing.assert_array_equal(after[~died, -1], np.stack([who, when + 1], 1)[~died])


def test_recurrent_states_stay_with_their_agents():
    rows, _, agent = collect(Mortal(), 12, "network.encoder=gru", "network.sequence_length=3")
    policy, lived = agent.policy, rows["discount"] > 0
    inputs = agent.experiences[0].inputs(rows["now"])
    replayed = policy.networks[0].predict(inputs)["state"]
    np.testing.assert_allclose(replayed[lived], rows["next"]["state"][lived, -1], atol=1e-6)
    assert not rows["now"]["state"][rows["now"]["observation"][:, -1, 1] == 0].any()


@pytest.mark.parametrize("rounds", [0, 1, 3])
def test_the_mean_action_is_from_the_previous_step_or_the_same_one(rounds):
    rows, _, _ = collect(Mortal({}, agents=2), 5, f"mean_action.rounds={rounds}")
    moments = rows["now"]["observation"][:, 0].astype(int).tolist()
    actions = dict(zip(map(tuple, moments), rows["action"], strict=True))
    for (who, when), mean in zip(moments, rows["now"]["mean_action"][:, 0], strict=True):
        other = actions.get((1 - who, when if rounds else when - 1))
        assert mean.tolist() == [action == other for action in range(3)]


@pytest.mark.parametrize(
    ("deaths", "length", "survivors"),
    [
        ({}, 5, 3),
        ({"agent_0": 1, "agent_2": 5}, 5, 1),
        ({f"agent_{i}": i + 1 for i in range(3)}, 3, 0),
    ],
    ids=["truncation", "mix", "termination"],
)
def test_each_episode_is_reset_once(deaths, length, survivors):
    env = Mortal(deaths)
    _, episodes, _ = collect(env, 2 * length)
    assert [(e.length, e.survivors["agent"]) for e in episodes] == [(length, survivors)] * 2
    assert env.resets == 3


def test_our_own_time_limit_bootstraps_too():
    rows, episodes, _ = collect(Mortal({}), 6, "env.time_limit=3")
    assert [episode.length for episode in episodes] == [3, 3]
    assert rows["discount"].min() > 0
    assert rows["next"]["observation"][..., 1].max() == 3


def test_evaluation_keeps_the_time_limit_of_an_endless_game(train):
    run = train(toy("Faulty", "env.kwargs.fault=never", "env.time_limit=2", steps=50))
    assert marl.evaluate(run, games=1)["results"][0]["teams"]["agent"]["return"] == 3 * 2


def test_a_late_joiner_starts_its_own_trajectory():
    rows, _, _ = collect(Mortal({}, {"agent_2": 3}), 5)
    who, when = rows["now"]["observation"][:, 0].T
    assert set(when[who == 2]) == {3, 4}


def test_the_logged_return_is_the_sum_of_the_raw_rewards(train):
    totals = []

    class Counted(Mortal):
        def begin(self):
            totals.append(0)

        def reward(self, agent, actions):
            totals[-1] += super().reward(agent, actions)
            return super().reward(agent, actions)

    config = toy("Toy", "env.games=1", "steps=120", "log_steps=12", "learner.reward_scale=0.01")
    assert [line["return/agent"] for line in read_metrics(train(config, env=Counted))] == totals[
        :10
    ]


@pytest.mark.parametrize(("all_teams", "widths"), [(False, (3, 5)), (True, (8, 8))])
def test_each_kind_of_team_gets_its_own_network_and_mean_action(train, all_teams, widths):
    weights = weights_of(train(toy("TwoKinds", mean_action={"all_teams": all_teams})))
    for team, seen, actions, width in zip(("cat", "mouse"), (2, 4), (3, 5), widths, strict=True):
        assert len(weights[f"{team}/view0/kernel"]) == seen
        assert len(weights[f"{team}/values/bias"]) == actions
        assert len(weights[f"{team}/mean0/kernel"]) == width


def test_teams_come_from_names_and_spaces_or_are_given():
    def rosters(env, given=None):
        return {team.name: team.agents for team in PettingZooGame(env, given).teams}

    class Unequal(Toy):
        def action_space(self, agent):
            return spaces.Discrete(2 + (agent == "agent_1"))

    assert rosters(Toy([0, 1])) == {"agent": ("0", "1")}
    assert rosters(Toy(["a1", "b-1", "a2"])) == {"a": ("a1", "a2"), "b": ("b-1",)}
    assert rosters(Unequal()) == {"agent": ("agent_0", "agent_2"), "agent2": ("agent_1",)}
    assert rosters(Toy(), {"boss": ["agent_1"]})["agent"] == ("agent_0", "agent_2")
    with pytest.raises(MarlError, match="same spaces"):
        rosters(TwoKinds(), {"pets": ["cat_0", "mouse_0"]})
    with pytest.raises(MarlError, match="did you mean 'cat_1'"):
        rosters(TwoKinds(), {"pets": ["cat1"]})


@pytest.mark.parametrize(
    ("space", "observation", "row", "dtype"),
    [
        (spaces.Discrete(3, start=5), 6, [0, 1, 0], "float32"),
        (spaces.Box(0, 9, (2,), np.uint8), [3, 9], [3, 9], "uint8"),
        (spaces.Box(0, 1, (), np.float32), 0.123456, [np.float32(0.123456)], "float32"),
        (spaces.MultiDiscrete([2, 3]), [1, 0], [0, 1, 1, 0, 0], "float32"),
        (
            spaces.Dict(a=spaces.Tuple([spaces.MultiBinary(2)]), b=spaces.Box(0, 9, (1, 1, 1))),
            {"a": ([1, 0],), "b": [[[7]]]},
            [7, 1, 0],
            "float32",
        ),
    ],
)
def test_observations_become_rows_in_their_own_precision(space, observation, row, dtype):
    rows = read_one(describe_space(space), observation)
    assert (rows.tolist(), rows.dtype) == ([row], dtype)


@pytest.mark.parametrize("place", ["observation", "info"])
def test_masks_are_obeyed_in_training_and_play(train, place):
    run = train(
        toy("Rich", f"env.kwargs.mask_in={place}", steps=500)
    )  # it asserts that each action is legal
    assert marl.evaluate(run, games=3)["results"][0]["teams"]["agent"]["return"] != 0


@pytest.mark.parametrize(
    "factory",
    [
        lambda: supersuit.frame_stack_v1(simple_spread_v4.parallel_env(), 2),
        lambda: supersuit.black_death_v3(battle_v4.parallel_env(map_size=12, max_cycles=10)),
        lambda: supersuit.pad_action_space_v0(supersuit.pad_observations_v0(TwoKinds())),
        simple_spread_v4.env,
    ],
    ids=["frame_stack", "black_death", "padded", "aec"],
)
def test_wrapped_and_aec_environments_train(train, factory):
    run = train(marl.load_config(None, *SMALL, "steps=400"), env=factory)
    assert any(name.startswith("loss/") for name in read_metrics(run)[-1])


def turn_based():
    env = parallel_to_aec(Toy())
    env.metadata = {"is_parallelizable": False}
    return env


@pytest.mark.parametrize(
    ("factory", "reason"),
    [
        (turn_based, "turn-based"),
        (dict, "not a PettingZoo environment"),
    ],
)
def test_what_cannot_train_is_refused_and_leaves_no_folder(tmp_path, factory, reason):
    with pytest.raises(MarlError, match=reason):
        marl.train(marl.load_config(None, *SMALL), tmp_path / "run", env=factory)
    assert not (tmp_path / "run").exists()
