"""Batches as tensors."""

from typing import Any

import torch
from torch import Tensor

from marl.batches import Batch, nest, pack


def to_tensors(batch: Batch, device: torch.device) -> Batch:
    """Move a batch to the device in one transfer."""
    layout, sizes, words = pack(batch)
    pieces = torch.from_numpy(words).to(device).split_with_sizes(sizes)
    return nest(
        layout,
        (
            (piece.view(torch.int32) if leaf.integer else piece).view(leaf.shape)
            for leaf, piece in zip(layout, pieces, strict=True)
        ),
    )


def sparse_product(matrix: Batch, kernel: Tensor) -> Tensor:
    """matrix @ kernel. Sparse [B, D], [D, H] -> [B, H]."""
    if torch.is_grad_enabled():
        return _SparseProduct.apply(matrix, kernel)  # type: ignore[no-untyped-call]
    return torch.nn.functional.embedding_bag(
        matrix["columns"],
        kernel.detach(),  # one that wants a gradient takes a slower path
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
