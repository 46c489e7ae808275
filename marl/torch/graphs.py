"""Calls torch functions on batches of numpy arrays, eagerly or as CUDA graphs.

CUDA graphs are faster, and are enabled by the `capture` setting. One is recorded for each batch
size, and then replayed.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakMethod, ref

import torch
from torch import Tensor

from marl.core.batches import MAX_GRAPHS, Batch, Layout, OnDevice, leaves_of, pack
from marl.torch.distributed import Cluster
from marl.torch.tensors import restore, sparse_form, to_batch

WARM_UPS = 3
Outputs = dict[str, Tensor]


@dataclass(eq=False)
class _Graph:
    inputs: list[Tensor]  # the fixed buffers from which the graph reads its batch
    calls: int = 0


# All graphs of one stream share cuBLAS's workspace, and destroying any one frees it (pytorch issue
# 193402). So they are owned here, and are destroyed all together and never during a capture.
_REPLAYS: dict[ref[_Graph], Callable[[], Outputs]] = {}


class Compiled:
    """A wrapper that calls a torch method on numpy batches, as a CUDA graph where possible.

    The method takes a dict of tensors. A graph is recorded for each batch size if `may_capture` is
    true, the run uses one GPU, and its `capture` setting is on. The method must then return a dict
    of tensors too. Otherwise it runs eagerly.

    `state` is a function that lists the tensors that the method may change. A method that replaces
    one, instead of changing it in place, runs eagerly, since a graph would keep the old tensor.
    """

    def __init__(
        self,
        method: Callable[[Batch], Any],
        cluster: Cluster,
        may_capture: bool,
        state: Callable[[], list[Tensor]] = list,
    ) -> None:
        # Held weakly, or its owner's memory on the device would wait for the cycle collector.
        self._method: Any = WeakMethod(method)
        self._device, self._is_on_cpu, self._state = cluster.device, cluster.is_on_cpu, state
        self.fixes_shapes = cluster.fixes_shapes and may_capture
        self._graphs: dict[tuple[Any, ...], _Graph] = {}

    def __call__(self, batch: Batch) -> Any:
        packed = pack(batch, sparse_form)
        layout = leaves_of(packed.layout)
        if not self.fixes_shapes:
            tensors = (
                x.tensor if isinstance(x, OnDevice) else torch.from_numpy(x).to(self._device)
                for x in packed.borrowed()
            )
            return self._method()(to_batch(layout, tensors))
        vector, sizes = packed.words()
        words = torch.from_numpy(vector)
        # From pinned memory, a copy does not make this process wait.
        words = words if self._is_on_cpu else words.pin_memory()
        held = {i: x.tensor for i, x in enumerate(packed.arrays) if isinstance(x, OnDevice)}
        run = partial(self._run, layout, sizes, list(held))
        key = packed.layout, *sizes, *((i, x.shape) for i, x in held.items())
        if key not in self._graphs and len(self._graphs) == MAX_GRAPHS:
            return run(
                [words.to(self._device, non_blocking=True), *(x.clone() for x in held.values())]
            )
        given = [words, *held.values()]
        if key not in self._graphs:
            buffers = [torch.empty(x.shape, dtype=x.dtype, device=self._device) for x in given]
            self._graphs[key] = _Graph(buffers)
        graph = self._graphs[key]
        for buffer, x in zip(graph.inputs, given, strict=True):
            buffer.copy_(x, non_blocking=True)
        graph.calls += 1
        if graph.calls <= WARM_UPS:
            return self._warm_up(partial(run, graph.inputs))
        if any(owner() is None for owner in _REPLAYS):
            self._destroy_graphs()
        try:
            if ref(graph) not in _REPLAYS:
                _REPLAYS[ref(graph)] = _capture(lambda: run(graph.inputs))
        except Exception as error:  # nothing has run, so nothing has changed
            cause = str(error).partition("\n")[0]
            warnings.warn(f"running without a CUDA graph, which failed: {cause}", stacklevel=1)
            self.fixes_shapes = False
            self._destroy_graphs()  # since the one that failed is about to go
            return run(graph.inputs)
        return {name: output.clone() for name, output in _REPLAYS[ref(graph)]().items()}

    def _warm_up(self, run: Callable[[], Outputs]) -> Outputs:
        before = [x.detach() for x in self._state()]  # kept, so that no address is used again
        with _side_stream(self._device):
            outputs = run()
        self.fixes_shapes = [x.data_ptr() for x in before] == [x.data_ptr() for x in self._state()]
        return outputs

    def _destroy_graphs(self) -> None:
        """Destroy the CUDA graphs of all `Compiled` objects. Each records anew when next called."""
        if not self._is_on_cpu:
            torch.cuda.synchronize()
        _REPLAYS.clear()

    def _run(
        self, layout: Layout, sizes: list[int], held: list[int], inputs: list[Tensor]
    ) -> Outputs:
        """Rebuild a batch from the buffers on the device, and return the wrapped method's outputs.

        The batch's numpy arrays were copied to the device as one vector, `inputs[0]`, which is
        split into pieces of the lengths `sizes`. `layout` gives every array's name, shape and type.
        The rest of `inputs` are arrays that were on the device already, and `held` gives their
        positions in `layout`.
        """
        on_device = dict(zip(held, inputs[1:], strict=True))
        chunks = inputs[0].split_with_sizes(sizes)
        tensors = (
            on_device[i] if i in on_device else restore(x, chunks[i]) for i, x in enumerate(layout)
        )
        return self._method()(to_batch(layout, tensors))


@cache
def _own_stream(device: int) -> Any:
    """The single CUDA stream on which this package warms up and records graphs on GPU `device`.

    cuBLAS keeps a workspace for each stream, so a new stream for each graph would leak memory.
    torch's default capture stream will not do either: destroying this package's graphs would free
    the workspace that a user's own graphs need.
    """
    return torch.cuda.Stream(device)


@contextmanager
def _side_stream(device: torch.device) -> Iterator[None]:
    """A context that switches to a separate CUDA stream, for the warm-up before recording a graph.

    CUDA libraries initialise at their first calls, which must not be on the main stream. So the
    warm-up uses the stream that will record the graph. On a CPU the context does nothing.
    """
    if device.type == "cpu":
        yield
        return
    main, side = torch.cuda.current_stream(), _own_stream(device.index)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        yield
    side.synchronize()


def _capture(run: Callable[[], Outputs]) -> Callable[[], Outputs]:
    graph, side = torch.cuda.CUDAGraph(), _own_stream(torch.cuda.current_device())
    # The outer block puts the main stream back, which a capture that fails does not.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, stream=side):
        outputs = run()

    def replay() -> Outputs:
        graph.replay()
        return outputs

    return replay
