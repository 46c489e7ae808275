"""A user's BatchedEnv gets all that a PettingZoo game gets, with the same results."""

import json
import tracemalloc
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import torch
from gymnasium.spaces import Box, Discrete
from PIL import Image

import marl
from marl.cli import main
from marl.envs import (
    BatchedBeachBar,
    BatchedCongestion,
    BatchedIsing,
    BatchedSqueeze,
    to_pettingzoo,
)
from marl.envs.adapters.saved_state import from_plain, to_plain
from marl.errors import MarlError
from marl.runs.checkpoints import Checkpoints
from marl.runs.metrics import read_metrics
from tests.games.batched import Meadow, MeadowDicts, Signs
from tests.helpers import (
    SMALL,
    SMALL_PPO,
    assert_same_run,
    assert_same_weights,
    helpers_of,
    prefer_workers,
    stopped,
    weights_of,
)

ROSTERS = "teams={herd: {agents: [sheep_3, sheep_0]}, wolf: {agents: [wolf_2]}}"
GRAPH = ("mean_action.neighbourhood=graph", "mean_action.all_teams=true")


def config_of(name, *overrides):
    base = SMALL_PPO if any("wolf=" in own for own in overrides) else (*SMALL, "steps=700")
    game = f"env.id=tests.games.batched:{name}"
    return marl.load_config(None, *base, game, "env.games=3", *overrides)


@pytest.mark.parametrize(
    "overrides",
    [
        ("env.time_limit=6",),
        ("mean_action.neighbourhood=radius", "mean_action.radius=5", ROSTERS),
        (*GRAPH, ROSTERS),
        (*GRAPH, "mean_action.estimator=attention"),
        ("network.encoder=gru", "mean_action.estimator=dirichlet"),
        ("network.sharing=none", "frames.count=2", "teams.wolf.play=random"),
        ("env.kwargs.wolf=box", ROSTERS),
        ("env.kwargs.wolf=multi",),
    ],
)
def test_arrays_train_what_the_same_game_in_dicts_does(train, overrides):
    arrays, dicts = (train(config_of(name, *overrides)) for name in ("Meadow", "MeadowDicts"))
    assert_same_weights(weights_of(arrays), weights_of(dicts))
    for ours, theirs in zip(read_metrics(arrays), read_metrics(dicts), strict=True):
        assert {key: ours[key] for key in theirs} | {"seconds": 0} == theirs | {"seconds": 0}
        assert 0 <= ours["info/wolf/x"] <= 9


@pytest.fixture(scope="module")
def meadow(tmp_path_factory):
    config = config_of("Meadow", *GRAPH, ROSTERS, "frames.count=2")
    return marl.train(config, tmp_path_factory.mktemp("meadow") / "run", progress=False)


@pytest.mark.parametrize("limit", [(), ("env.time_limit=3",)])
def test_evaluation_scores_what_the_same_game_in_dicts_does(meadow, limit):
    overrides = ["env.games=7", *limit]
    arrays = marl.evaluate(meadow, games=9, overrides=overrides)
    assert arrays == marl.evaluate(meadow, games=9, overrides=overrides, env=MeadowDicts)
    assert len(arrays["results"][0]["episodes"][0]["agent_returns"]) == 8


def test_act_batch_plays_each_game_as_act_does(meadow):
    seeds, policy = np.array([3, 4, 5]), marl.load_policy(meadow)
    singles = [(MeadowDicts(sheep=7), marl.load_policy(meadow)) for _ in seeds]
    seen = [game.reset(seed) for (game, _), seed in zip(singles, seeds, strict=True)]
    env, resets = Meadow(3, sheep=7), 0
    results = env.reset(np.arange(3), seeds)
    for _ in range(30):
        actions = policy.act_batch(results)
        for row, (game, single) in enumerate(singles):
            observations, infos = seen[row]
            own = single.act({agent: observations[agent] for agent in game.agents}, infos)
            assert own == {a: actions[a.split("_")[0]][row, int(a[-1])] for a in game.agents}
            seen[row] = game.step(own)[::4]
        results = env.step(actions)
        if over := [row for row, (game, _) in enumerate(singles) if not game.agents]:
            env.reset(over, seeds[over] + 10)
            fresh = env.seen(slice(None))  # beside the step's flags, which are now stale
            results = {name: results[name] | fresh[name] for name in results}
            policy.reset(games=over)
            for row in over:
                singles[row][1].reset()
                seen[row], resets = singles[row][0].reset(seeds[row] + 10), resets + 1
    assert resets >= 6


