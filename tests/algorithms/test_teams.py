"""Training as a team: joint experience, training-only inputs, and the algorithms on them."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box

import marl
from examples.custom_mixer import SETTINGS, TwoStep
from marl.algorithms import MAPPO, QMIX, Step, SubNetwork, TeamReplay, TeamRollouts
from marl.errors import MarlError
from marl.runs.metrics import read_metrics
from tests.games import Mortal, Toy
from tests.helpers import (
    assert_same_run,
    assert_same_weights,
    ppo,
    small_battle,
    stopped,
    toy,
    weights_of,
)
from tests.onnx.test_export import Exported, Spaces, assert_same_values

# Who is alive at each time, in episodes of five steps: the second dies, and the third joins.
COMINGS = {"deaths": {"agent_1": 2}, "arrivals": {"agent_2": 3}}
ALIVE = np.array([[1, 1, 0], [1, 1, 0], [1, 0, 0], [1, 0, 1], [1, 0, 1], [1, 0, 1]])


def config_of(algorithm, game, *overrides):
    make = ppo if algorithm == "mappo" else toy
    return make(game, f"algorithm={algorithm}", "steps=600", *overrides)


def batches_of(train, algorithm, config, env):
    """The rows that the algorithm's experience makes, all in one batch."""
    kept = []

    class Spy(algorithm.experience):
        def batches(self, steps):
            for batch, keys in super().batches(steps):
                kept.append(flat(batch))
                yield batch, keys

    def flat(batch):
        moments = [moment for moment in ("now", "next") if moment in batch]
        inputs = {f"{m}/{name}": x for m in moments for name, x in batch[m].items()}
        return {name: np.array(x) for name, x in (batch | inputs).items() if np.ndim(x)}

    class Watched(algorithm):
        experience = Spy

    train(config, env=env, algorithm=Watched)
    return {name: np.concatenate([own[name] for own in kept]) for name in kept[0]}


class Clocked(Mortal):
    """Its state is the time, and each living agent earns its own number and 10 × the time."""

    def state(self):
        return np.array([self.time])

    def reward(self, agent, actions):
        return self.possible_agents.index(agent) + 10 * self.time


REWARDS = (ALIVE * (np.arange(3) + 10 * np.arange(6)[:, None])).sum(1)


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_teams_return_runs_through_deaths_and_arrivals(train, n_step):
    settings = (f"learner.n_step={n_step}", "replay.capacity=40", "replay.prioritized=true")
    rows = batches_of(train, QMIX, config_of("qmix", "Toy", *settings), partial(Clocked, **COMINGS))
    now, after = (rows[f"{moment}/global_state"][:, 0].astype(int) for moment in ("now", "next"))
    assert set(now) == {0, 1, 2, 3, 4}
    assert (after - now).max() == n_step
    for moment, times in (("now", now), ("next", after)):
        assert (rows[f"{moment}/alive"] == ALIVE[times]).all()
        seen = np.stack(np.broadcast_arrays(np.arange(3), times[:, None]), -1)
        assert (rows[f"{moment}/observation"] == seen * ALIVE[times][..., None]).all()
    returns = [REWARDS[a:b] @ 0.9 ** np.arange(b - a) for a, b in zip(now, after, strict=True)]
    np.testing.assert_allclose(rows["reward"], returns, rtol=1e-6)
    np.testing.assert_allclose(rows["discount"], 0.9 ** (after - now), rtol=1e-6)


def test_only_a_whole_teams_death_ends_its_return(train):
    game = partial(Clocked, deaths={"agent_0": 1, "agent_1": 2, "agent_2": 3})
    rows = batches_of(train, QMIX, config_of("qmix", "Toy"), game)
    assert ((rows["discount"] == 0) == (rows["now/global_state"][:, 0] == 2)).all()


def test_without_a_state_the_observations_are_joined(train):
    rows = batches_of(train, QMIX, config_of("qmix", "Toy"), partial(Mortal, **COMINGS))
    for moment in ("now", "next"):
        seen = rows[f"{moment}/observation"]
        assert (rows[f"{moment}/global_state"] == seen.reshape(len(seen), -1)).all()
    times, alive = rows["now/observation"][:, :1, 1], rows["now/alive"]
    rewards = 100 * np.arange(3) + 10 * times + rows["action"]
    assert (rows["reward"] == (rewards * alive).sum(1)).all()


