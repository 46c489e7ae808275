"""With network.encoder=entities, a policy reads sets: in any order, and of any size."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiDiscrete, Sequence

import marl
from marl.config.built_ins import ALGORITHMS
from marl.envs import Spread, to_pettingzoo
from marl.errors import MarlError
from marl.runs.policies import SavedPolicies
from tests.games.sets import Flock, Pointing, Ragged
from tests.helpers import assert_same_weights, weights_of
from tests.onnx.test_export import Exported, Spaces

STACK, GRU = "frames.count=3", "network.encoder=entities_gru"


def config(*overrides, algorithm="mfq", game="tests.games.sets:Flock", **settings):
    is_on_policy = "ppo" in algorithm or algorithm == "omd"
    return marl.load_config(
        f"env.id={game}",
        *("backend=torch", "overlap=false", "steps=200", "env.games=2", "env.workers=0"),
        *("network.encoder=entities", "network.view_layers=[16]", "network.head_layers=[16]"),
        *("learner.batch_size=16", "learner.learning_rate=0.01"),
        *(() if is_on_policy else ("learner.warmup_steps=50", "replay.capacity=300")),
        *(["env.kwargs.actions=box"] if "sac" in algorithm else []),
        *overrides,
        algorithm=algorithm,
        **settings,
    )


def shuffled(seen, rng):
    """The same observation, in another order, with other and more absent rows."""
    present = np.append(seen["others_present"], [0, 0])
    others = np.where(present[:, None], np.resize(seen["others"], (len(present), 3)), 1e6)
    order = rng.permutation(len(present))
    turned = {"food": seen["food"][::-1], "marks": rng.permutation(seen["marks"])}
    return seen | turned | {"others": others[order], "others_present": present[order]}


def answers(policy, seen):
    if policy._saved.teams[0].space:
        policy.reset(seed=0)
        return np.array(list(policy.act(seen).values()))
    ask = policy.q_values if "agent/values/bias" in policy.get_weights() else policy.probabilities
    return np.array(list(ask(seen).values()))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_learns_alike_on_both_backends_and_ignores_order(train, algorithm):
    # With a tiny epsilon, Adam would magnify the rounding of gradients that are nearly zero.
    settings = config("learner.adam_epsilon=1e-4", algorithm=algorithm)
    runs = [train(marl.load_config(settings, backend=name)) for name in ("torch", "tensorflow")]
    assert_same_weights(*map(weights_of, runs), tolerance=1e-4)
    assert weights_of(runs[0])["agent/sets/food/shift"].any()

    policy, rng = marl.load_policy(runs[0]), np.random.default_rng(0)
    seen, _ = Flock(agents=5, rows=9).reset(seed=1)
    found = answers(policy, seen)
    again = answers(policy, {agent: shuffled(x, rng) for agent, x in seen.items()})
    np.testing.assert_allclose(again, found, rtol=1e-5, atol=1e-6)
    moved = answers(policy, {agent: x | {"others": -x["others"]} for agent, x in seen.items()})
    assert np.abs(moved - found).max() > 1e-4


@pytest.mark.parametrize("task", ["farthest", "own colour"])
def test_it_learns_which_entities_matter(train, task):
    settings = ("backend=torch", "algorithm=ippo", "network.encoder=entities", "steps=40000")
    game = ("env.id=tests.games.sets:Pointing", "env.games=64", f"env.kwargs.task={task}")
    policy = marl.load_policy(train(marl.load_config(*settings, *game, "play.temperature=0")))
    env = Pointing(200, task)
    actions = policy.act_batch(env.reset(np.arange(200), np.arange(200)))
    assert env.step(actions)["agent"]["reward"].mean() > 0.75  # a guess earns 0.25


def test_statistics_are_by_feature_over_the_present_rows(train):
    weights = weights_of(train(config(algorithm="ippo", steps=1500)))
    mean, log_std = (weights[f"agent/statistics/others/{x}"] for x in ("mean", "log_deviation"))
    np.testing.assert_allclose([mean, np.exp(log_std)], [[1] * 3, [2] * 3], atol=0.12)
    np.testing.assert_allclose(weights["agent/statistics/marks/mean"], 0.5, atol=0.02)


@pytest.mark.parametrize(
    ("backend", "algorithm", "setting"),
    [
        ("torch", "mfq", "seed=1"),
        ("torch", "mfq", STACK),
        ("torch", "mfq", GRU),
        ("torch", "mappo", STACK),
        ("torch", "mappo", GRU),
        ("torch", "isac", GRU),
        ("torch", "qmix", STACK),
        ("torch", "mfppo", "mean_action.estimator=attention"),
        # What is stored of sets is numpy, and TensorFlow compiles anew for each of three trainers.
        ("tensorflow", "mfq", GRU),
    ],
)
def test_a_resumed_run_is_an_unbroken_one(train, tmp_path, backend, algorithm, setting):
    settings = config(setting, algorithm=algorithm, backend=backend)
    with marl.Trainer(settings, tmp_path / "broken", progress=False) as trainer:
        trainer.train(110)
    resumed = marl.resume(tmp_path / "broken", progress=False)
    assert_same_weights(weights_of(resumed), weights_of(train(settings)))


@pytest.mark.parametrize("estimator", ["mean", "observations", "predicted", "attention"])
def test_no_weight_depends_on_the_team_or_its_sets(train, estimator):
    settings = config(f"mean_action.estimator={estimator}")
    run, larger = train(settings), ["env.kwargs.agents=5", "env.kwargs.rows=11"]
    untrained = train(marl.load_config(settings, *larger, steps=1, init=run))
    assert_same_weights(weights_of(untrained), weights_of(run))
    assert marl.evaluate(run, games=2, overrides=larger)["results"][0]["teams"]["agent"]["return"]


@pytest.mark.filterwarnings("error")
def test_mappos_critic_fits_a_team_of_any_size(train):
    small = train(config(algorithm="mappo", game="spread"))
    large = train(
        config("env.kwargs.agents=7", algorithm="mappo", game="spread", steps=1, init=small)
    )
    first, second = (SavedPolicies.load(run).policies["agent"].subs[0] for run in (small, large))
    assert_same_weights(first, second)
    assert not any("global_state" in name for name in first)


def test_a_sequence_may_outgrow_its_room_in_play_but_not_in_training(train):
    game = "tests.games.sets:Ragged"
    run, longer = train(config(algorithm="iql", game=game)), ["env.kwargs.rows=70"]
    assert (
        marl.evaluate(run, games=2, overrides=longer)["results"][0]["teams"]["agent"]["return"] == 2
    )
    assert "exploitability" in marl.exploit(run, steps=64, games=4, overrides=longer)
    policy, games = marl.load_policy(run), np.arange(3)
    for rows in (0, 200, 2):
        assert policy.act_batch(Ragged(3, rows).reset(games, games))["agent"].shape == (3, 2)
    assert policy.act(to_pettingzoo(Ragged, rows=5).reset()[0]).keys() == {"agent_0", "agent_1"}
    with pytest.raises(MarlError, match=r"agent_1 in game 0 has 71 entities, and env.max_entities"):
        train(config(*longer, game=game))
    assert weights_of(train(config(*longer, "env.max_entities=71", game=game, steps=10)))


def onnx_inputs(history):
    """The graph's inputs for each agent's recent observations, which are padded to one size."""
    rows = max(len(seen["others"]) for frames in history for seen in frames)

    def padded(x, length, *width):
        x = np.float32(x).reshape(-1, *width)
        return np.pad(x, [(0, length - len(x))] + [(0, 0)] * len(width))

    def parts(seen):
        return seen | {
            "others": padded(seen["others"], rows, 3),
            "others_present": padded(seen["others_present"], rows),
            "food": padded(seen["food"], rows, 2),
            "food_present": padded(np.ones(len(seen["food"])), rows),
        }

    padded_history = [list(map(parts, frames)) for frames in history]
    arrays = {
        n: np.float32([[x[n] for x in each] for each in padded_history])
        for n in padded_history[0][0]
    }
    return {f"observation.{n}": x if x.shape[1] > 1 else x[:, 0] for n, x in arrays.items()}


class Pooling(torch.nn.Module):
    """A user's network, which reads one set by its name."""

    def __init__(self, inputs, actions):
        super().__init__()
        self.layer = torch.nn.Linear(inputs["others"][-1], actions)

    def forward(self, rows):
        return (self.layer(rows["others"]).tanh() * rows["others_present"][..., None]).sum(1)


