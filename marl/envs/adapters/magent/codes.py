"""A MAgent view as one code a cell.

A cell holds nothing, a wall, or one agent whose health lies on a grid of known `levels`, so one
small integer says it all.
"""

import math
from functools import cache

import numpy as np

from marl.core.batches import CodedRows, SparseRows
from marl.core.specs import Shape
from marl.system.jit import jit

EMPTY, WALL, FIRST_AGENT = 0, 1, 2


def blank(view: Shape, levels: int, rows: int) -> np.ndarray:
    height, width, channels = view
    highest = FIRST_AGENT + channels // 2 * (levels + 1) - 1
    return np.zeros((rows, height * width), np.min_scalar_type(highest))


def weights(channels: int, levels: int) -> np.ndarray:
    """What each channel adds to a cell's code: wall, then presence and health for each team."""
    lowest = FIRST_AGENT + np.arange(channels // 2) * (levels + 1)
    return np.array([WALL, *(weight for own in lowest for weight in (own, levels))], np.float32)


def decode(view: Shape, levels: int, codes: np.ndarray) -> np.ndarray:
    cells = _palette(view[2], levels).take(codes, axis=0)
    return cells.reshape(*codes.shape[:-1], math.prod(view))


def coded(view: Shape, levels: int, codes: np.ndarray) -> CodedRows:
    return CodedRows(codes.reshape(-1, *view[:2]), _palette(view[2], levels))


def decode_sparse(view: Shape, levels: int, codes: np.ndarray) -> SparseRows:
    """The same rows without their zeros, which are some 95% of a battle's."""
    offsets, columns, values = _sparse(codes, view[2], *_entries(view[2], levels))
    return SparseRows(offsets, columns, values, math.prod(view))


@cache
def _palette(channels: int, levels: int) -> np.ndarray:
    """The channels that each code stands for: wall, then presence and health for each team."""
    agents = np.zeros((channels // 2, levels + 1, channels), np.float32)
    for team, cells in enumerate(agents):
        cells[:, 1 + 2 * team], cells[:, 2 + 2 * team] = 1, np.arange(levels + 1) / levels
    empty_and_wall = np.eye(2, channels, k=-1, dtype=np.float32)
    return np.concatenate([empty_and_wall, *agents])


@cache
def _entries(channels: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The channel that each code sets to 1, and the health that it puts in the next."""
    palette = _palette(channels, levels)
    presence = palette.argmax(axis=1)
    return presence.astype(np.uint32), palette[np.arange(len(palette)), presence + 1]


@jit
def encode_cells(channels: np.ndarray, weights: tuple[float, ...], codes: np.ndarray) -> None:
    """Fill `codes` from the channels of as many cells. A tuple's length is known when compiling."""
    for cell in range(len(codes)):
        code = np.float32(0.5)  # which rounds to the nearest
        for channel in range(len(weights)):
            code += channels[np.uint64(cell * len(weights) + channel)] * weights[channel]
        codes[cell] = np.int32(code)


@jit
def _sparse(
    codes: np.ndarray, channels: int, presence: np.ndarray, health: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room = 2 * np.count_nonzero(codes)
    columns, values = np.empty(room, np.int32), np.empty(room, np.float32)
    offsets, occupied = np.zeros(len(codes) + 1, np.int32), np.empty(codes.shape[1] + 1, np.uint32)
    entries, one = np.uint64(0), np.uint64(1)  # unsigned, so that no index is tested for its sign
    for row in range(len(codes)):
        count = np.uint64(0)
        for cell in range(codes.shape[1]):  # no branch: occupied cells are unpredictable
            occupied[count] = cell
            count += np.uint64(codes[row, cell] != EMPTY)
        for index in range(count):
            code = codes[row, occupied[index]]
            column = occupied[index] * channels + presence[code]
            columns[entries], columns[entries + one] = column, column + 1
            values[entries], values[entries + one] = 1, health[code]
            entries += one + np.uint64(code != WALL)
        offsets[row + 1] = entries
    return offsets, columns[:entries], values[:entries]
