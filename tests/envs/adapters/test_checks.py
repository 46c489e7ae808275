"""What an environment returns is used as it is, or refused by name."""

import sys

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import marl
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.pettingzoo.simulator import PettingZooSimulator
from marl.envs.vector import VectorEnv
from marl.errors import MarlError
from tests.games import Toy
from tests.helpers import game_from, mean_actions, toy
from tests.odd_games import EndsForAll, Returning, Sense, Showing, Telling, pixels

SEATS = np.ones((1, 1), bool)
RAMP = np.arange(25, dtype=np.uint8).reshape(5, 5) * 10
PLANE = RAMP[..., None]
CONV = ("network.encoder=conv", "network.conv_channels=[2]")


def brief(*overrides):
    return toy(
        "Toy", "steps=60", "learner.warmup_steps=10", "learner.steps_per_update=30", *overrides
    )


def envs_of(env):
    return VectorEnv(PettingZooSimulator([game_from(lambda: env)]), np.random.default_rng(0))


def advance(envs):
    """Agent k takes action k."""
    view = envs.view(SEATS)
    envs.step([(view, view.members)])
    return envs.outcome(view)


def network_sees(space, seen):
    view = envs_of(Showing(space, seen)).view(SEATS)
    spec = view.team.observation
    row = spec.decode(view.observations)[0]
    return row[: spec.view_size].reshape(spec.view_shape), row[spec.view_size :]


def means(envs, neighbourhood):
    return mean_actions(envs.view(SEATS), neighbourhood=neighbourhood).tolist()


def score(run, env):
    return marl.evaluate(run, env=env, games=1)["results"][0]["teams"]["agent"]["return"]


