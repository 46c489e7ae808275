"""Flips the observations and actions of the MAgent army that starts on the right of the map.

Both armies then see their enemy to the east, and one network can play both sides.
"""

import math

import numpy as np

from marl.core.specs import Shape
from marl.envs.spec.observations import ObservationSpec

ID_FEATURES = 10  # then the last action, one-hot, and the last reward
POSITION_FEATURES = 2  # x and y as shares of the map; always last
MINIMAPS = np.s_[3::3]  # among the channels, one follows each team's presence and health


def offsets(reach: float, with_centre: bool) -> np.ndarray:
    """Return the (dx, dy) of each grid cell within the distance `reach`, as [cells, 2].

    They are in the order of MAgent's move or attack actions. `with_centre` includes (0, 0), which
    is a move (staying put) but not an attack.
    """
    span = range(-int(reach), int(reach) + 1)
    disc = [(dx, dy) for dy in span for dx in span if math.hypot(dx, dy) <= reach]
    return np.array([cell for cell in disc if with_centre or cell != (0, 0)])


def mirrored_actions(speed: float, attack_range: float) -> Shape:
    """Return, for each MAgent action (moves, then attacks), the index of its left-right mirror.

    `speed` and `attack_range` are how far, in cells, an agent can move and attack.
    """
    moves, attacks = offsets(speed, True).tolist(), offsets(attack_range, False).tolist()
    return (
        *(moves.index([-dx, dy]) for dx, dy in moves),
        *(len(moves) + attacks.index([-dx, dy]) for dx, dy in attacks),
    )


def has_minimap(spec: ObservationSpec, actions: int) -> bool:
    return spec.features % (ID_FEATURES + actions + 1) == POSITION_FEATURES


def mirrored_columns(spec: ObservationSpec, actions: Shape, map_size: int) -> np.ndarray:
    """Return the permutation that flips a flattened MAgent observation left to right.

    Indexing an observation with it flips the grid around the agent and, if present, the minimap (a
    coarse picture of the whole map) and the agent's one-hot last action.

    `spec` is the observation's layout, `actions[i]` is the mirror image of action i, and `map_size`
    is the map's width in cells.
    """
    height, width, _ = spec.view_shape
    columns = np.arange(spec.blank(0).shape[1])
    edge = len(columns) - spec.features
    cells = np.arange(edge).reshape(height, width, -1)
    flipped = columns[:edge].reshape(cells.shape)
    flipped[:] = cells[:, ::-1]
    if has_minimap(spec, len(actions)):
        # A minimap column covers a whole number of map columns, so the last ones stay empty.
        used = math.ceil(map_size / math.ceil(map_size / width))
        flipped[:, :, MINIMAPS] = cells[:, [*reversed(range(used)), *range(used, width)], MINIMAPS]
    if spec.features > POSITION_FEATURES:
        start = edge + ID_FEATURES
        columns[start : start + len(actions)] = start + np.array(actions)
    return columns
