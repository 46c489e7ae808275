"""A result does not depend on the units of actions, observations or rewards."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import marl
from marl.algorithms import MeanFieldQ
from marl.algorithms.replay import ranks
from marl.algorithms.scales import RunningScale
from marl.config.built_ins import ALGORITHMS
from marl.errors import MarlError
from marl.runs.policies import SavedPolicies
from tests.conftest import on_one_core
from tests.games import Toy
from tests.helpers import RAW_UNITS, ROOT, assert_same_weights, ppo, toy, weights_of
from tests.odd_games import Showing, pixels
from tests.onnx.test_export import Exported, Spaces, assert_same_values
from tests.own_parts import torch_linear


class Cued(Toy):
    """A cue asks for the low end, the middle or the top of the action. A miss costs its size."""

    def __init__(self, low=0, high=1, seen=1, paid=1):
        super().__init__(agents=8)
        self.space, self.seen, self.paid = Box(low, high, (1,), np.float64), seen, paid

    def action_space(self, agent):
        return self.space

    def begin(self):
        self.cues = dict(zip(self.agents, self.rng.integers(3, size=8) / 2, strict=True))

    def observe(self, agent):
        return np.float32([self.cues[agent], 1]) * self.seen

    def reward(self, agent, actions):
        share = (actions[agent] - self.space.low) / (self.space.high - self.space.low)
        return -abs(share.item() - self.cues[agent]) * self.paid


def cued(*overrides, **units):
    fast = ("learner.learning_rate.start=0.01", "options.rollout_steps=150", "options.horizon=1")
    return ppo(
        "Toy",
        *fast,
        "learner.gamma=0.5",
        *overrides,
        env={"id": f"{__name__}:Cued", "kwargs": units},
    )


@pytest.mark.parametrize("estimator", ["mean", "types", "predicted", "attention"])
def test_a_box_trains_to_the_same_weights_in_any_units(train, estimator):
    first, *others = (
        weights_of(
            train(cued(f"mean_action.estimator={estimator}", "steps=200", low=low, high=high))
        )
        for low, high in ((0, 1), (0, 4096), (64, 128))
    )
    for other in others:
        assert_same_weights(first, other, 1e-4)


@pytest.mark.parametrize(
    ("units", "own"),
    [
        ({"high": 5000}, None),
        ({"high": 5000}, lambda crowd: crowd.mean()),
        ({"seen": 1e-7, "paid": 1e-9}, None),
        ({"seen": 1e9, "paid": 1e20}, None),
    ],
    ids=["actions", "own estimator", "tiny", "huge"],
)
def test_ppo_learns_in_any_units(train, units, own):
    run = train(cued("steps=3000", "play.temperature=0", **units), mean_field=own)
    (team,) = marl.evaluate(run, games=4, mean_field=own)["results"][0]["teams"].values()
    assert team["return"] > team["opponent_return"] / 5


class Metered(marl.BatchedEnv):
    """Agents earn up to 1 for repeating a cue. Observations, state and rewards have any units."""

    def __init__(self, games, is_box=False, seen=(1, 0), paid=(1, 0)):
        actions = Box(-1, 1, (1,)) if is_box else Discrete(2)
        self.teams = {"agent": marl.Team(3, Box(-np.inf, np.inf, (2,)), actions)}
        self.is_box, self.seen, self.paid = is_box, seen, paid
        self.cues, self.time = np.zeros((games, 3, 6)), np.zeros(games, int)

    def reset(self, games, seeds):
        self.cues[games] = [np.random.default_rng(seed).integers(2, size=(3, 6)) for seed in seeds]
        self.time[games] = 0
        return {"agent": {"observation": self.observe()[games]}}

    def cue(self):
        return self.cues[np.arange(len(self.time)), :, self.time]

    def observe(self):
        clock = np.broadcast_to(self.time[:, None] / 5, self.cues.shape[:2])
        return np.stack([self.cue(), clock], -1) * self.seen[0] + self.seen[1]

    def state(self):
        return self.time[:, None] / 5 * self.seen[0] + self.seen[1]

    def step(self, actions):
        chosen = actions["agent"][..., 0] + 0.5 if self.is_box else actions["agent"]
        reward = (1 - np.abs(chosen - self.cue())) * self.paid[0] + self.paid[1]
        self.time += 1
        ends = {"terminated": self.time < 0, "truncated": self.time == 5}
        return {"agent": {"observation": self.observe(), "reward": reward, **ends}}


def metered_score(train, algorithm, **units):
    """What an agent earns at a step, with default settings. A guess earns 0.5 of 1."""
    game = {"id": f"{__name__}:Metered", "kwargs": {"is_box": "sac" in algorithm, **units}}
    steps = 30_000 if algorithm == "omd" else 8000 if "ppo" in algorithm else 4000
    settings = {"backend": "torch", "overlap": False, "algorithm": algorithm, "steps": steps}
    run = train(marl.load_config(env=game, **settings))
    result = marl.evaluate(run, games=20, overrides="play.temperature=0")["results"][0]
    scale, shift = units.get("paid", (1, 0))
    return (result["teams"]["agent"]["return"] / 15 - shift) / scale


@pytest.mark.parametrize(
    "units",
    [{"seen": [4500, 28_000], "paid": [1e-5, 0]}, {"seen": [1e-6, -3e-5], "paid": [1e5, 0]}],
    ids=["large inputs", "large rewards"],
)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_learns_in_any_units_with_its_defaults(train, algorithm, units):
    assert metered_score(train, algorithm, **units) > 0.9


@pytest.mark.parametrize("algorithm", ["mfq", "mfac", "qmix", "isac"])
def test_learning_from_replay_ignores_a_constant_reward(train, algorithm):
    assert metered_score(train, algorithm, paid=[1, 100]) > 0.9


@pytest.mark.parametrize("algorithm", ["mfq", "vdn"])
def test_q_values_stay_in_the_units_of_rewards(train, backend_name, algorithm):
    game = {"id": f"{__name__}:Metered", "kwargs": {"paid": [1000, 500]}}
    settings = {"backend": backend_name, "algorithm": algorithm, "learner.gamma": 0.5}
    run = train(marl.load_config(env=game, overlap=False, steps=9000, **settings))
    values = marl.load_policy(run).q_values(Metered(9).reset(np.arange(9), np.arange(9)))["agent"]
    ordered = np.sort(values).mean(axis=(0, 1))
    np.testing.assert_allclose(ordered, [500 + 1500, 1500 + 1500], rtol=0.1)


@pytest.mark.parametrize("probability", [0.5, 0.001])
def test_a_quantity_of_two_values_has_their_gap_as_its_scale(probability):
    running = RunningScale(np.zeros(1), np.zeros(2), np.zeros(2), on_one_core("torch").cluster)
    samples = np.column_stack([np.arange(1000) < 1000 * probability, np.zeros(1000)]) * 7 + 3
    running.centre_on(samples)
    running.add(samples)
    running.merge()
    np.testing.assert_allclose([running.mean, running.scale], [[3 + 7 * probability, 3], [7, 3]])


def test_mirror_descent_leaves_one_hots_as_they_are(train):
    weights = weights_of(train(marl.load_config("env.id=crowd", backend="torch", steps=50_000)))
    assert weights["agent/statistics/observation/count"] == 1
    for kind in ("mean", "log_deviation"):
        assert not weights[f"agent/statistics/observation/{kind}"].any()


@pytest.mark.parametrize("n_step", [1, 3])
def test_the_default_temperature_follows_one_steps_rewards_and_not_an_episodes(train, n_step):
    temperatures = []

    class Watched(MeanFieldQ):
        def act(self, outputs, legal, exploration, rng):
            temperatures.append(exploration.temperature)
            return super().act(outputs, legal, exploration, rng)

    class Terminating(Metered):
        def step(self, actions):
            step = super().step(actions)["agent"]
            return {"agent": step | {"terminated": self.time == 5, "truncated": self.time < 0}}

    learner = {"gamma": 1, "n_step": n_step}
    config = marl.load_config(backend="torch", overlap=False, steps=3000, learner=learner)
    train(config, env=partial(Terminating, paid=(7, 100)), algorithm=Watched)
    assert temperatures[-1] == pytest.approx(0.02 * 7, rel=0.1)  # a return is over 500


def test_only_the_default_temperature_is_relative():
    def is_relative(*overrides):
        return marl.load_config(marl.load_config(), *overrides).exploration.temperature.relative

    assert is_relative()
    assert is_relative("exploration.temperature.fraction=0.5")
    assert not is_relative("exploration.temperature=0.02")
    assert not is_relative("exploration.temperature.start=1")
    whole = "exploration.temperature={start: 1, end: 0.1, relative: true}"
    assert is_relative(
        "exploration.temperature.start=0.5", whole, "exploration.temperature.end=0.2"
    )
    assert is_relative("exploration.temperature.relative=true", "exploration.temperature.start=1")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (RAW_UNITS, []),
        (["algorithm=iql"], ["algorithm=qmix"]),
        (["algorithm=qmix"], ["algorithm=vdn"]),
    ],
)
@pytest.mark.filterwarnings("ignore:init has no weights that fit")
def test_init_keeps_the_normalisation_that_its_weights_need(train, first, second):
    old = train(toy("Toy", *first, steps=300))
    new = train(toy("Toy", *second, steps=1, init=old))
    kept = (
        {n: x for n, x in weights_of(run).items() if "statistics/values" not in n}
        for run in (old, new)
    )
    assert_same_weights(*kept)


def test_a_users_network_gets_the_games_own_units_unless_it_asks(train):
    for options, expected in (([], ()), (["options.normalise_returns=true"], ("values",))):
        run = train(toy("Toy", *options, steps=200), network=torch_linear)
        assert SavedPolicies.load(run).policies["agent"].spec.network.normalised == expected


def test_a_users_loss_sets_the_units_of_its_own_values(train):
    def clipped(online, target, batch):
        q = marl.torch.pick(online(batch["now"])["values"], batch["action"])
        error = q - batch["reward"].clamp(-1, 1)
        return error**2, error

    game = {"id": f"{__name__}:Metered", "kwargs": {"paid": [1000, 0]}}
    run = train(marl.load_config(backend="torch", env=game, steps=5000), loss=clipped)
    values = marl.load_policy(run).q_values(Metered(9).reset(np.arange(9), np.arange(9)))["agent"]
    np.testing.assert_allclose(np.sort(values).mean(axis=(0, 1)), [0, 1], atol=0.05)


def test_init_measures_the_scale_of_rewards_afresh(train):
    def log_scale(run):
        return weights_of(run)["agent/statistics/values/log_deviation"][0]

    game = f"env.id={__name__}:Metered"
    old = train(toy("Toy", game, "env.kwargs.paid=[1000, 0]", steps=400))
    assert log_scale(old) > 6
    assert abs(log_scale(train(toy("Toy", game, steps=400, init=old)))) < 0.5


@pytest.mark.parametrize("algorithm", ["iql", "ippo"])
def test_a_standalone_learner_clips_no_input(algorithm):
    arguments = {"inputs": {"observation": (1,)}, "actions": 2, "algorithm": algorithm}
    network = marl.make_learner(**arguments, backend="torch").network
    values = network.predict({"observation": [[20], [300]]})["values"]
    assert (values[0] != values[1]).all()


def test_a_run_that_starts_from_an_old_one_keeps_only_the_units_of_its_weights(train):
    old, game = ROOT / "tests/fixtures/release-2-final/box", "env.id=tests.release.own_code:Prices"
    run = train(marl.load_config(game, "play.temperature=0", algorithm="mfppo", steps=1, init=old))
    assert SavedPolicies.load(run).quirks == ("raw_actions",)
    policies, seen = (
        map(marl.load_policy, (old, run)),
        {f"agent_{n}": np.zeros(2) for n in range(3)},
    )
    np.testing.assert_equal(*([own.act(seen) for _ in range(2)] for own in policies))


@pytest.mark.parametrize("estimator", ["mean", "types", "predicted", "attention"])
def test_an_export_takes_and_gives_a_boxs_own_whole_numbers(train, tmp_path, estimator):
    env = Spaces(Box(-5, 5, (3,)), Box(100, 900, (2,), np.int16))
    config = ppo("Toy", f"mean_action.estimator={estimator}", "steps=100", "play.temperature=0")
    run = train(config, env=lambda: Spaces(env.seen, env.actions))
    graph, policy, (seen, _) = Exported(run, tmp_path), marl.load_policy(run), env.reset(seed=1)
    assert (graph.facts["actions"]["dtype"], graph.facts["play"]["output"]) == ("int16", "action")
    latest, others = np.zeros((4, 2)), np.array([np.roll(np.arange(4), -n)[1:] for n in range(4)])
    for step in range(2):
        given = {
            "observation": np.array(list(seen.values())),
            "mean_action": np.float32(latest[others].mean(axis=1)),
            "last_action": np.float32(latest),
            "neighbours": np.pad(
                others if step else 0 * others - 1, [(0, 0), (0, 13)], constant_values=-1
            ),
        }
        latest = np.array(list(policy.act(seen).values()))
        np.testing.assert_array_equal(
            graph(**{n: given[n] for n in graph.inputs})["action"], latest
        )


class Jackpot(Toy):
    """Agent 1 earns or sees one huge number, in its third episode."""

    def __init__(self, earned=1.0, seen=1.0):
        super().__init__()
        self.earned, self.seen, self.episodes = earned, seen, 0

    def begin(self):
        self.episodes += 1

    def is_due(self, agent):
        return (agent, self.episodes, self.time) == ("agent_1", 3, 2)

    def reward(self, agent, actions):
        return self.earned if self.is_due(agent) else 1.0

    def observe(self, agent):
        return np.float32([0, self.seen if self.is_due(agent) else 1])


@pytest.mark.parametrize(
    ("config", "huge", "what"),
    [
        (toy("Toy"), {"earned": 1e38}, "reward"),
        (toy("Toy", "learner.reward_scale=1e9"), {"earned": -1e12}, "reward"),
        (ppo("Toy"), {"earned": 1e300}, "reward"),
        (toy("Toy"), {"seen": 1e30}, "observation"),
    ],
)
@pytest.mark.filterwarnings("ignore:the environment did not repeat")
def test_what_float32_cannot_learn_from_is_refused_as_it_arrives(tmp_path, config, huge, what):
    config = marl.load_config(config, checkpoint_seconds=0, steps=300)
    with pytest.raises(MarlError, match=f"the {what} of agent_1 holds -?1e"):
        marl.train(config, tmp_path / "run", env=lambda: Jackpot(**huge), progress=False)
    with marl.Trainer.resume(
        tmp_path / "run", env=Jackpot, progress=False, accept_changes=True
    ) as trainer:
        trainer.train(6)


@pytest.mark.parametrize(
    ("setting", "earned"), [("loss=huber", 1e30), ("rank_rewards=true", 1e300)]
)
def test_a_huge_reward_is_taken_where_it_does_no_harm(train, setting, earned):
    run = train(toy("Toy", f"learner.{setting}", steps=400), env=lambda: Jackpot(earned))
    assert all(np.isfinite(array).all() for array in weights_of(run).values())


CONV = ("network.encoder=conv", "network.conv_channels=[2]", "steps=200")
PLANES = np.arange(3 * 7 * 7, dtype=np.uint8).reshape(3, 7, 7)


def test_an_image_with_its_channels_first_trains_as_the_turned_one(train):
    def trained(first, turn):
        seen = {"colour": turn(PLANES), "depth": turn(PLANES[:1]), "mood": 1}
        space = Dict({n: pixels(*x.shape) if n != "mood" else Discrete(2) for n, x in seen.items()})
        return weights_of(
            train(
                toy("Toy", *CONV, env={"channels_first": first}), env=lambda: Showing(space, seen)
            )
        )

    weights = trained(True, np.asarray)
    assert weights["agent/conv0/kernel"].shape == (3, 3, 4, 2)
    assert_same_weights(weights, trained(None, lambda x: np.moveaxis(x, 0, -1)))


def test_it_is_exported_and_given_to_a_module_in_its_own_layout(train, tmp_path):
    space, given = pixels(3, 7, 7), []
    run = train(toy("Toy", *CONV, "env.channels_first=true"), env=lambda: Spaces(space))
    assert_same_values(run, Spaces(space), tmp_path)

    def network(inputs, actions):
        module = torch_linear(inputs, actions)
        module.register_forward_pre_hook(lambda _, rows: given.append(rows[0]["observation"]))
        return module

    config = toy("Toy", "env.channels_first=true", steps=1)
    train(config, env=lambda: Showing(space, PLANES), network=network)
    np.testing.assert_allclose(given[-1][0], PLANES / 255, rtol=1e-6)


def test_a_shape_that_looks_channels_first_is_refused_until_its_axes_are_given(train):
    def trained(shape, *overrides):
        config = toy("Toy", *CONV, *overrides, steps=1)
        return train(config, env=lambda: Showing(pixels(*shape), np.zeros(shape, np.uint8)))

    for shape in [(3, 7, 7), (4, 6, 9), (6, 9, 9)]:
        with pytest.raises(MarlError, match=r"env\.channels_first=true"):
            trained(shape)
    trained((7, 7, 3)), trained((5, 5, 9)), trained((3, 7, 7), "env.channels_first=false")
    with pytest.raises(MarlError, match="channels_first' has no effect"):
        train(toy("Toy", "env.channels_first=true"))


def test_ranks_tell_apart_rewards_that_float32_would_lose():
    assert ranks(np.array([1e-179, 1e-200, 5, 5])).tolist() == [-0.25, -0.75, 0.5, 0.5]
