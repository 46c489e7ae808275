"""Calls TensorFlow functions on batches of numpy arrays, eagerly or as `tf.function` graphs.

A function is traced into a graph if the `@capturable` decorator marks it as safe to trace. If the
`capture` setting is on, XLA also compiles the graph.
"""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import DTYPES, MAX_GRAPHS, Batch, Leaf, leaves_of, pack
from marl.tensorflow.distributed import Cluster
from marl.tensorflow.tensors import restore, sparse_form, to_batch

_TRACING = threading.RLock()  # several threads may act for one crowd


class Compiled:
    """A wrapper that calls a TensorFlow function on numpy batches, as a graph where possible.

    By default the function is traced once for each structure of its inputs, whatever the batch
    size. If the run uses one GPU and its `capture` setting is on, XLA compiles the function for
    each batch size instead. Pass `may_compile=False` to rule out XLA, or `may_capture=False` to run
    eagerly.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        cluster: Cluster,
        may_capture: bool = True,
        may_compile: bool = True,
    ) -> None:
        self._function, self._may_capture = function, may_capture
        self.fixes_shapes = cluster.fixes_shapes and may_capture and may_compile
        self._graphs: dict[tuple[str, ...], Any] = {}
        self._fixed: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *batches: Batch) -> Any:
        packed = [pack(batch, sparse_form) for batch in batches]
        layouts = tuple(batch.layout for batch in packed)
        if self.fixes_shapes:
            vectors, sizes = zip(*(batch.words() for batch in packed), strict=True)
            words, sizes = tf.constant(np.concatenate(vectors)), tuple(chain(*sizes))
            if (key := (*layouts, *sizes)) in self._fixed:
                return self._fixed[key](words)
            if len(self._fixed) < MAX_GRAPHS:
                run = partial(self._run_on_words, layouts, sizes)
                graph = tf.function(run, autograph=False, jit_compile=True)
                try:
                    result, self._fixed[key] = graph(words), graph
                    return result
                except tf.errors.OpError as error:  # nothing has run, so nothing has changed
                    cause = type(error).__name__
                    warnings.warn(f"running without XLA, which failed: {cause}", stacklevel=1)
                    self.fixes_shapes = False
        arrays = [array for batch in packed for array in batch.borrowed()]
        if not self._may_capture or tf.config.functions_run_eagerly():
            return self._run(layouts, *map(tf.constant, arrays))
        if layouts not in self._graphs:
            with _TRACING:
                if layouts not in self._graphs:
                    self._graphs[layouts] = _trace(partial(self._run, layouts), _leaves(layouts))
        return self._graphs[layouts](*arrays)

    def _run(self, layouts: tuple[str, ...], *tensors: Tensor) -> Any:
        given = iter(tensors)
        return self._function(*(to_batch(leaves_of(layout), given) for layout in layouts))

    def _run_on_words(self, layouts: tuple[str, ...], sizes: tuple[int, ...], words: Tensor) -> Any:
        return self._run(layouts, *map(restore, _leaves(layouts), tf.split(words, list(sizes))))


def _leaves(layouts: tuple[str, ...]) -> list[Leaf]:
    return [leaf for layout in layouts for leaf in leaves_of(layout)]


def _trace(run: Callable[..., Any], leaves: list[Leaf]) -> Callable[..., Any]:
    """Trace `run` into a TensorFlow graph, and return a function that runs it on numpy arrays.

    `leaves` gives the shape and type of each of `run`'s arguments. Like `run`, the returned
    function gives a tensor, a dict of tensors, or nothing.
    """
    signature = (
        tf.TensorSpec([None if n == -1 else n for n in leaf.shape], DTYPES[leaf.kind])
        for leaf in leaves
    )
    traced = tf.function(lambda *x: run(*x), autograph=False).get_concrete_function(*signature)
    form, types = traced.structured_outputs, [output.dtype for output in traced.outputs]
    variables = traced.captured_inputs
    names = sorted(form) if isinstance(form, dict) else None

    def call(*arrays: np.ndarray) -> Any:
        # As one op it runs in this thread. An ordinary call is handed to another, and waited for.
        inputs = [*arrays, *variables]
        outputs = tf.raw_ops.StatefulPartitionedCall(args=inputs, Tout=types, f=traced)
        return outputs and outputs[0] if names is None else dict(zip(names, outputs, strict=True))

    return call
