"""PPO, and actions that are no single choice."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete

import marl
from marl.algorithms.advantages import estimate_advantages, with_lagged_baseline
from marl.envs.spec.spaces import describe_actions
from marl.errors import MarlError
from marl.runs.metrics import read_metrics
from marl.sweeps.grid import plan
from marl.torch.learner import Learner
from tests.conftest import on_one_core
from tests.games import Toy
from tests.helpers import (
    SMALL_PPO,
    assert_same_run,
    assert_same_weights,
    ppo,
    stopped,
    weights_of,
)

REACH = "tests.algorithms.test_ppo:Reach"
SPACES = {
    "box": Box(np.float64([0.1, -np.inf]), np.float64([0.3, 2]), dtype=np.float64),
    "whole": Box(-2, 5, (2, 1), np.int8),
    "multi": MultiDiscrete([2, 4], start=[5, -1]),
    "binary": MultiBinary(2),
}


class Reach(Toy):
    """Pays for nearness to a goal. `Toy` asserts that every action is in the space."""

    def __init__(self, space="box", goal=(0.25, -1)):
        super().__init__()
        self.space, self.goal = SPACES[space], goal

    def action_space(self, agent):
        return self.space

    def reward(self, agent, actions):
        assert actions[agent].dtype == self.space.dtype
        return -np.abs((actions[agent].ravel() - self.goal) * (10, 1)).sum()


@pytest.fixture
def batches(monkeypatch):
    seen, submit = [], Learner.submit
    monkeypatch.setattr(
        Learner, "submit", lambda s, b, r: seen.append(deepcopy(b)) or submit(s, b, r)
    )
    return seen


def test_advantages_follow_each_agent_and_stop_at_a_death_but_not_at_a_time_limit():
    # One agent has rows 0 and 2 and dies. The other has 1 and 3, and row 4 is its last frame.
    rewards, values = np.float32([1, 2, 3, 4, 0]), np.float32([10, 20, 30, 40, 50])
    links, is_whole = np.array([2, 3, -1, 4, -1]), np.arange(5) < 4
    died, stopped = 3 - 30, 4 + 0.5 * 50 - 40
    first, second = 1 + 0.5 * 30 - 10 + 0.25 * died, 2 + 0.5 * 40 - 20 + 0.25 * stopped
    found = estimate_advantages(rewards, values, links, is_whole, 0.5, 0.5)
    assert found.tolist() == [first, second, died, stopped, 0]


def test_a_lagged_baseline_removes_what_earlier_errors_predict_and_nothing_else():
    # 4,000 agents take four steps, and then leave a last frame.
    errors, effects = np.random.default_rng(0).normal(size=(2, 5, 4000)).astype(np.float32)
    advantages = effects.copy()
    advantages[1:] += 5 * errors[:-1]
    advantages[2:] -= 2 * errors[:-2]
    rows = np.arange(errors.size)
    is_whole, cluster = rows < 16_000, on_one_core("torch").cluster
    following = np.where(is_whole, rows + 4000, -1)
    found = with_lagged_baseline(
        advantages.ravel(), errors.ravel(), following, is_whole, 2, cluster
    ).reshape(5, -1)
    np.testing.assert_array_equal(found[0], effects[0])
    np.testing.assert_allclose(found[2:4], effects[2:4], atol=0.15)
    assert (found[1] - effects[1]).std() < 0.7  # it is fitted along with the later steps

    chain = np.append(np.arange(1, 17), -1)  # too few steps to fit anything to
    few = with_lagged_baseline(effects[0, :17], errors[0, :17], chain, chain > 0, 8, cluster)
    np.testing.assert_array_equal(few, effects[0, :17])


def test_a_lagged_baseline_changes_advantages_but_not_the_critics_targets(train, batches):
    firsts = []
    for lags in (0, 2):
        batches.clear()
        train(ppo("Toy", "steps=400", f"options.baseline_lags={lags}"))
        firsts.append(batches[0])
    np.testing.assert_array_equal(firsts[0]["return"], firsts[1]["return"])
    assert not np.allclose(firsts[0]["advantage"], firsts[1]["advantage"])


def test_returns_are_each_agents_own_with_deaths_and_late_joiners(train, batches):
    game = "env.kwargs={deaths: {agent_0: 2, agent_1: 4}, arrivals: {agent_1: 1}, agents: 2}"
    plain = ("options.gae_lambda=1", "learner.gamma=1", "steps=80", "env.games=1")
    train(ppo("Mortal", game, *plain, "options.horizon=4", "options.rollout_steps=1"))
    rows = {
        (*seen.tolist(), round(value) // 10)
        for batch in batches
        for seen, value in zip(batch["now"]["observation"], batch["return"], strict=True)
    }
    # A reward is 100 × agent + 10 × time + action, and a rollout is one whole episode.
    assert rows == {(0, 0, 1), (0, 1, 1), (1, 1, 36), (1, 2, 25), (1, 3, 13)}


@pytest.mark.parametrize(
    "options",
    ["Rich network.encoder=gru mean_action.rounds=2", REACH, f"{REACH} env.kwargs.space=multi"],
)
def test_the_loss_finds_the_probabilities_that_acting_had(train, options):
    still = ("learner.learning_rate=0", "options.normalise_observations=false")
    run = train(ppo(*options.split(), *still, "options.clip=1e-5"))
    assert {line["clipped/agent"] for line in read_metrics(run)} == {0}


@pytest.mark.parametrize(
    ("space", "goal"), [("box", [0.25, -1]), ("whole", [5, 1]), ("multi", [6, 1])]
)
def test_it_finds_the_best_action_in_each_space(train, space, goal):
    game = f"env.kwargs={{space: {space}, goal: {goal}}}"
    fast = ("steps=6000", "env.games=8", "learner.gamma=0", "learner.learning_rate.start=0.01")
    run = train(
        ppo(
            REACH,
            game,
            *fast,
            "options.rollout_steps=300",
            "options.horizon=1",
            "play.temperature=0",
        )
    )
    (action,) = marl.load_policy(run).act({"agent_0": np.zeros(2)}).values()
    assert SPACES[space].contains(action)
    assert np.abs((action.ravel() - goal) * (10, 1)).max() < 0.3
    (team,) = marl.evaluate(run, games=2)["results"][0]["teams"].values()
    assert team["return"] > team["opponent_return"] / 3


def test_a_boxs_mean_action_is_the_neighbours_mean_with_its_bounds_at_one(train, batches):
    steps = []

    class Noting(Reach):
        def step(self, actions):
            steps.append(list(actions.values()))
            return super().step(actions)

    train(ppo(REACH, "env.games=1", steps=48), env=Noting)
    means = np.concatenate(
        [b["now"]["mean_action"][(b["now"]["observation"] == (0, 1)).all(axis=1)] for b in batches]
    )
    # The first is from 0.1 to 0.3. The second is at most 2, and -1 stands in for its open end.
    scaled = (np.mean(steps[0][1:], axis=0) - (0.2, 0.5)) / (0.1, 1.5)
    assert means[0] == pytest.approx(scaled, abs=1e-6)


def test_a_space_is_refused_with_advice_or_chooses_its_algorithm(train):
    only = ("env.id=tests.algorithms.test_ppo:Reach", "steps=100", "backend=torch")
    with pytest.raises(
        MarlError, match=r"continuous \(Box\), which mfq cannot take; algorithm=mfppo"
    ):
        train(marl.load_config(None, *only, "algorithm=mfq"))
    with pytest.raises(MarlError, match="must be Discrete, MultiDiscrete or Box"):
        train(marl.load_config(None, *only, "env.kwargs.space=binary"))
    assert (
        plan(marl.load_config(None, *only), {}, 1, Path("nowhere"))[0].config.algorithm == "mfppo"
    )
    chosen = marl.load_config(train(marl.load_config(None, *only)) / "config.yaml")
    assert chosen.learner == marl.load_config(algorithm="mfppo").learner


def test_a_preset_gives_another_family_its_game_but_not_its_tuning():
    config, own = marl.load_config("battle", "algorithm=mfppo"), marl.load_config(algorithm="mfppo")
    assert config.env == marl.load_config("battle").env
    assert config.learner == own.learner.model_copy(update={"gamma": 0.9, "batch_size": 1024})
    assert (
        marl.load_config("battle", "learner.batch_size=7", "algorithm=ippo").learner.batch_size == 7
    )
    with pytest.raises(MarlError, match=r"'replay.capacity' has no effect on mfppo"):
        marl.load_config("battle", "algorithm=mfppo", "replay.capacity=5")
    assert marl.load_config(marl.load_config("battle"), algorithm="mfppo") == config
    written = marl.load_config(None, "learner.gamma=0.9", "replay.capacity=5")
    with pytest.warns(UserWarning, match=r"does not read replay.capacity"):
        assert marl.load_config(written, algorithm="mfppo").learner.gamma == 0.9


def test_a_box_with_one_bound_is_explored_inside_it():
    space = describe_actions(Box(np.float32([10, -np.inf]), np.float32([np.inf, np.inf])))
    assert space.vectors(np.float32([[0, 0], [-9, -9]])).tolist() == [[11, 0], [10, -9]]


def test_statistics_are_those_of_all_rollouts_and_are_saved_with_the_policy(train, batches):
    run = train(ppo("Toy", "options.normalise_observations=true"))
    weights = {name.removeprefix("agent/statistics/"): x for name, x in weights_of(run).items()}
    times = np.arange(weights["observation/count"][0] // 6) % 5  # a round has six rows
    assert weights["observation/mean"] == pytest.approx([1, times.mean()])
    assert np.exp(2 * weights["observation/log_deviation"]) == pytest.approx([2 / 3, times.var()])
    assert np.mean(batches[-1]["advantage"]) == pytest.approx(0, abs=0.3)
    (value,) = marl.load_policy(run).q_values({"agent_0": np.float32([1, 2])})["agent_0"]
    assert value == pytest.approx(batches[-1]["return"].mean(), rel=0.5)


@pytest.mark.parametrize(("sees", "width"), [(True, 16 + 32), (False, 16)])
def test_whether_the_actor_sees_the_mean_action(train, sees, width):
    weights = weights_of(train(ppo("Toy", f"options.actor_sees_mean={sees}", steps=1)))
    assert (len(weights["agent/actor0/kernel"]), len(weights["agent/head0/kernel"])) == (width, 48)


def test_it_resumes_exactly_with_workers_an_estimator_and_real_actions(train, tmp_path):
    config = ppo(REACH, "mean_action.estimator=attention", "options.normalise_observations=true")
    run = stopped(marl.load_config(config, "env.workers=1"), tmp_path / "stopped")
    assert_same_run(marl.resume(run, progress=False), train(config))


def test_whole_runs_agree_on_both_backends(train):
    config = ppo(REACH, "options.normalise_observations=true", steps=400)
    runs = [train(marl.load_config(config, backend=name)) for name in ("torch", "tensorflow")]
    assert_same_weights(*map(weights_of, runs), tolerance=1e-4)


def test_self_play_a_tournament_and_a_gif(train, battle_run, tmp_path):
    small = ("env.kwargs.map_size=16", "env.kwargs.max_cycles=10", "self_play.pool_games=1")
    run = train(marl.load_config("battle", *SMALL_PPO, *small))
    assert len(marl.compare([run, battle_run], "tournament", games=2)["settings"]) == 2
    assert marl.render(run, tmp_path / "a.gif") == {"red": str(run), "blue": "random"}


def network(inputs, actions):
    import torch

    class Both(torch.nn.Linear):
        def forward(self, rows):
            out = super().forward(rows["observation"])
            return {"means": out[:, 1:], "values": out[:, :1]}

    return Both(*inputs["observation"], actions + 1)


def test_replicas_train_a_users_network(train):
    weights = weights_of(train(ppo(REACH, "replicas=2"), network=network))
    assert weights["agent/shared/log_deviation"].all()
    assert 700 < weights["agent/statistics/values/count"] <= 900  # the rows of both


def test_gymnasiums_nested_mask_of_a_grid_of_choices_is_obeyed(train):
    class Grid(Toy):
        def action_space(self, agent):
            return MultiDiscrete([[2, 3], [4, 2]])

        def info(self, agent):
            last = [np.int8(np.arange(size) == size - 1) for size in (2, 3, 4, 2)]
            return {"action_mask": (tuple(last[:2]), tuple(last[2:]))}

        def reward(self, agent, actions):
            return float(actions[agent].tolist() == [[1, 2], [3, 1]])

    assert read_metrics(train(ppo("Toy", steps=60), env=Grid))[-1]["return/agent"] == 15
