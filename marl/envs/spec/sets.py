"""Reads an observation as sets of entities and flat features, for `network.encoder=entities`.

A set is a two-dimensional array, or a `Sequence`, with a row for each entity. A part of the
observation called NAME_present says which rows of the set NAME count.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from marl.core.specs import PRESENT
from marl.envs.spec.observations import INNER_KEY, ObservationSpec, Part
from marl.envs.spec.sequences import end_to_end
from marl.errors import MarlError

UNNAMED = "entities"  # the name of a set that is the whole observation


@dataclass(frozen=True, eq=False)
class EntitySet:
    """Says where one set of entities lies in a flat observation.

    `part` describes its array, and `mask` the array that says which rows count, if there is one.
    """

    part: Part
    mask: Part | None
    columns: np.ndarray  # [rows, features]
    given: np.ndarray | None  # [rows], the columns that are 0 for a sequence's padding
    flags: np.ndarray | None  # [rows], the columns of `mask`

    @property
    def name(self) -> str:
        """The set's key in the observation. Nested keys are joined by dots."""
        path = self.part.path
        keys = path[1:] if len(path) > 1 and path[0] == INNER_KEY else path
        return ".".join(map(str, keys)) or UNNAMED

    def length(self, flat: np.ndarray) -> int:
        """The most rows that this set has in any of the observations `flat`, less its padding."""
        if self.given is None:
            return len(self.columns)
        return int(flat.take(self.given, -1).reshape(-1, len(self.given)).any(axis=0).sum())

    def read(self, flat: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Take this set's first `length` rows out of the float32 observations `flat`, [..., width].

        Returns the entities, [..., length, features], and a mask of [..., length], which is 1 for
        those that are present. The features of the others are 0.
        """
        if not len(self.columns):  # one absent row, since an empty axis cannot be reshaped
            nothing = np.zeros((*flat.shape[:-1], 1, self.columns.shape[1]), np.float32)
            return nothing, nothing[..., 0]
        if self.mask and self.given is not None and self.flags is not None:
            self._check_lengths(flat.take(self.given, -1), flat.take(self.flags + 1, -1))
        entities = flat.take(self.columns[:length], -1)
        length = entities.shape[-2]
        masks = [
            flat.take(np.resize(x, length), -1) != 0
            for x in (self.given, self.flags)
            if x is not None
        ]
        if not masks:
            return entities, np.ones(entities.shape[:-1], np.float32)
        present = (masks[0] & masks[-1]).astype(np.float32)
        return entities * present[..., None], present

    def _check_lengths(self, rows: np.ndarray, flags: np.ndarray) -> None:
        """Raise unless as many `flags` were given as `rows`. Each is nonzero where one was."""
        if self.mask and (np.count_nonzero(rows, -1) != np.count_nonzero(flags, -1)).any():
            raise MarlError(f"{self.mask.name} must have an entry for each row of {self.part.name}")


@dataclass(frozen=True, eq=False)
class SetLayout:
    """Says where the sets of entities lie in a flat observation, and where its other parts do."""

    sets: tuple[EntitySet, ...]
    others: tuple[Part, ...]
    columns: np.ndarray  # of `others`, one after another

    def features(self, flat: np.ndarray) -> np.ndarray:
        """Take the parts that are not sets out of the observations `flat`, [..., width].

        If there are none, the result is one column of zeros, so that a network has an input.
        """
        return flat.take(self.columns, -1) if self.others else np.zeros_like(flat[..., :1])

    def meaning(self) -> tuple[Any, ...]:
        """What a network must know of this layout. It is equal for any numbers of entities."""
        sets = [(each.name, each.columns.shape[1], each.part.scale) for each in self.sets]
        return sets, self.others


@lru_cache
def set_layout(spec: ObservationSpec) -> SetLayout:
    """Find the sets of entities in an observation whose layout is `spec`. There may be none.

    Each `Part` in the result has its whole scale, which for pixels is 1/255.
    """
    columns = _columns(spec)
    parts = sorted(columns, key=lambda part: str(part.path))
    by_path = {part.path: part for part in parts}
    sets = []
    for part in parts:
        if len(part.shape) == 2:
            *parents, key = part.path or ("",)
            mask = by_path.get((*parents, f"{key}{PRESENT}"))
            sets.append(_entity_set(part, mask, columns))
    taken = {part for each in sets for part in (each.part, each.mask)}
    others = tuple(part for part in parts if part not in taken)
    flat = np.concatenate([np.zeros(0, int), *(columns[part] for part in others)])
    return SetLayout(tuple(sets), others, flat)


def with_any_rows(spec: ObservationSpec) -> ObservationSpec:
    """Return a layout like `spec`, in which every set of entities is a sequence of any length.

    It has room for one row of each. Reading more raises an error that holds a larger layout.
    """
    layout = set_layout(spec)
    if not layout.sets:
        return spec
    varying = [part for each in layout.sets for part in (each.part, each.mask) if part]
    sequences = [replace(p, shape=(1, *p.shape[1:]), is_sequence=True) for p in varying]
    return end_to_end([*layout.others, *sequences])


def _columns(spec: ObservationSpec) -> dict[Part, np.ndarray]:
    """Map each part of an observation, with its whole scale, to its columns in the flat form."""
    sizes = [part.size for part in spec.parts]
    columns = np.split(np.arange(spec.width), np.cumsum(sizes)[:-1])
    if (count := spec.images) > 1:  # these are stored as the channels of one image
        pixels = np.arange(spec.view_size).reshape(math.prod(spec.view_shape[:2]), -1)
        planes = np.split(pixels, np.cumsum(sizes[: count - 1]) // len(pixels), axis=1)
        columns[:count] = [plane.ravel() for plane in planes]
    return {
        replace(part, scale=part.scale * spec.scale) if (x < spec.view_size).all() else part: x
        for part, x in zip(spec.parts, columns, strict=False)  # MAgent's views have no parts
    }


def _entity_set(part: Part, mask: Part | None, columns: dict[Part, np.ndarray]) -> EntitySet:
    rows, flags = part.shape[0], None
    if mask:
        if part.is_sequence and not (mask.is_sequence and len(mask.shape) == 1):
            raise MarlError(f"{part.name} is a Sequence, all of whose rows count; drop {mask.name}")
        if not part.is_sequence and (mask.categories or mask.shape != (rows,)):
            raise MarlError(
                f"{mask.name} must be a Box or MultiBinary of shape ({rows},), with a 1 for each "
                f"row of the Box {part.name} that counts"
            )
        flags = columns[mask][:: 1 + mask.is_sequence]
    table = columns[part].reshape(rows, part.shape[1] + part.is_sequence)
    if part.is_sequence:
        return EntitySet(part, mask, table[:, :-1], table[:, -1], flags)
    return EntitySet(part, mask, table, None, flags)
