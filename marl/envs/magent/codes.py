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


def encode(view: Shape, levels: int, rows: np.ndarray) -> np.ndarray:
    codes = blank(view, levels, len(rows))
    _encode(rows.reshape(-1, view[2]), levels, codes.reshape(-1))
    return codes


def decode(view: Shape, levels: int, codes: np.ndarray) -> np.ndarray:
    cells = _palette(view[2], levels).take(codes, axis=0)
    return cells.reshape(*codes.shape[:-1], math.prod(view))


def coded(view: Shape, levels: int, codes: np.ndarray) -> CodedRows:
    return CodedRows(codes.reshape(-1, *view[:2]), _palette(view[2], levels))


def decode_sparse(view: Shape, levels: int, codes: np.ndarray) -> SparseRows:
    """The same rows without their zeros, which are some 95% of a battle's."""
    palette = _palette(view[2], levels)
    offsets, columns, values = _sparse(codes, palette, palette.argmax(axis=1))
    return SparseRows(offsets, columns, values, math.prod(view))


@cache
def _palette(channels: int, levels: int) -> np.ndarray:
    """The channels that each code stands for: wall, then presence and health for each team."""
    agents = np.zeros((channels // 2, levels + 1, channels), np.float32)
    for team, cells in enumerate(agents):
        cells[:, 1 + 2 * team], cells[:, 2 + 2 * team] = 1, np.arange(levels + 1) / levels
    empty_and_wall = np.eye(2, channels, k=-1, dtype=np.float32)
    return np.concatenate([empty_and_wall, *agents])


@jit
def _encode(cells: np.ndarray, levels: int, codes: np.ndarray) -> None:
    for cell in range(len(cells)):
        codes[cell] = WALL * (cells[cell, 0] > 0)
    for team in range(cells.shape[1] // 2):
        lowest = np.float32(FIRST_AGENT + team * (levels + 1) + 0.5)  # the half rounds to nearest
        for cell in range(len(cells)):
            present, health = cells[cell, 1 + 2 * team], cells[cell, 2 + 2 * team]
            codes[cell] += np.int32(present * lowest + health * np.float32(levels))


@jit
def _sparse(
    codes: np.ndarray, palette: np.ndarray, presence: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room = 2 * np.count_nonzero(codes)
    columns, values = np.empty(room, np.int32), np.ones(room, np.float32)
    offsets, occupied = np.zeros(len(codes) + 1, np.int32), np.empty(codes.shape[1] + 1, np.int32)
    entries = 0
    for row in range(len(codes)):
        count = 0
        for cell in range(codes.shape[1]):  # no branch: occupied cells are unpredictable
            occupied[count] = cell
            count += codes[row, cell] != EMPTY
        for index in range(count):
            code = codes[row, occupied[index]]
            column = occupied[index] * palette.shape[1] + presence[code]
            columns[entries], columns[entries + 1] = column, column + 1
            values[entries], values[entries + 1] = 1, palette[code, presence[code] + 1]
            entries += 1 + (code != WALL)
        offsets[row + 1] = entries
    return offsets, columns[:entries], values[:entries]
