"""Batches as tensors, and their products with a layer's weights."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from marl.core.batches import Batch, Layout, Leaf, nest
from marl.core.specs import Shape

_TYPES = {"bool": torch.bool, "integer": torch.int64}
_CPU = torch.cpu.get_capabilities()
# torch multiplies with MKL, which leaves AVX-512 unused on AMD. There oneDNN is twice as fast.
PREFERS_ONEDNN = "AMD" in _CPU.get("cpu_name", "") and _CPU.get("avx512_f", False)
ONEDNN_LEAST_WORK = 2**22  # multiplications; below it, the call costs more than it saves
ONEDNN_ROWS = 64  # it compiles for each shape, which pays only for round sizes, since those recur


def to_tensors(layout: Layout, pieces: Iterator[Tensor]) -> Batch:
    """Unpack a batch that reached the device in one transfer."""
    return nest(layout, map(_restore, layout, pieces), lambda table, codes: table[codes.int()])


def _restore(leaf: Leaf, piece: Tensor) -> Tensor:
    if leaf.kind == "byte":  # less the padding
        piece, row = piece.view(torch.uint8), math.prod(leaf.shape[1:])
        return piece[: len(piece) // row * row].view(leaf.shape)
    if leaf.kind in ("integer", "index"):
        piece = piece.view(torch.int32)
    piece = piece if leaf.shape == (-1,) else piece.view(leaf.shape)
    return piece.to(_TYPES[leaf.kind]) if leaf.kind in _TYPES else piece


def densify(matrix: Batch, shape: Shape) -> Tensor:
    dense = matrix["values"].new_zeros(len(matrix["offsets"]) - 1, math.prod(shape))
    dense[matrix["rows"], matrix["columns"]] = matrix["values"]
    return dense.view(-1, *shape)


def dense_product(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """x @ kernel + bias. [B, D], [D, H], [H] -> [B, H]."""
    if PREFERS_ONEDNN and _suits_onednn(x, kernel):
        return _OneDnnProduct.apply(x, kernel, bias)  # type: ignore[no-untyped-call]
    return torch.addmm(bias, x, kernel)


def _suits_onednn(x: Tensor, kernel: Tensor) -> bool:
    rows = len(x)
    return (
        rows % ONEDNN_ROWS == 0
        and rows * kernel.numel() >= ONEDNN_LEAST_WORK
        and x.is_cpu
        and x.dtype == kernel.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and not torch._C._are_functorch_transforms_active()  # as in a loss that uses torch.func
    )


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(left, right)
        # With any other strides, it takes a path that is a thousand times slower.
        right = right if right.T.is_contiguous() else right.contiguous()
        bias = bias if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), needs = ctx.saved_tensors, ctx.needs_input_grad
        product: Any = _OneDnnProduct.apply
        return (
            product(gradient, right.T, None) if needs[0] else None,
            product(left.T, gradient, None) if needs[1] else None,
            gradient.sum(0) if needs[2] else None,
        )


def sparse_product(matrix: Batch, kernel: Tensor) -> Tensor:
    """matrix @ kernel. Sparse [B, D], [D, H] -> [B, H]."""
    if torch.is_grad_enabled() and "transposed" in matrix:
        return _SparseProduct.apply(matrix, kernel)  # type: ignore[no-untyped-call]
    return torch.nn.functional.embedding_bag(
        matrix["columns"],
        kernel if torch.is_grad_enabled() else kernel.detach(),  # which takes a faster path
        matrix["offsets"],
        mode="sum",
        per_sample_weights=matrix["values"],
        include_last_offset=True,
    )


class _SparseProduct(torch.autograd.Function):
    """The product with the transposed matrix is much faster than embedding_bag's own gradient."""

    @staticmethod
    def forward(ctx: Any, matrix: Batch, kernel: Tensor) -> Tensor:
        ctx.transposed = matrix["transposed"]
        return sparse_product(matrix, kernel)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, sparse_product(ctx.transposed, gradient.contiguous())
