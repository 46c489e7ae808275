"""How observations are flattened to vectors, stored, and turned into network inputs.

The layout (`ObservationSpec`) is plain data, so a saved policy can read observations without the
environment's code.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from marl.core.batches import CodedRows, SparseRows
from marl.core.small_arrays import every
from marl.core.specs import Shape
from marl.envs.spec.conversion import cast
from marl.errors import MarlError

INNER_KEY = "observation"  # key beside an action mask; often only its space is declared


def plain_key(key: Any) -> Any:
    """Convert a dict key, such as one of a Dict space, to a form that can be saved as JSON.

    For example, an enum member becomes its value, and a numpy integer becomes an `int`.
    """
    if isinstance(key, Enum):
        return plain_key(key.value)
    if isinstance(key, tuple | list):
        return tuple(map(plain_key, key))
    if isinstance(key, np.generic):
        return plain_key(key.item())
    if isinstance(key, bytes):
        return key.decode()
    return key if isinstance(key, str | int | float | None) else str(key)


def original_key(branch: Any, key: Any) -> Any:
    """Return the dict key that corresponds to `key`, a key that was loaded from JSON.

    Saving as JSON changes some keys: an enum member, for example, becomes its value. This finds the
    original among the keys of `branch`. If none matches, or `branch` is not a dict, `key` is
    returned unchanged.
    """
    if isinstance(branch, Mapping) and key not in branch:
        return next((other for other in branch if plain_key(other) == key), key)
    return key


def leaf_name(path: Sequence[Any]) -> str:
    """Name a part of a nested observation for an error message, such as observation['image'].

    `path` has the dict keys or tuple indices that lead to that part.
    """
    return "observation" + "".join(f"[{key!r}]" for key in path)


@dataclass(frozen=True, kw_only=True)
class Part:
    """Describes one array or discrete value in an observation, such as a Dict space's entry."""

    path: tuple[Any, ...]
    shape: Shape
    categories: Shape = ()  # for discrete leaves, which become one-hot
    starts: Shape = ()
    scale: float = 1.0  # applied as it is read, to pixels that the view's scale does not cover
    channels_first: bool = False  # `shape` is [channels, height, width]; stored channels last
    # A sequence has up to `shape[0]` rows. Each is stored with one more number, 1 if it was given.
    is_sequence: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", plain_key(self.path))

    @cached_property
    def name(self) -> str:
        """What an error message calls this part, such as observation['image']."""
        return leaf_name(self.path)

    @property
    def size(self) -> int:
        if self.is_sequence:
            return self.shape[0] * (math.prod(self.shape[1:]) + 1)
        return sum(self.categories) or math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class ObservationSpec:
    """A description of how an agent's observation is flattened to a vector.

    If the observation has an image, the vector holds the image (of shape `view_shape`) and then any
    other values (`features` is their number). If it has no image, `view_shape` covers the whole
    observation.
    """

    view_shape: Shape
    features: int = 0
    dtype: str = "float32"
    scale: float = 1.0  # applied to the view on its way into a network
    parts: tuple[Part, ...] = ()
    # Whether an observation that does not fit its space is an error. A run saved with False was
    # trained on observations that were coerced to fit, and so must go on seeing them that way.
    strict: bool = False

    @cached_property
    def view_size(self) -> int:
        return math.prod(self.view_shape)

    @property
    def width(self) -> int:
        """The length of one flat observation as a network receives it, any image included."""
        return self.view_size + self.features

    @cached_property
    def images(self) -> int:
        """The number of images in one observation, such as a Dict space's RGB and depth entries.

        They are stacked along the channel axis to make a single image for the network. Only images
        with the largest height and width count.
        """
        ends = accumulate(part.size for part in self.parts)
        return sum(end <= self.view_size for end in ends) if len(self.view_shape) == 3 else 0

    @property
    def has_sequences(self) -> bool:
        """Whether any part has a varying number of rows, as Gymnasium's `Sequence` does."""
        return any(part.is_sequence for part in self.parts)

    @property
    def leaves(self) -> tuple[Part, ...]:
        """Descriptions of the arrays in one observation, such as each entry of a Dict space.

        They have the shapes that the environment gives, before any flattening.
        """
        return self.parts

    @cached_property
    def plain_part(self) -> Part | None:
        """The description of the observation's only array, if it can be stored just as it is.

        It is None if the observation has several arrays, or needs one-hot encoding, rescaling,
        transposing or padding.
        """
        is_plain = [
            not (p.categories or p.channels_first or p.is_sequence) and p.scale == 1
            for p in self.parts
        ]
        return self.parts[0] if is_plain == [True] else None

    def encode(self, agents: Sequence[Any], leaves: Sequence[np.ndarray]) -> np.ndarray:
        """Join the parts of the agents' observations into flat vectors to store, [agents, width].

        `leaves` has an [agents, size] array for each part, such as each entry of a Dict space.
        Discrete parts become one-hot. `agents` are ids, used only to name the culprit in an error,
        such as for NaN or infinity.
        """
        rows = self._join(agents, leaves)
        if rows.dtype.kind == "f" and not every(finite := np.isfinite(rows)):
            culprit = agents[finite.all(axis=1).argmin()]
            raise MarlError(f"the observation of {culprit} holds NaN or infinity")
        return rows

    def blank(self, rows: int) -> np.ndarray:
        """Return an array of zeros with room for `rows` flat observations, one in each row."""
        return np.zeros((rows, self.width), self.dtype)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Convert flat observations from their `stored` dtype to float32 network inputs.

        Pixels that were stored as bytes are scaled to the range 0 to 1. Returns [..., width].
        """
        rows = stored.astype(np.float32, copy=self.scale != 1)
        if self.scale != 1:
            rows[..., : self.view_size] *= self.scale
        return rows

    def compact(self, stored: np.ndarray, fixed: bool) -> SparseRows | CodedRows | None:
        """Return observations in a compressed form for a network, or None if there is none.

        This base class always returns None. The subclass for MAgent's grid worlds converts the flat
        observations `stored` to a sparse matrix. If `fixed` is True, it instead gives one integer
        for each grid cell and a lookup table, so that the shape does not depend on the values.
        """
        return None

    def unflatten(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Restore flat observations to their original shapes, and return them as a dict of arrays.

        `rows` has the flat vectors along its last axis. If the observation space is a single array,
        the dict's "observation" entry has that array's shape. If the space has several parts,
        "observation" is the image, and "features" is a flat vector of any other values. With
        several parts but no image, "observation" stays flat.
        """
        is_array = len(self.parts) == 1 and not (self.parts[0].categories or self.has_sequences)
        shape = self.parts[0].shape if is_array else self.view_shape
        is_channels_first = any(part.channels_first for part in self.parts[: self.images])
        shape = self.view_shape if is_channels_first else shape
        image = rows[..., : self.view_size].reshape(*rows.shape[:-1], *shape)
        view = {"observation": np.moveaxis(image, -1, -3) if is_channels_first else image}
        return view | {"features": rows[..., self.view_size :]} if self.features else view

    def meaning(self) -> Self:
        """Return a copy of this layout without the options that do not affect a network's inputs.

        Two layouts that give a network the same inputs then compare equal, even if they differ in
        how observations are checked or stored.
        """
        return replace(self, strict=False)

    def _join(self, agents: Sequence[Any], leaves: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(self.parts, leaves, strict=True)
        columns = [_encode_part(self, part, agents, values) for part, values in pairs]
        if (count := self.images) > 1:
            shape = (len(agents), *self.view_shape[:2], -1)
            planes = [image.reshape(shape) for image in columns[:count]]
            columns[:count] = [np.concatenate(planes, axis=3).reshape(len(agents), -1)]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


def _encode_part(
    spec: ObservationSpec, part: Part, agents: Sequence[Any], values: np.ndarray
) -> np.ndarray:
    what = part.name
    if part.channels_first:
        values = np.moveaxis(values.reshape(-1, *part.shape), 1, -1).reshape(len(agents), -1)
    if not part.categories:
        values = cast(agents, values, spec.dtype, what, spec.strict)
        return values if part.scale == 1 else values * np.float32(part.scale)
    one_hots = []
    for column, count, start in zip(values.T, part.categories, part.starts, strict=True):
        one_hots.append(column[:, None] == np.arange(start, start + count))
        if not (is_known := one_hots[-1].any(axis=1)).all():
            row = is_known.argmin()
            raise MarlError(
                f"the {what} of {agents[row]} holds {column[row]}, "
                f"and its space has the whole numbers from {start} to {start + count - 1}"
            )
    return np.concatenate(one_hots, axis=1, dtype=spec.dtype)
