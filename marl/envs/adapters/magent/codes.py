"""Stores a MAgent view compactly, as one integer code for each cell.

A cell holds nothing, a wall, or one agent whose health is a multiple of 1 / `levels`, so one small
integer describes it exactly.
"""

import math
from functools import cache

import numpy as np

from marl.core.batches import CodedRows, SparseRows
from marl.core.specs import Shape
from marl.system.jit import jit

EMPTY, WALL, FIRST_AGENT = 0, 1, 2


def blank(view: Shape, levels: int, rows: int) -> np.ndarray:
    """Allocate zeroed codes as [rows, height × width], in the smallest dtype that holds them."""
    height, width, channels = view
    highest = FIRST_AGENT + channels // 2 * (levels + 1) - 1
    return np.zeros((rows, height * width), np.min_scalar_type(highest))


def weights(channels: int, levels: int) -> np.ndarray:
    """Return the [channels] weights whose dot product with a cell's channels is the cell's code.

    The channels are the wall, then presence and health for each team.
    """
    lowest = FIRST_AGENT + np.arange(channels // 2) * (levels + 1)
    return np.array([WALL, *(weight for base in lowest for weight in (base, levels))], np.float32)


def decode(view: Shape, levels: int, codes: np.ndarray) -> np.ndarray:
    """Expand cell codes to flat float32 views. [..., cells] -> [..., cells × channels]."""
    cells = _palette(view[2], levels).take(codes, axis=0)
    return cells.reshape(*codes.shape[:-1], math.prod(view))


def coded(view: Shape, levels: int, codes: np.ndarray) -> CodedRows:
    """Pair cell `codes`, [rows, cells], with the lookup table that decodes them."""
    return CodedRows(codes.reshape(-1, *view[:2]), _palette(view[2], levels))


def decode_sparse(view: Shape, levels: int, codes: np.ndarray) -> SparseRows:
    """Decode cell `codes`, [rows, cells], to sparse rows. A battle's views are some 95% zeros."""
    offsets, columns, values = _sparse(codes, view[2], *_entries(view[2], levels))
    return SparseRows(offsets, columns, values, math.prod(view))


@cache
def _palette(channels: int, levels: int) -> np.ndarray:
    """Return the table from a cell's code to its channels, as [codes, channels].

    The channels are the wall, then presence and health for each team.
    """
    agents = np.zeros((channels // 2, levels + 1, channels), np.float32)
    for team, cells in enumerate(agents):
        cells[:, 1 + 2 * team], cells[:, 2 + 2 * team] = 1, np.arange(levels + 1) / levels
    empty_and_wall = np.eye(2, channels, k=-1, dtype=np.float32)
    return np.concatenate([empty_and_wall, *agents])


@cache
def _entries(channels: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each cell code, the channel that it sets to 1 and the health in the next one."""
    palette = _palette(channels, levels)
    presence = palette.argmax(axis=1)
    return presence.astype(np.uint32), palette[np.arange(len(palette)), presence + 1]


@jit
def encode_cells(channels: np.ndarray, weights: tuple[float, ...], codes: np.ndarray) -> None:
    """Fill `codes`, [cells], with the code of each cell of the flat `channels`.

    `weights` is a tuple so that the number of channels is known at compile time.
    """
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
