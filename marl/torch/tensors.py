"""Batches as tensors."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from marl.core.batches import Batch, Layout, Leaf, nest
from marl.core.specs import Shape

_TYPES = {"bool": torch.bool, "integer": torch.int64}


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
