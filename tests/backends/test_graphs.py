"""The path that a GPU takes. All but the calls to the device itself run on the CPU too."""

import gc
import weakref
from functools import cache, partial
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

import marl
from marl.core.backends import load_backend
from marl.core.interfaces import Placement
from marl.process import Setting, applied
from marl.runs.metrics import read_metrics
from marl.torch.networks import Network
from tests.helpers import assert_same_run, assert_same_weights, ppo, small_battle, toy, weights_of
from tests.odd_games import Showing, pixels
from tests.parity.cases import Case

BLIND = ("exploration.epsilon=1", "steps=900")  # so that no game depends on a Q-value's last bits


def hundred_updates(backend):
    case, rng = Case(encoder="conv"), np.random.default_rng(0)
    learner = case.learner(backend)
    results = [learner.submit(case.batch(rng), 1e-3 * (1 - n / 200)) for n in range(100)]
    return [result().loss for result in results], learner.network.get_weights()


def test_coded_rows_padding_and_graphs_train_as_the_plain_path(train, as_on_a_gpu, backend_name):
    config = small_battle(*BLIND, backend=backend_name)
    plain, replays = train(config), as_on_a_gpu(backend_name)
    assert_same_weights(weights_of(train(config)), weights_of(plain), 1e-4)
    assert replays or backend_name == "tensorflow"


def test_when_a_graph_fails_the_plain_path_carries_on(backend, as_on_a_gpu, monkeypatch):
    import tensorflow as tf

    expected, function = hundred_updates(backend), tf.function

    def fail(*_):
        raise tf.errors.InternalError(None, None, "no such device")

    as_on_a_gpu(backend.name)
    monkeypatch.setattr("marl.torch.graphs._capture", fail)
    monkeypatch.setattr(
        tf, "function", lambda f, **how: fail if how.get("jit_compile") else function(f, **how)
    )
    with pytest.warns(UserWarning, match="running without") as caught:
        np.testing.assert_equal(hundred_updates(backend), expected)
    assert len(caught) == 1


def test_a_users_loss_is_captured_only_if_it_says_so(train, as_on_a_gpu):
    from marl.torch import capturable, q_loss

    replays, counts = as_on_a_gpu("torch"), []
    for mark in (lambda loss: loss, capturable):
        replays.clear()
        train(toy("Toy", *BLIND), loss=mark(lambda *given: q_loss(*given)))
        counts.append(len(replays))
    assert counts[1] - counts[0] == 12 - 3  # every update but the warm-ups


def test_updates_made_while_games_step_give_the_same_run(train, monkeypatch):
    monkeypatch.setattr("marl.training.updating.usable_cores", lambda: 1)
    config = toy("Rich", "replay.prioritized=true", "learner.steps_per_update=1", steps=400)
    assert_same_run(train(marl.load_config(config, overlap=True)), train(config))


def test_auto_leaves_small_work_on_the_cpu():
    heavy = {"battle-paper", "battle-gpu"}
    for name in (*heavy, "battle", "battle-strong", "battle-benchmark", "auction", "ising"):
        assert marl.load_config(name).fastest_device == ("auto" if name in heavy else "cpu")
    assert marl.load_config("battle", device="gpu").fastest_device == "gpu"


def test_auto_counts_a_wide_first_layer_in_training_and_in_play(train, monkeypatch):
    from marl.torch import distributed

    asked, real = [], distributed._choose_device
    monkeypatch.setattr(distributed, "_choose_device", lambda p: asked.append(p.device) or real(p))
    config = marl.load_config(None, "backend=torch", "overlap=false", "steps=1", "env.games=1")
    for side in (8, 84):
        seen = np.zeros((side, side, 3), np.uint8)
        marl.load_policy(train(config, env=partial(Showing, pixels(*seen.shape), seen)))
    train(marl.load_config("battle-strong", "backend=torch", "overlap=false", "steps=1"))
    assert asked == ["cpu", "cpu", "auto", "auto", "cpu"]


def test_periodic_evaluation_builds_its_networks_once(train, monkeypatch):
    built, build = [], Network.__init__
    monkeypatch.setattr(Network, "__init__", lambda *a, **k: built.append(1) or build(*a, **k))
    run = train(toy("Toy", "evaluation={steps: 30, games: 1}", steps=150))
    assert sum("evaluation/score" in line for line in read_metrics(run)) == 5
    assert len(built) == 4  # acting, online, target and evaluation


def test_a_dropped_network_goes_at_once_and_takes_no_graph_from_another(as_on_a_gpu, monkeypatch):
    captures = []

    def capture(run):
        """Its replay fails if any graph that was alive beside it has been destroyed."""
        assert not torch.is_inference_mode_enabled()
        destroyed = sum(own() is None for own in captures)

        def replay():
            assert sum(own() is None for own in captures) == destroyed
            return outputs

        outputs = run()
        captures.append(weakref.ref(replay))
        return replay

    as_on_a_gpu("torch")
    monkeypatch.setattr("marl.torch.graphs._capture", capture)
    backend, rows = load_backend("torch"), Case().inputs(np.random.default_rng(0), 3)
    kept, dropped = (Case().learner(backend) for _ in range(2))
    for learner in [kept, dropped] * 4:
        expected = learner.network.predict(rows)
    gone = weakref.ref(dropped.network)
    with applied(Setting(gc.isenabled, lambda on: gc.enable() if on else gc.disable(), False)):
        del dropped, learner
        assert gone() is None
    np.testing.assert_equal(kept.network.predict(rows), expected)
    assert [own() is None for own in captures] == [True, True, False]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:running without")
