"""Batches as tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.batches import Batch, Leaf, SparseRows, nest, pack


class Compiled:
    """A function of batches as a `tf.function`.

    Row counts and scalars are data, so it is traced once for each set of names and row shapes.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._graphs: dict[tuple[Leaf, ...], Any] = {}

    def __call__(self, *batches: Batch) -> Any:
        packed = [pack(batch, _arrays) for batch in batches]
        layout = packed[0].layout
        if layout not in self._graphs:
            self._graphs[layout] = self._compile(layout, len(batches))
        arguments = [part for p in packed for part in (p.words, np.array(p.sizes, np.int32))]
        return self._graphs[layout](*map(tf.convert_to_tensor, arguments))

    def _compile(self, layout: tuple[Leaf, ...], count: int) -> Any:
        def run(*arguments: Tensor) -> Any:
            pairs = zip(arguments[::2], arguments[1::2], strict=True)
            return self._function(*(to_tensors(layout, words, sizes) for words, sizes in pairs))

        signature = [tf.TensorSpec([None], tf.float32), tf.TensorSpec([len(layout)], tf.int32)]
        if tf.config.functions_run_eagerly():
            return run
        # The traced graph itself is called, which spares each call the search for a trace.
        return tf.function(run, autograph=False).get_concrete_function(*signature * count)


def to_tensors(layout: tuple[Leaf, ...], words: Tensor, sizes: Tensor) -> Batch:
    """Unpack a batch that reached the device in one transfer."""
    pieces = tf.split(words, sizes, num=len(layout))
    return nest(
        layout,
        (
            tf.reshape(tf.bitcast(piece, tf.int32) if leaf.integer else piece, leaf.shape)
            for leaf, piece in zip(layout, pieces, strict=True)
        ),
    )


def _arrays(matrix: SparseRows) -> Batch:
    shape = np.array([len(matrix), matrix.width])
    return {"coordinates": matrix.coordinates(), "values": matrix.values, "shape": shape}


def sparse_product(matrix: Batch, kernel: Tensor) -> Tensor:
    """matrix @ kernel. Sparse [B, D], [D, H] -> [B, H]."""

    @tf.custom_gradient
    def product(kernel: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        return _multiply(matrix, kernel), lambda grad: _multiply(matrix["transposed"], grad)

    return product(tf.convert_to_tensor(kernel))


def _multiply(matrix: Batch, dense: Tensor) -> Tensor:
    # tf.sparse's own product is several times slower than a dense one; the CSR kernel is faster.
    compressed = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.cast(matrix["coordinates"], tf.int64),
        values=matrix["values"],
        dense_shape=tf.cast(matrix["shape"], tf.int64),
    )
    product = tf.raw_ops.SparseMatrixMatMul(a=compressed, b=dense)
    return tf.ensure_shape(product, [None, dense.shape[1]])
