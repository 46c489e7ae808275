"""Batches as tensors."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.batches import Batch, Leaf, join, leaves_of, nest, pack
from marl.specs import Shape

Layout = tuple[Leaf, ...]


class Compiled:
    """A function of batches as a `tf.function`.

    Row counts and scalars are data, so it is traced once for each set of names and row shapes.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._graphs: dict[tuple[str, ...], Any] = {}

    def __call__(self, *batches: Batch) -> Any:
        packed = [pack(batch) for batch in batches]
        layouts = tuple(batch.layout for batch in packed)
        if (graph := self._graphs.get(layouts)) is None:
            graph = self._graphs[layouts] = self._compile(tuple(map(leaves_of, layouts)))
        sizes = np.array([size for batch in packed for size in batch.sizes], np.int32)
        words = join([batch.words for batch in packed])
        return graph(tf.convert_to_tensor(words), tf.convert_to_tensor(sizes))

    def _compile(self, layouts: tuple[Layout, ...]) -> Any:
        leaves = sum(map(len, layouts))

        def run(words: Tensor, sizes: Tensor) -> Any:
            pieces = iter(tf.split(words, sizes, num=leaves))
            return self._function(*(to_tensors(layout, pieces) for layout in layouts))

        signature = tf.TensorSpec([None], tf.float32), tf.TensorSpec([leaves], tf.int32)
        if tf.config.functions_run_eagerly():
            return run
        traced = tf.function(run, autograph=False).get_concrete_function(*signature)
        return _shortcut(traced) or traced


def _shortcut(traced: Any) -> Callable[..., Any] | None:
    """Calling the graph itself spares each call the argument checks, a tenth of a small update.

    That is undocumented, so the ordinary call serves wherever it is missing.
    """
    call = getattr(getattr(traced, "inference_fn", None), "call_preflattened", None)
    variables = traced.captured_inputs
    return call and (lambda *inputs: call([*inputs, *variables]))


def to_tensors(layout: Layout, pieces: Iterator[Tensor]) -> Batch:
    """Unpack a batch that reached the device in one transfer."""
    return nest(layout, map(_restore, layout, pieces))


def _restore(leaf: Leaf, piece: Tensor) -> Tensor:
    if leaf.kind in ("integer", "index"):
        piece = tf.bitcast(piece, tf.int32)
    return tf.reshape(piece > 0 if leaf.kind == "bool" else piece, leaf.shape)


def densify(matrix: Batch, shape: Shape) -> Tensor:
    places = tf.stack([matrix["rows"], matrix["columns"]], 1)
    size = [tf.size(matrix["offsets"]) - 1, math.prod(shape)]
    return tf.reshape(tf.scatter_nd(places, matrix["values"], size), (-1, *shape))


def sparse_product(matrix: Batch, kernel: Tensor) -> Tensor:
    """matrix @ kernel. Sparse [B, D], [D, H] -> [B, H]."""

    @tf.custom_gradient
    def product(kernel: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        def backward(gradient: Tensor) -> Tensor:
            if "transposed" not in matrix:
                return tf.matmul(densify(matrix, kernel.shape[:1]), gradient, transpose_a=True)
            return tf.ensure_shape(_multiply(matrix["transposed"], gradient), kernel.shape)

        return _multiply(matrix, kernel), backward

    return product(tf.convert_to_tensor(kernel))


def _multiply(matrix: Batch, dense: Tensor) -> Tensor:
    # tf.sparse's own product is several times slower than a dense one; the CSR kernel is faster.
    compressed = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.cast(tf.stack([matrix["rows"], matrix["columns"]], 1), tf.int64),
        values=matrix["values"],
        dense_shape=tf.cast([tf.size(matrix["offsets"]) - 1, tf.shape(dense)[0]], tf.int64),
    )
    product = tf.raw_ops.SparseMatrixMatMul(a=compressed, b=dense)
    return tf.ensure_shape(product, [None, dense.shape[1]])
