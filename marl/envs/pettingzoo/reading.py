"""What an environment returns, checked as it is read. Training and `load_policy` both come here.

Nothing is changed to make it fit. Each reader tries a whole team at once, and looks at single
agents only when that fails.
"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from marl.core.specs import Shape
from marl.envs.magent import engine
from marl.errors import MarlError

ByAgent = Mapping[Any, Any]

MASK_KEY, POSITION_KEY = "action_mask", "position"
NEIGHBOUR_KEYS = ("neighbours", "neighbors")
EVERYONE = "__all__"  # RLlib's key among terminations and truncations
MAX_FIGURE_DEPTH = 3
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_RETURNED = {
    "reset": ("observations", "infos"),
    "step": ("observations", "rewards", "terminations", "truncations", "infos"),
}


def unpack(method: str, returned: Any) -> list[ByAgent]:
    """The dicts that `reset` or `step` returned."""
    names = _RETURNED[method]
    is_sequence = isinstance(returned, tuple | list)
    if not is_sequence or len(returned) != len(names):
        found = f"{len(returned)} values" if is_sequence else f"one {type(returned).__name__}"
        raise MarlError(
            f"the environment's {method} must return ({', '.join(names)}), "
            f"each a dict by agent; it returned {found}"
        )
    return [as_dict(name, value) for name, value in zip(names, returned, strict=True)]


def as_dict(name: str, value: Any) -> ByAgent:
    if value is None and name == "infos":
        return {}
    if not isinstance(value, Mapping):
        raise MarlError(f"the {name} must be a dict by agent, not a {type(value).__name__}")
    return value


def check_keys(name: str, values: ByAgent, expected: Set[Any], known: Iterable[Any]) -> None:
    """An agent may be left out, and a key may be no agent's. Both at once is a mix-up."""
    if values.keys() >= expected:
        return
    missing = sorted(expected - values.keys(), key=str)
    strays = values.keys() - known
    if name == "infos":  # which may hold anything else beside the agents' own
        names = set(map(str, missing))
        strays = {key for key in strays if str(key) in names}
    elif name in ("terminations", "truncations"):
        strays.discard(EVERYONE)
    if strays:
        shown = ", ".join(sorted(map(repr, strays))[:5])
        raise MarlError(
            f"the {name} have keys that are no agent's ({shown}) and none for {missing[0]!r}; "
            "key them by the ids in `possible_agents`"
        )


def read_rewards(agents: Sequence[Any], rewards: ByAgent) -> np.ndarray:
    given = [rewards.get(agent, 0.0) for agent in agents]
    if (together := _numbers(given)) is not None and together.size == len(agents):
        return together.reshape(-1).astype(np.float64, copy=False)
    earned = np.zeros(len(agents))
    for row, reward in enumerate(given):
        if (own := _numbers(reward)) is None or own.size != 1:
            raise MarlError(f"the reward of {agents[row]} must be one number, got {reward!r}")
        earned[row] = own.item()
    return earned


def read_arrays(
    agents: Sequence[Any], given: Sequence[Any], shape: Shape, what: str, strict: bool
) -> np.ndarray:
    """One leaf of each agent's observation, as [agents, size]."""
    size = math.prod(shape)
    if (together := _numbers(given)) is not None and _same_layout(together.shape[1:], shape):
        return together.reshape(len(agents), size)
    rows = []
    for agent, value in zip(agents, given, strict=True):
        if (own := _numbers(value)) is None:
            raise MarlError(
                f"the {what} of {agent} must be numbers of shape {shape}: {value!r:.80}"
            )
        if not _same_layout(own.shape, shape):
            problem = f"has the shape {own.shape}, and its space has {shape}"
            _refuse(agent, what, problem, strict or own.size != size)
        rows.append(own.reshape(size))
    return np.stack(rows)


def cast(
    agents: Sequence[Any], rows: np.ndarray, dtype: str, what: str, strict: bool
) -> np.ndarray:
    """Floats may lose digits. Whole numbers must be kept exactly."""
    if rows.dtype == dtype:
        return rows
    with np.errstate(invalid="ignore", over="ignore"):
        stored = rows.astype(dtype)
    if stored.dtype.kind != "f" and (changed := stored != rows).any():
        row, column = np.argwhere(changed)[0]
        value = f"{rows[row, column]:g}, a value" if strict else "values"
        _refuse(agents[row], what, f"holds {value} that its space's {dtype} cannot", strict)
    return stored


def read_infos(agents: Sequence[Any], infos: ByAgent) -> list[ByAgent]:
    """Each agent's own. One that is no dict holds nothing that is read here."""
    given: list[Any] = list(map(infos.get, agents))
    return [info if _is_dict(info) else {} for info in given]


