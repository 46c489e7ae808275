"""Converts Gymnasium spaces to this package's descriptions of observations and actions."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from marl.config.schema import MAX_ENTITIES
from marl.core.actions import ActionSpace
from marl.envs.spec.conversion import MASK_KEY
from marl.envs.spec.observations import ObservationSpec, Part
from marl.errors import MarlError

PIXEL_SCALE = 1 / 255


class _Leaf(NamedTuple):
    path: tuple[Any, ...]
    space: Any
    channels_first: bool
    max_entities: int = MAX_ENTITIES

    @property
    def area(self) -> tuple[int, ...]:
        """The (height, width) of this part of an observation, which must be an image."""
        return tuple(
            map(int, self.space.shape[1:] if self.channels_first else self.space.shape[:2])
        )

    @property
    def axes(self) -> int:
        is_array = isinstance(self.space, spaces.Box | spaces.MultiBinary)
        return len(self.space.shape) if is_array else 0

    @property
    def is_pixels(self) -> bool:
        return self.axes > 1 and self.space.dtype == np.uint8 and self.space.high.max() == 255


def describe_space(
    space: spaces.Space[Any], channels_first: bool = False, max_entities: int = MAX_ENTITIES
) -> ObservationSpec:
    """Work out how observations of the Gymnasium `space` are flattened to a vector.

    The images of the largest height and width come first, stacked as the channels of one image, and
    all other values follow as flat features. If the space has no image, the whole observation is
    flat. `channels_first` says that the space's images are [channels, height, width]. A `Sequence`
    gets room for `max_entities` rows.
    """
    leaves = [
        leaf._replace(max_entities=max_entities) for leaf in _leaves(space, (), channels_first)
    ]
    images = [
        leaf
        for leaf in leaves
        if leaf.axes == 3 or (leaf.axes == 2 and (leaf.is_pixels or len(leaves) == 1))
    ]
    area = max((leaf.area for leaf in images), key=math.prod, default=None)
    view = [leaf for leaf in images if leaf.area == area]
    return _lay_out(leaves, view, [leaf for leaf in leaves if leaf.is_pixels], strict=True)


def describe_actions(space: spaces.Space[Any]) -> ActionSpace:
    """Convert a Gymnasium Discrete, MultiDiscrete or Box space to an `ActionSpace`."""
    _refuse_old_gym(space)
    if isinstance(space, spaces.Discrete):
        return ActionSpace(sizes=(int(space.n),), starts=(int(space.start),))
    if not isinstance(space, spaces.MultiDiscrete | spaces.Box) or not math.prod(space.shape):
        raise MarlError(f"actions must be Discrete, MultiDiscrete or Box, and these are {space}")
    shape, dtype = tuple(map(int, space.shape)), np.dtype(space.dtype).name
    if isinstance(space, spaces.MultiDiscrete):
        sizes, starts = (tuple(array.ravel().tolist()) for array in (space.nvec, space.start))
        return ActionSpace(
            kind="MultiDiscrete", sizes=sizes, starts=starts, shape=shape, dtype=dtype
        )
    # Some spaces use their dtype's largest number to mean unbounded.
    low, high = (
        tuple(float(end) if abs(end) < 1e18 else None for end in array.ravel().tolist())
        for array in (space.low, space.high)
    )
    return ActionSpace(kind="Box", low=low, high=high, shape=shape, dtype=dtype)


def describes(spec: ObservationSpec, space: spaces.Space[Any], max_entities: int) -> bool:
    """Whether `spec`, a checkpoint's observation layout, still matches the Gymnasium `space`.

    `max_entities` is the number of rows that a `Sequence` must have room for.
    """
    if spec.strict:
        channels_first = any(part.channels_first for part in spec.parts)
        return spec == describe_space(space, channels_first, max_entities)
    # Runs without `strict` take only the first three-dimensional Box for an image.
    leaves = list(_leaves(space, (), False))
    boxes = (leaf for leaf in leaves if isinstance(leaf.space, spaces.Box))
    view = [leaf for leaf in boxes if leaf.axes == 3][:1]
    return spec == _lay_out(leaves, view, [leaf for leaf in view if leaf.is_pixels], strict=False)


def _lay_out(
    leaves: list[_Leaf], images: list[_Leaf], pixels: list[_Leaf], strict: bool
) -> ObservationSpec:
    leaves = sorted(leaves, key=lambda leaf: leaf not in images)
    view = images or leaves
    # A view of pixels alone is scaled after replay, so that replay can keep its bytes.
    scaled_late = view if all(leaf in pixels for leaf in view) else []
    parts = tuple(
        _part(leaf, PIXEL_SCALE if leaf in pixels and leaf not in scaled_late else 1.0)
        for leaf in leaves
    )
    if not (size := sum(part.size for part in parts)):
        raise MarlError("the observation space holds nothing to observe")
    view_size = sum(part.size for part in parts[: len(view)])
    area = images[0].area if images else ()
    # Networks compute in float32, so a wider type would store digits that nothing reads.
    dtype = np.dtype(leaves[0].space.dtype)
    is_narrow = len(parts) == 1 and not parts[0].categories and dtype.itemsize < 4
    return ObservationSpec(
        view_shape=(*area, view_size // math.prod(area)),
        features=size - view_size,
        dtype=dtype.name if is_narrow else "float32",
        scale=PIXEL_SCALE if scaled_late else 1.0,
        parts=parts,
        strict=strict,
    )


def _leaves(space: Any, path: tuple[Any, ...], channels_first: bool) -> Iterator[_Leaf]:
    _refuse_old_gym(space)
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            if path or key != MASK_KEY:
                yield from _leaves(child, (*path, key), channels_first)
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space):
            yield from _leaves(child, (*path, index), channels_first)
    else:
        leaf = _Leaf(path, space, False)
        yield leaf._replace(channels_first=channels_first and leaf.axes == 3)


def _refuse_old_gym(space: Any) -> None:
    is_old = any(base.__module__.partition(".")[0] == "gym" for base in type(space).__mro__)
    if is_old and not isinstance(space, spaces.Space):
        raise MarlError(
            f"the environment's {type(space).__name__} space is from the old `gym`, and "
            "Gymnasium's are needed: import them from gymnasium.spaces"
        )


def _part(leaf: _Leaf, scale: float) -> Part:
    path, space, channels_first, max_entities = leaf
    if isinstance(space, spaces.Sequence) and isinstance(space.feature_space, spaces.Box):
        shape = max_entities, math.prod(space.feature_space.shape)
        return Part(path=path, shape=shape, is_sequence=True)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Part(
            path=path,
            shape=tuple(map(int, space.shape)),
            scale=scale,
            channels_first=channels_first,
        )
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        categories, starts = (tuple(np.ravel(array).tolist()) for array in (counts, space.start))
        return Part(path=path, shape=(len(categories),), categories=categories, starts=starts)
    raise MarlError(f"observations of type {type(space).__name__} have no fixed size to learn from")
