"""Checks the values that an environment returns, and converts them to numpy arrays."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl.core.specs import Shape
from marl.errors import MarlError

MASK_KEY = "action_mask"  # in an observation or an info


def as_numbers(given: Any) -> np.ndarray | None:
    """Convert an array, tensor or nested list to a numpy array.

    Returns None if it is ragged, or holds anything but real numbers or booleans.
    """
    if hasattr(given, "detach"):  # a torch tensor, which may have a gradient or be on a GPU
        is_unknown_to_numpy = given.is_floating_point() and given.element_size() < 4
        given = (given.float() if is_unknown_to_numpy else given).detach().cpu().numpy()
    try:
        try:
            array = np.asarray(given)
        except (RuntimeError, TypeError):  # such tensors, in a list or a tuple
            array = np.asarray([as_numbers(child) for child in given])
        if array.dtype == object:  # such as fractions; unlike astype, float refuses None
            array = np.vectorize(float, otypes=[np.float64])(array)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


def as_whole(value: Any) -> Any:
    """Convert a whole float such as 1e3 to an `int`, and return any other value unchanged."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_mask(numbers: np.ndarray) -> np.ndarray:
    """Return which entries of `numbers` are 0 or 1, as all those of an action mask must be.

    Other values suggest that the environment gave indices of legal actions, or terms to add to
    logits, in place of a mask.
    """
    return np.asarray((numbers == 0) | (numbers == 1))


def read_states(given: Any, games: int) -> np.ndarray:
    """Check the output of an environment's `state()`, and return it as float32 [games, length].

    `given` must have one global state for each game, and `games` is the number of games. Each state
    is flattened, and uint8 images are scaled to the range 0 to 1.
    """
    states = as_numbers(given)
    if states is None or states.shape[:1] != (games,) or not states.size:
        found = f"{given!r:.80}" if states is None else f"the shape {states.shape}"
        raise MarlError(
            "the environment's state() must be an array of numbers, of one shape for every game "
            f"and for a BatchedEnv [games, ...], and it gave {found}"
        )
    rows = states.reshape(games, -1).astype(np.float32)
    if not np.isfinite(rows).all():
        raise MarlError("the environment's state() holds NaN or infinity")
    return rows / 255 if states.dtype == np.uint8 and states.ndim == 4 else rows


def same_layout(given: Shape, declared: Shape) -> bool:
    """Whether two shapes differ only by axes of length one, or by one being the other flattened."""
    if given == declared:
        return True
    ours, theirs = ([length for length in shape if length != 1] for shape in (given, declared))
    is_flat = min(len(ours), len(theirs)) == 1
    return ours == theirs or (is_flat and math.prod(given) == math.prod(declared))


def cast(
    agents: Sequence[Any], rows: np.ndarray, dtype: str, what: str, strict: bool
) -> np.ndarray:
    """Convert observations to the dtype in which they are stored, checking that the values fit.

    `rows` has one flat observation for each of `agents`. A value that an integer `dtype` cannot
    hold exactly is an error if `strict`, and a warning otherwise. Floats may lose precision. `what`
    names the data in the message, such as "observation['image']".
    """
    if rows.dtype == dtype:
        return rows
    with np.errstate(invalid="ignore", over="ignore"):
        stored = rows.astype(dtype)
    if stored.dtype.kind != "f" and (changed := stored != rows).any():
        row, column = np.argwhere(changed)[0]
        value = f"{rows[row, column]:g}, a value" if strict else "values"
        misfit(agents[row], what, f"holds {value} that its space's {dtype} cannot", strict)
    return stored


def misfit(agent: Any, what: str, problem: str, strict: bool) -> None:
    """Report an observation that does not fit its space, as an error or a warning.

    For the message, `what` names the data, such as "observation", and `problem` says what is wrong,
    such as "has the shape (3,)". It is an error if `strict` is True. `strict` is False only for a
    saved run that was trained on observations coerced to fit, and so must keep seeing them.
    """
    if strict:
        raise MarlError(f"the {what} of {agent} {problem}")
    warnings.warn(
        f"an {what} {problem}; it is forced to fit, because this run was trained so", stacklevel=1
    )
