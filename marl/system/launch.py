"""Detects distributed training under torchrun or TF_CONFIG, and starts local torch processes."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from marl.errors import MarlError
from marl.process import Setting, applied, child_environment
from marl.system.secrets import seen_variables

STORE_FILE = "MARL_STORE_FILE"  # where the torch replicas of one machine meet


class Launch(NamedTuple):
    """Describes the distributed training job, of several processes, that this process belongs to.

    `backend` is "torch" or "tensorflow". `is_first` is whether this process is rank 0, or the
    chief.
    """

    backend: str
    is_first: bool


def detect_launch() -> Launch | None:
    """Read from environment variables which distributed training job this process belongs to.

    It recognises torchrun's variables and TF_CONFIG, and returns None if the process runs alone.
    """
    return _torch_launch() or _tensorflow_launch()


def is_first_process() -> bool:
    launch = detect_launch()
    return launch is None or launch.is_first


def _torch_launch() -> Launch | None:
    size = _whole_number("WORLD_SIZE") or 1
    if size == 1 or (rank := _whole_number("RANK", below=size)) is None:
        return None
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        if not (_text(name) or _text(STORE_FILE)):
            raise MarlError(
                f"WORLD_SIZE and RANK describe a cluster, but {name} is not set: "
                "set it, or unset WORLD_SIZE to train alone"
            )
    _whole_number("MASTER_PORT", below=2**16)
    _whole_number("LOCAL_RANK", below=size)
    return Launch("torch", rank == 0)


def _tensorflow_launch() -> Launch | None:
    try:
        setup = json.loads(_text("TF_CONFIG") or "{}")
        if sum(map(len, setup.get("cluster", {}).values())) <= 1:
            return None
        role, index = setup["task"]["type"], int(setup["task"]["index"])
        if setup["cluster"].keys() - {"chief", "worker"} or index >= len(setup["cluster"][role]):
            raise ValueError("the task must be one of the listed chief and workers")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MarlError(f"TF_CONFIG does not describe a cluster and a task: {error!r}") from error
    return Launch("tensorflow", index == 0 and (role == "chief" or "chief" not in setup["cluster"]))


def _text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _whole_number(variable: str, below: int | None = None) -> int | None:
    """Read an environment variable as a whole number, or return None if it is unset or empty.

    Raises a MarlError if it holds other text, or a number that is not less than `below`.
    """
    if not (text := _text(variable)):
        return None
    if not text.isdecimal() or (below is not None and int(text) >= below):
        limit = "" if below is None else f" below {below}"
        raise MarlError(f"{variable} must be a whole number{limit}, and is '{text}'")
    return int(text)


@contextmanager
def local_workers(run: Sequence[str], replicas: int) -> Iterator[Callable[[], None]]:
    """Start a torch job of `replicas` processes on this machine, with this one as rank 0.

    The others run `marl resume` with the command-line arguments in `run`, and are killed when the
    block ends. Each process gets environment variables like those that torchrun sets. Call the
    yielded function after joining the process group, to restore this process's variables.
    """
    folder, loopback = tempfile.TemporaryDirectory(), "lo" if sys.platform == "linux" else "lo0"
    shared = {STORE_FILE: os.path.join(folder.name, "store"), "WORLD_SIZE": str(replicas)}
    if os.name == "posix":
        shared |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback)

    def variables(rank: int) -> dict[str, str]:
        return shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}

    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "marl", "resume", *run],
            env=child_environment(variables(rank) | seen_variables()),
            start_new_session=True,  # Ctrl-C reaches this process, which stops them in step
        )
        for rank in range(1, replicas)
    ]
    try:
        with ExitStack() as joining:
            first = (Setting.variable(name, value) for name, value in variables(0).items())
            joining.enter_context(applied(*first))
            yield joining.close
    finally:
        for worker in workers:  # they hold no unsaved state
            worker.kill()
            worker.wait()
        folder.cleanup()
