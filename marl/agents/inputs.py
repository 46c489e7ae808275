"""Turns stored observations into the arrays that a network reads: flat, images, sets or indices."""

from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from marl.buffers.frames import combine
from marl.config.schema import FramesConfig
from marl.core.batches import Batch
from marl.core.models import TRAINING_INPUTS
from marl.core.specs import ALIVE, PRESENT, Shape
from marl.envs.adapters.modelled import has_indices
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.sets import set_layout
from marl.errors import MarlError

# The names of a network's other inputs and outputs, which a set of entities cannot have.
_RESERVED = {
    *("observation", "features", "mean_action", "agent_id", "legal", "state", "present"),
    *("action", "values", "logits", ALIVE, *TRAINING_INPUTS),
}
FEWEST_ENTITIES = 4


def dense_inputs(
    spec: ObservationSpec,
    stored: np.ndarray,
    frames: FramesConfig,
    is_recurrent: bool,
    is_module: bool,
) -> Batch:
    """Decompress stored observations into the dense arrays that a network reads.

    `stored` is [samples, recent time steps, ...], and `spec` says how it is compressed. The result
    has the key "observation", and also "features" if each observation is an image with an extra
    vector.

    A recurrent network (`is_recurrent`) gets the whole sequence of steps. For any other, `frames`
    says whether the steps are stacked, averaged or differenced. Stacked steps keep their own axis
    for a user's network (`is_module`), and are concatenated on the last axis for the built-in one.
    """
    rows = spec.decode(stored)
    is_stack = not is_recurrent and frames.view == "stack" and frames.count > 1
    if not (is_recurrent or is_stack):
        rows = combine(rows, frames.view) if frames.count > 1 else rows[:, 0]
    if is_module:
        return spec.unflatten(rows)
    view = rows[..., : spec.view_size].reshape(*rows.shape[:-1], *spec.view_shape)
    features = rows[..., spec.view_size :]
    if is_stack:
        view = np.concatenate(view.swapaxes(0, 1), axis=-1)
        features = features.reshape(len(rows), frames.count * spec.features)
    return {"observation": view, "features": features} if spec.features else {"observation": view}


def table_inputs(spec: ObservationSpec, stored: np.ndarray, table: Shape) -> Batch:
    """Read each agent's time and place from its observation, for a table of that many of each.

    `stored` is [samples, 1, ...], and `spec` is its layout. The result's "observation" is
    [samples, 2].
    """
    seen = stored[:, 0]
    indices = seen @ index_decoder(spec, table)
    if not ((indices >= 0) & (indices < table) & (indices % 1 == 0)).all():
        raise MarlError(
            f"a table plays a game of {table[1]:,} places and {table[0]:,} steps, and an "
            "observation names none of those"
        )
    return {"observation": indices}


@cache
def index_decoder(spec: ObservationSpec, table: Shape) -> np.ndarray:
    """The matrix, [width, 2], that turns a flat observation into its time and its place.

    `table` has the game's numbers of steps and of places. `spec` lays the observation out as the
    place and then the time, each a number or a one-hot vector.
    """
    steps, places = table
    if has_indices(spec):
        return np.array([[0, 1], [1, 0]], np.float32)
    decoder = np.zeros((places + steps, 2), np.float32)
    decoder[places:, 0], decoder[:places, 1] = np.arange(steps), np.arange(places)
    return decoder


def set_names(spec: ObservationSpec, taken: Collection[str]) -> tuple[str, ...]:
    """Name the network input of each set of entities, in observations whose layout is `spec`.

    A set keeps its name in the observation. If another input has that name, as those in `taken` do,
    "_set" is added to it.
    """
    names: list[str] = []
    for each in set_layout(spec).sets:
        name = each.name
        while name in _RESERVED or name in taken or name in names:
            name += "_set"
        names.append(name)
    return tuple(names)


def set_inputs(
    spec: ObservationSpec,
    stored: np.ndarray,
    names: Sequence[str],
    is_recurrent: bool,
    is_module: bool,
    fixed: bool,
) -> Batch:
    """Split stored observations into their sets of entities and their flat features.

    `stored` is [samples, recent time steps, ...], and `spec` is its layout. The result has the flat
    features as "observation", and for each NAME in `names` a set and its mask, NAME_present.

    Several steps, or any of a recurrent network (`is_recurrent`), have an axis of their own. Only a
    stack's flat features are concatenated, unless they are for a user's network (`is_module`). The
    padding that all samples of a sequence share is cut off, unless shapes must be `fixed`.
    """
    layout, flat = set_layout(spec), spec.decode(stored)
    flat = flat if is_recurrent or flat.shape[1] > 1 else flat[:, 0]
    features = layout.features(flat)
    inputs = {
        "observation": features if is_recurrent or is_module else features.reshape(len(flat), -1)
    }
    for name, each in zip(names, layout.sets, strict=True):
        length = len(each.columns) if fixed else max(each.length(flat), 1)
        if not is_module:  # so that few lengths occur, since TensorFlow traces a graph for each
            length = max(1 << (length - 1).bit_length(), FEWEST_ENTITIES)
        inputs[name], inputs[name + PRESENT] = each.read(flat, length)
    return inputs