@pytest.mark.parametrize("question", ["q_values", "probabilities"])
def test_a_batch_is_answered_as_its_games_are_and_changes_nothing(meadow, question):
    policy, unasked, single = (marl.load_policy(meadow) for _ in range(3))
    env, game = Meadow(2), MeadowDicts()
    results, (seen, infos) = env.reset(np.arange(2), np.array([3, 4])), game.reset(4)
    for _ in range(3):
        seen = {agent: seen[agent] for agent in game.agents}
        answers, expected = (
            getattr(policy, question)(results),
            getattr(single, question)(seen, infos),
        )
        getattr(policy, question)(Meadow(1).reset([0], [9]))  # other games, of other sizes
        for agent in game.possible_agents:
            row = answers[agent.split("_")[0]][1, int(agent[-1])]
            np.testing.assert_allclose(row, expected.get(agent, np.nan), atol=1e-6)
        actions = policy.act_batch(results)
        np.testing.assert_equal(actions, unasked.act_batch(results))
        results, (seen, infos) = env.step(actions), game.step(single.act(seen, infos))[::4]


def test_act_batch_names_what_it_cannot_play(meadow):
    policy, results = marl.load_policy(meadow), Meadow(2).reset([0, 1], [1, 2])
    with pytest.raises(MarlError, match="needs all of the run's teams"):
        policy.act_batch({"sheep": results["sheep"]})
    with pytest.raises(MarlError, match="goat is none of the run's teams"):
        policy.act_batch(results | {"goat": results["sheep"]})
    policy.act_batch(results)
    with pytest.raises(MarlError, match="games must be numbers from 0 to 1"):
        policy.reset(games=[2])


def test_act_batch_plays_a_random_team_too(train):
    config = marl.load_config("congestion", *SMALL, "steps=200", "teams.regular.play=random")
    policy, env = marl.load_policy(train(config)), marl.envs.BatchedCongestion(4, agents=9)
    results = env.reset(np.arange(4), np.arange(4))
    actions = policy.act_batch(results)
    assert actions["agent"].shape == (4, 9)
    assert actions["regular"].tolist() == env.spot[:, None].repeat(2, 1).tolist()


def test_a_gif_is_made_from_render(meadow, tmp_path):
    marl.render(meadow, tmp_path / "game.gif")
    assert Image.open(tmp_path / "game.gif").n_frames >= 4


@pytest.mark.parametrize("workers", [0, 2])
def test_workers_and_a_stop_change_nothing(meadow, tmp_path, workers):
    config = marl.load_config(meadow / "config.yaml", f"env.workers={workers}")
    assert_same_run(marl.resume(stopped(config, tmp_path / "run"), progress=False), meadow)


@pytest.mark.filterwarnings("ignore:2 workers now step")
def test_workers_that_took_over_carry_on_after_a_stop(meadow, tmp_path, monkeypatch):
    monkeypatch.setattr("marl.training.game_task.usable_cores", lambda: 2)
    prefer_workers(monkeypatch, 2)
    config, run = marl.load_config(meadow / "config.yaml", "env.workers=auto"), tmp_path / "run"
    with marl.Trainer(config, run, progress=False) as trainer:
        trainer.train(400)
        assert len(helpers_of("marl.envs.workers.server")) == 2
    assert_same_run(marl.resume(run, progress=False), meadow)


def test_games_that_may_depend_on_each_other_get_workers_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr("marl.training.game_task.usable_cores", lambda: 2)
    prefer_workers(monkeypatch, 2)
    with marl.Trainer(config_of("Signs", "env.workers=auto"), tmp_path / "a") as trainer:
        trainer.train(300)
        assert not helpers_of("marl.envs.workers.server")
    with pytest.warns(UserWarning, match="independent_games"):
        marl.train(config_of("Signs", "env.workers=2", "steps=50"), tmp_path / "b")


def test_without_a_state_a_resumed_run_says_that_it_starts_new_episodes(tmp_path):
    run = stopped(config_of("Signs"), tmp_path / "run")
    with pytest.warns(UserWarning, match="no get_state and set_state, so it starts a new episode"):
        marl.resume(run, progress=False)
    assert read_metrics(run)[-1]["steps"] >= 700


def test_a_state_comes_back_from_a_checkpoint_as_it_was(tmp_path):
    rng = np.random.default_rng(1).bit_generator.state
    state = {3: (np.float32(0.1), None, ["list", "x"]), (1, "a"): b"\0", "rng": rng}
    tensors = [torch.ones(2, dtype=torch.bfloat16), tf.constant([1, 2]), np.array(True)]
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, {"result": {"own": to_plain([state, tensors])}}, keep=1)
    assert repr(from_plain(checkpoints.load("result")["result"]["own"])) == repr([state, tensors])


