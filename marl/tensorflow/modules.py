"""Lets a user's `keras.Model` replace the built-in network."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from marl.core import checks
from marl.core.batches import Batch
from marl.core.capture import is_capturable
from marl.core.module_checks import Unlisted, find_unlisted
from marl.core.seeding import seeded_globals
from marl.core.specs import NetworkSpec, Shapes, Weights
from marl.errors import MarlError, blaming
from marl.process import Setting, applied
from marl.tensorflow.distributed import Cluster

_IN_USE: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Module:
    """Wraps a user's own `keras.Model`, so that it can replace the built-in network.

    The constructor builds the model by calling the user's `factory(input_shapes, actions)`. It
    checks the model's outputs on a trial batch, and that it has float32 weights of its own to
    train.
    """

    ADVICE = "make them with add_weight, in a layer that the model holds"

    def __init__(
        self,
        factory: Callable[..., Any],
        spec: NetworkSpec,
        seed: int,
        cluster: Cluster,
        is_replicated: bool,
    ) -> None:
        import keras  # only a user's module needs it, and it may be set to another framework

        self._spec, self._activity, self._cluster = spec, f"the network {spec.factory}", cluster
        self._is_plain, self._layer = "plain_module" in spec.quirks, keras.Layer
        # The losses from the model's regularizers and `add_loss`, at its last training call.
        self.penalties: list[Tensor] = []
        if (framework := keras.backend.backend()) != "tensorflow":
            raise MarlError(f"Keras is set to run on {framework}; set KERAS_BACKEND=tensorflow")
        scope = cluster.scope() if is_replicated else nullcontext()
        in_float32 = applied(
            Setting(keras.config.floatx, keras.config.set_floatx, "float32"),
            Setting(
                lambda: keras.config.dtype_policy().name, keras.config.set_dtype_policy, "float32"
            ),
        )
        # Keras takes the seeds of its initialisers and dropout from Python's generator.
        with scope, in_float32, cluster.seeded(seed), seeded_globals(seed), blaming(self._activity):
            self._module = factory(dict(spec.all_inputs), spec.actions)
            if not isinstance(self._module, keras.Layer):
                raise checks.wrong_module(spec, self._module, "tensorflow")
            self.capturable = is_capturable(self._module)
            probe = {name: tf.constant(x) for name, x in checks.probe(spec).items()}
            # This also builds the layers.
            checks.check_outputs(spec, probe, self(probe, training=False), Tensor)
        # Numbered, since Keras names a layer by how many the process has made.
        variables = {f"{index}/{v.name}": v for index, v in enumerate(self._module.variables)}
        trained = set(map(id, self._module.trainable_variables))
        self._variables = {name: variable.value for name, variable in variables.items()}
        self.parameters = {name: v.value for name, v in variables.items() if id(v) in trained}
        self.constraints = {
            name: v.constraint
            for name, v in variables.items()
            if name in self.parameters and v.constraint and not self._is_plain
        }
        self.shapes: Shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
        if {p.dtype for p in self.parameters.values()} != {tf.float32}:
            raise MarlError(f"{self._activity} must have weights to train, all of them float32")
        if any(id(parameter) in _IN_USE for parameter in self.parameters.values()):
            raise checks.shared_module(spec)
        _IN_USE.update({id(parameter): parameter for parameter in self.parameters.values()})

    def __call__(self, inputs: Batch, training: bool, frozen: bool = False) -> dict[str, Tensor]:
        mode = training and (self._is_plain or not self._spec.is_on_policy)
        given = {name: inputs[name] for name in self._spec.all_inputs}
        with blaming(self._activity):
            if frozen:
                module = self._module
                held = [tf.stop_gradient(variable.value) for variable in module.trainable_variables]
                rest = [variable.value for variable in module.non_trainable_variables]
                return checks.as_outputs(
                    module.stateless_call(held, rest, given, training=False)[0]
                )
            outputs = checks.as_outputs(self._module(given, training=mode))
            if training and not self._is_plain:  # now, since its next call clears them
                self.penalties = [tf.reduce_sum(penalty) for penalty in self._module.losses]
        return outputs

    def evaluate(self, inputs: Batch) -> Weights:
        """Run the user's network on numpy `inputs` with dropout off, and return numpy outputs.

        The random seeds are fixed, so that two copies of a network that samples noise can be
        compared.
        """
        with self._cluster.seeded(0), seeded_globals(0):
            outputs = self({name: tf.constant(x) for name, x in inputs.items()}, training=False)
        return {name: x.numpy() for name, x in outputs.items()}

    def unlisted(self) -> dict[str, Unlisted]:
        """Return the numbers and arrays that the user's model holds outside its Keras `variables`.

        Training and checkpoints would miss these values, so the result is used to tell the user of
        weights that they forgot to register. Its keys are attribute paths, such as "blocks[0].w".
        """

        def read(x: Any) -> Unlisted | None:
            if not (tf.is_tensor(x) and hasattr(x, "numpy")):
                return None
            return Unlisted(np.asarray(x.numpy()), x if getattr(x, "trainable", False) else None)

        listed = [*self._module.variables, *self._variables.values()]
        return find_unlisted(self._module, self._layer, listed, read)

    def follow(self, other: "Module", tau: Tensor) -> None:
        """Polyak update: move this module's weights a fraction `tau` of the way to `other`'s.

        Float state that is not trained, such as batch norm's means, moves too. Integer state is
        copied.
        """
        for name, variable in self._variables.items():
            for copy, x in self._cluster.copies(variable, other._variables[name]):
                kept = tf.cast(1 - tau, x.dtype) if x.dtype.is_floating else None
                copy.assign(x if kept is None else tf.where(copy == x, x, x - kept * (x - copy)))

    def get_weights(self) -> Weights:
        return {name: np.array(variable.numpy()) for name, variable in self._variables.items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, variable in self._variables.items():
            for (copy,) in self._cluster.copies(variable):
                copy.assign(weights[name])
