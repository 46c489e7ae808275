"""A library call leaves its caller's process as it found it. The GPUs here are simulated."""

import json
import logging
import os
import random
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import tensorflow as tf
import torch
from tensorflow.python.framework import config as tf_config

import marl
from marl.core.backends import load_backend, worker_variables
from marl.core.interfaces import Placement
from marl.errors import MarlError
from marl.process import Setting, applied, own_process
from marl.system.imports import import_named
from tests.helpers import finish, start, toy

OLD_DRIVER = "the driver is too old"


@pytest.fixture(autouse=True)
def a_callers_process(monkeypatch, backends):
    """`backends` starts TensorFlow before any of it is faked."""
    if process := sys.modules.get("marl.process"):
        monkeypatch.setattr(process, "_is_owned", False)
    for name in ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "")  # so that it is put back afterwards
        monkeypatch.delenv(name)
    monkeypatch.setattr(logging.getLogger("tensorflow"), "filters", [])
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


@pytest.fixture
def for_good(monkeypatch):
    """Stands in for the settings that TensorFlow cannot take back."""
    state = {}
    for owner, setter, name in (
        (tf.config.threading, "set_intra_op_parallelism_threads", "within"),
        (tf.config.threading, "set_inter_op_parallelism_threads", "between"),
        (tf.config, "set_visible_devices", "visible"),
        (tf.config.experimental, "set_memory_growth", "growth"),
    ):
        monkeypatch.setattr(owner, setter, lambda *given, name=name: state.update({name: given}))
    return state


def settings():
    return {
        "threads": torch.get_num_threads(),
        "flushes denormals": np.float32(1e-38) / np.float32(4) == 0,
        "variables": dict(os.environ),
        "path": list(sys.path),
        "filters": list(logging.getLogger("tensorflow").filters),
        "random": random.getstate(),
        "numpy random": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "torch random": torch.get_rng_state().tolist(),
    }


@pytest.mark.parametrize(("name", "flush"), [("torch", 1), ("torch", 0), ("tensorflow", 0)])
def test_library_calls_change_no_setting(train, for_good, name, flush):
    config = toy("Toy", backend=name, steps=200, device="cpu")
    torch.set_flush_denormal(bool(flush))
    before, during = settings(), []

    class Look(marl.Callback):
        def on_update_end(self, event):
            during.append(settings())

    run = train(config, callbacks=[Look()])
    marl.evaluate(run, games=1)
    marl.load_policy(run)
    assert settings() == during[-1] == before
    assert for_good == {}


def test_torch_computes_with_the_runs_threads_and_gives_them_back_after_an_error():
    cluster = load_backend("torch", Placement(threads=1)).cluster
    before = settings()

    def fail():
        with cluster.on_device():
            assert settings() == before | {"threads": 1, "flushes denormals": True}
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert settings() == before


def test_importing_a_game_changes_neither_the_path_nor_the_threads(monkeypatch, tmp_path):
    (tmp_path / "a_local_game.py").write_text("import magent2\nsize = 7")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    import_named("magent2", "env.id")
    for name in [name for name in sys.modules if name.partition(".")[0] == "magent2"]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before = settings()
    assert import_named("a_local_game:size", "env.id") == 7
    assert settings() == before


def probe(**variables):
    """The settings of a new process that marl owns."""
    return json.loads(finish(start("-m", "tests.probe", variables=variables))[0])


def test_marls_own_process_is_quiet_and_on_one_thread():
    assert probe() == {"torch": 1, "within": 1, "between": 1, "logs": "3", "onednn": "0"}


@pytest.mark.parametrize("onednn", ["1", None])
def test_a_worker_rounds_as_its_parent_does(monkeypatch, onednn):
    if onednn:
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    monkeypatch.setattr(tf.config.threading, "get_intra_op_parallelism_threads", lambda: 5)
    found = probe(**worker_variables("tensorflow"))
    assert (found["onednn"], found["within"]) == (onednn, 5)


@pytest.fixture
def gpu(monkeypatch, for_good):
    """Both frameworks count one GPU. Returns the small computation that each tries on it."""
    trial, current = Mock(), [5]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(torch, "ones", trial)
    for lister in ("list_physical_devices", "get_visible_devices"):
        monkeypatch.setattr(tf.config, lister, lambda kind: ["a GPU"])
    monkeypatch.setattr(tf, "exp", trial)
    return trial


def test_with_the_cpu_asked_for_marls_own_process_hides_the_gpus(gpu, for_good):
    own_process()
    load_backend("tensorflow", Placement(device="cpu"))
    assert for_good["visible"] == ([], "GPU")


def test_a_gpu_that_cannot_be_used_is_passed_over_or_refused(gpu, backend_name):
    gpu.side_effect = RuntimeError(f"{OLD_DRIVER}\nand pages of advice")
    with pytest.warns(UserWarning, match=f"using the CPU.*{OLD_DRIVER}"):
        assert load_backend(backend_name).cluster.is_on_cpu
    with pytest.raises(MarlError, match=f"{OLD_DRIVER}.*device=cpu"):
        load_backend(backend_name, Placement(device="gpu"))


def test_on_a_gpu_torch_is_exact_and_repeatable_while_it_computes(gpu, monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    high = Setting.attribute(torch.backends.cuda.matmul, "fp32_precision", "tf32")

    def flags():
        (precision,) = {cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision}
        return torch.cuda.current_device(), cudnn.deterministic, cudnn.benchmark, precision

    cluster = load_backend("torch").cluster
    with applied(high):  # as set_float32_matmul_precision("high") leaves it
        assert flags() == (5, False, True, "tf32")
        with cluster.on_device():
            assert flags() == (0, True, False, "ieee")
        assert flags() == (5, False, True, "tf32")
    assert cudnn.allow_tf32


def test_on_a_gpu_tensorflow_is_exact_and_repeatable_while_it_computes(gpu):
    def flags():
        return "TF_CUDNN_DETERMINISTIC" in os.environ, tf_config.tensor_float_32_execution_enabled()

    cluster = load_backend("tensorflow").cluster
    assert flags() == (False, True)
    with cluster.on_device():
        assert flags() == (True, False)
    assert flags() == (False, True)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_tensorflow_takes_gpu_memory_as_it_needs_it(gpu, for_good, device):
    load_backend("tensorflow", Placement(device=device))
    assert for_good == {"growth": ("a GPU", True)}
