"""Stores the grid that a MAgent agent sees (its view) compactly, as one integer for each cell.

A cell holds nothing, a wall, or one agent whose health is a multiple of 1 / `levels`, where
`levels` is a constant of the game, such as 100. So one small integer, the cell's code, describes it
exactly.
"""

import math
from functools import cache

import numpy as np

from marl.core.batches import CodedRows, SparseRows
from marl.core.specs import Shape
from marl.system.jit import jit

EMPTY, WALL, FIRST_AGENT = 0, 1, 2


def blank(view: Shape, levels: int, rows: int) -> np.ndarray:
    """Allocate zeros for `rows` observations, stored as one integer for each grid cell.

    `view` is an observation's (height, width, channels), and `levels` is the number of steps from
    zero to full health. The result is [rows, height × width], in the smallest dtype that can tell
    all possible contents of a cell apart.
    """
    height, width, channels = view
    highest = FIRST_AGENT + channels // 2 * (levels + 1) - 1
    return np.zeros((rows, height * width), np.min_scalar_type(highest))


def weights(channels: int, levels: int) -> np.ndarray:
    """Return the [channels] weights whose dot product packs a grid cell into one integer.

    A cell's channels are the wall, then presence and health for each team. Health is a multiple of
    1 / `levels`.
    """
    lowest = FIRST_AGENT + np.arange(channels // 2) * (levels + 1)
    return np.array([WALL, *(weight for base in lowest for weight in (base, levels))], np.float32)


def decode(view: Shape, levels: int, codes: np.ndarray) -> np.ndarray:
    """Unpack `codes`, one integer for each grid cell, into flat float32 observations.

    [..., cells] -> [..., cells × channels]. `view` is an observation's (height, width, channels),
    and health is a multiple of 1 / `levels`.
    """
    cells = _palette(view[2], levels).take(codes, axis=0)
    return cells.reshape(*codes.shape[:-1], math.prod(view))


def coded(view: Shape, levels: int, codes: np.ndarray) -> CodedRows:
    """Pair packed observations with the lookup table that unpacks them, without unpacking them.

    `codes`, [observations, cells], has one integer for each grid cell, and the table maps each
    integer to that cell's channels. `view` is an observation's (height, width, channels), and
    health is a multiple of 1 / `levels`.
    """
    return CodedRows(codes.reshape(-1, *view[:2]), _palette(view[2], levels))


def decode_sparse(view: Shape, levels: int, codes: np.ndarray) -> SparseRows:
    """Unpack observations into a sparse matrix with one row each, as they are some 95% zeros.

    `codes`, [observations, cells], has one integer for each grid cell. `view` is an observation's
    (height, width, channels), and health is a multiple of 1 / `levels`.
    """
    offsets, columns, values = _sparse(codes, view[2], *_entries(view[2], levels))
    return SparseRows(offsets, columns, values, math.prod(view))


@cache
def _palette(channels: int, levels: int) -> np.ndarray:
    """Return the lookup table that unpacks a grid cell's integer code into its channel values.

    It is [possible codes, channels]. The channels are the wall, then presence and health for each
    team. Health is a multiple of 1 / `levels`.
    """
    agents = np.zeros((channels // 2, levels + 1, channels), np.float32)
    for team, cells in enumerate(agents):
        cells[:, 1 + 2 * team], cells[:, 2 + 2 * team] = 1, np.arange(levels + 1) / levels
    empty_and_wall = np.eye(2, channels, k=-1, dtype=np.float32)
    return np.concatenate([empty_and_wall, *agents])


@cache
def _entries(channels: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays that give the non-zero channels of a grid cell from its integer code.

    The first has the index of the channel that is 1: the wall's, or a team's presence. The second
    has the value of the next channel, which is the agent's health. `channels` is the number of
    channels in a cell, and health is a multiple of 1 / `levels`.
    """
    palette = _palette(channels, levels)
    presence = palette.argmax(axis=1)
    return presence.astype(np.uint32), palette[np.arange(len(palette)), presence + 1]


@jit
def encode_cells(channels: np.ndarray, weights: tuple[float, ...], codes: np.ndarray) -> None:
    """Pack each grid cell into one integer, and write the integers into `codes`, [cells].

    `channels` has all cells' channel values, flattened cell after cell. A cell's integer is the
    rounded dot product of its values with `weights`, which is a tuple so that the number of
    channels is known at compile time.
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
