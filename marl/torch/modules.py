"""Lets a user's `torch.nn.Module` replace the built-in network, and exports it to ONNX."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from marl.core import checks
from marl.core.batches import Batch
from marl.core.capture import is_capturable
from marl.core.module_checks import Unlisted, find_unlisted
from marl.core.seeding import seeded_globals
from marl.core.specs import NetworkSpec, Shapes, Weights
from marl.errors import MarlError, blaming
from marl.process import Setting, applied
from marl.system.imports import import_extra
from marl.torch.distributed import Cluster

_IN_USE: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
_SWITCHED: WeakSet[torch.nn.Module] = WeakSet()  # layers whose train or eval mode marl sets


class Module:
    """Wraps a user's own `torch.nn.Module`, so that it can replace the built-in network.

    The constructor builds the module by calling the user's `factory(input_shapes, actions)`. It
    checks the module's outputs on a trial batch, and that it has float32 weights of its own to
    train.
    """

    ADVICE = "use nn.ModuleList, nn.Parameter or register_buffer"

    def __init__(
        self, factory: Callable[..., Any], spec: NetworkSpec, seed: int, cluster: Cluster
    ) -> None:
        self._spec, self._activity, self._cluster = spec, f"the network {spec.factory}", cluster
        self._is_plain = "plain_module" in spec.quirks
        with cluster.seeded(seed), seeded_globals(seed), blaming(self._activity):
            self._module = factory(dict(spec.all_inputs), spec.actions)
            if not isinstance(self._module, torch.nn.Module):
                raise checks.wrong_module(spec, self._module, "torch")
            self.capturable = is_capturable(self._module)
            self._frozen = [] if self._is_plain else _frozen_layers(self._module)
            self._live = [layer for layer in self._module.modules() if layer not in self._frozen]
            self._rnns = [m for m in self._module.modules() if isinstance(m, torch.nn.RNNBase)]
            _SWITCHED.update(self._live)
            self._module.to(cluster.device).eval()
            probe = self._tensors(checks.probe(spec))
            with torch.no_grad():  # this also builds lazy layers
                checks.check_outputs(spec, probe, self(probe, training=False), Tensor)
            for name, value in self._module.state_dict().items():
                if not isinstance(value, Tensor):
                    raise MarlError(
                        f"{self._activity} has a {type(value).__name__} as '{name}' in its "
                        "state_dict, and a checkpoint holds only tensors: return one from "
                        "get_extra_state, or use register_buffer"
                    )
            self.parameters = {n: p for n, p in self._module.named_parameters() if p.requires_grad}
            self.shapes: Shapes = {n: x.shape for n, x in self.get_weights().items()}
        if {p.dtype for p in self.parameters.values()} != {torch.float32}:
            raise MarlError(f"{self._activity} must have weights to train, all of them float32")
        if any(id(parameter) in _IN_USE for parameter in self.parameters.values()):
            raise checks.shared_module(spec)
        for parameter in self.parameters.values():  # Adam takes each as a flat vector
            parameter.data = parameter.data.contiguous()
        _IN_USE.update({id(parameter): parameter for parameter in self.parameters.values()})

    def __call__(self, inputs: Batch, training: bool, frozen: bool = False) -> dict[str, Tensor]:
        mode = training and (self._is_plain or not self._spec.is_on_policy)
        if any(layer.training != mode for layer in self._live):
            self._module.train(mode)
            for layer in self._frozen:
                layer.training = False
        # cuDNN has no gradient for a recurrent layer that is not in training mode.
        without_cudnn = []
        if torch.is_grad_enabled() and not all(rnn.training for rnn in self._rnns):
            without_cudnn.append(Setting.attribute(torch.backends.cudnn, "enabled", False))
        held = self.parameters.values() if frozen else ()
        constant = (Setting.attribute(parameter, "requires_grad", False) for parameter in held)
        with applied(*without_cudnn, *constant), blaming(self._activity):
            return checks.as_outputs(self._module({n: inputs[n] for n in self._spec.all_inputs}))

    def evaluate(self, inputs: Batch) -> Weights:
        """Run the user's network on numpy `inputs` with dropout off, and return numpy outputs.

        The random seeds are fixed, so that two copies of a network that samples noise can be
        compared.
        """
        with torch.no_grad(), self._cluster.seeded(0), seeded_globals(0):
            outputs = self(self._tensors(inputs), training=False)
        return {name: x.detach().to("cpu", copy=True).numpy() for name, x in outputs.items()}

    def buffers(self) -> list[Tensor]:
        return list(self._module.buffers())

    def unlisted(self) -> dict[str, Unlisted]:
        """Return the numbers and arrays that the user's module holds outside its `state_dict`.

        Training and checkpoints would miss these values, so the result is used to tell the user of
        weights that they forgot to register. Its keys are attribute paths, such as "blocks[0].w".
        """

        def read(x: Any) -> Unlisted | None:
            if not isinstance(x, Tensor) or torch.nn.parameter.is_lazy(x):
                return None
            values = np.array(x.detach().to_dense().tolist())
            return Unlisted(values, x if x.requires_grad and x.is_leaf else None)

        listed = self._module.state_dict(keep_vars=True).values()
        return find_unlisted(self._module, torch.nn.Module, listed, read)

    def _tensors(self, inputs: Batch) -> dict[str, Tensor]:
        return {name: torch.tensor(x, device=self._cluster.device) for name, x in inputs.items()}

    def follow(self, other: "Module", tau: float) -> None:
        """Polyak update: move this module's weights a fraction `tau` of the way to `other`'s.

        Float state that is not trained, such as batch norm's means, moves too. Integer state is
        copied.
        """
        state = self._module.state_dict()
        self._module.load_state_dict(
            {
                name: state[name].lerp(x, tau).where(state[name] != x, x)
                if x.is_floating_point()
                else x
                for name, x in other._module.state_dict().items()
            }
        )

    def get_weights(self) -> Weights:
        return {n: x.to("cpu", copy=True).numpy() for n, x in self._module.state_dict().items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self._module.load_state_dict({name: torch.tensor(weights[name]) for name in self.shapes})


def _frozen_layers(module: torch.nn.Module) -> list[torch.nn.Module]:
    """The layers of a user's `module` that must stay in eval mode during training.

    They are those that the user put in eval mode, and all layers of any submodule whose parameters
    are all frozen, such as a pretrained encoder.
    """
    frozen = [m for m in module.modules() if not m.training and m not in _SWITCHED]
    for part in module.modules():
        if {parameter.requires_grad for parameter in part.parameters()} == {False}:
            frozen += part.modules()
    return frozen


def to_onnx(module: Module, opset: int) -> Any:
    """Export a user's network as an `onnx.ModelProto` that accepts any batch size.

    `opset` is the ONNX operator set's version. The network's dict of outputs becomes a list, in the
    order in which its architecture description declares them.
    """
    spec, rows = module._spec, torch.export.Dim("rows")
    import_extra("onnxscript", "onnx")

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.own = module._module

        def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
            outputs = checks.as_outputs(self.own(inputs))
            return [outputs[name] for name in spec.all_outputs]

    probe = {name: torch.from_numpy(x) for name, x in checks.probe(spec).items()}
    sizes: dict[str, dict[int, Any]] = {name: {0: rows} for name in probe}
    for name, x in probe.items():
        if axis := spec.entity_axis(name):  # open, unless the module fixes the number of entities
            sizes[name][x.dim() + axis] = torch.export.Dim.AUTO
    with module._cluster.on_device(), blaming(f"exporting {module._activity}"), _quiet_exporter():
        program: Any = torch.onnx.export(
            Flat().eval(),
            kwargs={"inputs": probe},
            input_names=list(probe),
            dynamic_shapes={"inputs": sizes},
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto
    # The exporter fixes a size that it cannot leave open, and says nothing.
    if any(value.type.tensor_type.shape.dim[0].dim_value for value in model.graph.input):
        raise MarlError(
            f"{module._activity} turns its number of rows into a constant, as len(x) and int() do; "
            "to export it, use x.shape[0] or -1"
        )
    return model


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Silence the ONNX exporter's warnings about its internals and about optional packages."""
    log = logging.getLogger("torch.onnx")
    level = Setting(lambda: log.level, log.setLevel, logging.ERROR)
    with applied(level), warnings.catch_warnings(action="ignore"):
        yield
