"""Compresses MAgent observations by storing each grid cell as one small integer, its code.

An agent observes the grid of cells around it. A cell is empty, or holds a wall, or holds one agent
of some team with some health (hit points). Health takes only a few values, so nothing is lost.
"""

import math
from functools import cache

import numpy as np

from marl.core.batches import CodedRows, SparseRows
from marl.core.specs import Shape
from marl.system.jit import jit

EMPTY, WALL, FIRST_AGENT = 0, 1, 2


def blank(view: Shape, levels: int, rows: int) -> np.ndarray:
    """Return an array of zeros with room for `rows` compressed MAgent observations.

    An observation is a grid of shape `view`, (height, width, channels), and is compressed to one
    integer per cell. So the result is [rows, height × width]. Its dtype is the smallest that can
    encode any cell, given that an agent's hit points take `levels` + 1 possible values.
    """
    height, width, channels = view
    highest = FIRST_AGENT + channels // 2 * (levels + 1) - 1
    return np.zeros((rows, height * width), np.min_scalar_type(highest))


def weights(channels: int, levels: int) -> np.ndarray:
    """Return the vector that compresses one cell of a MAgent observation to a single integer.

    A cell is described by `channels` numbers: a flag for a wall and then, for each team, a flag for
    one of its agents and that agent's hit points, from 0 to 1 in steps of 1 / `levels`. Their dot
    product with this vector is a different integer for each possible content of the cell.
    """
    lowest = FIRST_AGENT + np.arange(channels // 2) * (levels + 1)
    return np.array([WALL, *(weight for base in lowest for weight in (base, levels))], np.float32)


def decode(view: Shape, levels: int, codes: np.ndarray) -> np.ndarray:
    """Decompress MAgent observations, which are stored as one integer per grid cell.

    `codes` holds those integers, as [..., height × width], and `view` is the original grid's
    (height, width, channels). `levels` is the number of steps into which an agent's hit points were
    quantised. Returns the flattened float32 grids, as [..., height × width × channels].
    """
    cells = _palette(view[2], levels).take(codes, axis=0)
    return cells.reshape(*codes.shape[:-1], math.prod(view))


def coded(view: Shape, levels: int, codes: np.ndarray) -> CodedRows:
    """Return compressed MAgent observations together with the lookup table that decompresses them.

    This lets them be decompressed later, on the device. `codes` has one integer per grid cell, as
    [observations, cells], and row i of the table has the values of a cell whose integer is i.
    `view` is the original grid's (height, width, channels), and `levels` is the number of steps
    into which an agent's hit points were quantised.
    """
    return CodedRows(codes.reshape(-1, *view[:2]), _palette(view[2], levels))


def decode_sparse(view: Shape, levels: int, codes: np.ndarray) -> SparseRows:
    """Decompress MAgent observations into a sparse matrix, since they are some 95% zeros.

    Each row of the matrix is one flattened grid, whose (height, width, channels) is `view`. `codes`
    is the compressed form, with one integer per grid cell, as [observations, cells]. `levels` is
    the number of steps into which an agent's hit points were quantised.
    """
    offsets, columns, values = _sparse(codes, view[2], *_entries(view[2], levels))
    return SparseRows(offsets, columns, values, math.prod(view))


@cache
def _palette(channels: int, levels: int) -> np.ndarray:
    """Return the lookup table that decompresses the grid cells of a MAgent observation.

    Row i has the `channels` numbers that describe a cell stored as the integer i. They are a flag
    for a wall and then, for each team, a flag for one of its agents and that agent's hit points,
    from 0 to 1 in steps of 1 / `levels`.
    """
    agents = np.zeros((channels // 2, levels + 1, channels), np.float32)
    for team, cells in enumerate(agents):
        cells[:, 1 + 2 * team], cells[:, 2 + 2 * team] = 1, np.arange(levels + 1) / levels
    empty_and_wall = np.eye(2, channels, k=-1, dtype=np.float32)
    return np.concatenate([empty_and_wall, *agents])


@cache
def _entries(channels: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two lookup tables for decompressing MAgent's grid cells into a sparse matrix.

    A cell is a vector of `channels` numbers, of which at most two are non-zero: a flag for what is
    there (a wall, or an agent of some team), and then that agent's hit points, from 0 to 1 in steps
    of 1 / `levels`. Both tables are indexed by the integer that the cell is stored as. The first
    gives the flag's position in the vector, and the second gives the hit points.
    """
    palette = _palette(channels, levels)
    presence = palette.argmax(axis=1)
    return presence.astype(np.uint32), palette[np.arange(len(palette)), presence + 1]


@jit
def encode_cells(channels: np.ndarray, weights: tuple[float, ...], codes: np.ndarray) -> None:
    """Compress each grid cell of MAgent observations to one integer, and write it into `codes`.

    Each cell is a short vector, and `channels` holds these vectors end to end. A cell's integer is
    the rounded dot product of its vector with `weights`, which is a tuple so that its length is
    known at compile time.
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
