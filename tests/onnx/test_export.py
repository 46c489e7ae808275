"""An exported graph gives the policy's own values."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from magent2.environments import battle_v4, tiger_deer_v4

import marl
from examples.custom_algorithm import QuantileQ
from marl.cli import main
from marl.errors import MarlError
from tests.games import Toy
from tests.helpers import ROOT, small_battle, toy
from tests.own_parts import LINEAR, NETWORKS, Mixed

QUICK = ("steps=300", "learner.learning_rate=0.01")
PPO = [
    "backend=torch",
    "algorithm=mfppo",
    "steps=400",
    "env.games=2",
    "env.workers=0",
    "learner.batch_size=32",
    "network.view_layers=[8]",
    "network.head_layers=[8]",
]
PIXELS = Box(0, 255, (5, 6, 2), np.uint8)
MIXED = Dict(a=PIXELS, b=Box(-1, 1, (5, 6, 1)), c=Tuple([Discrete(3, start=1), MultiBinary(2)]))


class Spaces(Toy):
    """Shows random members of a space."""

    def __init__(self, seen=PIXELS, actions=None):
        super().__init__(agents=4)
        self.seen, self.actions = seen, actions or Discrete(3)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.actions

    def begin(self):
        self.seen.seed(int(self.rng.integers(2**31)))

    def observe(self, agent):
        return self.seen.sample()

    def reward(self, agent, actions):
        return 3 + float(np.sum(actions[agent]))


class Exported:
    def __init__(self, run, folder, **options):
        path = marl.export(run, Path(folder, "policy.onnx"), **options)
        onnx.checker.check_model(path, full_check=True)
        self.session = onnxruntime.InferenceSession(path)
        texts = self.session.get_modelmeta().custom_metadata_map
        self.facts = {key: json.loads(text) for key, text in texts.items()}
        self.inputs = [own.name for own in self.session.get_inputs()]

    def __call__(self, **inputs):
        names = [own.name for own in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs), strict=True))


def leaves(seen, name="observation"):
    if not isinstance(seen, dict | tuple):
        return {name: seen}
    children = seen.items() if isinstance(seen, dict) else enumerate(seen)
    return {k: x for key, child in children for k, x in leaves(child, f"{name}.{key}").items()}


def assert_same_values(run, env, folder, team=None, steps=4, **parts):
    """Plays a few steps, feeding the graph as the manual says."""
    graph, policy = Exported(run, folder, team=team, **parts), marl.load_policy(run, env, **parts)
    agents, depth = graph.facts["agents"], graph.facts["frames"]["count"]
    size, count, history = graph.facts["actions"]["sizes"][0], len(agents), []
    state = np.zeros((count, (graph.facts["state"] or {}).get("units", 0)), np.float32)
    latest, (observations, _) = np.zeros((count, size), np.float32), env.reset(seed=1)
    for step in range(steps):
        own = {agent: observations[agent] for agent in agents}
        rows = [leaves(seen) for seen in own.values()]
        history.append({name: np.float32([row[name] for row in rows]) for name in rows[0]})
        frames = ([history[0]] * depth + history)[-depth:]
        stacks = {name: np.stack([frame[name] for frame in frames], 1) for name in frames[0]}
        others = np.array([np.roll(np.arange(count), -n)[1:] for n in range(count)])
        given = (stacks if depth > 1 else frames[0]) | {
            "mean_action": (latest.sum(0) - latest) / (count - 1),
            "agent_id": np.arange(count),
            "state": state,
            "last_action": latest,
            "neighbours": others if step else 0 * others - 1,
        }
        inputs = {name: given[name] for name in graph.inputs}
        found, expected = graph(**inputs), np.array(list(policy.q_values(own).values()))
        assert np.ptp(expected) > 1e-3
        np.testing.assert_allclose(found["values"], expected, rtol=0, atol=1e-5)
        for picked in ([], [2], [3, 0, 0, 1] * 20) if "neighbours" not in inputs else ():
            values = graph(**{name: x[picked] for name, x in inputs.items()})["values"]
            np.testing.assert_allclose(values, expected[picked], rtol=0, atol=1e-5)
        actions = policy.act(own)
        latest = np.eye(size, dtype=np.float32)[list(actions.values())]
        state = found.get("next_state")
        observations, *_ = env.step(dict.fromkeys(env.agents, 0) | actions)
    return graph


@pytest.mark.parametrize(
    "settings",
    [
        "network.encoder=conv network.conv_channels=[3,2] backend=tensorflow",
        "network.encoder=conv frames.count=3 algorithm=iql",
        "network.encoder=gru network.agent_id=true algorithm=mfac",
        "network.encoder=gru network.sharing=none",
        "frames.count=2 frames.view=difference network.head_layers=[]",
        "frames.count=3 frames.view=mean mean_action.estimator=predicted",
        "mean_action.estimator=types",
        "mean_action.estimator=attention mean_action.options.neighbours=3 network.sharing=none",
    ],
)
def test_each_built_in_network(train, tmp_path, settings):
    run = train(toy("Toy", *QUICK, *settings.split()), env=lambda: Spaces(MIXED))
    assert_same_values(run, Spaces(MIXED), tmp_path)


@pytest.mark.parametrize(
    "space",
    [PIXELS, Box(0, 255, (4, 4), np.uint8), Discrete(5, start=-2), MultiDiscrete([2, 3])],
    ids=str,
)
def test_scaling_and_normalisation_are_inside(train, tmp_path, space):
    run = train(marl.load_config(None, *PPO), env=lambda: Spaces(space))
    graph = assert_same_values(run, Spaces(space), tmp_path)
    assert graph.inputs == ["observation", "mean_action"]
    assert graph.facts["play"]["output"] == "logits"


def test_a_boxs_distribution_is_in_its_own_units(train, tmp_path):
    env = Spaces(Box(-5, 5, (3,)), Box(np.float32([0, -40]), np.float32([2, 40])))
    run = train(
        marl.load_config(None, *PPO, "play.temperature=0"),
        env=lambda: Spaces(env.seen, env.actions),
    )
    policy, (seen, _) = marl.load_policy(run), env.reset(seed=1)
    found = Exported(run, tmp_path)(
        observation=np.array(list(seen.values())), mean_action=np.zeros((4, 2), np.float32)
    )
    likeliest = found["means"].clip(env.actions.low, env.actions.high)
    np.testing.assert_allclose(likeliest, list(policy.act(seen).values()), atol=1e-5)
    learned = policy.get_weights()["agent/shared/log_deviation"]
    np.testing.assert_allclose(found["log_deviation"][3], learned + np.log([1, 40]), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"minimap_mode": True, "extra_features": True}])
def test_a_battle_and_its_mirror(train, tmp_path, options):
    run = train(small_battle(*QUICK, env={"kwargs": options}))
    env = battle_v4.parallel_env(map_size=16, **options)
    graph = assert_same_values(run, env, tmp_path)
    mirror, blue = graph.facts["mirror"], {"blue_0": env.observation_space("blue_0").sample()}
    flat = mirror["offset"] + mirror["sign"] * blue["blue_0"].ravel()[mirror["source"]]
    seen = np.float32(flat).reshape(1, 13, 13, -1)
    values = graph(observation=seen, mean_action=np.zeros((1, 21), np.float32))["values"]
    expected = marl.load_policy(run).q_values(blue)["blue_0"]
    np.testing.assert_allclose(values[0, mirror["actions"]], expected, atol=1e-5)


def test_a_team_is_chosen_where_there_are_several(train, tmp_path):
    run = train(toy("Toy", *QUICK, "env.id=tiger_deer", "env.kwargs.map_size=30"))
    with pytest.raises(MarlError, match="each of deer, tiger: choose one with --team"):
        marl.export(run, tmp_path / "policy.onnx")
    with pytest.raises(MarlError, match="did you mean 'tiger'"):
        marl.export(run, tmp_path / "policy.onnx", team="tigers")
    assert_same_values(run, tiger_deer_v4.parallel_env(map_size=30), tmp_path, team="tiger")


def test_a_users_torch_module(train, tmp_path):
    options = {"minimap_mode": True}
    config = small_battle(*QUICK, "frames.count=2", env={"kwargs": options})
    run, env = train(config, network=NETWORKS["torch"]), battle_v4.parallel_env(16, **options)
    assert_same_values(run, env, tmp_path, network=NETWORKS["torch"])


def test_a_module_that_fixes_its_rows_is_refused(train, tmp_path):
    def network(inputs, actions):
        import torch

        class Counting(torch.nn.Linear):
            def forward(self, rows):
                return super().forward(rows["observation"].view(len(rows["observation"]), -1))

        return Counting(2, actions)

    run = train(toy("Toy", *QUICK), network=network)
    with pytest.raises(MarlError, match="rows"):
        marl.export(run, tmp_path / "policy.onnx", network=network)


def test_a_users_algorithm_gives_its_own_outputs(train, tmp_path):
    run = train(toy("Toy", *QUICK), algorithm=QuantileQ())
    rows = {"observation": np.ones((1, 2), np.float32), "mean_action": np.zeros((1, 3), np.float32)}
    (quantiles,) = Exported(run, tmp_path)(**rows).values()
    expected = marl.load_policy(run, algorithm=QuantileQ).q_values({"agent_0": np.ones(2)})
    np.testing.assert_allclose(quantiles.reshape(3, -1).mean(1), expected["agent_0"], atol=1e-5)


def test_what_cannot_be_exported_is_refused_and_the_old_file_stays(train, tmp_path, capsys):
    (out := tmp_path / "policy.onnx").write_text("old")
    refusals = {
        "is a Keras model": train(toy("Toy", steps=9, backend="tf"), network=LINEAR["tensorflow"]),
        "must define onnx_layer": train(toy("Toy", steps=9), mean_field=Mixed),
        "is an auction": ROOT / "tests/fixtures/release-1/auction",
        "not a run folder": tmp_path,
    }
    for words, run in refusals.items():
        assert main(["export", str(run), "--out", str(out)]) == 2
        assert words in capsys.readouterr().err
    assert out.read_text() == "old"
    with pytest.raises(MarlError, match=r"must name a \.onnx file"):
        marl.export(run, tmp_path / "config.yaml")
