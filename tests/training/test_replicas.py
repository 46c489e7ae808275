"""Whole runs on two replicas. tests/parity checks their arithmetic."""

import os
import signal

import psutil
import pytest

import marl
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from marl.runs.metrics import read_metrics
from tests.auctions.test_auctions import quick
from tests.helpers import SMALL, cluster_variables, finish, small_battle, start, wait_for

# Agents die at random, so the two processes' games go their own ways.
RUN = ("replay.prioritized=true", "learner.batch_size=9")


def train_command(run, backend, *options):
    settings = (*SMALL, *RUN, f"backend={backend}", "--no-score", *options)
    return ("-m", "marl", "train", "tests/fixtures/rich.yaml", "--out", run, *settings)


def test_local_replicas_train_and_resume_alone_on_the_other_backend(tmp_path, backend_name):
    run = tmp_path / "run"
    out, err = finish(start(*train_command(run, backend_name, "replicas=2")))
    assert out.count("Saved in") == 1
    assert all(" steps/s " in line for line in err.splitlines()[1:])
    other = "torch" if backend_name == "tensorflow" else "tensorflow"
    marl.resume(run, backend=other, replicas=1, steps=2000, progress=False)
    assert [line["steps"] // 300 for line in read_metrics(run)] == [1, 2, 3, 4, 5, 6, 6]


def test_when_a_worker_dies_the_other_stops_and_the_run_resumes(tmp_path, backend_name):
    run, saved = tmp_path / "run", RunFolder(tmp_path / "run").checkpoints
    command = train_command(
        run, backend_name, "steps=1e9", "checkpoint_seconds=0.2", "worker_timeout=30"
    )
    first, second = (start(*command, variables=v) for v in cluster_variables(backend_name))
    wait_for(lambda: saved.paths() and read_metrics(run), first)
    second.kill()
    assert finish(second, -signal.SIGKILL) == ("", "")
    assert "another training process died" in finish(first, 2)[1]

    total = read_metrics(run)[-1]["steps"] + 1000
    command = ("-m", "marl", "resume", run, "--steps", total, "--no-score")
    for process in [start(*command, variables=v) for v in cluster_variables(backend_name)]:
        finish(process)
    steps = [line["steps"] for line in read_metrics(run)]
    assert steps == sorted(set(steps))
    assert steps[-1] >= total


def test_two_processes_share_an_auctions_episodes(train):
    variables = set()

    class Look(marl.Callback):
        def on_update_end(self, event):
            variables.update(os.environ)

    run = train(quick("replicas=2", "backend=torch", "auction.episodes=61"), callbacks=[Look()])
    assert [line["steps"] for line in read_metrics(run)] == [305, 610]
    assert variables == set(os.environ)


def test_sigterm_saves_and_leaves_no_local_worker(tmp_path):
    process = start(*train_command(tmp_path / "run", "torch", "replicas=2", "steps=1e9"))
    wait_for(lambda: read_metrics(tmp_path / "run"), process)
    (worker,) = psutil.Process(process.pid).children()
    process.terminate()
    assert finish(process, 128 + signal.SIGTERM)[1].count("and saved") == 1
    assert not worker.is_running()
    assert marl.load_policy(tmp_path / "run").get_weights()


TORCH = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (cluster_variables("tensorflow")[0], "needs --backend tensorflow"),
        ({"TF_CONFIG": "{"}, "TF_CONFIG"),
        ({"WORLD_SIZE": "2", "RANK": "0"}, "MASTER_ADDR is not set"),
        (TORCH | {"MASTER_PORT": ""}, "MASTER_PORT is not set"),
        (TORCH | {"MASTER_PORT": "70000"}, "MASTER_PORT must be a whole number below 65536"),
        (TORCH | {"WORLD_SIZE": "two"}, "WORLD_SIZE must be a whole number"),
        (TORCH | {"RANK": "2"}, "RANK must be a whole number below 2"),
        (TORCH | {"LOCAL_RANK": "-1"}, "LOCAL_RANK must be a whole number"),
    ],
    ids=["backend", "malformed", "address", "no port", "port", "size", "rank", "local rank"],
)
def test_a_launch_that_cannot_work_is_refused(monkeypatch, tmp_path, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(MarlError, match=message):
        marl.train(small_battle(worker_timeout=1), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("size", ["", "2"])
def test_empty_variables_count_as_unset(monkeypatch, train, size):
    for name, value in {"WORLD_SIZE": size, "RANK": "", "TF_CONFIG": " "}.items():
        monkeypatch.setenv(name, value)
    assert read_metrics(train(small_battle(steps=50)))[-1]["steps"] >= 50


def test_local_torch_replicas_listen_on_loopback_at_most(tmp_path):
    run = tmp_path / "run"
    first = start(*train_command(run, "torch", "replicas=2", "steps=1e9"))
    wait_for(lambda: read_metrics(run), first)
    family = [psutil.Process(first.pid), *psutil.Process(first.pid).children()]
    sockets = [own for process in family for own in process.net_connections()]
    first.send_signal(signal.SIGTERM)
    finish(first, 128 + signal.SIGTERM)
    assert {own.laddr.ip for own in sockets} == {"127.0.0.1"}