@pytest.mark.parametrize("setting", ["seed=1", STACK, GRU, f"network.factory={__name__}:Pooling"])
def test_an_export_matches_the_policy_as_its_sets_grow(train, tmp_path, setting):
    run = train(config(setting, algorithm="iql"))
    graph, policy, frames = (
        Exported(run, tmp_path),
        marl.load_policy(run, network=Pooling if "factory" in setting else None),
        1 + 2 * (setting == STACK),
    )
    assert graph.facts["sets"]["observation.food"] == "observation.food_present"
    assert graph.facts["sets"]["observation.marks"] is None
    history, memory = [], {"state": np.zeros((3, 64), "f")} if setting == GRU else {}
    for step, rows in enumerate([2, 7, 30, 0, 5]):
        seen, _ = Flock(rows=rows).reset(seed=step)
        seen = {agent: x | {"marks": np.resize(x["marks"], (6, 2))} for agent, x in seen.items()}
        history = [*(history or [seen] * frames), seen][-frames:]
        found = graph(**onnx_inputs([[x[agent] for x in history] for agent in seen]), **memory)
        np.testing.assert_allclose(found["values"], [*policy.q_values(seen).values()], atol=3e-5)
        memory = {"state": found["next_state"]} if memory else {}
        policy.act(seen)


