"""Stores the parts of an observation whose number of rows varies, such as Gymnasium's `Sequence`.

Stored observations have one width, so such a part is padded to a fixed number of rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl.envs.spec.conversion import as_numbers
from marl.envs.spec.observations import ObservationSpec, Part
from marl.errors import MarlError


class TooManyEntitiesError(MarlError):
    """Raised when a sequence in an observation has more rows than there is room for.

    The attribute `rows` is that number of rows, `layout` is the observation's present layout, and
    `enlarged` is the same layout with room for them.
    """

    def __init__(self, layout: ObservationSpec, part: Part, agent: Any, rows: int) -> None:
        super().__init__(
            f"the {part.name} of {agent} has {rows} entities, and env.max_entities is "
            f"{part.shape[0]}; set it to the most that an agent can see"
        )
        larger = replace(part, shape=(rows, *part.shape[1:]))
        self.rows, self.layout = rows, layout
        self.enlarged = end_to_end([larger if each is part else each for each in layout.parts])


def end_to_end(parts: Sequence[Part]) -> ObservationSpec:
    """Return the layout that stores an observation's `parts` one after another, as float32."""
    width = sum(part.size for part in parts)
    return ObservationSpec(view_shape=(width,), parts=tuple(parts), strict=True)


def pad_sequences(
    layout: ObservationSpec, part: Part, agents: Sequence[Any], given: Sequence[Any]
) -> np.ndarray:
    """Pad each agent's sequence of entities to one length, and return them as [agents, size].

    `given` has an array or a tuple of rows for each of `agents`, which are ids for error messages.
    `part` describes the sequence, and `layout` the whole observation. In the result each row is
    followed by a 1, and the padding is all zeros.
    """
    room, width = part.shape[0], math.prod(part.shape[1:])
    padded = np.zeros((len(agents), room, width + 1), np.float32)
    together = as_numbers(given)
    if together is not None and _are_rows(together.shape[1:], width):
        sets: list[tuple[Any, Any]] = [(slice(None), together)]
    else:
        sets = [(i, _rows_of(part, agents[i], rows, width)[None]) for i, rows in enumerate(given)]
    lengths = [rows.shape[1] for _, rows in sets]
    if (longest := max(lengths, default=0)) > room:
        raise TooManyEntitiesError(layout, part, agents[lengths.index(longest)], longest)
    for (index, rows), length in zip(sets, lengths, strict=True):
        with np.errstate(over="ignore"):  # infinity is refused later, with the agent's name
            padded[index, :length, :width] = rows.reshape(len(rows), length, width)
        padded[index, :length, width] = 1
    return padded.reshape(len(agents), part.size)


def repadded(stored: np.ndarray, old: ObservationSpec, new: ObservationSpec) -> np.ndarray:
    """Convert flat observations, [..., width], from the layout `old` to `new`.

    Both must store their parts end to end, and differ only in that `new` has room for more rows.
    """
    ends = np.cumsum([part.size for part in old.parts])
    more = [after.size - before.size for before, after in zip(old.parts, new.parts, strict=True)]
    return np.insert(stored, ends.repeat(more), 0, axis=-1)


def _are_rows(shape: tuple[int, ...], width: int) -> bool:
    return bool(shape) and (shape == (0,) or math.prod(shape[1:]) == width)


def _rows_of(part: Part, agent: Any, given: Any, width: int) -> np.ndarray:
    if (rows := as_numbers(given)) is None or not _are_rows(rows.shape, width):
        raise MarlError(
            f"the {part.name} of {agent} must be a row of {width} numbers for each entity: "
            f"{given!r:.80}"
        )
    return rows
