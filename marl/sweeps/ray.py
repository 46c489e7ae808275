"""Runs a sweep's jobs as Ray tasks."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from marl.errors import MarlError
from marl.sweeps.job import Ends, Job, do
from marl.system.imports import import_extra
from marl.system.secrets import is_secret

TRACKER_PREFIXES = ("WANDB_", "MLFLOW_")


def on_ray(jobs: Sequence[Job], at_once: int | None, resources: dict[str, Any]) -> Ends:
    """Train `jobs` on the Ray cluster that RAY_ADDRESS names, or else on a new local one.

    At most `at_once` run at a time, if that is given. `resources` has each task's Ray options, such
    as `num_gpus`. As each ends, it yields the job and why it failed, or "" on success.
    """
    ray = import_extra("ray", "ray")
    waiting, running = list(reversed(jobs)), dict[Any, Job]()
    with ExitStack() as stack:
        try:
            inherited = ray.get_runtime_context().runtime_env if ray.is_initialized() else {}
            # Given to `.options`, num_gpus would let Ray reuse a worker, which keeps its first GPU.
            task = ray.remote(**_options(resources, inherited))(do)
            if not ray.is_initialized():
                ray.init(include_dashboard=False)
                stack.callback(ray.shutdown)
        except (ValueError, TypeError, AssertionError, ConnectionError) as error:
            raise MarlError(f"Ray refused the sweep: {error}") from error
        try:
            while waiting or running:
                while waiting and len(running) < (at_once or len(jobs)):
                    job = waiting.pop()
                    running[task.remote(job)] = job
                (ended,), _ = ray.wait(list(running))
                try:
                    failure = ray.get(ended)
                except ray.exceptions.RayError as error:
                    failure = str(error)
                yield running.pop(ended), failure
        finally:
            for unfinished in running:  # the caller's own cluster would carry on with them
                ray.cancel(unfinished)


def _options(resources: dict[str, Any], inherited: dict[str, Any]) -> dict[str, Any]:
    """Return the options for `ray.remote` with which to train each run of a sweep.

    They are the user's `resources`, plus this process's W&B and MLflow environment variables in the
    `runtime_env`. A variable is not overwritten if the user already set it in `resources`, or in
    `inherited`, which is the current Ray session's `runtime_env`. Secrets are left out, since Ray
    stores a `runtime_env` and shows it in its dashboard and logs.
    """
    runtime_env = dict(resources.get("runtime_env") or {})
    # WANDB_SERVICE is the address of a helper of this very process.
    left_out = {"WANDB_SERVICE", *inherited.get("env_vars", ())}
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(TRACKER_PREFIXES) and name not in left_out and not is_secret(name, value)
    }
    if variables:
        runtime_env["env_vars"] = variables | (runtime_env.get("env_vars") or {})
    return {"num_cpus": 1} | resources | {"runtime_env": runtime_env or None}
