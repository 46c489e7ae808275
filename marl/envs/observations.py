"""Observations as flat rows: how they are read, kept, and handed to a network.

A spec is plain data, so a saved policy reads observations without the environment's code.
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
from marl.core.specs import Shape
from marl.envs.pettingzoo.reading import cast, read_arrays
from marl.errors import MarlError

INNER_KEY = "observation"  # beside a mask; many environments declare the space of this alone


def plain_key(key: Any) -> Any:
    """A dict's key in a form that comes back the same from JSON."""
    if isinstance(key, Enum):
        return plain_key(key.value)
    if isinstance(key, tuple | list):
        return tuple(map(plain_key, key))
    if isinstance(key, np.generic):
        return plain_key(key.item())
    if isinstance(key, bytes):
        return key.decode()
    return key if isinstance(key, str | int | float | None) else str(key)


@dataclass(frozen=True, kw_only=True)
class Part:
    """One leaf of an observation space."""

    path: tuple[Any, ...]
    shape: Shape
    categories: Shape = ()  # for discrete leaves, which become one-hot
    starts: Shape = ()
    scale: float = 1.0  # applied as it is read, to pixels that the view's scale does not cover
    channels_first: bool = False  # `shape` is then [channels, height, width], and is kept turned

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", plain_key(self.path))

    @property
    def size(self) -> int:
        return sum(self.categories) or math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class ObservationSpec:
    """An observation is one flat row: a view, which may be an image, and then features."""

    view_shape: Shape
    features: int = 0
    dtype: str = "float32"
    scale: float = 1.0  # applied to the view on its way into a network
    parts: tuple[Part, ...] = ()
    # Whether what does not fit the parts is refused. A run saved without it learnt from such
    # observations forced to fit, and so must go on seeing them that way.
    strict: bool = False

    @cached_property
    def view_size(self) -> int:
        return math.prod(self.view_shape)

    @cached_property
    def images(self) -> int:
        """How many of the first parts make up the view's channels."""
        ends = accumulate(part.size for part in self.parts)
        return sum(end <= self.view_size for end in ends) if len(self.view_shape) == 3 else 0

    def read(self, agents: Sequence[Any], observations: Sequence[Any]) -> np.ndarray:
        """One row for each agent, as it is kept."""
        if not agents:
            return self.blank(0)
        rows = self._join(agents, observations)
        if rows.dtype.kind == "f" and not (finite := np.isfinite(rows)).all():
            culprit = agents[finite.all(axis=1).argmin()]
            raise MarlError(f"the observation of {culprit} holds NaN or infinity")
        return rows

    def blank(self, rows: int) -> np.ndarray:
        """Zeroed storage for that many observations."""
        return np.zeros((rows, self.view_size + self.features), self.dtype)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Flat float32 rows. Leading axes are kept."""
        rows = stored.astype(np.float32, copy=self.scale != 1)
        if self.scale != 1:
            rows[..., : self.view_size] *= self.scale
        return rows

    def compact(self, stored: np.ndarray, fixed: bool) -> SparseRows | CodedRows | None:
        """The same rows in fewer bytes, if they are kept so. `fixed` asks for a constant size."""
        return None

    def unflatten(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Decoded rows in the space's own shape. Of several parts, those beside a view are flat."""
        is_array = len(self.parts) == 1 and not self.parts[0].categories
        shape = self.parts[0].shape if is_array else self.view_shape
        is_turned = any(part.channels_first for part in self.parts[: self.images])
        shape = self.view_shape if is_turned else shape
        image = rows[..., : self.view_size].reshape(*rows.shape[:-1], *shape)
        view = {"observation": np.moveaxis(image, -1, -3) if is_turned else image}
        return view | {"features": rows[..., self.view_size :]} if self.features else view

    def meaning(self) -> Self:
        """Equal for two specs that give a network the same inputs."""
        return replace(self, strict=False)

    def _join(self, agents: Sequence[Any], observations: Sequence[Any]) -> np.ndarray:
        if any(isinstance(seen, dict) and INNER_KEY in seen for seen in observations):
            observations = [_unwrap(self.parts[0].path, seen) for seen in observations]
        columns = [_read_part(self, part, agents, observations) for part in self.parts]
        if (count := self.images) > 1:
            shape = (len(agents), *self.view_shape[:2], -1)
            planes = [image.reshape(shape) for image in columns[:count]]
            columns[:count] = [np.concatenate(planes, axis=3).reshape(len(agents), -1)]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


def _unwrap(path: tuple[Any, ...], seen: Any) -> Any:
    is_wrapped = isinstance(seen, dict) and INNER_KEY in seen and not (path and path[0] in seen)
    return seen[INNER_KEY] if is_wrapped else seen


def _read_part(
    spec: ObservationSpec, part: Part, agents: Sequence[Any], leaves: Sequence[Any]
) -> np.ndarray:
    what = "observation"
    for key in part.path:
        leaves = _descend(agents, leaves, key, what)
        what += f"[{key!r}]"
    values = read_arrays(agents, leaves, part.shape, what, spec.strict)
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


def _descend(agents: Sequence[Any], branches: Sequence[Any], key: Any, what: str) -> list[Any]:
    own = key
    if isinstance(first := branches[0], Mapping) and key not in first:
        own = next((other for other in first if plain_key(other) == key), key)
    children = []
    try:
        for branch in branches:
            children.append(branch[own])
    except (KeyError, IndexError, TypeError) as error:
        culprit = agents[len(children)]
        raise MarlError(f"the {what} of {culprit} lacks the {key!r} of its space") from error
    return children
