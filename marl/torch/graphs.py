"""Functions of batches. On a GPU each is captured as a CUDA graph, for each size of its batches."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from marl.batches import Batch, Packed, join, leaves_of, pack
from marl.torch.distributed import Cluster
from marl.torch.tensors import to_tensors

WARM_UPS, MAX_GRAPHS = 3, 32
_Code = TypeVar("_Code")


def capturable(code: _Code) -> _Code:
    """Marks a loss, a layer or a module's class as one that a CUDA graph may stand in for.

    It must then read no Python state that changes, draw nothing, and never wait for the device.
    """
    code.capturable = True  # type: ignore[attr-defined]
    return code


def is_capturable(*codes: Any) -> bool:
    given = (getattr(code, "func", code) for code in codes if code is not None)  # of a partial
    return all(getattr(code, "capturable", False) for code in given)


@dataclass
class _Graph:
    words: Tensor  # where it reads its batches
    calls: int = 0
    replay: Callable[[], dict[str, Tensor]] | None = None


class Compiled:
    """`function` returns a dict of tensors. It is captured only if `may_capture`."""

    def __init__(
        self, function: Callable[..., dict[str, Tensor]], cluster: Cluster, may_capture: bool
    ) -> None:
        self._function, self._device, self._is_on_cpu = function, cluster.device, cluster.is_on_cpu
        self.fixes_shapes = cluster.fixes_shapes and may_capture
        self._graphs: dict[tuple[Any, ...], _Graph] = {}

    def __call__(self, *batches: Batch) -> dict[str, Tensor]:
        packed = [pack(batch) for batch in batches]
        words = torch.from_numpy(join([batch.words for batch in packed]))
        # From pinned memory, a copy does not make this process wait.
        words = words if self._is_on_cpu else words.pin_memory()
        if self._is_on_cpu and not self.fixes_shapes:
            return self._run(packed, words)
        key = tuple((batch.layout, *batch.sizes) for batch in packed)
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
        try:
            graph.replay = graph.replay or _capture(lambda: self._run(packed, graph.words))
        except Exception as error:  # nothing has run, so nothing has changed
            cause = str(error).partition("\n")[0]
            warnings.warn(f"running without a CUDA graph, which failed: {cause}", stacklevel=1)
            self.fixes_shapes = False
            return self._run(packed, graph.words)
        return {name: output.clone() for name, output in graph.replay().items()}

    def _run(self, packed: list[Packed], words: Tensor) -> dict[str, Tensor]:
        pieces = iter(words.split_with_sizes([size for batch in packed for size in batch.sizes]))
        return self._function(*(to_tensors(leaves_of(batch.layout), pieces) for batch in packed))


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


def _capture(run: Callable[[], dict[str, Tensor]]) -> Callable[[], dict[str, Tensor]]:
    graph = torch.cuda.CUDAGraph()
    # The outer block puts the main stream back, which a capture that fails does not.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        outputs = run()

    def replay() -> dict[str, Tensor]:
        graph.replay()
        return outputs

    return replay
