"""Sweeps on a local Ray, and on scripts that stand in for Slurm's commands."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
from itertools import count

import pytest
import submitit
from submitit.core.submission import process_job

import marl
from marl.config.loading import dump_config
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from tests.games.sweep_probe import witnessed
from tests.helpers import ROOT, assert_same_run, finish, start, toy

CONFIG = toy("Toy", steps=300)
FIRST_IDS = count(100, 100)  # submitit remembers the state of each id


class Slurm:
    """The queue behind fake_slurm.sh. Each time that a sweep waits for a job, `play` acts."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.play = folder, self.run
        (folder / "scripts").mkdir(parents=True)
        (folder / "states").touch()
        (folder / "first_id").write_text(str(next(FIRST_IDS)))
        self.limit_arrays(1001)
        for name in ("sbatch", "srun", "sacct", "scancel", "scontrol"):
            (folder / name).symlink_to(ROOT / "tests/sweeps/fake_slurm.sh")
        monkeypatch.setenv("FAKE_SLURM", str(folder))
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
        monkeypatch.setattr(submitit.SlurmJob, "wait", lambda job: self._wait(job))

    def limit_arrays(self, size):
        (self.folder / "max_array_size").write_text(str(size))

    def states(self):
        return dict(line.split("|") for line in (self.folder / "states").read_text().splitlines())

    def set_state(self, job, state):
        with (self.folder / "states").open("a") as file:
            print(f"{job.job_id}|{state}", file=file)

    def options(self, name):
        """By array, the value of one of sbatch's options."""
        scripts = sorted((self.folder / "scripts").iterdir())
        found = {file.name: re.search(f"--{name}=(.*)", file.read_text()) for file in scripts}
        return {array: match and match[1] for array, match in found.items()}

    def run(self, job):
        """In this process, as submitit would on a node."""
        array, _, index = job.job_id.partition("_")
        variables = {"SUBMITIT_EXECUTOR": "slurm", "SUBMITIT_FOLDER": "", "SLURM_JOB_ID": array}
        variables |= {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index} if index else {}
        numbers = (signal.SIGTERM, signal.SIGCONT, signal.SIGUSR2)
        handlers = {number: signal.getsignal(number) for number in numbers}
        self.set_state(job, "RUNNING")
        try:
            with submitit.helpers.environment_variables(**variables):
                process_job(job.paths.folder)
            self.set_state(job, "COMPLETED")
        except SystemExit:
            if self.states()[job.job_id] == "RUNNING":
                self.set_state(job, "CANCELLED")
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _wait(self, job):
        while not job.done(force_check=True):
            self.play(job)
            job.watcher.update()


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    return Slurm(tmp_path / "slurm", monkeypatch)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return marl.train(CONFIG, tmp_path_factory.mktemp("alone"), progress=False)


def on_slurm(config, folder, **options):
    return marl.sweep(config, {}, folder / "out", on="slurm", progress=False, **options)


def interrupt(job):
    raise KeyboardInterrupt


@pytest.mark.parametrize("fate", ["times_out", "opens_late"])
def test_at_its_time_limit_a_job_saves_and_is_requeued(slurm, tmp_path, alone, fate):
    def run_and_look(job):
        slurm.run(job)
        steps = RunFolder(tmp_path / "out/seed-1").checkpoints.newest_steps()
        seen.append((slurm.states()[job.job_id], steps))

    seen, slurm.play = [], run_and_look
    (run,) = on_slurm(witnessed(tmp_path, f"env.kwargs.fate={fate}", steps=300), tmp_path)
    assert [state for state, _ in seen] == ["REQUEUED", "COMPLETED"]
    assert seen[0][1] == (60 if fate == "times_out" else 6)
    assert_same_run(run, alone)


def test_a_runs_helpers_outlive_the_time_limits_signal(slurm, tmp_path, monkeypatch):
    def do(job):
        helper = "import os, signal; os.kill(os.getpid(), signal.SIGUSR2)"
        return f"status {subprocess.call([sys.executable, '-S', '-c', helper])}"

    monkeypatch.setattr("marl.sweeps.slurm_job.do", do)
    with pytest.raises(MarlError, match=r"status 0$"):
        on_slurm(CONFIG, tmp_path)


def test_a_cancelled_job_saves_and_is_not_requeued(slurm, tmp_path):
    with pytest.raises(MarlError, match="its job ended as CANCELLED"):
        on_slurm(witnessed(tmp_path, "env.kwargs.fate=is_cancelled"), tmp_path)
    assert RunFolder(tmp_path / "out/seed-1").checkpoints.newest_steps() == 60


