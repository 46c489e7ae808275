"""The path that keeps a run's arrays on torch's device, held to numpy's with the CPU as device."""

from functools import partial

import numpy as np
import pytest
import torch

import marl
from examples.batched_env import Walkers
from marl.algorithms import Exploration
from marl.algorithms.exploration import choose
from marl.algorithms.replay import Replay
from marl.envs.adapters.factory import GameFactory
from marl.on_device import acting
from marl.on_device.arrays import DeviceArray
from marl.on_device.device import TorchDevice
from marl.registry import Parts
from marl.runs.metrics import read_metrics
from marl.training.teams import agent_specs
from tests.helpers import SMALL, assert_same_run, assert_same_weights, small_battle, toy, weights_of

DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


class TensorWalkers(Walkers):
    """It returns one tensor, which it overwrites at every step."""

    def __init__(self, games, device="cpu", spoil=None):
        super().__init__(games, agents=10)
        self.seen, self.spoil = torch.zeros(games, 10, 2, device=device), spoil

    def reset(self, games, seeds):
        return self.as_tensor(super().reset(games, seeds))

    def step(self, actions):
        return self.as_tensor(super().step(actions))

    def as_tensor(self, results):
        rows = torch.from_numpy(results["walker"]["observation"])
        results["walker"]["observation"] = seen = self.seen[: len(rows)].copy_(rows)
        if self.spoil:
            seen[1, 3, 0] = self.spoil
        return results


def walking(*settings):
    return marl.load_config(None, *SMALL, *settings)


def assert_alike(run, plain):
    """The same episodes, and so the same actions, and weights that differ only by rounding."""
    returns = [
        [{k: x for k, x in line.items() if "return" in k} for line in read_metrics(own)]
        for own in (run, plain)
    ]
    assert any(returns[0])
    assert returns[0] == returns[1]
    assert_same_weights(weights_of(run), weights_of(plain), 1e-4)


@pytest.fixture
def downloads(monkeypatch):
    """The shapes of the arrays that have come to the host."""
    shapes, download = [], DeviceArray.__array__
    monkeypatch.setattr(
        DeviceArray, "__array__", lambda x, *a, **k: shapes.append(x.shape) or download(x, *a, **k)
    )
    return shapes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "config",
    [
        small_battle("self_play.pool_size=2", "exploration.temperature=0.3", "learner.n_step=3"),
        small_battle("algorithm=mfac", "mean_action.neighbourhood=radius", "steps=700"),
        small_battle("network.encoder=conv", "network.conv_channels=[2]", "steps=500"),
        marl.load_config(
            None, *SMALL, "env.id=combined_arms", "env.kwargs={map_size: 16, max_cycles: 9}"
        ),
        toy("Rich", "replay.prioritized=true", "mean_action.rounds=2", "inertia=0.2", steps=400),
        toy("Toy", "network.sharing=none", "exploration.herding=1", steps=400),
    ],
)
def test_a_run_is_numpys(config, device, train):
    run = train(marl.load_config(config, backend="torch", device=device, on_device=True))
    assert_alike(run, train(marl.load_config(config, backend="torch", device="cpu")))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", [(), ("mean_action.estimator=observations",)])
def test_a_simulators_tensors_give_what_its_arrays_do(settings, device, train):
    env = partial(TensorWalkers, device="cpu" if device == "cpu" else "cuda")
    run = train(walking(*settings, "on_device=true", f"device={device}"), env=env)
    assert_alike(run, train(walking(*settings), env=partial(Walkers, agents=10)))


@pytest.mark.parametrize("env", [TensorWalkers, None])
def test_no_observation_mean_output_or_weight_comes_to_the_host(
    env, tmp_path, downloads, monkeypatch
):
    config = (
        walking("options.normalise_observations=false")
        if env
        else small_battle("self_play.pool_size=0")
    )
    config = marl.load_config(config, on_device=True)
    with marl.Trainer(config, tmp_path / "run", env=env, progress=False) as trainer:
        downloads.clear()
        with monkeypatch.context() as patch:
            for name in ("predict", "get_weights"):
                patch.delattr(f"marl.torch.networks.Network.{name}")
            patch.delattr("marl.envs.adapters.batched.checks.TeamChecker._shaped")
            trainer.train(1000)
        assert not downloads
    assert downloads  # for the checkpoint