def test_on_a_gpu_evaluation_and_dropped_policies_change_nothing_and_leak_nothing(train):
    class Dropping(marl.Callback):
        def on_log(self, event):
            for _ in range(5):  # enough to be captured
                event.policy.act({"red_0": np.zeros((13, 13, 5))})

    config, held = small_battle(*BLIND, device="gpu", overlap=True, capture=True), []
    plain = weights_of(train(config))
    for _ in range(3):
        scored = marl.load_config(config, evaluation={"steps": 200, "games": 2})
        assert_same_weights(weights_of(train(scored, callbacks=[Dropping()])), plain)
        held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[1] * 1.1


@pytest.mark.gpu
def test_on_a_gpu_products_are_exact_whatever_the_caller_set():
    def values(device):
        learner = marl.make_learner({"observation": (512,)}, 64, backend="torch", device=device)
        seen = np.random.default_rng(0).normal(0, 100, (256, 512))
        return learner.network.predict({"observation": seen})["values"]

    precision = torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    with applied(Setting(*precision, "high")):
        np.testing.assert_allclose(values("gpu"), values("cpu"), rtol=0, atol=1e-5)
        assert torch.get_float32_matmul_precision() == "high"


@pytest.mark.gpu
def test_on_a_gpu_ppo_trains_a_recurrent_layer_in_acting_mode(train):
    class Recurrent(torch.nn.GRU):
        def __init__(self, inputs, actions):
            super().__init__(2, actions + 1)

        def forward(self, rows):
            out = super().forward(rows["observation"][None])[0][0]
            return {"logits": out[:, 1:], "values": out[:, :1]}

    runs = [train(ppo("Toy", device=own, steps=200), network=Recurrent) for own in ("gpu", "cpu")]
    assert_same_weights(*map(weights_of, runs), 1e-4)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:running without")
def test_a_gpu_agrees_with_the_cpu(train, backend_name):
    on_gpu, on_cpu = (
        load_backend(backend_name, Placement(device=d, captures=True)) for d in ("gpu", "cpu")
    )
    assert_same_weights(hundred_updates(on_gpu)[1], hundred_updates(on_cpu)[1], 1e-4)
    config = small_battle(*BLIND, backend=backend_name, overlap=True, capture=True)
    runs = [train(marl.load_config(config, device=device)) for device in ("gpu", "gpu", "cpu")]
    assert_same_run(*runs[:2])
    assert_same_weights(weights_of(runs[0]), weights_of(runs[2]), 1e-4)
    assert "loss/red" in read_metrics(runs[0])[-1]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:running without")
@pytest.mark.parametrize(
    "settings",
    [
        "mean_action.estimator=types network.encoder=conv",
        "mean_action.estimator=predicted algorithm=mfac",
        "mean_action.estimator=attention network.encoder=gru replay.prioritized=true",
        "algorithm=qmix",
        "algorithm=mfsac env.id=tests.algorithms.test_teams:Aim",
        "algorithm=mfppo",
        "algorithm=mappo",
    ],
)
def test_each_built_in_part_repeats_on_a_gpu_and_agrees_with_the_cpu(train, backend_name, settings):
    config = ppo("Rich", settings) if "ppo" in settings else toy("Rich", *BLIND, *settings.split())
    first, again, on_cpu = (
        weights_of(
            train(marl.load_config(config, backend=backend_name, device=device, capture=True))
        )
        for device in ("gpu", "gpu", "cpu")
    )
    assert_same_weights(first, again)
    assert_same_weights(first, on_cpu, 1e-4)


def test_graphs_and_the_devices_arrays_wait_to_be_asked_for(monkeypatch):
    from marl.torch import distributed
    from marl.training.game_task import device_path

    monkeypatch.setattr(distributed, "_choose_device", lambda _: torch.device("meta"))
    for capture in (False, True):
        backend = load_backend("torch", Placement(captures=capture))
        assert backend.cluster.fixes_shapes == capture
    assert marl.Config().capture is False
    assert device_path(marl.Config(), backend) is None


def test_every_graph_of_a_gpu_is_warmed_up_and_captured_on_one_stream_of_our_own(monkeypatch):
    from marl.torch import graphs

    cuda = MagicMock()
    cuda.Stream.side_effect, cuda.current_device.return_value = lambda _: MagicMock(), 0
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(graphs, "_own_stream", cache(graphs._own_stream.__wrapped__))
    for _ in range(2):
        with graphs._side_stream(torch.device("cuda", 0)):
            pass
        graphs._capture(dict)
    assert cuda.Stream.call_count == 1
    assert {call.kwargs["stream"] for call in cuda.graph.call_args_list} == {graphs._own_stream(0)}