@pytest.mark.parametrize(
    ("space", "seen", "view", "features"),
    [
        (pixels(5, 5), RAMP, PLANE / 255, []),
        (Box(0, 1, (5, 5)), RAMP / 255, PLANE / 255, []),
        (MultiBinary((5, 5, 1)), PLANE > 99, PLANE > 99, []),
        (
            Dict(a=pixels(5, 5, 1), b=pixels(5, 5)),
            {"a": PLANE, "b": RAMP.T},
            np.dstack([RAMP, RAMP.T]) / 255,
            [],
        ),
        (
            Dict(depth=Box(0, 999, (5, 5, 1)), grey=pixels(5, 5), speed=Box(0, 9, (1,))),
            {"depth": PLANE, "grey": RAMP, "speed": [7]},
            np.dstack([RAMP, RAMP / 255]),
            [7],
        ),
        (
            Dict(icon=pixels(1, 2, 1), screen=pixels(5, 5, 1)),
            {"icon": [[[51], [255]]], "screen": PLANE},
            PLANE / 255,
            [0.2, 1],
        ),
    ],
    ids=["grey", "floats", "binary", "two", "with depth", "two sizes"],
)
def test_every_image_is_scaled_and_can_be_convolved(train, space, seen, view, features):
    for actual, expected in zip(network_sees(space, seen), (view, features), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    run = train(brief(*CONV), env=lambda: Showing(space, seen))
    assert marl.load_policy(run).get_weights()["agent/conv0/kernel"].shape[2] == view.shape[2]


@pytest.mark.parametrize(
    ("space", "inner"),
    [(MultiDiscrete([4] * 3), (0, 1, 3)), (Dict(a=Discrete(2)), {"a": 1})],
    ids=["array", "dict"],
)
def test_a_space_may_leave_out_the_dict_that_holds_the_mask(train, space, inner):
    def factory():
        return Showing(space, {"observation": inner, "action_mask": [0, 0, 1]})

    run = train(brief(), env=factory)
    assert score(run, factory) == 3 * 5 * 2
    assert set(marl.load_policy(run).act(factory().reset()[0]).values()) == {2}


def test_dict_keys_may_be_enums_or_tuples(train):
    seen = {Sense.SIGHT: [0.1], Sense.SMELL: [0.2], ("hand", 1): [0.3]}
    space = Dict({key: Box(0, 1, (1,)) for key in seen})

    def factory():
        return Showing(space, seen | {"action_mask": [0, 1, 0]})

    assert network_sees(space, seen)[0] == pytest.approx([0.1, 0.2, 0.3])
    run = train(brief(), env=factory)
    assert score(run, factory) == 3 * 5
    assert set(marl.load_policy(run).act(factory().reset()[0]).values()) == {1}


@pytest.mark.parametrize(
    ("space", "seen", "message"),
    [
        (pixels(8, 8, 3), np.zeros((3, 8, 8), np.uint8), r"\(3, 8, 8\).* \(8, 8, 3\)"),
        (Dict(a=Box(0, 1, (2, 3))), {"a": np.zeros((3, 2))}, r"\['a'\].*\(3, 2\).* \(2, 3\)"),
        (Box(0, 1, (2,), np.uint8), [0.9, 0.3], "agent_0 holds 0.9.* uint8"),
        (Box(0, 9, (2,), np.uint8), [1, 300], "agent_0 holds 300.* uint8"),
        (Box(0, 9, (2,), np.int16), [1, np.nan], "agent_0 holds nan.* int16"),
        (MultiBinary(2), [1, 0.5], "agent_0 holds 0.5"),
        (Discrete(2), 2, "agent_0 holds 2.* from 0 to 1"),
        (Dict(a=Discrete(2)), {"b": 1}, "agent_0 lacks the 'a'"),
        (Discrete(2), {"observation": 1, "action_mask": [0, -np.inf, 0]}, "1 for a legal action"),
    ],
)
def test_what_does_not_fit_its_space_is_refused_in_training_and_play(train, space, seen, message):
    with pytest.raises(MarlError, match=message):
        train(brief(), env=lambda: Showing(space, seen))
    policy = marl.load_policy(train(brief("steps=1"), env=lambda: Showing(space, space.sample())))
    with pytest.raises(MarlError, match=message):
        policy.act({"agent_0": seen})


@pytest.mark.parametrize("seen", [RAMP, RAMP.ravel(), PLANE[None], PLANE.astype(float)])
def test_an_array_whose_numbers_keep_their_places_and_values_is_accepted(seen):
    np.testing.assert_allclose(network_sees(pixels(5, 5, 1), seen)[0], PLANE / 255, rtol=1e-6)


def changing(index, change, **options):
    """A game with a change to one of the five dicts that its step returns."""
    return Returning(
        lambda *dicts: (*dicts[:index], change(dicts[index]), *dicts[index + 1 :]), **options
    )


@pytest.mark.parametrize(
    ("index", "name"),
    list(enumerate(["observations", "rewards", "terminations", "truncations", "infos"])),
)
def test_keys_of_the_wrong_type_are_named(index, name):
    env = changing(index, lambda values: {str(a): v for a, v in values.items()}, agents=[0, 1, 2])
    with pytest.raises(MarlError, match=rf"the {name} have keys .*\('0', '1', '2'\)"):
        advance(envs_of(env))


@pytest.mark.parametrize(
    ("change", "earned"),
    [
        (lambda rewards: {agent: np.array([1.0]) for agent in rewards}, [1, 1, 1]),
        (lambda rewards: rewards | {"agent_1": np.array([[2]])}, [1, 2, 1]),
        (lambda rewards: rewards | {"total": 3}, [1, 1, 1]),
        (lambda rewards: {"agent_2": 5}, [0, 0, 5]),
    ],
    ids=["arrays", "mixed", "extra", "sparse"],
)
def test_rewards_may_take_any_form_that_has_one_meaning(change, earned):
    assert advance(envs_of(changing(1, change))).rewards.tolist() == earned


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (changing(1, lambda rewards: rewards | {"agent_1": [1, 2]}), "reward of agent_1 must be"),
        (changing(1, lambda rewards: [1, 1, 1]), "rewards must be a dict by agent, not a list"),
        (changing(2, lambda died: False), "terminations must be a dict by agent, not a bool"),
        (
            Returning(step=lambda *dicts: dicts[:4]),
            r"terminations, truncations, infos\).* 4 values",
        ),
        (Returning(reset=lambda seen, _: seen), r"reset must return \(observations, infos\)"),
        (Returning(reset=lambda seen, _: seen, agents=2), r"must return \(observations, infos\)"),
    ],
)
def test_a_wrong_return_says_what_must_be_returned(env, message):
    with pytest.raises(MarlError, match=message):
        advance(envs_of(env))


