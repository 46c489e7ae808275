"""Tensor helpers: unpacking a batch after its transfer to the device, and sparse products."""

import math
from collections.abc import Callable, Iterator, Mapping

import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch, Layout, Leaf, SparseRows, nest
from marl.core.specs import Shape

Parameters = Mapping[str, Tensor]
sparse_form = SparseRows.listed


def to_batch(layout: Layout, tensors: Iterator[Tensor]) -> Batch:
    """Rebuild a batch, a nested dict of tensors, from the flat sequence `tensors`.

    `layout` has an entry for each tensor, which gives its path in the dict, such as ("now",
    "observation").
    """
    return nest(layout, [next(tensors) for _ in layout], _look_up)


def _look_up(table: Tensor, codes: Tensor) -> Tensor:
    return tf.gather(table, tf.cast(codes, tf.int32))


def restore(leaf: Leaf, chunk: Tensor) -> Tensor:
    """Return one array of a batch in its original type and shape, after transfer to the device.

    For the transfer, all of a batch's arrays are packed into one float32 vector. `chunk` is this
    array's slice of that vector, and `leaf` records the type and shape to restore.
    """
    if leaf.kind == "byte":  # drop the padding to whole float32 words
        chunk, row = tf.reshape(tf.bitcast(chunk, tf.uint8), [-1]), math.prod(leaf.shape[1:])
        return tf.reshape(chunk[: tf.size(chunk) // row * row], leaf.shape)
    if leaf.kind == "integer":
        chunk = tf.bitcast(chunk, tf.int32)
    return tf.reshape(chunk > 0 if leaf.kind == "bool" else chunk, leaf.shape)


def densify(matrix: Batch, shape: Shape) -> Tensor:
    """Convert a sparse matrix with one observation per row into a dense [batch, *shape] tensor.

    `matrix` is a dict of three arrays: "values" has the non-zero entries, "places" has their (row,
    column) indices, and "offsets" says where each row's entries start.
    """
    size = [tf.size(matrix["offsets"]) - 1, math.prod(shape)]
    return tf.reshape(tf.scatter_nd(matrix["places"], matrix["values"], size), (-1, *shape))


def sparse_matmul(matrix: Batch, kernel: Tensor) -> Tensor:
    """Multiply a sparse matrix, [batch, inputs], by a layer's dense `kernel`, [inputs, outputs].

    `matrix` is a dict of three arrays: "values" has the non-zero entries, "places" has their (row,
    column) indices, and "offsets" says where each row's entries start.
    """

    @tf.custom_gradient
    def matmul(kernel: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        def backward(gradient: Tensor) -> Tensor:
            if "transposed" not in matrix:
                return tf.matmul(densify(matrix, kernel.shape[:1]), gradient, transpose_a=True)
            return tf.ensure_shape(_multiply(matrix["transposed"], gradient), kernel.shape)

        return _multiply(matrix, kernel), backward

    return matmul(tf.convert_to_tensor(kernel))


def _multiply(matrix: Batch, dense: Tensor) -> Tensor:
    # tf.sparse's matmul is several times slower than a dense one; the CSR kernel is faster.
    compressed = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.cast(matrix["places"], tf.int64),
        values=matrix["values"],
        dense_shape=tf.cast([tf.size(matrix["offsets"]) - 1, tf.shape(dense)[0]], tf.int64),
    )
    result = tf.raw_ops.SparseMatrixMatMul(a=compressed, b=dense)
    return tf.ensure_shape(result, [None, dense.shape[1]])
