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
        packed = [pack(_spell_out(batch)) for batch in batches]
        layout = packed[0].layout
        if layout not in self._graphs:
            self._graphs[layout] = self._compile(layout, len(batches))
        arguments = [part for p in packed for part in (p.words, np.array(p.sizes, np.int32))]
        return self._graphs[layout](*map(tf.constant, arguments))

    def _compile(self, layout: tuple[Leaf, ...], count: int) -> Any:
        def run(*arguments: Tensor) -> Any:
            pairs = zip(arguments[::2], arguments[1::2], strict=True)
            return self._function(*(to_tensors(layout, words, sizes) for words, sizes in pairs))

        signature = [tf.TensorSpec([None], tf.float32), tf.TensorSpec([len(layout)], tf.int32)]
        return tf.function(run, input_signature=signature * count, autograph=False)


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


def _spell_out(batch: Batch) -> Batch:
    """Replace each sparse matrix with the arrays that `sparse_product` reads."""
    plain = {}
    for name, node in batch.items():
        if isinstance(node, dict):
            node = _spell_out(node)
        elif isinstance(node, SparseRows):
            shape = np.array([len(node), node.width])
            node = {"coordinates": node.coordinates(), "values": node.values, "shape": shape}
        plain[name] = node
    return plain


def sparse_product(matrix: Batch, kernel: Tensor) -> Tensor:
    """matrix @ kernel. Sparse [B, D], [D, H] -> [B, H]."""
    return tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=matrix["coordinates"],
        a_values=matrix["values"],
        a_shape=tf.cast(matrix["shape"], tf.int64),
        b=kernel,
    )