@pytest.mark.parametrize("how", ["terminations", "truncations"])
def test_an_end_for_all_ends_the_episode(how):
    envs = envs_of(EndsForAll(how))
    last = [advance(envs) for _ in range(6)][-1]
    assert last.terminated.tolist() == [how == "terminations"] * 3
    assert len(last.truncated or ()) == 3 * (how == "truncations")
    ended = envs.settle()
    assert [own.tolist() for own in ended[1:4]] == [[6], [[18]], [[3]]]


def test_a_time_limit_still_bootstraps_when_it_is_also_called_an_end_for_all():
    outcome = advance(envs_of(changing(2, lambda died: died | {"__all__": True}, length=1)))
    assert len(outcome.truncated) == 3


@pytest.mark.parametrize(
    ("info", "neighbourhood", "message"),
    [
        ({"neighbors": 3}, "graph", "list of agents, and agent_0 has 3"),
        ({"neighbors": "agent_1"}, "graph", "list of agents, and agent_0 has 'agent_1'"),
        ({"position": ("long", "ABC")}, "radius", r"agent_0 has \('long', 'ABC'\)"),
        ("all is well", "graph", r"needs each agent's infos\['neighbours'\]"),
    ],
)
def test_infos_are_read_only_for_the_settings_that_need_them(train, info, neighbourhood, message):
    def factory():
        return Telling(lambda *_: info)

    policy = marl.load_policy(train(brief(), env=factory))
    assert list(policy.act(*factory().reset())) == ["agent_0", "agent_1", "agent_2"]
    with pytest.raises(MarlError, match=message):
        train(brief(f"mean_action.neighbourhood={neighbourhood}"), env=factory)


def test_neighbours_of_the_wrong_type_are_named():
    envs = envs_of(Telling(lambda *_: {"neighbours": ["1"]}, agents=[0, 1]))
    with pytest.raises(MarlError, match="neighbour 1 is not of the same type"):
        means(envs, "graph")


def linked_at_first(agent, episode, time):
    return {"neighbours": ["agent_2"]} if episode == 0 and time <= 1 else {}


@pytest.mark.parametrize("next_episode", [False, True])
def test_each_step_uses_its_own_graph(next_episode):
    envs = envs_of(Telling(linked_at_first))
    advance(envs)
    assert means(envs, "graph") == [[0, 0, 1], [0, 0, 1], [0, 0, 0]]
    if next_episode:
        envs.restart(np.array([0]))
    advance(envs)
    assert means(envs, "graph") == [[0, 0, 0]] * 3


def test_a_loaded_policy_uses_each_steps_own_graph_and_masks(train):
    run = train(brief("mean_action.neighbourhood=graph"), env=lambda: Telling(linked_at_first))
    policy, (seen, told) = marl.load_policy(run), Telling(linked_at_first).reset()
    best = int(policy.q_values(seen, told)["agent_0"].argmax())
    masked = told | {"agent_0": told["agent_0"] | {"action_mask": np.arange(3) != best}}
    assert policy.act(seen, masked)["agent_0"] != best

    def q(info):
        return policy.q_values(seen, dict.fromkeys(seen, info))["agent_0"].tolist()

    assert q({}) == q({"neighbours": []}) != q({"neighbours": ["agent_2"]})
    with pytest.raises(MarlError, match="needs each agent's infos"):
        policy.act(seen)
    policy.reset()
    assert policy.act(seen, told)["agent_0"] == best