def test_a_state_that_cannot_be_saved_is_refused_before_training(train):
    class Unsaveable(Meadow):
        def get_state(self):
            return {"rngs": self.rngs}

        def step(self, actions):
            raise AssertionError

    with pytest.raises(MarlError, match=r"\['rngs'\]\[0\] is a Generator.*bit_generator.state"):
        train(config_of("Meadow", "env.games=1"), env=Unsaveable)


def annotated(games, agents=4) -> "Signs":
    return Signs(games, agents)


def as_tensors(convert):
    class Tensors(Signs):
        def step(self, actions):
            results = super().step(actions)["reader"]
            return {"reader": {key: convert(own) for key, own in results.items()}}

    return Tensors


def with_gradient(array):
    return torch.tensor(array, dtype=torch.float16).requires_grad_()


@pytest.mark.parametrize(
    "factory",
    [annotated, partial(Signs, agents=4), as_tensors(with_gradient), as_tensors(tf.constant)],
)
def test_every_kind_of_factory_and_of_array_learns_the_game(train, factory):
    run = train(
        config_of("Signs", "learner={steps_per_update: 8, gamma: 0, learning_rate: 0.01}"),
        env=factory,
    )
    teams = marl.evaluate(run, games=3, env=factory)["results"][0]["teams"]
    assert teams["reader"]["return"] == 20


@pytest.mark.parametrize("factory", [lambda games: Signs(games), lambda: Signs(2)])
def test_a_factory_that_does_not_say_it_is_batched_is_told_how(train, factory):
    with pytest.raises(MarlError, match=r"annotated with `-> marl\.BatchedEnv`"):
        train(config_of("Signs"), env=factory)


