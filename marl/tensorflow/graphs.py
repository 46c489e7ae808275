"""Functions of batches. On a GPU each is compiled by XLA, for each size of its batches."""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import MAX_GRAPHS, Batch, Leaf, leaves_of, pack
from marl.tensorflow.distributed import Cluster
from marl.tensorflow.recording import record
from marl.tensorflow.tensors import restore, sparse_form, to_batch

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
        if layouts not in self._graphs:
            with _TRACING:
                if layouts not in self._graphs:
                    self._graphs[layouts] = record(partial(self._run, layouts), _leaves(layouts))
        return self._graphs[layouts](*(array for batch in packed for array in batch.borrowed()))

    def _run(self, layouts: tuple[str, ...], *tensors: Tensor) -> Any:
        given = iter(tensors)
        return self._function(*(to_batch(leaves_of(layout), given) for layout in layouts))

    def _run_on_words(self, layouts: tuple[str, ...], sizes: tuple[int, ...], words: Tensor) -> Any:
        return self._run(layouts, *map(restore, _leaves(layouts), tf.split(words, list(sizes))))


def _leaves(layouts: tuple[str, ...]) -> list[Leaf]:
    return [leaf for layout in layouts for leaf in leaves_of(layout)]