def test_a_position_holds_for_its_episode_and_no_longer():
    envs = envs_of(Telling(lambda _, *when: {"position": (0, 0)} if when == (0, 0) else {}))
    advance(envs)
    assert means(envs, "radius")[0] == [0, 0.5, 0.5]
    envs.restart(np.array([0]))
    with pytest.raises(MarlError, match="and agent_0 has None"):
        means(envs, "radius")


@pytest.mark.parametrize("next_episode", [False, True])
def test_a_mask_does_not_outlive_its_step(next_episode):
    envs = envs_of(Telling(lambda a, *when: {"action_mask": [1, 1, 0]} if when == (0, 0) else {}))
    assert envs.view(SEATS).legal.tolist() == [[True, True, False]] * 3
    envs.restart(np.array([0])) if next_episode else advance(envs)
    assert envs.view(SEATS).legal.all()


@pytest.mark.parametrize(
    ("agents", "sizes"),
    [
        ([("car", 0), ("bus", 0), ("car", 1)], {"car": 2, "bus": 1}),
        ([(0, "car"), (np.int64(1), "car")], {"car": 2}),
        ([("red", "car", 0), ("red", "car", 1), ("blue", "car", 0)], {"red_car": 2, "blue_car": 1}),
        ([(0, 0), (0, 1), (1, 0)], {"agent": 3}),
        (["car[0]", "car[1]"], {"car": 2}),
    ],
)
def test_ids_that_differ_only_in_their_numbers_are_one_team(agents, sizes):
    teams = envs_of(Toy(agents)).teams
    assert {team.name: len(team.agents) for team in teams} == sizes


def test_a_loaded_policy_plays_tuple_ids_that_training_never_met(train):
    run = train(brief(), env=lambda: Toy([("car", 0), ("car", 1)]))
    cars = [("car", number) for number in range(4)]
    assert list(marl.load_policy(run).act(Toy(cars).reset()[0])) == cars


def test_a_run_whose_teams_are_all_of_one_warns_that_it_has_no_mean_field(train, recwarn):
    def warned(*overrides, agents=("alice", "bob")):
        recwarn.clear()
        train(brief("steps=1", *overrides), env=lambda: Toy(agents))
        return any("no mean field" in str(warning.message) for warning in recwarn)

    assert warned()
    assert not warned(agents=("alice", "bob_0", "bob_1"))
    assert not warned("algorithm=iql")
    assert not warned("mean_action.all_teams=true")


@pytest.mark.parametrize(
    ("fault", "message", "made"),
    [("raises", "no room", 2), ("repeats", "a new one", 2), ("spaces", "must be Discrete", 3)],
)
def test_a_failure_in_making_games_closes_each_one_made(fault, message, made):
    envs, closed = [], []

    class Closing(Toy):
        def action_space(self, agent):
            return MultiBinary(2) if envs.index(self) == 2 else Discrete(2)

        def close(self):
            closed.append(envs.index(self))
            raise OSError("this must hide neither the cause nor the others")

    def factory():
        if len(envs) == 2 and fault == "raises":
            raise RuntimeError("no room")
        if len(envs) < 2 or fault != "repeats":
            envs.append(Closing())
        return envs[-1]

    with (
        pytest.raises(MarlError, match=message),
        GameFactory(marl.Config().env, {}, factory) as games,
    ):
        games.make(3)
    assert sorted(closed) == list(range(made))


@pytest.mark.parametrize("method", ["observation_space", "action_space"])
def test_a_space_of_the_old_gym_is_named_as_such(method):
    old = type("Discrete", (), {"__module__": "gym.spaces.discrete", "n": 3})
    with pytest.raises(MarlError, match="old `gym`, and Gymnasium's are needed"):
        game_from(type("Old", (Toy,), {method: lambda *_: old()}))


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_an_environment_that_exits_is_an_error_like_any_other(train, method):
    with pytest.raises(MarlError, match="raised SystemExit: 0"):
        train(brief(), env=type("Leaving", (Toy,), {method: lambda *_, **__: sys.exit(0)}))