def test_a_resumed_run_is_an_unbroken_one_and_may_leave_the_device(tmp_path, train):
    config, runs = walking("on_device=true"), [tmp_path / "same", tmp_path / "moved"]
    for run, stays in zip(runs, ("true", "false"), strict=True):
        with marl.Trainer(config, run, env=TensorWalkers, progress=False) as trainer:
            trainer.train(600)
        saved = run / "config.yaml"
        saved.write_text(saved.read_text().replace("on_device: true", f"on_device: {stays}"))
        marl.resume(run, env=TensorWalkers, progress=False)
    assert_same_run(runs[0], unbroken := train(config, env=TensorWalkers))
    assert_alike(runs[1], unbroken)


def test_graphs_read_the_devices_arrays_from_their_own_room(train, as_on_a_gpu):
    config = small_battle("exploration.epsilon=1", "steps=900")
    plain, replays = train(config), as_on_a_gpu("torch")
    assert_alike(train(marl.load_config(config, on_device=True)), plain)
    assert replays


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ((), "For red, on cpu: replay, action sampling, the mean field\n"),
        (
            ("algorithm=mfac", "mean_action.all_teams=true"),
            "in numpy: action sampling, the mean field",
        ),
        (("network.encoder=gru",), "use numpy, since it reads several frames"),
        (("algorithm=vdn",), "use numpy, since it learns from TeamReplay"),
    ],
)
def test_the_run_says_what_is_left_to_numpy(settings, words, tmp_path, capsys):
    marl.train(small_battle(*settings, "on_device=true", "steps=300"), tmp_path / "run")
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(("value", "words"), [(np.nan, "holds NaN"), (1e20, "holds 1e\\+20")])
def test_a_bad_tensor_is_refused_by_name(value, words, train):
    with pytest.raises(marl.MarlError, match=f"walker_3.* {words}"):
        train(walking("on_device=true"), env=partial(TensorWalkers, spoil=value))


def test_tensorflow_has_no_such_path(train):
    with pytest.raises(marl.MarlError, match="needs --backend torch"):
        train(toy("Toy", "on_device=true", backend="tensorflow"))


@pytest.mark.parametrize("temperature", [0.0, 0.5])
def test_action_sampling_is_numpys_and_takes_the_same_random_numbers(temperature):
    rng, ours, theirs = (np.random.default_rng(seed) for seed in (0, 1, 1))
    scores, legal = rng.normal(size=(500, 6)).astype(np.float32), rng.random((500, 6)) < 0.5
    legal[:, 2] = True
    drawn = acting.choose(torch.from_numpy(scores), legal, Exploration(temperature, 0.2, 1), ours)
    assert (drawn == choose(scores, legal, theirs, temperature=temperature, epsilon=0.2)).all()
    assert ours.random() == theirs.random()


def test_large_unsigned_numbers_keep_their_values():
    given = np.array([[0, 32_768], [65_535, 7]], np.uint16)
    rows = DeviceArray.of(given, torch.device("cpu")).take(np.array([1, 0]), axis=0)
    for own in (rows, rows.copy(), rows.astype(np.float32)):
        assert np.asarray(own, float).tolist() == given[::-1].tolist()


def test_teams_share_one_allowance_of_a_gpus_memory(monkeypatch):
    config = small_battle("self_play.enabled=false")
    with GameFactory(config.env, {}) as games:
        specs = agent_specs(config, games.open(1).specs, Parts(), (), lambda: None)
    each = sum(Replay.memory(specs[0].experience).values())
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (3 * each, 3 * each))
    device = TorchDevice(torch.device("cuda", 0))
    admitted = [device.admit(spec.policy, spec.experience, spec.mean_field)[0] for spec in specs]
    assert admitted == [True, False]
