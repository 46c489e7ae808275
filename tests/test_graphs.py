"""The path that a GPU takes. All but the calls to the device itself run on the CPU too."""

import numpy as np
import pytest
import tensorflow as tf

import marl
from marl.backends import load_backend
from marl.interfaces import Placement
from marl.runs.metrics import read_metrics
from tests.helpers import assert_same_run, assert_same_weights, small_battle, toy, weights_of
from tests.parity.cases import Case

BLIND = ("exploration.epsilon=1", "steps=900")  # so that no game depends on a Q-value's last bits


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Turns on fixed shapes. A stand-in for a CUDA graph runs the first call's closure again."""
    replays = []

    def capture(run):
        return lambda: replays.append(1) or run()

    def turn_on(name):
        always = property(lambda _: True, lambda *_: None)
        monkeypatch.setattr(f"marl.{name}.distributed.Cluster.fixes_shapes", always, raising=False)
        monkeypatch.setattr("marl.torch.graphs._capture", capture)
        return replays

    return turn_on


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


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:running without")
def test_a_gpu_agrees_with_the_cpu(train, backend_name):
    on_gpu, on_cpu = (load_backend(backend_name, Placement(device=d)) for d in ("gpu", "cpu"))
    assert_same_weights(hundred_updates(on_gpu)[1], hundred_updates(on_cpu)[1], 1e-4)
    config = small_battle(*BLIND, backend=backend_name, overlap=True)
    runs = [train(marl.load_config(config, device=device)) for device in ("gpu", "gpu", "cpu")]
    assert_same_run(*runs[:2])
    assert_same_weights(weights_of(runs[0]), weights_of(runs[2]), 1e-4)
    assert "loss/red" in read_metrics(runs[0])[-1]
