"""Containers, batch jobs and network file systems, each simulated."""

import errno
import fcntl
import os
import runpy
import shutil
import stat
from pathlib import Path

import numpy as np
import psutil
import pytest
from numba.core import caching
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import marl
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from marl.runs.metrics import EVENTS, read_metrics
from tests.helpers import ROOT, small_battle, toy


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def nowhere_to_cache(monkeypatch):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", failing(errno.EROFS))


def test_compiled_loops_run_with_nowhere_to_cache_them(nowhere_to_cache):
    tree = runpy.run_path(ROOT / "marl/buffers/sum_tree.py")["SumTree"](4)
    tree.set(np.array([0, 2]), np.array([1.0, 2.0]))
    assert tree.total == 3


def test_every_module_with_compiled_loops_loads_with_nowhere_to_cache_them(nowhere_to_cache):
    modules = [path for path in (ROOT / "marl").rglob("*.py") if "jit" in path.read_text()]
    assert len(modules) > 1
    for path in modules:
        runpy.run_path(path)


@pytest.fixture
def cgroups(monkeypatch, tmp_path):
    """Puts the process in those groups, on a machine of 8 cores."""

    def enter(memberships, mounts, files):
        files = files | {"cgroup": memberships, "mountinfo": mounts.format(tmp_path)}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr("marl.system.machine._SELF", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
        return marl.system.machine.available_memory(), marl.system.machine.usable_cores()

    return enter


V2 = "30 24 0:26 / {0}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = """31 24 0:27 /docker/a {0}/memory rw - cgroup cgroup rw,memory
32 24 0:28 /docker/a {0}/cpu rw - cgroup cgroup rw,cpu,cpuacct"""


def test_the_least_limit_above_a_nested_cgroup_counts(cgroups, train):
    files = {
        "v2/slurm/memory.max": 900_000_000,
        "v2/slurm/job/memory.max": 100_000_000,
        "v2/slurm/job/step/memory.max": "max",
        "v2/slurm/other/memory.max": 1,
        "v2/slurm/cpu.max": "350000 100000",
        "v2/slurm/job/step/cpu.max": "max 100000",
    }
    assert cgroups("0::/slurm/job/step", V2, files) == (100_000_000, 3)
    with pytest.raises(MarlError, match=r"the machine has 0\.1 GB"):
        train(small_battle("replay.capacity=1e6", "steps=1e6"))


def test_version_1_limits_count_inside_a_container(cgroups):
    files = {
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/job/memory.limit_in_bytes": 2000,
        "cpu/cpu.cfs_quota_us": 50_000,
        "cpu/cpu.cfs_period_us": 100_000,
        "cpu/job/cpu.cfs_quota_us": -1,
        "cpu/job/cpu.cfs_period_us": 100_000,
    }
    assert cgroups("4:memory:/docker/a/job\n2:cpu,cpuacct:/docker/a/job", V1, files) == (2000, 1)


def test_without_limits_the_whole_machine_counts(cgroups):
    assert cgroups("0::/", V2, {}) == (psutil.virtual_memory().total, 8)


@pytest.mark.parametrize("refused", ["fsync", "chmod"])
def test_checkpoints_are_written_on_a_network_file_system(monkeypatch, train, refused):
    def fsync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            failing(errno.EINVAL)()

    fakes = {"fsync": fsync_files_only, "chmod": failing(errno.EPERM)}
    monkeypatch.setattr(os, refused, fakes[refused])
    assert marl.load_policy(train(toy("Toy", steps=50))).get_weights()


def test_a_disk_that_fails_to_flush_is_reported(monkeypatch, train):
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(MarlError, match=r"cannot write .*Input/output error"):
        train(toy("Toy", steps=50))


def test_an_old_checkpoint_that_is_in_use_goes_at_a_later_save(monkeypatch, tmp_path):
    checkpoints = RunFolder(tmp_path).checkpoints
    with monkeypatch.context() as in_use:
        in_use.setattr(os, "unlink", failing(errno.EBUSY))
        for steps in (1, 2, 3):
            checkpoints.save(steps, {"result": {"steps": steps}}, keep=1)
    assert checkpoints.load("result") == {"result": {"steps": 3}}
    checkpoints.save(4, {"result": {}}, keep=1)
    assert os.listdir(tmp_path / "checkpoints") == ["step-000000000004"]


@pytest.mark.filterwarnings("ignore:.*flock")
def test_without_flock_the_message_names_the_lock_that_a_kill_left(monkeypatch, train):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    run = train(toy("Toy", steps=50))
    (run / ".lock").write_text("")
    with pytest.raises(MarlError, match=f"delete {run / '.lock'}"):
        marl.resume(run, steps=100, progress=False)
    (run / ".lock").unlink()
    assert read_metrics(marl.resume(run, steps=100, progress=False))[-1]["steps"] >= 100


def test_a_refusal_is_reported_where_a_held_lock_cannot_be_deleted(monkeypatch, tmp_path):
    unlink = Path.unlink

    def unlink_as_on_windows(path, **options):
        if str(path) in {file.path for file in psutil.Process().open_files()}:
            failing(errno.EACCES)()
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", unlink_as_on_windows)
    with pytest.raises(MarlError, match="cannot import"):
        marl.train(toy("Missing"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def event_times(run):
    return {e.step: e.wall_time for e in EventAccumulator(str(run)).Reload().Scalars("seconds")}


def test_events_keep_their_times_when_a_run_is_resumed(train):
    run = train(toy("Toy", steps=100, log_steps=40))
    before = event_times(run)
    shutil.copytree(run / "checkpoints", run.parent / "earlier")
    marl.resume(run, steps=200, progress=False)
    shutil.rmtree(run / "checkpoints")  # as if it was killed before it saved again
    shutil.copytree(run.parent / "earlier", run / "checkpoints")
    marl.resume(run, steps=150, progress=False)
    after = event_times(run)
    assert {step: after[step] for step in before} == before
    assert list(after) == [line["steps"] for line in read_metrics(run)]


@pytest.mark.parametrize("size", [0, 30, -3])
def test_events_that_a_crash_cut_off_are_written_again(train, size):
    run = train(toy("Toy", steps=100, log_steps=40))
    before = event_times(run)
    (run / EVENTS).write_bytes((run / EVENTS).read_bytes()[:size])
    os.utime(run / "metrics.jsonl", (1e9, 1e9))
    after = event_times(marl.resume(run, steps=150, progress=False))
    assert list(after) == [line["steps"] for line in read_metrics(run)]
    assert after[max(before)] == pytest.approx(1e9, abs=1e-3)
