"""A CPU's counterpart of a CUDA graph: the operations of one call, to be run again on other inputs.

Those of the backward pass are among them. Python and autograd are otherwise a third of an update.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Outputs = dict[str, Tensor]
Replay = Callable[[Sequence[Tensor]], Outputs]
# After one of these, the code might go another way with other numbers.
_UNREPEATABLE = {
    Tag.data_dependent_output,
    Tag.dynamic_output_shape,
    Tag.nondeterministic_seeded,
    Tag.inplace_view,
}
# These read a tensor's numbers without any operation.
_READERS = {
    *(Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.__repr__),
    *(Tensor.tensor_split, torch.tensor_split),
}


class _Step(NamedTuple):
    """One call. The numbers are places in a list of values."""

    function: Callable[..., Any]
    arguments: list[int]
    result: int
    has_effect: bool = False


def record(run: Replay, inputs: Sequence[Tensor]) -> tuple[Outputs, Replay | None]:
    """Call `run`. Returns its outputs and, if its operations can be repeated, what repeats them."""
    with torch.inference_mode(False), torch.no_grad():  # in that mode, a view may be a copy
        inputs = [x.clone() for x in inputs]  # so that no two share memory
        with _Recorder(inputs) as recorder, _Watch(recorder):
            outputs = run(inputs)
    places = {name: recorder.place(x) for name, x in outputs.items()}
    if not recorder.is_repeatable:
        return outputs, None
    return outputs, partial(_replay, _pruned(recorder.steps, places), recorder.values, places)


class _Recorder(TorchDispatchMode):
    """Notes the operations that run inside it. A tensor that it did not see made is a constant.

    A tensor is known by the memory that it covers, so a detached one is the same as its source.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[_Step] = []
        self.values: list[Any] = []  # the inputs come first. None for all but constants
        self.is_repeatable = all(x.numel() for x in inputs)  # empty ones cannot be told apart
        self._places: dict[tuple[Any, ...], int] = {}
        self._kept: dict[int, Tensor] = {}  # by storage, so that no address is used twice
        for x in inputs:
            self._note(x, self._add(None))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # lift_fresh takes in Python's or numpy's numbers, which may have come from any tensor.
        if _UNREPEATABLE.intersection(op.tags) or op is torch.ops.aten.lift_fresh.default:
            self.is_repeatable = False
        if not self.is_repeatable:
            return op(*args, **kwargs)
        given = [*args, *kwargs.values()]
        places, shapes = list(map(self.place, given)), _shapes(given)
        result = op(*args, **kwargs)
        self.is_repeatable &= shapes == _shapes(given)  # as an `out` may be resized
        if op.is_view and self.values[places[0]] is not None:
            return result  # another constant
        function = partial(_with_keywords, op.op, tuple(kwargs)) if kwargs else op.op
        place = self._call(function, places, op._schema.is_mutable or result is None)
        if isinstance(result, tuple | list):
            for index, part in enumerate(result):
                self._note(part, self._call(itemgetter(index), [place]), given)
        else:
            self._note(result, place, given)
        return result

    def place(self, value: Any) -> int:
        """Where a replay finds that argument."""
        if isinstance(value, tuple | list) and any(isinstance(x, Tensor) for x in value):
            return self._call(_list, list(map(self.place, value)))
        if isinstance(value, Tensor):
            if value.layout != torch.strided or value.is_complex():
                self.is_repeatable = False
            elif (place := self._places.get(_key(value))) is not None:
                return place
            elif value.numel() and value.untyped_storage().data_ptr() in self._kept:
                self.is_repeatable = False  # a view that was made out of sight
        return self._add(value)

    def _note(self, result: Any, place: int, given: Sequence[Any] = ()) -> None:
        if isinstance(result, Tensor) and not any(result is x for x in given):  # not if in place
            if result.layout != torch.strided:
                self.is_repeatable = False
                return
            self._places.setdefault(_key(result), place)
            self._kept[result.untyped_storage().data_ptr()] = result

    def _call(self, function: Callable[..., Any], places: list[int], effect: bool = False) -> int:
        self.steps.append(_Step(function, places, result := self._add(None), effect))
        return result

    def _add(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1


class _Watch(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call in _READERS:
            self._recorder.is_repeatable = False
        return call(*args, **kwargs or {})


def _key(x: Tensor) -> tuple[Any, ...]:
    return x.data_ptr(), x.shape, x.stride(), x.dtype


def _shapes(values: list[Any]) -> list[torch.Size]:
    return [x.shape for x in values if isinstance(x, Tensor)]


def _list(*values: Any) -> list[Any]:
    return list(values)


def _with_keywords(op: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    return op(*values[: -len(names)], **dict(zip(names, values[-len(names) :], strict=True)))


def _pruned(steps: list[_Step], outputs: dict[str, int]) -> list[tuple[_Step, set[int]]]:
    """The steps that matter, each with the places that are needed no more after it."""
    needed, kept = set(outputs.values()), []
    for step in reversed(steps):
        if step.has_effect or step.result in needed:
            kept.append((step, {*step.arguments, step.result} - needed))
            needed.update(step.arguments)
    return kept[::-1]


def _replay(
    steps: list[tuple[_Step, set[int]]],
    constants: list[Any],
    outputs: dict[str, int],
    inputs: Sequence[Tensor],
) -> Outputs:
    values = [*inputs, *constants[len(inputs) :]]
    read = values.__getitem__
    with torch.inference_mode():
        for (function, arguments, result, _), spent in steps:
            values[result] = function(*map(read, arguments))
            for place in spent:  # so that its memory is used again while it is in the cache
                values[place] = None
    return {name: values[place] for name, place in outputs.items()}
