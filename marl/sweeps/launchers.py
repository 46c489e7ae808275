"""Where a sweep's jobs are done. A launcher yields each job as it ends, with any failure."""

import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event
from typing import Any

from marl.errors import MarlError
from marl.imports import import_extra
from marl.machine import usable_cores
from marl.sweeps.job import Job, do
from marl.workers.process import Worker

Ends = Generator[tuple[Job, str], None, None]
IDLE_SECONDS = 3600.0  # a run may well wait for a slow game, or a busy disk
SLURM = {"cpus_per_task": 1, "timeout_min": 24 * 60}


def on_this_machine(jobs: Sequence[Job], at_once: int | None, resources: dict[str, Any]) -> Ends:
    """A process takes one run after another, since loading a framework takes seconds."""
    if resources:
        raise MarlError("resources go with a cluster: add --on ray or --on slurm")
    idle, started, stopping = list[Worker](), list[Worker](), Event()

    def send(job: Job) -> str:
        try:
            worker = idle.pop()
        except IndexError:
            worker = Worker("marl.sweeps.job", lambda _: "trained it", (Job,), {}, IDLE_SECONDS)
            started.append(stack.enter_context(closing(worker)))
        if stopping.is_set():
            return "stopped"
        try:
            worker.send(job)
            failure: str = worker.receive()
        except MarlError as error:
            return str(error)
        idle.append(worker)
        return failure

    with ExitStack() as stack, ThreadPoolExecutor(at_once or usable_cores()) as threads:
        futures = {threads.submit(send, job): job for job in jobs}
        try:
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:  # after Ctrl-C, the runs under way save and stop
            stopping.set()
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in started:
                worker.interrupt()


def on_ray(jobs: Sequence[Job], at_once: int | None, resources: dict[str, Any]) -> Ends:
    """On the cluster that RAY_ADDRESS names, or else on a new one here."""
    ray = import_extra("ray", "ray")
    waiting, running = list(reversed(jobs)), dict[Any, Job]()
    with ExitStack() as stack:
        try:
            task = ray.remote(do).options(**{"num_cpus": 1} | resources)
            if not ray.is_initialized():
                ray.init(include_dashboard=False)
                stack.callback(ray.shutdown)
        except (ValueError, TypeError, ConnectionError) as error:
            raise MarlError(f"Ray refused the sweep: {error}") from error
        while waiting or running:
            while waiting and len(running) < (at_once or len(jobs)):
                running[task.remote(waiting[-1])] = waiting[-1]
                waiting.pop()
            (ended,), _ = ray.wait(list(running))
            try:
                yield running[ended], ray.get(ended)
            except ray.exceptions.RayError as error:
                yield running[ended], str(error)
            del running[ended]


def on_slurm(jobs: Sequence[Job], at_once: int | None, resources: dict[str, Any]) -> Ends:
    """As a job array. Without Slurm, submitit runs them here."""
    submitit = import_extra("submitit", "slurm")
    executor = submitit.AutoExecutor(Path(jobs[0].path).parent / ".slurm")
    limit = {"slurm_array_parallelism": at_once} if at_once else {}
    try:
        executor.update_parameters(**SLURM | limit | resources)
    except (NameError, ValueError, AssertionError) as error:
        raise MarlError(f"submitit refused the resources: {error}") from error
    size = len(jobs)
    if executor.cluster != "slurm":
        warnings.warn("this machine has no Slurm, so submitit runs the jobs here", stacklevel=1)
        size = at_once or usable_cores()  # it would start them all at once
    for batch in (jobs[start : start + size] for start in range(0, len(jobs), size)):
        for job, submitted in zip(batch, executor.map_array(do, batch), strict=True):
            failure = submitted.exception()
            yield job, str(failure) if failure else submitted.result()


LAUNCHERS = {"local": on_this_machine, "ray": on_ray, "slurm": on_slurm}
