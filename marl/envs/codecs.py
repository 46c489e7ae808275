"""How observations are kept between the environment and the network.

A cell of a MAgent view holds nothing, a wall, or one agent whose health lies on a known grid, so
one small integer says it all. Every other observation is kept as it is.
"""

from functools import cache

import numpy as np

from marl.batches import SparseRows
from marl.envs.teams import ObservationSpec
from marl.jit import jit

EMPTY, WALL, FIRST_AGENT = 0, 1, 2


def blank(spec: ObservationSpec, rows: int) -> np.ndarray:
    """Zeroed storage for that many observations."""
    if not spec.health_levels:
        return np.zeros((rows, spec.view_size + spec.features), spec.dtype)
    height, width, channels = spec.view_shape
    highest = FIRST_AGENT + channels // 2 * (spec.health_levels + 1) - 1
    return np.zeros((rows, height * width), np.min_scalar_type(highest))


def encode(spec: ObservationSpec, rows: np.ndarray) -> np.ndarray:
    if not spec.health_levels:
        return rows
    codes = blank(spec, len(rows))
    _encode(rows.reshape(-1, spec.view_shape[2]), spec.health_levels, codes.reshape(-1))
    return codes


def decode(spec: ObservationSpec, stored: np.ndarray) -> np.ndarray:
    """Flat float32 rows. Leading axes are kept."""
    if not spec.health_levels:
        rows = stored.astype(np.float32, copy=spec.scale != 1)
        if spec.scale != 1:
            rows[..., : spec.view_size] *= spec.scale
        return rows
    palette = _palette(spec.view_shape[2], spec.health_levels)
    return palette.take(stored, axis=0).reshape(*stored.shape[:-1], spec.view_size)


def decode_sparse(spec: ObservationSpec, codes: np.ndarray) -> SparseRows:
    """The same rows without their zeros, which are some 95% of a battle's."""
    palette = _palette(spec.view_shape[2], spec.health_levels)
    offsets, columns, values = _sparse(codes, palette, palette.argmax(axis=1))
    return SparseRows(offsets, columns, values, spec.view_size)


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
