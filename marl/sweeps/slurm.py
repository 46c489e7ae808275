"""Runs a sweep's jobs as Slurm job arrays, through submitit."""

import io
import json
import math
import os
import re
import signal
import subprocess
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

from marl.errors import MarlError
from marl.process import Setting, applied
from marl.runs.files import replace_text, writing
from marl.runs.folder import RunFolder
from marl.sweeps.job import Ends, Job
from marl.sweeps.slurm_job import Requeued
from marl.system.imports import import_extra
from marl.system.machine import usable_cores
from marl.system.memory import JOBS_ON_MACHINE
from marl.system.signals import deferred_signals, held_back

RESOURCES = {"cpus_per_task": 1, "timeout_min": 24 * 60}
ARRAY_SIZE, AT_ONCE = 1001, 256  # the defaults of Slurm and of submitit
MAX_REQUEUES = 100
# Slurm's states of a job that will run on, which submitit takes for ended.
PAUSED = {"SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING", "STAGE_OUT"}
PAUSED |= {"REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"}
Queued = dict[str, Any]  # submitit's jobs, by the name of the run's folder


def on_slurm(jobs: Sequence[Job], at_once: int | None, resources: dict[str, Any]) -> Ends:
    """Train `jobs` as Slurm job arrays through submitit, or locally if the machine has no Slurm.

    At most `at_once` run at a time. `resources` has submitit's parameters, such as `timeout_min`.
    It yields each job, once it has ended, and why it failed, or "" on success.
    """
    submitit = import_extra("submitit", "slurm")
    with writing(folder := Path(jobs[0].path).parent / ".slurm"):
        executor = submitit.AutoExecutor(folder, slurm_max_num_timeout=MAX_REQUEUES)
    try:
        executor.update_parameters(**RESOURCES | resources)
    except (NameError, ValueError, TypeError, AssertionError) as error:
        raise MarlError(f"submitit refused the resources: {error}") from error
    if executor.cluster != "slurm":
        warnings.warn("this machine has no Slurm, so submitit runs the jobs here", stacklevel=1)
        yield from _without_slurm(executor, jobs, min(at_once or usable_cores(), len(jobs)))
        return
    limit = executor.parameters.get("array_parallelism", at_once or AT_ONCE)
    if not isinstance(limit, Integral) or limit < 1:
        raise MarlError(f"slurm_array_parallelism must be a whole number from 1 up, not {limit!r}")
    queued = _left_in_queue(folder, {_name(job) for job in jobs})
    try:
        if queued:
            warnings.warn(f"waiting for {len(queued)} jobs of an earlier sweep", stacklevel=1)
        due = []
        for job in jobs:
            if _name(job) in queued and not _failure(queued[_name(job)]) and _is_finished(job):
                yield job, ""
            else:
                due.append(job)
        _submit_arrays(executor, due, int(limit), queued)
        yield from ((job, _failure(queued[_name(job)])) for job in due)
    except BaseException:
        if ids := [
            slurm_job.job_id
            for slurm_job in queued.values()
            if not slurm_job.paths.result_pickle.exists()
        ]:
            _slurm("scancel", *ids)  # whose SIGTERM lets the runs under way save
        raise


