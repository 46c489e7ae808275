"""Functions of batches. For each size, one is captured as a CUDA graph or recorded on a CPU."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from weakref import WeakMethod, ref

import torch
from torch import Tensor

from marl.core.batches import MAX_GRAPHS, Batch, Layout, OnDevice, Packed, leaves_of, pack
from marl.errors import blaming
from marl.torch.distributed import Cluster
from marl.torch.recording import Outputs, Replay, record
from marl.torch.tensors import restore, sparse_form, to_batch

WARM_UPS = 3
_Code = TypeVar("_Code")
_ENTRIES = ("columns", "values")


def capturable(code: _Code) -> _Code:
    """Marks a loss, a layer or a module's class as one that a record of its operations may replace.

    It must then read no Python state that changes, draw nothing, and never wait for the device.
    """
    # By its id, so that the mark passes neither to a wrapper that copies it nor to a subclass.
    code._capturable = id(code)  # type: ignore[attr-defined]
    return code


def is_capturable(*codes: Any) -> bool:
    given = (getattr(code, "func", code) for code in codes if code is not None)  # of a partial
    own = (getattr(code, "__func__", code) for code in given)  # of a method
    return all(getattr(x, "_capturable", None) in (id(x), id(type(x))) for x in own)


@dataclass(eq=False)
class _Graph:
    inputs: list[Tensor]  # where it reads its batches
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
        self._records, self._is_warm = may_capture and cluster.size == 1, False
        self._recorded: dict[tuple[Any, ...], Replay | None] = {}

    def __call__(self, batch: Batch) -> Outputs:
        packed = pack(batch, sparse_form)
        layout = leaves_of(packed.layout)
        if self._is_on_cpu and not self.fixes_shapes:
            return self._on_cpu(packed, layout)
        vector, sizes = packed.words()
        words = torch.from_numpy(vector)
        # From pinned memory, a copy does not make this process wait.
        words = words if self._is_on_cpu else words.pin_memory()
        held = {i: x.tensor for i, x in enumerate(packed.arrays) if isinstance(x, OnDevice)}
        run = partial(self._run, layout, sizes, list(held))
        key = packed.layout, *sizes, *((i, x.shape) for i, x in held.items())
        if not self.fixes_shapes or (key not in self._graphs and len(self._graphs) == MAX_GRAPHS):
            return run(
                [words.to(self._device, non_blocking=True), *(x.clone() for x in held.values())]
            )
        given = [words, *held.values()]
        if key not in self._graphs:
            rooms = [torch.empty(x.shape, dtype=x.dtype, device=self._device) for x in given]
            self._graphs[key] = _Graph(rooms)
        graph = self._graphs[key]
        for room, x in zip(graph.inputs, given, strict=True):
            room.copy_(x, non_blocking=True)
        graph.calls += 1
        if graph.calls <= WARM_UPS:
            with _side_stream(self._device):
                return run(graph.inputs)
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

    def _on_cpu(self, packed: Packed, layout: Layout) -> Outputs:
        def run(tensors: Sequence[Tensor]) -> Outputs:
            return self._method()(to_batch(layout, tensors))

        tensors = [
            x.tensor if isinstance(x, OnDevice) else torch.from_numpy(x) for x in packed.borrowed()
        ]
        if not self._records:
            return run(tensors)
        # The entries of sparse rows may be any number.
        pairs = zip(layout, packed.arrays, strict=True)
        key = (
            packed.layout,
            *(x.size for leaf, x in pairs if leaf.path[-1] not in _ENTRIES or not leaf.is_compact),
        )
        if replay := self._recorded.get(key):
            with blaming("a recorded network or loss"):
                return replay(tensors)
        if key in self._recorded or len(self._recorded) == MAX_GRAPHS:
            return run(tensors)
        outputs, replay = record(run, tensors)
        if self._is_warm:  # the first call may make tensors that later ones only change
            self._recorded[key] = replay
        self._is_warm = True
        return outputs

    def _destroy_graphs(self) -> None:
        """Those that are still wanted are captured again at their next call."""
        if not self._is_on_cpu:
            torch.cuda.synchronize()
        _REPLAYS.clear()

    def _run(
        self, layout: Layout, sizes: list[int], held: list[int], inputs: list[Tensor]
    ) -> Outputs:
        """`inputs` are the words, and then the leaves that were `held` on the device."""
        own, pieces = dict(zip(held, inputs[1:], strict=True)), inputs[0].split_with_sizes(sizes)
        tensors = (own[i] if i in own else restore(x, pieces[i]) for i, x in enumerate(layout))
        return self._method()(to_batch(layout, tensors))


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
