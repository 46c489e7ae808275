"""A function traced once, whose graph then runs on arrays with any number of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from marl.core.batches import DTYPES, Leaf


def record(run: Callable[..., Any], leaves: list[Leaf]) -> Callable[..., Any]:
    """A function of arrays. Like `run`, it returns a tensor, a dict of them, or nothing."""
    if tf.config.functions_run_eagerly():
        return lambda *arrays: run(*map(tf.constant, arrays))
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
