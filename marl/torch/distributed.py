"""Chooses the device, and runs data-parallel training on torch.distributed.

Each replica (a copy of the networks that trains on its own data) is a separate process.
"""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.backends import cudnn

from marl.core.interfaces import Placement
from marl.errors import MarlError, WorkerLostError
from marl.process import Setting, applied, owns_process
from marl.system.launch import STORE_FILE


class Cluster:
    """This process's device, and its link to the other processes that train with it, if any."""

    def __init__(self, placement: Placement) -> None:
        if placement.threads is not None and owns_process():
            torch.set_num_threads(placement.threads)
        self.device = _choose_device(placement)
        self.rank, self.size, self.is_on_cpu = 0, 1, self.device.type == "cpu"
        self.fixes_shapes = placement.captures and not (self.is_on_cpu or placement.distributed)
        self._timeout = placement.timeout
        self._settings = _settings(self.device, placement.threads)
        if placement.distributed:
            try:
                with self.on_device():
                    dist.init_process_group(
                        "nccl" if self.device.type == "cuda" else "gloo",
                        timeout=timedelta(seconds=placement.timeout),
                        **_rendezvous(),
                    )
            except RuntimeError as error:
                raise WorkerLostError(self._timeout, error) from error
            self.rank, self.size = dist.get_rank(), dist.get_world_size()

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """A context that applies this run's device and torch settings, then restores the old.

        The settings include the thread count, float32 precision and deterministic convolutions. All
        of the backend's computation runs inside this context.
        """
        is_inferring = torch.is_inference_mode_enabled()
        with (
            applied(*self._settings),
            torch.inference_mode(False) if is_inferring else nullcontext(),
        ):
            yield

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """A context that seeds torch's global generators, and afterwards restores their state."""
        on_gpu = [] if self.is_on_cpu else [torch.cuda.default_generators[self.device.index]]
        states = {source: source.get_state() for source in (torch.default_generator, *on_gpu)}
        try:
            for generator in states:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in states.items():
                generator.set_state(state)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all processes in place, and return it."""
        if self.size > 1:
            try:
                dist.all_reduce(tensor)
            except RuntimeError as error:
                raise WorkerLostError(self._timeout, error) from error
        return tensor

    def sum(self, values: np.ndarray) -> np.ndarray:
        if self.size == 1:
            return values
        with self.on_device():
            return self.all_reduce(torch.tensor(values, device=self.device)).cpu().numpy()

    def close(self) -> None:
        if self.size > 1:
            with self.on_device():
                dist.destroy_process_group()


def worker_variables() -> dict[str, str]:
    """The environment variables that make a worker process compute exactly as this one does.

    torch needs none, since `Cluster.on_device` sets the number of threads while the worker runs.
    """
    return {}


def _rendezvous() -> dict[str, Any]:
    """The keyword arguments with which `init_process_group` finds the other training processes.

    Processes that marl starts on one machine find each other through a shared file, since torch's
    TCP store would listen on all network interfaces. Otherwise the dict is empty, and torch reads
    its usual environment variables.
    """
    if not (path := os.environ.get(STORE_FILE)):
        return {}
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return {"store": dist.FileStore(path, size), "rank": rank, "world_size": size}  # type: ignore[attr-defined]


def _choose_device(placement: Placement) -> torch.device:
    if placement.device == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count()
    index = int(os.environ.get("LOCAL_RANK") or 0) if placement.distributed else 0
    if gpus and (fault := _gpu_fault(min(index, gpus - 1))):
        if placement.device != "auto":
            raise MarlError(f"torch cannot use the GPU ({fault}); try device=cpu")
        warnings.warn(f"using the CPU, since torch cannot use the GPU ({fault})", stacklevel=1)
        gpus = 0
    if placement.device == "auto" and not gpus:
        return torch.device("cpu")
    if (needed := max(placement.replicas, index + 1)) > gpus:
        raise MarlError(f"this needs {needed} GPU(s) and torch sees {gpus}; try device=cpu")
    return torch.device("cuda", index)


def _gpu_fault(index: int) -> str | None:
    """Try a small computation on GPU `index`. Returns the error's first line, or None if it works.

    The trial is needed since torch lists a GPU even if its driver is too old, or if the installed
    torch was not compiled for it.
    """
    try:
        torch.ones(1, device=torch.device("cuda", index)).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0] or type(error).__name__
    return None


def _settings(device: torch.device, threads: int | None) -> list[Setting]:
    # Adam's moments for rarely seen inputs decay into denormals, on which CPUs are slow.
    settings = [Setting(_flushes_denormals, torch.set_flush_denormal, True)]
    autocast = torch.is_autocast_enabled, torch.set_autocast_enabled
    settings += [
        Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
        Setting(partial(autocast[0], device.type), partial(autocast[1], device.type), False),
    ]
    if threads is not None:
        settings.append(Setting(torch.get_num_threads, torch.set_num_threads, threads))
    if device.type == "cuda":
        settings += [
            Setting(torch.cuda.current_device, torch.cuda.set_device, device.index),
            # cuDNN's fastest convolutions add in an order that changes from run to run.
            Setting.attribute(cudnn, "deterministic", True),
            Setting.attribute(cudnn, "benchmark", False),
        ]
    return settings + _in_full_precision(device)


def _in_full_precision(device: torch.device) -> list[Setting]:
    """The torch flags that keep matrix multiplications and convolutions on `device` in float32.

    torch may otherwise use TF32 or bfloat16, which keep only 10 and 7 bits of the mantissa. Results
    would then differ between CPU and GPU, and from TensorFlow's.
    """
    backends: Any = torch.backends
    on_gpu = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    kinds = on_gpu if device.type == "cuda" else (backends.mkldnn.matmul,)
    return [Setting.attribute(kind, "fp32_precision", "ieee") for kind in kinds]


def _flushes_denormals() -> bool:
    """Whether the processor is set to flush denormal (very small) floats to zero.

    torch can set this mode but not read it. The mode also applies to Python's floats, so halving
    the smallest normal float reveals it.
    """
    return sys.float_info.min / 2 == 0