def one_odd(value, *shape):
    array = np.zeros((3, 4, *shape), np.asarray(value).dtype)
    array[2, 1] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observation": np.zeros((4, 3, 2))}, r"shape \(4, 3, 2\), and must have \(3, 4, 2\)"),
        ({"observation": np.zeros((12, 2))}, r"shape \(12, 2\), and must have \(3, 4, 2\)"),
        ({"observation": one_odd(np.nan, 2)}, "observation of reader_1 in game 2 holds NaN"),
        ({"observation": "text"}, "must be an array of numbers"),
        ({"reward": np.zeros(4)}, r"'reward' has the shape \(4,\), and must have \(3, 4\)"),
        ({"reward": np.zeros((3, 1))}, r"'reward' has the shape \(3, 1\)"),
        ({"reward": one_odd(np.inf)}, "reward of reader_1 in game 2 is NaN or infinite"),
        ({"reward": None}, "lacks 'reward' for reader"),
        ({"terminated": one_odd(0.5)}, "'terminated' of reader_1 in game 2 must be true or false"),
        ({"truncated": False}, r"'truncated' has the shape \(\)"),
        ({"rewards": 1}, "unknown key 'rewards' for reader: did you mean 'reward'"),
        ({"legal": np.ones((3, 4, 3))}, r"\(3, 4, 3\), and must have \(3, 4, 2\)"),
        ({"legal": one_odd(-np.inf, 2)}, "reader_1 in game 2 must have 1 for a legal action"),
        ({"legal": ~one_odd(True, 2)}, "reader_1 has no legal action"),
        ({"position": np.zeros((3, 4, 3))}, r"'position' has the shape \(3, 4, 3\)"),
        ({"neighbours": one_odd(4, 1)}, "of reader_1 in game 2 hold 4, .* numbered 0 to 3"),
        ({"neighbours": np.zeros((4, 1))}, "must be integers"),
        ({"neighbours": np.zeros((3, 4), int)}, r"'neighbours' has the shape \(3, 4\)"),
        ({"info": {"x": np.zeros(5)}}, r"info\['x'\] has the shape \(5,\)"),
    ],
)
def test_a_faulty_array_is_named(train, change, message):
    class Faulty(Signs):
        def reset(self, games, seeds):
            results = super().reset(games, seeds)
            return {"reader": results["reader"] | {"neighbours": np.zeros((4, 0), int)}}

        def step(self, actions):
            return {"reader": super().step(actions)["reader"] | change}

    with pytest.raises(MarlError, match=message):
        train(config_of("Signs", GRAPH[0]), env=Faulty)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("mean_action.neighbourhood=radius", "needs a 'position'"),
        ("env.kwargs.games=2", "is env.games"),
        ("env.kwargs.agents=0", "a number of agents from 1 up"),
        ("teams.a.agents=[reader_4]", "the agents are reader_0 to reader_3"),
        ("teams.a.agents=[reader_1, reader_1]", "listed twice"),
        ("env.games=100000000", "GB for env.games=100,000,000"),
        ("env={id: battle, games: 1025}", "at most 1024"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(train, override, message):
    with pytest.raises(MarlError, match=message):
        train(config_of("Signs", override))


@pytest.mark.parametrize(
    ("preset", "game"),
    [
        ("ising", BatchedIsing),
        ("squeeze", BatchedSqueeze),
        ("congestion", BatchedCongestion),
        ("beach_bar", BatchedBeachBar),
    ],
)
def test_a_built_in_game_trains_the_same_through_pettingzoos_api(train, tmp_path, preset, game):
    size = "size=4" if preset == "ising" else "agents=12"
    config = marl.load_config(None, *SMALL, "steps=600", env={"id": preset})
    config = marl.load_config(config, f"env.kwargs.{size}", "env.kwargs.max_cycles=7")
    dicts = train(config, env=lambda **settings: to_pettingzoo(game, **settings))
    arrays = marl.resume(stopped(config, tmp_path / "arrays"), progress=False)
    assert_same_weights(weights_of(arrays), weights_of(dicts))


def test_a_subclass_of_a_built_in_game_changes_the_game(train):
    class Flat(BatchedCongestion):
        def crowding(self, shares):
            return 0 * shares + 1

        def appeal(self):
            return np.zeros((3, 3))

    run = train(marl.load_config(None, *SMALL, "env.kwargs={agents: 4, max_cycles: 5}"), env=Flat)
    assert read_metrics(run)[-1]["return/agent"] == -20


def test_a_crowd_has_no_object_for_each_agent_or_game(tmp_path, capsys):
    crowd = "env={id: squeeze, games: 2000, kwargs: {agents: 30, max_cycles: 1}}"
    config = marl.load_config(None, *SMALL, crowd, "learner.steps_per_update=null", steps=120_000)
    tracemalloc.start()
    with marl.Trainer(config, tmp_path / "run", progress=False) as trainer:
        trainer.train()
        objects = len(tracemalloc.take_snapshot().traces)
        tracemalloc.stop()
    assert objects < 6000
    huge = ["evaluate", str(tmp_path / "run"), "--games", "1", "--json", "env.kwargs.agents=100001"]
    for flags, expected in (([], 0), (["--agent-returns"], 100_001)):
        assert main(huge + flags) == 0
        (episode,) = json.loads(capsys.readouterr().out)["results"][0]["episodes"]
        assert len(episode.get("agent_returns", ())) == expected


def test_a_crowd_that_threads_share_out_trains_the_same(train, backend_name, monkeypatch):
    def map_on_threads(function, items, threads):
        counts.add(threads)
        real(function, items, threads)

    counts, real = set(), marl.agents.policy.map_on_threads
    monkeypatch.setattr("marl.agents.policy.map_on_threads", map_on_threads)
    monkeypatch.setattr("marl.agents.policy.ROWS_AT_ONCE", 5)
    monkeypatch.setattr("marl.training.updating.usable_cores", lambda: 3)
    monkeypatch.setattr("marl.training.updating.wants_process", lambda *_: False)
    config = config_of("Meadow", "env.kwargs.sheep=30", f"backend={backend_name}")
    alone, shared = (train(marl.load_config(config, overlap=own)) for own in (False, True))
    assert counts == {1, 3}
    assert_same_weights(weights_of(alone), weights_of(shared))


class Ring(marl.BatchedEnv):
    """Only its reset gives the graph. Its episodes have one step, and action 0 is illegal."""

    def __init__(self, games):
        self.teams = {"a": marl.Team(3, Box(0, 1, (1,)), Discrete(2))}

    def seen(self, games):
        return {"observation": np.ones((games, 3, 1)), "legal": np.tile([0, 1], (games, 3, 1))}

    def reset(self, games, seeds):
        return {"a": self.seen(len(games)) | {"neighbours": [[1], [2], [0]]}}

    def step(self, actions):
        ones = np.ones(len(actions["a"]))
        return {
            "a": self.seen(len(ones)) | {"reward": ones, "terminated": 0 * ones, "truncated": ones}
        }


@pytest.mark.parametrize("games", [None, [0, 1]])
def test_after_a_reset_old_flags_are_ignored_and_the_graph_is_needed_again(train, games):
    policy = marl.load_policy(train(config_of("Signs", GRAPH[0], "steps=9"), env=Ring))
    env = Ring(2)
    first = env.reset(np.arange(2), None)
    last = env.step(policy.act_batch(first))
    policy.reset(games=games)
    assert (policy.act_batch({"a": last["a"] | first["a"]})["a"] == 1).all()
    policy.reset(games=games)
    with pytest.raises(MarlError, match="neighbours"):
        policy.act_batch(last)
