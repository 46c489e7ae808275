"""Gymnasium observations as flat rows.

A spec is plain data, so a saved policy reads observations without the environment's code.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from marl.envs.teams import ObservationSpec, Part
from marl.errors import MarlError

MASK_KEY = "action_mask"


def describe_space(space: spaces.Space[Any]) -> ObservationSpec:
    """The first image, if any, is the view and the rest are features. Otherwise all is view."""
    leaves = list(_leaves(space, ()))
    image = next((pair for pair in leaves if _is_image(pair[1])), None)
    leaves.sort(key=lambda pair: pair is not image)
    parts = tuple(_part(path, leaf) for path, leaf in leaves)
    size = sum(sum(part.categories) or math.prod(part.shape) for part in parts)
    if not size:
        raise MarlError(f"the observation space {space} holds nothing to observe")
    view_shape = parts[0].shape if image else (size,)
    # Networks compute in float32, so a wider type would store digits that nothing reads.
    own = np.dtype(leaves[0][1].dtype)
    is_narrow = len(parts) == 1 and not parts[0].categories and own.itemsize < 4
    is_pixels = image is not None and image[1].dtype == np.uint8 and image[1].high.max() == 255
    return ObservationSpec(
        view_shape=view_shape,
        features=size - math.prod(view_shape),
        dtype=own.name if is_narrow else "float32",
        scale=1 / 255 if is_pixels else 1.0,
        parts=parts,
    )


def _is_image(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            if path or key != MASK_KEY:
                yield from _leaves(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space):
            yield from _leaves(child, (*path, index))
    else:
        yield path, space


def _part(path: tuple[str | int, ...], space: Any) -> Part:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Part(path=path, shape=tuple(map(int, space.shape)))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        categories, starts = (tuple(np.ravel(array).tolist()) for array in (counts, space.start))
        return Part(path=path, shape=(len(categories),), categories=categories, starts=starts)
    raise MarlError(f"observations of type {type(space).__name__} have no fixed size to learn from")


def flatten(
    spec: ObservationSpec, agents: Sequence[Any], observations: Sequence[Any]
) -> np.ndarray:
    """One row for each agent, in the spec's own precision."""
    if not agents:
        return np.zeros((0, spec.view_size + spec.features), spec.dtype)
    try:
        read = _untile if spec.source == "magent" else _join_parts
        rows = read(spec, observations)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise MarlError(
            f"the observations of {agents[0]}'s team do not fit their space: {error!r}"
        ) from error
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise MarlError(f"the observation of {agents[finite.argmin()]} holds NaN or infinity")
    return rows


def _untile(spec: ObservationSpec, observations: Sequence[Any]) -> np.ndarray:
    height, width, channels = spec.view_shape
    images = np.asarray(observations, np.float32)
    if images.shape[1:] != (shape := (height, width, channels + spec.features)):
        raise ValueError(f"expected the shape {shape}, got {images.shape[1:]}")
    view = images[..., :channels].reshape(len(images), -1)
    return np.concatenate([view, images[:, 0, 0, channels:]], axis=1)


def _join_parts(spec: ObservationSpec, observations: Sequence[Any]) -> np.ndarray:
    columns = []
    for part in spec.parts:
        leaves = [reduce(getitem, part.path, observation) for observation in observations]
        values = np.asarray(leaves).reshape(len(leaves), math.prod(part.shape))
        if not part.categories:
            columns.append(values.astype(spec.dtype))
        for place, (count, start) in enumerate(zip(part.categories, part.starts, strict=True)):
            one_hot = values[:, place, None] == np.arange(start, start + count)
            if not one_hot.any(axis=1).all():
                raise ValueError(f"a discrete value lies outside {start} to {start + count - 1}")
            columns.append(one_hot)
    return np.concatenate(columns, axis=1, dtype=spec.dtype)


def read_masks(
    actions: int, agents: Sequence[Any], observations: Sequence[Any], infos: Sequence[Any]
) -> np.ndarray:
    """Each agent's legal actions, from its observation or its info. With no mask, all are."""
    legal = np.ones((len(agents), actions), bool)
    for row, (observation, info) in enumerate(zip(observations, infos, strict=True)):
        has_own = isinstance(observation, Mapping) and MASK_KEY in observation
        if (mask := (observation if has_own else info).get(MASK_KEY)) is not None:
            if np.shape(mask) != (actions,):
                raise MarlError(f"{agents[row]}'s {MASK_KEY} must have {actions} entries")
            legal[row] = mask
    return legal