def test_mappos_returns_are_the_teams(train):
    game = partial(
        Clocked, deaths={"agent_0": 4, "agent_1": 2, "agent_2": 4}, arrivals={"agent_2": 3}
    )
    # A rollout is two whole episodes, so no return is bootstrapped.
    settings = ("options={gae_lambda: 1, horizon: 8, rollout_steps: 1}", "learner.gamma=1")
    rows = batches_of(train, MAPPO, config_of("mappo", "Toy", *settings), game)
    times = rows["now/global_state"][:, 0].astype(int)
    np.testing.assert_allclose(rows["return"], REWARDS[3::-1].cumsum()[::-1][times], atol=1e-3)
    assert (rows["now/alive"] == ALIVE[times]).all()


def test_a_step_says_whose_row_is_whose_and_is_still_seven_fields(train):
    steps = []

    class Spy(TeamReplay):
        def add(self, step):
            steps.append(step)
            super().add(step)

    class Watched(QMIX):
        experience = Spy

    train(config_of("qmix", "Mortal", "steps=20"), algorithm=Watched)
    assert (steps[2].games.tolist(), steps[2].members.tolist()) == ([0, 0, 1, 1], [0, 2, 0, 2])
    assert Step(*steps[2]).games is steps[2].games
    assert steps[2]._replace(reward=0).games is steps[2].games


def test_qmix_solves_the_two_step_game(train):
    """The example's test shows that VDN does not."""
    layers = {"view_layers": [16], "feature_layers": [8], "head_layers": [32]}
    settings = SETTINGS | {"steps": 10_000, "learner.learning_rate": 0.01, "network": layers}
    config = marl.load_config(backend="torch", **settings)
    run = train(config, env=TwoStep, algorithm="qmix")
    (result,) = marl.evaluate(run, env=TwoStep, games=1)["results"]
    assert result["teams"]["agent"]["return"] == 8


class Aim(Toy):
    """An agent earns most by sending the number that it sees."""

    def action_space(self, agent):
        return Box(0, 4, (1,))

    def observe(self, agent):
        return np.float32([1 + self.possible_agents.index(agent), 0])

    def reward(self, agent, actions):
        return -abs(actions[agent][0] - self.observe(agent)[0])


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("mappo", "steps=4000 options.rollout_steps=200"), ("mfsac", "learner.steps_per_update=6")],
)
def test_real_actions_are_learned(train, algorithm, settings):
    fast = ("steps=2000", "learner.learning_rate={start: 0.02, end: 0}", "learner.gamma=0")
    run = train(
        config_of(algorithm, "Toy", *fast, "play.temperature=0", *settings.split()), env=Aim
    )
    actions = marl.load_policy(run).act(Aim().reset()[0])
    assert np.ravel(list(actions.values())) == pytest.approx([1, 2, 3], abs=0.3)


MEADOW = "env.id=tests.games.batched:Meadow"
RUNS = {
    "qmix": ("Rich", "network.encoder=gru", "replay.prioritized=true", "learner.n_step=2"),
    "vdn": ("Rich", "network.sharing=none", "frames.count=2"),
    "mappo": ("Toy", MEADOW, "env.kwargs.wolf=box", "network.encoder=gru", "network.sharing=none"),
    "mfsac": ("Toy", "env.id=tests.algorithms.test_teams:Aim", "network.encoder=gru"),
}


@pytest.mark.parametrize("algorithm", RUNS)
def test_a_run_resumes_exactly_and_is_the_same_on_tensorflow(train, tmp_path, algorithm):
    small = ("network.gru_units=4", "network.sequence_length=2") * (algorithm != "vdn")
    config = config_of(algorithm, *RUNS[algorithm], *small)
    whole, broken = train(config), stopped(config, tmp_path / "broken")
    assert any(key.startswith("loss/") for key in read_metrics(whole)[-1])
    marl.resume(broken, progress=False)
    assert_same_run(whole, broken)
    if algorithm != "mappo":
        twin = train(marl.load_config(config, backend="tensorflow"))
        assert_same_weights(weights_of(whole), weights_of(twin), tolerance=1e-4)


@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
def test_overlap_workers_and_replicas(train, algorithm):
    config = config_of(algorithm, "Rich")
    assert_same_run(train(config), train(marl.load_config(config, "overlap=true", "env.workers=2")))
    shared = read_metrics(train(marl.load_config(config, replicas=2)))
    assert np.isfinite(shared[-1]["loss/agent"])


@pytest.mark.parametrize(("base", "estimator"), [(QMIX, "attention"), (MAPPO, "mean")])
def test_a_subclass_adds_the_mean_field_in_a_line(train, base, estimator):
    class MeanField(base):
        uses_mean_field = True

    config = config_of(base.__name__.lower(), "Rich", f"mean_action.estimator={estimator}")
    before, after = (
        weights_of(train(marl.load_config(config, steps=steps), algorithm=MeanField))
        for steps in (300, 600)
    )
    assert (before["agent/mean0/kernel"] != after["agent/mean0/kernel"]).any()