def test_a_batch_of_another_size_is_played_as_its_dicts_are(train):
    run, env = train(config(game="spread", algorithm="iql")), to_pettingzoo(Spread, agents=6)
    by_agent = marl.load_policy(run).q_values(env.reset(seed=3)[0])
    batched = marl.load_policy(run).q_values(Spread(2, 6).reset(np.arange(2), np.array([1, 3])))
    np.testing.assert_allclose(batched["agent"][1], [*by_agent.values()], atol=1e-5)


SET = Box(0, 1, (3, 2))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Box(0, 1, (3,)), "needs a set of entities"),
        (Dict(a=SET, a_present=Box(0, 1, (4,))), r"\['a_present'\] must be .* shape \(3,\)"),
        (Dict(a=Sequence(Box(0, 1, (2,))), a_present=Box(0, 1, (64,))), "is a Sequence, all of"),
        (Dict(a=SET, a_present=MultiDiscrete([2] * 3)), "must be a Box or MultiBinary"),
    ],
)
def test_a_space_without_sound_sets_is_refused(train, space, message):
    with pytest.raises(MarlError, match=message):
        train(config(), env=lambda: Spaces(space))


@pytest.mark.parametrize(
    "space",
    [SET, Dict(observation=SET, state=SET), Dict(a=Box(0, 1, (0, 2)), b=Box(0, 1, (2, 2, 2)))],
    ids=["bare", "reserved names", "no rows"],
)
def test_an_unusual_space_trains_and_exports(train, tmp_path, space):
    run = train(config(algorithm="iql"), env=lambda: Spaces(space))
    seen, _ = Spaces(space).reset(seed=0)
    each = [
        {f"observation.{n}": x for n, x in own.items()}
        if isinstance(own, dict)
        else {"observation": own}
        for own in seen.values()
    ]
    found = Exported(run, tmp_path)(**{n: np.array([x[n] for x in each]) for n in each[0]})
    np.testing.assert_allclose(
        found["values"], [*marl.load_policy(run).q_values(seen).values()], atol=3e-5
    )


def test_other_mistakes_are_named(train):
    with pytest.raises(MarlError, match=r"has a Sequence.*network\.encoder=entities"):
        train(config("network.encoder=mlp"))
    with pytest.raises(MarlError, match=r"needs frames\.view=stack"):
        config(STACK, "frames.view=mean")
    with pytest.raises(MarlError, match=r"'env\.max_entities' has no effect"):
        train(config("env.max_entities=9", game="spread"))
    policy, (seen, _) = marl.load_policy(train(config(steps=1))), Flock().reset(seed=0)
    seen["agent_1"]["others"] = np.zeros((4, 2))
    with pytest.raises(MarlError, match=r"\['others'\] of agent_1 must be a row of 3 numbers"):
        policy.act(seen)
    seen["agent_1"]["others"] = np.zeros((9, 3))
    with pytest.raises(MarlError, match=r"\['others_present'\] must have an entry for each row"):
        policy.act(seen)


def test_sets_stay_in_numpy_when_replay_is_asked_to_be_on_the_device(train):
    assert_same_weights(weights_of(train(config("on_device=true"))), weights_of(train(config())))
