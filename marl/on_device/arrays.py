"""A numpy-like wrapper of torch tensors, so that code written for numpy can hold device arrays."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from marl.core.batches import OnDevice


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device`. A GPU copy goes through pinned memory, and does not block."""
    tensor = torch.from_numpy(np.array(array, _signed(array.dtype), order="C"))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def _signed(dtype: DTypeLike) -> DTypeLike:
    """Map uint16, which torch cannot index, to int16 with the same bits. Other dtypes stay."""
    return np.int16 if dtype == np.uint16 else dtype


def _torch_type(dtype: DTypeLike) -> torch.dtype:
    return torch.from_numpy(np.empty(0, _signed(dtype))).dtype


class DeviceArray(OnDevice):
    """Wraps a torch tensor in part of numpy's array interface, so that numpy code can use a GPU.

    Indexing and reshaping stay on the tensor's device, and `np.asarray` copies the data to the CPU.
    """

    def __init__(self, tensor: Tensor, dtype: DTypeLike = np.float32) -> None:
        self.tensor, self.dtype, self.shape = tensor, np.dtype(dtype), tuple(tensor.shape)
        self.ndim, self.size, self.itemsize = tensor.dim(), tensor.numel(), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize

    @classmethod
    def of(cls, array: Any, device: torch.device) -> Self:
        return array if isinstance(array, cls) else cls(upload(array, device), array.dtype)

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: DTypeLike, device: torch.device) -> Self:
        return cls(torch.zeros(shape, dtype=_torch_type(dtype), device=device), dtype)

    @classmethod
    def sharing(cls, given: Any, dtype: DTypeLike, device: torch.device) -> Self | None:
        """Wrap a simulator's torch tensor as a `DeviceArray`, sharing its memory.

        Returns None unless `given` is a tensor that is already on `device`, has type `dtype`, and
        holds no NaN or infinity.
        """
        fits = isinstance(given, Tensor) and (given.device, given.dtype) == (
            device,
            _torch_type(dtype),
        )
        return cls(given.detach(), dtype) if fits and given.isfinite().all() else None

    def beside(self, array: np.ndarray) -> Self:
        return self.of(array, self.tensor.device)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.tensor.cpu().numpy().view(self.dtype).astype(dtype or self.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.tensor[self._index(index)], self.dtype)

    def __setitem__(self, index: Any, rows: Any) -> None:
        self.tensor[self._index(index)] = self.of(rows, self.tensor.device).tensor

    def __imul__(self, factor: float) -> Self:
        self.tensor.mul_(factor)
        return self

    def take(self, rows: np.ndarray, axis: int) -> Self:
        return self[(*[slice(None)] * axis, rows)]

    def reshape(self, *shape: int) -> Self:
        return type(self)(self.tensor.reshape(shape), self.dtype)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Self:
        is_widened = self.dtype == np.uint16 != dtype
        tensor = self.tensor.int() & 0xFFFF if is_widened else self.tensor
        return type(self)(tensor.to(_torch_type(dtype), copy=copy), dtype)

    def copy(self) -> Self:
        return self.astype(self.dtype)

    def max(self) -> float:
        return self.tensor.max().item()

    def min(self) -> float:
        return self.tensor.min().item()

    def _index(self, index: Any) -> tuple[Any, ...]:
        parts = index if isinstance(index, tuple) else (index,)
        device = self.tensor.device
        return tuple(upload(x, device) if isinstance(x, np.ndarray) else x for x in parts)
