import gc
import os
import subprocess
import tempfile
from functools import cache

import pytest
from hypothesis import settings

import marl
from marl.core.backends import BACKENDS, load_backend
from marl.core.interfaces import Placement
from marl.process import own_process
from tests import forks
from tests.helpers import small_battle

own_process()  # or the order of the tests would decide how TensorFlow starts
# No test loses power, and hundreds of tiny runs would each wait for the disk.
os.fsync = lambda file: None

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=BACKENDS)
def backend_name(request):
    return request.param


@cache
def on_one_core(name):
    return load_backend(name, Placement(device="cpu", threads=1))


@pytest.fixture(scope="session")
def backends():
    return list(map(on_one_core, BACKENDS))


@pytest.fixture(scope="session")
def backend(backend_name):
    return on_one_core(backend_name)


@pytest.fixture
def train(tmp_path):
    """Trains a config into a new folder and returns the folder."""

    def run(config, **options):
        out = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        return marl.train(config, out, progress=False, **options)

    return run


@pytest.fixture(scope="session")
def battle_run(tmp_path_factory):
    """A barely trained army. Copy it before changing it."""
    return marl.train(small_battle(), tmp_path_factory.mktemp("battle") / "run", progress=False)


@pytest.fixture(autouse=True)
def quick_processes(request, monkeypatch):
    """Helper processes are forks too, but in a test that is marked `spawns`."""
    if request.node.get_closest_marker("spawns"):
        monkeypatch.setattr(subprocess, "Popen", forks.Forked.__base__)


def pytest_collection_finish():
    with tempfile.TemporaryDirectory() as folder:  # so that no fork has to start numba
        marl.train(small_battle("replay.prioritized=true", steps=300), folder, progress=False)
    gc.freeze()  # both frameworks are loaded by now, and each full collection would visit them
    gc.set_threshold(20_000)
    forks.open_server()
    subprocess.Popen = forks.Forked
    # A test that used TensorFlow first would give it more threads than a fork, and other rounding.
    on_one_core("tensorflow")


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
