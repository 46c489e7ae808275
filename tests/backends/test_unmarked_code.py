"""Code that is not marked as `capturable` runs as it is written, every time, on both backends."""

import random
from contextlib import nullcontext
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch

import marl
from marl.process import Setting, applied
from tests.helpers import assert_same_run, assert_same_weights, stopped, toy, weights_of

WEIGHT = 1.0


def annealed(online, target, batch, backend):
    losses, errors = import_module(f"marl.{backend}").q_loss(online, target, batch)
    return WEIGHT * losses, errors, {"weight": 0 * losses + WEIGHT}


def torch_annealed(*given):
    return annealed(*given, "torch")


def tensorflow_annealed(*given):
    return annealed(*given, "tensorflow")


class Halving(marl.Callback):
    def on_log(self, event):
        globals()["WEIGHT"] /= 2


@pytest.mark.parametrize("overlap", [True, False])
def test_a_loss_sees_what_a_callback_changes(train, monkeypatch, backend_name, overlap):
    monkeypatch.setitem(globals(), "WEIGHT", 1.0)
    config = toy("Toy", backend=backend_name, overlap=overlap, steps=1200)
    run = train(config, loss=globals()[f"{backend_name}_annealed"], callbacks=[Halving()])
    assert marl.read_metrics(run)["weight/agent"].tolist() == [1, 0.5, 0.25, 0.125]


class Wrapper:
    def __init__(self, func):
        self.func, self.calls = func, 0

    def __call__(self, *given):
        self.calls += 1
        return self.func(*given)


class Updates(marl.Callback):
    def on_update_end(self, event):
        self.count = event.updates


def test_the_mark_does_not_pass_to_a_wrapper_or_a_partial(train, backend_name):
    backend, updates = import_module(f"marl.{backend_name}"), Updates()
    config = toy("Toy", backend=backend_name, steps=900)
    train(config, loss=(wrapper := Wrapper(backend.q_loss)), callbacks=[updates])
    assert wrapper.calls >= updates.count > 10

    @backend.capturable
    def scaled(online, target, batch, scale):
        seen.append(scale)
        return backend.q_loss(online, target, batch)

    class Doubling(marl.Callback):
        def on_log(self, event):
            loss.keywords["scale"] *= 2

    seen, loss = [], partial(scaled, scale=1)
    train(config, loss=loss, callbacks=[Doubling()])
    assert set(seen) == {1, 2, 4}


class Stateful(torch.nn.Module):
    """Does one thing that no replay of its operations could repeat."""

    def __init__(self, inputs, actions, kind):
        super().__init__()
        self.kind, self.shift = kind, 0.0
        self.memory, self.layer = torch.nn.LSTM(2, 2), torch.nn.Linear(2, actions)
        self.register_buffer("mean", torch.zeros(2))
        self.memory.requires_grad_(kind == "lstm")

    def forward(self, rows):
        seen = rows["observation"]
        if self.training and self.kind == "assigned":
            self.mean = 0.9 * self.mean + 0.1 * seen.mean(0)
        if self.training and self.kind == "data":
            self.mean.data = 0.9 * self.mean + 0.1 * seen.mean(0)
        if self.kind == "lstm":
            seen = self.memory(seen[None])[0][0]
        if self.kind == "bool":
            with torch.inference_mode():
                self.shift = float(bool(seen[0, 1] > 1))
        values = self.layer(seen - self.mean) + self.shift
        if self.kind == "hook" and values.requires_grad:
            values.register_hook(lambda gradient: gradient / float(abs(gradient.numpy()).max()))
        return values


@pytest.mark.parametrize("kind", ["assigned", "data", "lstm", "hook", "bool"])
def test_on_a_cpu_a_marked_torch_module_gives_the_unmarked_result(train, kind):
    marked = marl.torch.capturable(type("Marked", (Stateful,), {}))
    config = toy("Toy", f"network.options.kind={kind}", steps=900)
    runs = [train(config, network=module) for module in (Stateful, marked)]
    assert_same_weights(*map(weights_of, runs))


class TorchNoisy(torch.nn.Linear):
    def __init__(self, inputs, actions):
        super().__init__(2, actions)

    def forward(self, rows):
        values = super().forward(rows["observation"])
        return values + torch.randn_like(values)


def tensorflow_noisy(inputs, actions):
    import keras
    import tensorflow as tf

    class Noisy(keras.Model):
        def __init__(self):
            super().__init__()
            self.layer = keras.layers.Dense(actions)

        def call(self, rows):
            values = self.layer(rows["observation"])
            return values + tf.random.normal(tf.shape(values))

    return Noisy()


@pytest.mark.parametrize("part", ["network", "loss"])
def test_one_seed_gives_one_result_though_a_part_samples(train, tmp_path, backend_name, part):
    def sampling(*given):
        losses, errors = import_module(f"marl.{backend_name}").q_loss(*given)
        return losses * (np.random.random() + random.random()), errors  # noqa: NPY002

    network = TorchNoisy if backend_name == "torch" else tensorflow_noisy
    own = {part: {"network": network, "loss": sampling}[part]}
    config = toy("Toy", "exploration.epsilon=0", backend=backend_name, steps=600)
    before = random.getstate(), torch.get_rng_state()
    first = train(config, **own)
    assert random.getstate() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])
    np.random.random(), random.random(), torch.rand(1)  # noqa: NPY002
    resumed = marl.resume(stopped(config, tmp_path / "stopped", **own), progress=False, **own)
    assert_same_run(resumed, first)


@pytest.mark.parametrize("network", [None, TorchNoisy])
@pytest.mark.parametrize(
    "mode",
    [
        lambda: applied(Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64)),
        lambda: torch.autocast("cpu"),
        torch.inference_mode,
    ],
    ids=["float64", "autocast", "inference_mode"],
)
def test_the_callers_torch_modes_change_nothing(train, mode, network):
    runs = []
    for block in (nullcontext, mode):
        with block():
            runs.append(train(toy("Toy", steps=300), network=network))
    assert_same_run(*runs)


def test_tf_random_runs_under_the_determinism_that_a_gpu_is_given(train):
    from tensorflow.python.framework import config

    config.enable_op_determinism()
    try:
        run = train(toy("Toy", backend="tensorflow", steps=300), network=tensorflow_noisy)
        assert marl.evaluate(run, games=1, network=tensorflow_noisy)["steps"] == 300
    finally:
        config.disable_op_determinism()
