"""Batches as tensors."""

import math
from typing import Any

import torch
from torch import Tensor

from marl.batches import Batch, Leaf, leaves_of, nest, pack
from marl.specs import Shape

_TYPES = {"float": torch.float32, "bool": torch.bool, "integer": torch.int64, "index": torch.int32}


def to_tensors(batch: Batch, device: torch.device) -> Batch:
    """Move a batch to the device in one transfer."""
    layout, sizes, words = pack(batch)
    pieces = torch.from_numpy(words).to(device).split_with_sizes(sizes)
    leaves = leaves_of(layout)
    return nest(leaves, map(_restore, leaves, pieces))


def _restore(leaf: Leaf, piece: Tensor) -> Tensor:
    if leaf.kind in ("integer", "index"):
        piece = piece.view(torch.int32)
    return piece.view(leaf.shape).to(_TYPES[leaf.kind])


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