def _submit_arrays(executor: Any, jobs: Sequence[Job], limit: int, queued: Queued) -> None:
    """Submit a sweep's jobs to Slurm as job arrays, so that at most `limit` run at a time.

    `executor` is submitit's. Each job's handle is added to the dict `queued`, under the name of its
    run's folder. Slurm caps an array's size, so several arrays may be needed. If the arrays
    outnumber `limit`, later ones wait for earlier ones to end.
    """
    found = re.search(r"MaxArraySize\s*=\s*([1-9]\d*)", _slurm("scontrol", "show", "config"))
    count = math.ceil(len(jobs) / (int(found[1]) if found else ARRAY_SIZE))
    lanes, array_ids = min(count, limit), list[str]()
    for index in range(count):
        array = jobs[index * len(jobs) // count : (index + 1) * len(jobs) // count]
        executor.update_parameters(slurm_array_parallelism=len(range(index % lanes, limit, lanes)))
        if index >= lanes:
            executor.update_parameters(slurm_dependency=f"afterany:{array_ids[-lanes]}")
        with _submitting():
            submitted = map(_watched, executor.map_array(Requeued(), array))
            queued |= zip(map(_name, array), submitted, strict=True)
            ids = {name: queued[name].job_id for name in map(_name, array)}
            array_ids.append(ids[_name(array[0])].partition("_")[0])
            replace_text(executor.folder / f"{array_ids[-1]}_runs.json", json.dumps(ids))


def _left_in_queue(folder: Path, names: set[str]) -> Queued:
    """The Slurm jobs that an earlier sweep left queued or running, by run folder name.

    Only runs in `names` count. `folder` is where the sweep recorded its job ids. Jobs outlive a
    sweep when, for example, its terminal is closed.
    """
    from submitit import SlurmJob

    noted = [
        (name, _watched(SlurmJob[str](folder, job_id)))
        for file in folder.glob("*_runs.json")
        for name, job_id in json.loads(file.read_bytes()).items()
        if name in names
    ]
    # Slurm forgets old jobs, and submitit would wait for ever for an unknown one.
    return {name: job for name, job in noted if not job.done() and job.state != "UNKNOWN"}


def _watched(job: Any) -> Any:
    """Make submitit treat `job` as unfinished while Slurm has it paused, and return `job`."""
    job.watcher = _patient_watcher()
    job.watcher.register_job(job.job_id)
    return job


@cache
def _patient_watcher() -> Any:
    from submitit.slurm.slurm import SlurmInfoWatcher

    class PatientWatcher(SlurmInfoWatcher):
        def is_done(self, job_id: str, mode: str = "standard") -> bool:
            return super().is_done(job_id, mode) and self.get_state(job_id, "cache") not in PAUSED

    return PatientWatcher(delay_s=600)


def _without_slurm(executor: Any, jobs: Sequence[Job], size: int) -> Ends:
    """Train `jobs` on this machine through submitit's `executor`, in batches of `size`.

    submitit would otherwise start them all at once. It yields each job and why it failed, or "".
    """
    for batch in (jobs[start : start + size] for start in range(0, len(jobs), size)):
        started, share = [], Setting.variable(JOBS_ON_MACHINE, str(len(batch)))
        try:
            # Ctrl-C must reach only this process, and not the jobs.
            with _submitting(), applied(share), held_back([signal.SIGINT]):
                started = executor.map_array(Requeued(), batch)
            yield from zip(batch, map(_failure, started), strict=True)
        finally:
            while running := [job for job in started if not job.done()]:
                for job in running:
                    os.kill(int(job.job_id), signal.SIGTERM)  # its id is that of its process
                time.sleep(0.05)


@contextmanager
def _submitting() -> Iterator[None]:
    """A context for submitting Slurm jobs, which defers Ctrl-C until their ids are known.

    That way they can still be cancelled. If this process is itself in a Slurm job, the new jobs do
    not inherit that job's environment variables, such as SLURM_CPU_BIND.
    """
    from submitit.helpers import clean_env

    names = (name for name in os.environ if name == "SLURM_CONF" or name.startswith("SBATCH_"))
    user_variables = [Setting.variable(name, os.environ[name]) for name in names]
    with deferred_signals() as signals, clean_env(), applied(*user_variables):
        try:
            with redirect_stderr(io.StringIO()):  # submitit prints what it then raises
                yield
        except (RuntimeError, OSError) as error:
            if not signals:
                raise MarlError(f"Slurm refused the sweep: {error}") from error
    if signals:
        raise KeyboardInterrupt


def _failure(queued: Any) -> str:
    """Wait for the submitit job `queued`, and return why it failed, or "" on success."""
    queued.wait()
    # For a result that cannot come, submitit would wait a further 15 seconds.
    if not queued.paths.result_pickle.exists() and queued.state != "COMPLETED":
        return f"its job ended as {queued.state}, with no result; see {queued.paths.stderr}"
    error = queued.exception()
    return str(error) if error else queued.result()


def _slurm(*command: str) -> str:
    """Run a Slurm command and return its output, or "" if the command is not installed."""
    with suppress(OSError):
        return subprocess.run(command, capture_output=True, text=True).stdout
    return ""


def _is_finished(job: Job) -> bool:
    return job.is_begun() and RunFolder(job.path).checkpoints.newest_steps() >= job.config["steps"]


def _name(job: Job) -> str:
    return Path(job.path).name
