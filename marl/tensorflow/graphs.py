"""Functions of batches. On a GPU each is compiled by XLA, for each size of its batches."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import MAX_GRAPHS, Batch, Packed, join, leaves_of, pack
from marl.tensorflow.distributed import Cluster
from marl.tensorflow.tensors import to_tensors

_Code = TypeVar("_Code")
_TRACING = threading.RLock()  # several threads may act for one crowd


def capturable(code: _Code) -> _Code:
    """It changes nothing, since TensorFlow traces all code. It is here for the sake of twins."""
    return code


class Compiled:
    """A `tf.function`, which goes through XLA only if `may_capture`.

    Without XLA, row counts are data, so it is traced once for each set of names and row shapes.
    """

    def __init__(self, function: Callable[..., Any], cluster: Cluster, may_capture: bool) -> None:
        self._function = function
        self.fixes_shapes = cluster.fixes_shapes and may_capture
        self._graphs: dict[tuple[str, ...], Any] = {}
        self._fixed: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *batches: Batch) -> Any:
        packed = [pack(batch) for batch in batches]
        layouts = tuple(batch.layout for batch in packed)
        sizes = [size for batch in packed for size in batch.sizes]
        words = tf.convert_to_tensor(join([batch.words for batch in packed]))
        if self.fixes_shapes:
            if (key := (*layouts, *sizes)) in self._fixed:
                return self._fixed[key](words)
            if len(self._fixed) < MAX_GRAPHS:
                run = self._unpacking(packed)
                graph = tf.function(lambda x: run(x, sizes), autograph=False, jit_compile=True)
                try:
                    result, self._fixed[key] = graph(words), graph
                    return result
                except tf.errors.OpError as error:  # nothing has run, so nothing has changed
                    cause = type(error).__name__
                    warnings.warn(f"running without XLA, which failed: {cause}", stacklevel=1)
                    self.fixes_shapes = False
        if layouts not in self._graphs:
            with _TRACING:
                if layouts not in self._graphs:
                    self._graphs[layouts] = _trace(self._unpacking(packed), len(sizes))
        return self._graphs[layouts](words, tf.convert_to_tensor(np.array(sizes, np.int32)))

    def _unpacking(self, packed: list[Packed]) -> Callable[[Tensor, Any], Any]:
        layouts = [leaves_of(batch.layout) for batch in packed]

        def run(words: Tensor, sizes: Any) -> Any:
            pieces = iter(tf.split(words, sizes, num=sum(map(len, layouts))))
            return self._function(*(to_tensors(layout, pieces) for layout in layouts))

        return run


def _trace(run: Callable[[Tensor, Any], Any], leaves: int) -> Callable[..., Any]:
    if tf.config.functions_run_eagerly():
        return run
    signature = tf.TensorSpec([None], tf.float32), tf.TensorSpec([leaves], tf.int32)
    traced = tf.function(run, autograph=False).get_concrete_function(*signature)
    return _shortcut(traced) or traced


def _shortcut(traced: Any) -> Callable[..., Any] | None:
    """Calling the graph itself spares each call the argument checks, a tenth of a small update.

    That is undocumented, so the ordinary call serves wherever it is missing.
    """
    call = getattr(getattr(traced, "inference_fn", None), "call_preflattened", None)
    variables = traced.captured_inputs
    return call and (lambda *inputs: call([*inputs, *variables]))
