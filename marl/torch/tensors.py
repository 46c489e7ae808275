"""Tensor helpers: unpacking a batch after its transfer to the device, and matrix products."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from marl.core.batches import ROUND_ROWS, Batch, Layout, Leaf, SparseRows, nest
from marl.core.specs import Shape

Parameters = Mapping[str, Tensor]
sparse_form = SparseRows.compressed
_CPU = torch.cpu.get_capabilities()
# torch multiplies with MKL, which leaves AVX-512 unused on AMD. From Zen 5 on, oneDNN is twice as
# fast there. Zen 4 runs AVX-512 at half width and gains nothing, and it lacks AVX-VNNI.
PREFERS_ONEDNN = (
    "AMD" in _CPU.get("cpu_name", "")
    and _CPU.get("avx512_f", False)
    and _CPU.get("avx_vnni", False)
    and torch.backends.mkldnn.is_available()
    # Both are private. Without either, matrix multiplication is only slower.
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and hasattr(torch._C, "_are_functorch_transforms_active")
)
ONEDNN_LEAST_WORK = 2**23  # multiply-adds; below this, the call costs more than it saves
# MKL multiplies many rows by a kernel with few columns, such as an output layer's, two or three
# times as fast if that is stored by column.
MANY_ROWS, NARROW = 512, range(2, 12)


def to_batch(layout: Layout, tensors: Iterable[Tensor]) -> Batch:
    """Rebuild a batch, a nested dict of tensors, from the flat sequence `tensors`.

    `layout` has an entry for each tensor, which gives its path in the dict, such as ("now",
    "observation").
    """
    pairs = zip(layout, tensors, strict=True)
    indexing = (
        x.long() if leaf.kind == "integer" and not leaf.is_compact else x for leaf, x in pairs
    )
    return nest(layout, indexing, lambda table, codes: table[codes.int()])


def restore(leaf: Leaf, chunk: Tensor) -> Tensor:
    """Return one array of a batch in its original type and shape, after transfer to the device.

    For the transfer, all of a batch's arrays are packed into one float32 vector. `chunk` is this
    array's slice of that vector, and `leaf` records the type and shape to restore.
    """
    if leaf.kind == "byte":  # drop the padding to whole float32 words
        chunk, row = chunk.view(torch.uint8), math.prod(leaf.shape[1:])
        return chunk[: len(chunk) // row * row].view(leaf.shape)
    if leaf.kind == "integer":
        chunk = chunk.view(torch.int32)
    return (chunk > 0 if leaf.kind == "bool" else chunk).view(leaf.shape)


def densify(matrix: Batch, shape: Shape) -> Tensor:
    """Expand a sparse batch of B observations, each of `shape`, into a dense [B, *shape] tensor.

    `matrix` is a dict of the arrays of a CSR matrix: "offsets", "columns" and "values".
    """
    dense = matrix["values"].new_zeros(len(matrix["offsets"]) - 1, math.prod(shape))
    dense[torch.repeat_interleave(matrix["offsets"].diff()), matrix["columns"]] = matrix["values"]
    return dense.view(-1, *shape)


def dense_matmul(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Compute x @ kernel + bias, with oneDNN if that is faster. [B, D], [D, H], [H] -> [B, H]."""
    if _suits_onednn(x, kernel):
        return _OneDnnMatmul.apply(x, kernel, bias)  # type: ignore[no-untyped-call]
    if x.shape[0] >= MANY_ROWS and kernel.shape[1] in NARROW and x.is_cpu:
        kernel = kernel.t().contiguous().t()
    return torch.addmm(bias, x, kernel)


def _suits_onednn(x: Tensor, kernel: Tensor) -> bool:
    rows = x.shape[0]
    return (
        PREFERS_ONEDNN
        and rows % ROUND_ROWS == 0  # it compiles for each shape, so they must recur
        and rows * kernel.numel() >= ONEDNN_LEAST_WORK
        and x.is_cpu
        and x.dtype == kernel.dtype == torch.float32
        and not torch._C._are_functorch_transforms_active()  # as in a loss that uses torch.func
    )


class _OneDnnMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(left, right)
        # With any other strides, it takes a path that is a thousand times slower.
        turned = right.t()
        turned = turned if turned.is_contiguous() or right.is_contiguous() else turned.contiguous()
        bias = bias if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise.default(left, turned, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), needs = ctx.saved_tensors, ctx.needs_input_grad
        matmul: Any = _OneDnnMatmul.apply
        return (
            matmul(gradient, right.t(), None) if needs[0] else None,
            matmul(left.t(), gradient, None) if needs[1] else None,
            gradient.sum(0) if needs[2] else None,
        )


def sparse_matmul(matrix: Batch, kernel: Tensor) -> Tensor:
    """Multiply a sparse matrix, [batch, inputs], by a layer's dense `kernel`, [inputs, outputs].

    `matrix` is a dict of the arrays of a CSR matrix: "offsets", "columns" and "values".
    """
    if torch.is_grad_enabled() and "transposed" in matrix:
        return _SparseMatmul.apply(matrix, kernel)  # type: ignore[no-untyped-call]
    return torch.embedding_bag(
        kernel if torch.is_grad_enabled() else kernel.detach(),  # which takes a faster path
        matrix["columns"],
        matrix["offsets"],
        per_sample_weights=matrix["values"],
        include_last_offset=True,
    )[0]


class _SparseMatmul(torch.autograd.Function):
    """Multiplies a sparse matrix by dense weights, with a fast gradient for the weights.

    The backward pass multiplies by the sparse matrix's precomputed transpose, which is much faster
    than differentiating `torch.embedding_bag`, the op that computes the product.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Batch, kernel: Tensor) -> Tensor:
        ctx.transposed = matrix["transposed"]
        return sparse_matmul(matrix, kernel)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, sparse_matmul(ctx.transposed, gradient.contiguous())
