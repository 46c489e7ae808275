"""Validates the training batches and network inputs that a user supplies, and casts their types."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from marl.core.batches import Batch
from marl.core.models import ModelSpec
from marl.core.specs import ALIVE, PRESENT, NetworkSpec, Shape, Shapes
from marl.errors import MarlError

_COLUMNS = {"action", "reward", "discount", "weight", "advantage", "return", "log_probability"}


def check_batch(model: ModelSpec, batch: Batch, needed: tuple[str, ...]) -> Batch:
    """Check that a user's training batch fits the networks that `model` describes.

    Returns the batch with its arrays cast to the types that training needs. `needed` lists the
    entries that it must have, such as "reward". If it lacks "weight", each transition's weight in
    the loss, ones are used.
    """
    if missing := [name for name in needed if name not in batch]:
        raise MarlError(f"the batch lacks {', '.join(missing)}")
    spec, team = model.policy, ((model.team_size,) if model.team_size else ())
    extras = model.training_inputs | ({ALIVE: team} if team else {})
    checked: Batch = {
        name: check_inputs(spec, value, f"batch['{name}']", team, extras)
        if name in ("now", "next")
        else _numbers(value, f"batch['{name}']")
        for name, value in batch.items()
    }
    rows = len(next(iter(checked["now"].values())))
    checked.setdefault("weight", np.ones(rows))
    if "next" in checked and len(next(iter(checked["next"].values()))) != rows:
        raise MarlError(f"batch['next'] must have the {rows} rows of batch['now']")
    for name in checked.keys() & ({*_COLUMNS} - {"action"} if spec.space else _COLUMNS):
        shape = (rows, *team) if name in ("action", "log_probability") else (rows,)
        if checked[name].shape not in (shape, ()):
            raise MarlError(
                f"batch['{name}'] must have the shape {shape}, not {checked[name].shape}"
            )
        column = np.broadcast_to(checked[name], shape)
        checked[name] = column if name == "action" else np.float32(column)
    if (action := checked.get("action")) is not None and spec.space:
        each = action.reshape(-1, *action.shape[2:]) if team and action.ndim > 1 else action
        if not spec.space.allows(each, rows * max(model.team_size, 1), None):
            raise MarlError(f"batch['action'] must have a {spec.space.kind} action for each row")
        checked["action"] = np.float32(action) if spec.space.kind == "Box" else action
    elif action is not None:
        if ((action % 1 != 0) | (action < 0) | (action >= spec.actions)).any():
            raise MarlError(f"batch['action'] must hold whole numbers from 0 to {spec.actions - 1}")
        checked["action"] = action.astype(np.int32)
    if spec.action_space.kind == "Box":
        for name in checked.keys() & {"noise", "next_noise"}:
            if (found := checked[name].shape) != (shape := (rows, *team, spec.actions)):
                raise MarlError(f"batch['{name}'] must have the shape {shape}, not {found}")
            checked[name] = np.float32(checked[name])
    if "temperature" in checked:
        checked["temperature"] = np.float32(checked["temperature"])
        if checked["temperature"].shape or checked["temperature"] <= 0:
            raise MarlError("batch['temperature'] must be one number above 0")
    return checked


def check_shapes(inputs: Any, actions: Any, is_built_in: bool) -> dict[str, tuple[int, ...]]:
    """Check a user's input shapes and number of actions, and return the shapes as tuples.

    `inputs` is like {"observation": (4,)}. `is_built_in` says that marl's default network is used,
    not the user's own, in which case there must be an input named "observation".
    """
    try:
        shapes = {name: tuple(map(operator.index, np.atleast_1d(s))) for name, s in inputs.items()}
        is_sound = shapes and min(sum(shapes.values(), (operator.index(actions),))) > 0
    except (AttributeError, TypeError):
        is_sound = False
    if not is_sound:
        raise MarlError(
            "inputs must be like {'observation': (4,)}, and actions from 1 up; "
            f"they are {inputs!r} and {actions!r}"
        )
    if is_built_in and "observation" not in shapes:
        raise MarlError(
            f"the built-in network needs an input 'observation', and has {list(shapes)}"
        )
    return shapes


def check_inputs(
    spec: NetworkSpec, inputs: Any, what: str, team: Shape = (), extras: Shapes | None = None
) -> Batch:
    """Check that a user's dict of network inputs has the right shapes, and return it as arrays.

    `spec` gives the shape of each input for one agent, and a batch axis must come before that. If
    each example is a whole team's step, `team` is (number of agents,), and an agent axis must
    follow the batch axis. `extras` gives the shapes of further inputs that have no agent axis, such
    as the global state. `what` names the dict in error messages.
    """
    given = inputs if isinstance(inputs, Mapping) else {}
    if missing := [name for name in spec.all_inputs | (extras or {}) if name not in given]:
        raise MarlError(f"{what} must be a dict that holds {', '.join(missing)}")
    per_agent = spec.all_inputs | (
        {"legal": (spec.actions,)} if given.get("legal") is not None else {}
    )
    expected = {name: (*team, *shape) for name, shape in per_agent.items()} | (extras or {})
    checked: Batch = {}
    for name, shape in expected.items():
        array = _numbers(given[name], f"{what}['{name}']")
        rows = len(next(iter(checked.values()), np.atleast_1d(array)))
        fits = array.ndim == 1 + len(shape) and rows > 0
        if fits and name in spec.sets:
            shape = (*shape[:-2], array.shape[-2], shape[-1])  # any number of entities
        elif name in spec.masks:
            shape = (*shape[:-1], np.shape(given[name.removesuffix(PRESENT)])[-2])
        if not fits or any(
            n not in (m, None) for n, m in zip((rows, *shape), array.shape, strict=True)
        ):
            wanted = ", ".join(map(str, ("rows", *shape)))
            raise MarlError(f"{what}['{name}'] must have the shape ({wanted}), not {array.shape}")
        checked[name] = array.astype(bool if name == "legal" else np.float32, copy=False)
    others = {
        n: _numbers(x, f"{what}['{n}']")
        for n, x in given.items()
        if n not in expected and x is not None
    }
    return checked | others


def _numbers(value: Any, what: str) -> Any:
    if isinstance(value, Mapping):
        return {name: _numbers(child, f"{what}['{name}']") for name, child in value.items()}
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf" and np.isfinite(array).all():
            return array
    except ValueError:  # ragged
        pass
    raise MarlError(f"{what} must be an array of finite numbers")
