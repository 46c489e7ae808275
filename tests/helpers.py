import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import marl
from marl.analysis.grouping import group
from marl.analysis.runs import open_runs
from marl.config.schema import MeanActionConfig
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.pettingzoo.checks import read_observations
from marl.envs.spec.teams import TeamSpec
from marl.errors import Stopped
from marl.mean_fields import Crowd
from marl.runs.metrics import read_metrics
from marl.runs.policies import SavedPolicies
from marl.system.worker import _OPEN

ROOT = Path(__file__).parents[1]
SMALL = (
    "backend=torch",
    "overlap=false",
    "steps=1500",
    "log_steps=300",
    "env.games=2",
    "env.workers=0",
    "replay.capacity=1000",
    "network.view_layers=[16]",
    "network.head_layers=[16]",
    "learner.warmup_steps=100",
    "learner.batch_size=32",
    "learner.steps_per_update=64",
    "learner.sync_period=5",
)
RAW_UNITS = ("options.normalise_observations=false", "options.normalise_returns=false")
SMALL_BATTLE = (
    *SMALL,
    "self_play.pool_size=0",
    "env.kwargs.map_size=16",
    "env.kwargs.max_cycles=20",
)
SMALL_PPO = (
    "backend=torch",
    "algorithm=mfppo",
    "steps=900",
    "log_steps=300",
    "env.games=2",
    "env.workers=0",
    "network.view_layers=[16]",
    "network.head_layers=[16]",
    "learner.batch_size=64",
    "options.epochs=2",
)


def small_battle(*overrides, **settings):
    return marl.load_config("battle", *SMALL_BATTLE, *overrides, **settings)


def toy(name, *overrides, **settings):
    """A small config for a game in `tests.games`."""
    return marl.load_config(None, *SMALL, f"env.id=tests.games:{name}", *overrides, **settings)


def ppo(name, *overrides, **settings):
    """The same for PPO. A game from another module goes by its whole name."""
    game = name if ":" in name else f"tests.games:{name}"
    return marl.load_config(None, *SMALL_PPO, f"env.id={game}", *overrides, **settings)


def weights_of(run):
    """Named as `load_policy` names them, and read without the run's own code."""
    return {
        "/".join([team, *[str(index)] * (len(policy.weights) > 1), name]): array
        for team, policy in SavedPolicies.load(run).policies.items()
        for index, weights in enumerate(policy.weights)
        for name, array in weights.items()
    }


def assert_same_weights(first, second, tolerance=0.0):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=0, atol=tolerance, err_msg=name)


def start(*arguments, variables=None, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    """A Python process with the checkout on its path."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (variables or {}),
        stdout=stdout,
        stderr=stderr,
        text=True,
    )


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def helpers_of(module):
    """The living helper processes of this one that run that module."""
    own = (worker._process for worker in _OPEN if module in worker._process.args)
    return [psutil.Process(each.pid) for each in own if each.poll() is None]


def has_ended(process, within=5):
    """Whether it is gone, or dead and not yet reaped, within that many seconds."""
    deadline = time.monotonic() + within
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
                return False
            time.sleep(0.01)
    return True


@contextmanager
def limited(kind, soft):
    """A lower `ulimit` for this process and the interpreters that it starts."""
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def cluster_variables(backend):
    """The environment variables of two processes on loopback."""
    ports = free_ports(2)
    if backend == "torch":
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(ports[0]), "WORLD_SIZE": "2"}
        return [shared | {"RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo"} for rank in range(2)]
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    tasks = ({"type": "worker", "index": rank} for rank in range(2))
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Signal(marl.Callback):
    def __init__(self, number, after_updates):
        self.number, self.after_updates = number, after_updates

    def on_update_end(self, event):
        if event.updates == self.after_updates:
            self.after_updates = None
            signal.raise_signal(self.number)


def stopped(config, run, number=signal.SIGTERM, **options):
    with pytest.raises(Stopped, match="marl resume"):
        marl.train(config, run, callbacks=[Signal(number, 3)], progress=False, **options)
    return run


def assert_same_run(first, second):
    assert_same_weights(weights_of(first), weights_of(second))
    logs = [[line | {"seconds": 0} for line in read_metrics(run)] for run in (first, second)]
    assert logs[0] == logs[1]


def group_by_settings(runs):
    return {own.name.label: [run.path for run in own.runs] for own in group(open_runs(runs))}


def game_from(factory, saved=()):
    return GameFactory(marl.Config().env, {}, factory, saved).open(1)._games[0]


def mean_actions(view, **settings):
    return Crowd(view, MeanActionConfig(**settings), {}, np.random.default_rng(0)).mean()


def read_one(spec, observation):
    team = TeamSpec(name="agent", agents=("agent",), observation=spec, actions=2)
    return read_observations(team, ["agent"], [observation])


def small_omd(game, *overrides, **settings):
    """A brief run of `omd`."""
    sizes = "env.kwargs.agents=20", "options.rollout_steps=200", "options.epochs=1"
    own = "algorithm=omd", f"env.id={game}", *sizes
    return marl.load_config(None, *SMALL_PPO, *own, *overrides, **settings)


def prefer_workers(monkeypatch, count, within=float("inf")):
    """`auto` then tries that many, and keeps them if they take `within` that share of the time."""
    monkeypatch.setattr("marl.envs.workers.trial.count_workers", lambda *_: count)
    monkeypatch.setattr("marl.envs.workers.trial.WORTH_SHARE", within)


def step_all(simulator, actions):
    """One step of every game of a `Simulator`."""
    simulator.step_async(actions, None)
    return simulator.step_wait()