def read_masks(
    actions: int, agents: Sequence[Any], observations: Sequence[Any], infos: Sequence[ByAgent]
) -> np.ndarray:
    """Each agent's legal actions, from its observation or its info. With no mask, all are."""
    legal, masks = np.ones((len(agents), actions), bool), {}
    for row, (observation, info) in enumerate(zip(observations, infos, strict=True)):
        mask = observation.get(MASK_KEY) if _is_dict(observation) else None
        if mask is not None or (mask := info.get(MASK_KEY)) is not None:
            masks[row] = _end_to_end(mask)

    def fits(numbers: np.ndarray | None, *shape: int) -> bool:
        # A mask to be added to logits, of 0 and -inf, would be read the wrong way round.
        return numbers is not None and numbers.shape == shape and bool((numbers >= 0).all())

    if masks:
        if not fits(together := _numbers(list(masks.values())), len(masks), actions):
            row = next(row for row, mask in masks.items() if not fits(_numbers(mask), actions))
            raise MarlError(
                f"{agents[row]}'s {MASK_KEY} must have {actions} entries, "
                f"1 for a legal action and 0 for another: {masks[row]!r:.80}"
            )
        legal[list(masks)] = together
    return legal


def read_positions(env: Any, agents: Sequence[Any], infos: Sequence[ByAgent]) -> np.ndarray:
    """[agents, 2], from the infos or a MAgent engine."""
    core, given = getattr(env, "unwrapped", env), [info.get(POSITION_KEY) for info in infos]
    if engine.is_magent(core) or (engine.has_engine(core) and all(p is None for p in given)):
        given = list(map(engine.positions(core).get, agents))

    def fits(numbers: np.ndarray | None, *shape: int) -> bool:
        return numbers is not None and numbers.shape == shape and bool(np.isfinite(numbers).all())

    if agents and not fits(_numbers(given), len(agents), 2):
        row = next(row for row, position in enumerate(given) if not fits(_numbers(position), 2))
        raise MarlError(
            "mean_action.neighbourhood=radius needs each agent's infos['position'] = (x, y), "
            f"and {agents[row]} has {given[row]!r:.80}; "
            "for a MAgent game, give load_policy the live `env`"
        )
    return np.array(given, np.float64).reshape(-1, 2)


def lists_neighbours(infos: Sequence[ByAgent]) -> bool:
    return any(key in info for info in infos for key in NEIGHBOUR_KEYS)


def read_edges(
    agents: Sequence[Any], infos: Sequence[ByAgent], numbers: Mapping[Any, int]
) -> np.ndarray:
    """[2, E] pairs of an agent's number and a neighbour's. Neighbours without one are left out."""
    british, american = NEIGHBOUR_KEYS
    own: list[int] = []
    others: list[int] = []
    strays = set()
    for agent, info in zip(agents, infos, strict=True):
        if (listed := info.get(british, info.get(american))) is None:
            continue
        try:
            if isinstance(listed, str):
                raise TypeError("a name is no list of names")
            for other in listed:
                if other in numbers:
                    own.append(numbers[agent])
                    others.append(numbers[other])
                else:
                    strays.add(other)
        except TypeError as error:
            raise MarlError(
                f"mean_action.neighbourhood=graph needs infos['{british}'] to be a list of agents, "
                f"and {agent} has {listed!r:.80}"
            ) from error
    if strays and (mistyped := set(map(str, strays)).intersection(map(str, numbers))):
        raise MarlError(
            f"the neighbour {min(mistyped)} is not of the same type as that id in `possible_agents`"
        )
    return np.array([own, others], np.int64)


def add_figures(figures: dict[str, tuple[float, int]], prefix: str, info: ByAgent) -> None:
    """Add each finite number in an info, and in the dicts inside it, to its sum and count."""
    for key, value in info.items():
        if isinstance(value, _NUMBERS) or (isinstance(value, np.ndarray) and _is_number(value)):
            if math.isfinite(value):
                total, count = figures.get(name := f"{prefix}/{key}", (0.0, 0))
                figures[name] = total + float(value), count + 1
        elif isinstance(value, dict) and prefix.count("/") < MAX_FIGURE_DEPTH:
            add_figures(figures, f"{prefix}/{key}", value)


def _end_to_end(mask: Any) -> Any:
    """Gymnasium masks a MultiDiscrete with an array for each choice, in tuples of its shape."""
    is_nested = isinstance(mask, tuple | list) and mask and not isinstance(mask[0], _NUMBERS)
    return np.hstack([_end_to_end(own) for own in mask]) if is_nested else mask


def _is_number(array: np.ndarray) -> bool:
    return not array.ndim and array.dtype.kind in "biuf"


def _is_dict(value: Any) -> bool:
    return hasattr(value, "get")  # several times as fast as asking Mapping


def _numbers(given: Any) -> np.ndarray | None:
    """None for anything but a regular array of real numbers."""
    try:
        array = np.asarray(given)
        if array.dtype == object:  # such as fractions; unlike astype, float refuses None
            array = np.vectorize(float, otypes=[np.float64])(array)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _same_layout(given: Shape, declared: Shape) -> bool:
    """Axes of length one, and flattening, leave every number in its place."""
    if given == declared:
        return True
    ours, theirs = ([length for length in shape if length != 1] for shape in (given, declared))
    is_flat = min(len(ours), len(theirs)) == 1
    return ours == theirs or (is_flat and math.prod(given) == math.prod(declared))


def _refuse(agent: Any, what: str, problem: str, strict: bool) -> None:
    if strict:
        raise MarlError(f"the {what} of {agent} {problem}")
    warnings.warn(
        f"an {what} {problem}; it is forced to fit, because this run was trained so", stacklevel=1
    )
