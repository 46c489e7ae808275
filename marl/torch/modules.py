"""A user's own `torch.nn.Module`."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from marl import contract
from marl.batches import Batch
from marl.errors import MarlError, blaming
from marl.imports import import_extra
from marl.process import Setting, applied, seeded_globals
from marl.specs import NetworkSpec, Shapes, Weights
from marl.torch.distributed import Cluster

_IN_USE: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


class Module:
    def __init__(
        self, factory: Callable[..., Any], spec: NetworkSpec, seed: int, cluster: Cluster
    ) -> None:
        self._spec, self._activity = spec, f"the network {spec.factory}"
        with seeded(seed, cluster.device), seeded_globals(seed), blaming(self._activity):
            self._module = factory(dict(spec.all_inputs), spec.actions)
            if not isinstance(self._module, torch.nn.Module):
                raise contract.wrong_module(spec, self._module, "torch")
            self.capturable = getattr(self._module, "capturable", False)
            self._module.to(cluster.device).eval()
            probe = {
                n: torch.from_numpy(x).to(cluster.device) for n, x in contract.probe(spec).items()
            }
            with torch.no_grad():  # this also builds lazy layers
                contract.check_outputs(spec, probe, self(probe, training=False), Tensor)
            self.parameters = {n: p for n, p in self._module.named_parameters() if p.requires_grad}
            self.shapes: Shapes = {n: x.shape for n, x in self.get_weights().items()}
        if {p.dtype for p in self.parameters.values()} != {torch.float32}:
            raise MarlError(f"{self._activity} must have weights to train, all of them float32")
        if any(id(parameter) in _IN_USE for parameter in self.parameters.values()):
            raise contract.shared_module(spec)
        for parameter in self.parameters.values():  # Adam takes each as a flat vector
            parameter.data = parameter.data.contiguous()
        _IN_USE.update({id(parameter): parameter for parameter in self.parameters.values()})

    def __call__(self, inputs: Batch, training: bool) -> dict[str, Tensor]:
        if self._module.training != training:
            self._module.train(training)
        with blaming(self._activity):
            return contract.as_outputs(self._module({n: inputs[n] for n in self._spec.all_inputs}))

    def follow(self, other: "Module", tau: float) -> None:
        """Move a share of the way to the other's state. Counters are copied."""
        own = self._module.state_dict()
        self._module.load_state_dict(
            {
                name: own[name].lerp(x, tau).where(own[name] != x, x)
                if x.is_floating_point()
                else x
                for name, x in other._module.state_dict().items()
            }
        )

    def get_weights(self) -> Weights:
        return {n: x.to("cpu", copy=True).numpy() for n, x in self._module.state_dict().items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self._module.load_state_dict({name: torch.tensor(weights[name]) for name in self.shapes})


def to_onnx(module: Module, opset: int) -> Any:
    """An `onnx.ModelProto` for any number of rows, with the spec's outputs in their order."""
    spec, rows = module._spec, torch.export.Dim("rows")
    import_extra("onnxscript", "onnx")

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.own = module._module

        def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
            outputs = contract.as_outputs(self.own(inputs))
            return [outputs[name] for name in spec.all_outputs]

    probe = {name: torch.from_numpy(x) for name, x in contract.probe(spec).items()}
    with blaming(f"exporting {module._activity}"), _quiet_exporter():
        program: Any = torch.onnx.export(
            Flat().eval(),
            kwargs={"inputs": probe},
            input_names=list(probe),
            dynamic_shapes={"inputs": {name: {0: rows} for name in probe}},
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto
    # The exporter fixes a size that it cannot leave open, and says nothing.
    if any(own.type.tensor_type.shape.dim[0].dim_value for own in model.graph.input):
        raise MarlError(
            f"{module._activity} turns its number of rows into a constant, as len(x) and int() do; "
            "to export it, use x.shape[0] or -1"
        )
    return model


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own internals, and of packages that it could also have used."""
    log = logging.getLogger("torch.onnx")
    level = Setting(lambda: log.level, log.setLevel, logging.ERROR)
    with applied(level), warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Inside, torch's random numbers follow from the seed. The caller's stream is left as it is."""
    on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    states = {generator: generator.get_state() for generator in (torch.default_generator, *on_gpu)}
    try:
        for generator in states:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in states.items():
            generator.set_state(state)