@pytest.mark.parametrize(
    ("size", "runs", "jobs", "arrays", "waits_for"),
    [
        (1001, 1002, 9, ["0-500%5", "0-500%4"], [None, None]),
        (4, 12, 2, ["0-3%1"] * 3, [None, None, 0]),
        (4, 4, None, ["0-3%4"], [None]),
    ],
)
def test_several_arrays_share_the_limit_of_jobs(
    slurm, tmp_path, size, runs, jobs, arrays, waits_for
):
    slurm.limit_arrays(size)
    slurm.play = interrupt
    with pytest.raises(KeyboardInterrupt):
        on_slurm(CONFIG, tmp_path, seeds=runs, jobs=jobs)
    ids = list(slurm.options("array"))
    assert list(slurm.options("array").values()) == arrays
    assert list(slurm.options("dependency").values()) == [
        None if index is None else f"afterany:{ids[index]}" for index in waits_for
    ]
    files = (tmp_path / "out/.slurm").glob("*_submitted.pkl")
    seeds = [pickle.loads(file.read_bytes()).args[0].config["seed"] for file in files]
    assert sorted(seeds) == list(range(1, runs + 1))
    assert set(slurm.states().values()) == {"CANCELLED"}


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        ({"slurm_partition": "nowhere"}, "invalid partition specified: nowhere"),
        ({"slurm_partiton": "cpu"}, "Unknown argument 'partiton'"),
        ({"slurm_array_parallelism": 0}, "from 1 up"),
    ],
)
def test_wrong_resources_give_a_message(slurm, tmp_path, capfd, resources, cause):
    with pytest.raises(MarlError, match=cause):
        on_slurm(CONFIG, tmp_path, resources=resources)
    assert capfd.readouterr().err == ""


def test_jobs_that_outlive_their_sweep_are_not_submitted_again(slurm, tmp_path, alone):
    def cancel_the_second(job):
        slurm.set_state(job, "CANCELLED") if job.job_id.endswith("_1") else slurm.run(job)

    slurm.play = interrupt
    with pytest.raises(KeyboardInterrupt):
        on_slurm(CONFIG, tmp_path, seeds=2)
    states = slurm.folder / "states"  # as if the sweep had been killed, and so cancelled nothing
    states.write_text(states.read_text().replace("CANCELLED", "PENDING"))
    slurm.play = cancel_the_second
    with pytest.warns(UserWarning, match="waiting for 2 jobs of an earlier sweep"):
        runs = on_slurm(CONFIG, tmp_path, seeds=2)
    assert list(slurm.states().values()) == ["COMPLETED", "CANCELLED", "COMPLETED"]
    assert [RunFolder(run).checkpoints.newest_steps() for run in runs] == [300, 300]
    assert_same_run(runs[0], alone)


def test_without_slurm_submitit_runs_the_jobs_here(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    config = witnessed(tmp_path, "env.kwargs.fate=cannot_open")
    with pytest.warns(UserWarning, match="no Slurm"), pytest.raises(MarlError, match="is missing"):
        on_slurm(config, tmp_path)
    (seen,) = (json.loads(file.read_text()) for file in tmp_path.glob("*.json"))
    assert seen["MARL_JOBS_ON_MACHINE"] == "1"


def test_ray_gives_each_gpu_run_a_new_worker_and_the_trackers_variables(tmp_path, alone):
    (file := tmp_path / "config.yaml").write_text(dump_config(witnessed(tmp_path, steps=300)))
    script = f"""
import os, ray, marl

def start_as_a_cluster_would(**options):  # whose machines lack the sweep's variables
    later = {{name: os.environ.pop(name) for name in ("WANDB_PROJECT", "MLFLOW_EXPERIMENT_NAME")}}
    start(num_cpus=1, num_gpus=1, **options)
    os.environ.update(later)

start, ray.init = ray.init, start_as_a_cluster_would
resources = {{"num_gpus": 1, "runtime_env": {{"env_vars": {{"WANDB_PROJECT": "own"}}}}}}
grid = {{"env.kwargs.fate": ["cannot_open", "lives"]}}
marl.sweep({str(file)!r}, grid, {str(tmp_path / "out")!r}, on="ray", resources=resources)
"""
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ADDRESS": "local", "PATH": os.defpath}
    variables |= {"WANDB_PROJECT": "outer", "MLFLOW_EXPERIMENT_NAME": "roads"}
    assert "1 of 2 runs failed" in finish(start("-c", script, variables=variables), status=1)[1]
    assert_same_run(tmp_path / "out/fate-lives_seed-1", alone)
    workers = [json.loads(file.read_text()) for file in tmp_path.glob("*.json")]
    seen = [(own.get("WANDB_PROJECT"), own.get("MLFLOW_EXPERIMENT_NAME")) for own in workers]
    assert seen == [("own", "roads")] * 2


def test_jobs_inherit_nothing_of_the_allocation_that_submits_them(slurm, tmp_path, monkeypatch):
    def submit(executor, *given):
        seen.update(name for name in os.environ if name.startswith(("SLURM_", "SBATCH_")))
        return map_array(executor, *given)

    seen, map_array = set(), submitit.AutoExecutor.map_array
    monkeypatch.setattr(submitit.AutoExecutor, "map_array", submit)
    for name in ("SLURM_CPU_BIND", "SLURM_MEM_PER_NODE", "SLURM_CONF", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "1")
    on_slurm(CONFIG, tmp_path)
    assert seen == {"SLURM_CONF", "SBATCH_ACCOUNT"}
    assert "SLURM_CPU_BIND" in os.environ


def test_a_suspended_job_is_waited_for(slurm, tmp_path, alone):
    plays = iter([lambda job: slurm.set_state(job, "SUSPENDED"), lambda _: None, slurm.run])
    slurm.play = lambda job: next(plays)(job)
    assert_same_run(on_slurm(CONFIG, tmp_path)[0], alone)
