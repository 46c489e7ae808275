"""Notices a launch under torchrun or TF_CONFIG, and starts local torch replicas."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from marl.errors import MarlError


class Launch(NamedTuple):
    backend: str
    is_first: bool


def detect_launch() -> Launch | None:
    """How this process was started, if it is one of several."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ:
        return Launch("torch", int(os.environ["RANK"]) == 0)
    try:
        setup = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if sum(map(len, setup.get("cluster", {}).values())) <= 1:
            return None
        role, index = setup["task"]["type"], int(setup["task"]["index"])
        if setup["cluster"].keys() - {"chief", "worker"} or index >= len(setup["cluster"][role]):
            raise ValueError("the task must be one of the listed chief and workers")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MarlError(f"TF_CONFIG does not describe a cluster and a task: {error!r}") from error
    return Launch("tensorflow", index == 0 and (role == "chief" or "chief" not in setup["cluster"]))


@contextmanager
def local_workers(run: Path, replicas: int) -> Iterator[None]:
    """Make this process the first of `replicas`, with the variables that torchrun would set."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(replicas)}
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"

    def variables(rank: int) -> dict[str, str]:
        return shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}

    before = dict(os.environ)
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "marl", "resume", str(run)],
            env=before | variables(rank) | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C reaches this process, which stops them in step
        )
        for rank in range(1, replicas)
    ]
    os.environ.update(variables(0))
    try:
        yield
    finally:
        for name in variables(0):
            del os.environ[name]
        os.environ.update(before)
        for worker in workers:  # they hold nothing that is not saved
            worker.kill()
            worker.wait()
