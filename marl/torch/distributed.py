"""Devices and processes, on torch.distributed: one process for each replica."""

import os
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from marl.errors import MarlError, WorkerLostError
from marl.interfaces import Placement


class Cluster:
    def __init__(self, placement: Placement) -> None:
        if placement.threads is not None:
            torch.set_num_threads(placement.threads)
        self.device = _choose_device(placement)
        self.rank, self.size, self.is_on_cpu = 0, 1, self.device.type == "cpu"
        self._timeout = placement.timeout
        if placement.distributed:
            try:
                dist.init_process_group(
                    "nccl" if self.device.type == "cuda" else "gloo",
                    timeout=timedelta(seconds=placement.timeout),
                )
            except RuntimeError as error:
                raise WorkerLostError(self._timeout, error) from error
            self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def all_reduce(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            try:
                dist.all_reduce(tensor)
            except RuntimeError as error:
                raise WorkerLostError(self._timeout, error) from error
        return tensor

    def sum(self, values: np.ndarray) -> np.ndarray:
        if self.size == 1:
            return values
        return self.all_reduce(torch.tensor(values, device=self.device)).cpu().numpy()

    def close(self) -> None:
        if self.size > 1:
            dist.destroy_process_group()


def _choose_device(placement: Placement) -> torch.device:
    gpus = torch.cuda.device_count()
    if placement.device == "cpu" or (placement.device == "auto" and not gpus):
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0)) if placement.distributed else 0
    if (needed := max(placement.replicas, index + 1)) > gpus:
        raise MarlError(f"this needs {needed} GPU(s) and torch sees {gpus}; try device=cpu")
    torch.cuda.set_device(index)
    # TF32 keeps 10 bits of a float32, which would break parity with the CPU.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda", index)
