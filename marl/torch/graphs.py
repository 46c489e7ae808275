"""Functions of batches. On a GPU each is captured as a CUDA graph, for each size of its batches."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakMethod, ref

import torch
from torch import Tensor

from marl.core.batches import MAX_GRAPHS, Batch, Packed, leaves_of, pack
from marl.torch.distributed import Cluster
from marl.torch.tensors import to_tensors

WARM_UPS = 3
_Code = TypeVar("_Code")
Outputs = dict[str, Tensor]


def capturable(code: _Code) -> _Code:
    """Marks a loss, a layer or a module's class as one that a CUDA graph may stand in for.

    It must then read no Python state that changes, draw nothing, and never wait for the device.
    """
    code.capturable = True  # type: ignore[attr-defined]
    return code


def is_capturable(*codes: Any) -> bool:
    given = (getattr(code, "func", code) for code in codes if code is not None)  # of a partial
    return all(getattr(code, "capturable", False) for code in given)


@dataclass(eq=False)
class _Graph:
    words: Tensor  # where it reads its batches
    calls: int = 0


# All graphs of a process share cuBLAS's workspace, and destroying any one frees it (pytorch issue
# 193402). So they are owned here, and are destroyed all together and never during a capture.
_REPLAYS: dict[ref[_Graph], Callable[[], Outputs]] = {}


class Compiled:
    """Calls a method, which returns a dict of tensors. It is captured only if `may_capture`."""

    def __init__(
        self, method: Callable[[Batch], Outputs], cluster: Cluster, may_capture: bool
    ) -> None:
        # Held weakly, or its owner's memory on the device would wait for the cycle collector.
        self._method: Any = WeakMethod(method)
        self._device, self._is_on_cpu = cluster.device, cluster.is_on_cpu
        self.fixes_shapes = cluster.fixes_shapes and may_capture
        self._graphs: dict[tuple[Any, ...], _Graph] = {}

    def __call__(self, batch: Batch) -> Outputs:
        packed = pack(batch)
        words = torch.from_numpy(packed.words)
        # From pinned memory, a copy does not make this process wait.
        words = words if self._is_on_cpu else words.pin_memory()
        key = packed.layout, *packed.sizes
        if not self.fixes_shapes or (key not in self._graphs and len(self._graphs) == MAX_GRAPHS):
            return self._run(packed, words.to(self._device, non_blocking=True))
        if key not in self._graphs:
            self._graphs[key] = _Graph(torch.empty(len(words), device=self._device))
        graph = self._graphs[key]
        graph.words.copy_(words, non_blocking=True)
        graph.calls += 1
        if graph.calls <= WARM_UPS:
            with _side_stream(self._device):
                return self._run(packed, graph.words)
        if any(owner() is None for owner in _REPLAYS):
            self._destroy_graphs()
        try:
            if ref(graph) not in _REPLAYS:
                _REPLAYS[ref(graph)] = _capture(lambda: self._run(packed, graph.words))
        except Exception as error:  # nothing has run, so nothing has changed
            cause = str(error).partition("\n")[0]
            warnings.warn(f"running without a CUDA graph, which failed: {cause}", stacklevel=1)
            self.fixes_shapes = False
            self._destroy_graphs()  # since the one that failed is about to go
            return self._run(packed, graph.words)
        return {name: output.clone() for name, output in _REPLAYS[ref(graph)]().items()}

    def _destroy_graphs(self) -> None:
        """Those that are still wanted are captured again at their next call."""
        if not self._is_on_cpu:
            torch.cuda.synchronize()
        _REPLAYS.clear()

    def _run(self, packed: Packed, words: Tensor) -> Outputs:
        pieces = iter(words.split_with_sizes(packed.sizes))
        return self._method()(to_tensors(leaves_of(packed.layout), pieces))


@contextmanager
def _side_stream(device: torch.device) -> Iterator[None]:
    """Libraries set themselves up at their first calls, which must not be on the main stream."""
    if device.type == "cpu":
        yield
        return
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        yield
    side.synchronize()


def _capture(run: Callable[[], Outputs]) -> Callable[[], Outputs]:
    graph = torch.cuda.CUDAGraph()
    # The outer block puts the main stream back, which a capture that fails does not.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        outputs = run()

    def replay() -> Outputs:
        graph.replay()
        return outputs

    return replay