def test_one_policy_plays_both_armies(train):
    run = train(small_battle("algorithm=qmix", "steps=600", "learner.batch_size=8"))
    assert marl.evaluate(run, games=1)["results"][0]["games"] == 1


def test_the_policy_and_its_graph_play_without_the_state(train, tmp_path):
    class Known(Spaces):
        def state(self):
            return np.ones(7)

    graph = assert_same_values(train(config_of("qmix", "Toy"), env=Known), Spaces(), tmp_path)
    assert graph.inputs == ["observation"]


@pytest.mark.parametrize("algorithm", ["mappo", "isac"])
def test_an_actor_exports_alone(train, tmp_path, algorithm):
    run, (seen, _) = (
        train(config_of(algorithm, "Toy", "play.temperature=0"), env=Aim),
        Aim().reset(),
    )
    outputs = Exported(run, tmp_path)(observation=np.array(list(seen.values())))
    assert "values" not in outputs
    sent = list(marl.load_policy(run).act(seen).values())
    np.testing.assert_allclose(outputs["means"].clip(0, 4), sent, atol=1e-5)


def test_init_carries_the_mixer_only_to_a_team_of_its_size(train):
    first = train(config_of("qmix", "Toy"))
    again = config_of("qmix", "Toy", f"init={first}", "steps=10")
    assert_same_weights(weights_of(first), weights_of(train(again)))
    with pytest.warns(UserWarning, match="fit mixer"):
        train(marl.load_config(again, "env.kwargs.agents=4"))


@pytest.mark.parametrize(("algorithm", "other"), [("qmix", "mfq"), ("mappo", "mfppo")])
def test_a_crowd_is_refused_with_its_size_and_a_way_out(train, algorithm, other):
    crowd = {"id": "examples.batched_env:Walkers", "kwargs": {"agents": 500_000}}
    with pytest.raises(MarlError, match=rf"[GT]B.*500,000 agents; algorithm={other}"):
        train(marl.load_config(algorithm=algorithm, backend="torch", env=crowd, steps=10**9))


def test_mistakes_are_named(train):
    class Misspelt(QMIX):
        training_inputs = ("global_stat",)

    class Uncritical(marl.algorithms.IndependentPPO):
        experience = TeamRollouts

    class Unbounded(Aim):
        def action_space(self, agent):
            return Box(-np.inf, np.inf, (1,))

    class Blurred(Toy):
        def state(self):
            return np.array([np.nan if self.time == 2 else 0])

    for name, parts, message in [
        ("qmix", {"algorithm": Misspelt}, "no training input 'global_stat'.*global_state"),
        ("mappo", {"algorithm": Uncritical}, "sub-network 'critic'"),
        ("mfsac", {"env": Unbounded}, "finite bounds"),
        ("mfsac", {}, "Discrete"),
        ("qmix", {"env": Blurred}, r"state\(\)"),
    ]:
        with pytest.raises(MarlError, match=message):
            train(config_of(name, "Toy"), **parts)


def test_a_critic_that_forgets_the_agents_axis_is_told(train):
    class Local(MAPPO):
        def sub_networks(self, inputs):
            read = {"observation": inputs["observation"]}
            return {"critic": SubNetwork(inputs=read, outputs={"values": 1})}

    with pytest.raises(MarlError, match=r"'critic' takes 'observation'.*\[rows, agents, ...\]"):
        train(config_of("mappo", "Mortal"), algorithm=Local)


def test_qmixs_memory_grows_with_the_team_and_not_with_its_square(train):
    def peak(agents):
        sizes = f"env.kwargs.agents={agents}", "env.games=1", "replay.capacity=8"
        config = toy("Toy", "algorithm=qmix", "env.id=crowd", "learner.batch_size=2", *sizes)
        tracemalloc.start()
        try:
            train(marl.load_config(config, steps=3 * agents, network={"head_layers": [4]}))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) < 5 * peak(500)


def test_reward_sharing_mixes_in_the_mean_of_an_agents_own_team_and_game(train, monkeypatch):
    steps, add = [], marl.algorithms.Replay.add
    monkeypatch.setattr(
        marl.algorithms.Replay, "add", lambda x, step: steps.append(step) or add(x, step)
    )
    for sharing in (0, 0.75):
        settings = ("env.id=spread", "env.kwargs.agents=20", "env.games=2", "backend=torch")
        train(marl.load_config(*settings, f"learner.reward_sharing={sharing}", steps=1))
    own, mixed = (step.reward.reshape(2, 20) for step in steps)
    assert own.std(axis=1).all()
    np.testing.assert_allclose(mixed, 0.25 * own + 0.75 * own.mean(axis=1, keepdims=True))
