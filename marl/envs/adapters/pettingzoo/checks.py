"""Checks the dicts of a PettingZoo environment and reads them into arrays.

Training and `load_policy` both use these functions. A wrong shape or value is an error, and is not
coerced to fit. For speed, each function converts a whole team at once, and looks at single agents
only when that fails.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from marl.core.specs import Shape
from marl.envs.spec.conversion import MASK_KEY, as_numbers, is_mask, misfit, same_layout
from marl.envs.spec.observations import INNER_KEY, leaf_name, original_key
from marl.envs.spec.padding import by_size
from marl.envs.spec.sequences import pad_sequences
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError

ByAgent = Mapping[Any, Any]
InfoMetrics = dict[str, tuple[float, int]]  # by name, the sum of the values and their count

POSITION_KEY = "position"
NEIGHBOUR_KEYS = ("neighbours", "neighbors")
EVERYONE = "__all__"  # RLlib's key among terminations and truncations
MAX_METRIC_DEPTH = 3
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_RETURNED = {
    "reset": ("observations", "infos"),
    "step": ("observations", "rewards", "terminations", "truncations", "infos"),
}


def unpack(method: str, returned: Any) -> list[ByAgent]:
    """Check that `returned` is the tuple of dicts that PettingZoo specifies, and list them.

    `method` says which of the environment's methods returned it: "reset" gives two dicts, and
    "step" gives five.
    """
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
    """Raise an error if a dict from the environment seems not to be keyed by agent ids.

    That is so if `values` both lacks an agent in `expected` and has a key that is not in `known`,
    the ids of all the game's agents. Either alone is allowed. `name` says which dict it is, such as
    "rewards".
    """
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
    """Return the rewards of `agents` as float64 [agents], with 0 for any that `rewards` omits."""
    given = [rewards.get(agent, 0.0) for agent in agents]
    if (together := as_numbers(given)) is not None and together.size == len(agents):
        return together.reshape(-1).astype(np.float64, copy=False)
    earned = np.zeros(len(agents))
    for row, reward in enumerate(given):
        if (number := as_numbers(reward)) is None or number.size != 1:
            raise MarlError(f"the reward of {agents[row]} must be one number, got {reward!r}")
        earned[row] = number.item()
    return earned


def read_team(
    team: TeamSpec, agents: Sequence[Any], observations: Sequence[Any], infos: Sequence[ByAgent]
) -> tuple[np.ndarray, np.ndarray]:
    """Check and return flat observations, [agents, width], and action masks, [agents, actions].

    `agents` are ids of agents in `team`, and `observations` and `infos` have an entry for each. If
    teammates' spaces differ in size (`env.pad`), both arrays are padded with zeros to the largest.
    """
    if not team.sizes:
        rows = read_observations(team, agents, observations)
        return rows, read_masks(team.actions, agents, observations, infos)
    rows, legal = team.observation.blank(len(agents)), np.zeros((len(agents), team.actions), bool)
    for kind, places in by_size(team, agents):
        group = ([column[place] for place in places] for column in (agents, observations, infos))
        seen, allowed = read_team(kind, *group)
        rows[places, : seen.shape[1]], legal[places, : kind.actions] = seen, allowed
    return rows, legal


def read_observations(
    team: TeamSpec, agents: Sequence[Any], observations: Sequence[Any]
) -> np.ndarray:
    """Check the `observations` of `agents` against `team`'s space, and flatten them.

    Returns [agents, width], with discrete values made one-hot.
    """
    spec, leaves = team.observation, []
    if not agents:
        return spec.blank(0)
    if any(isinstance(seen, dict) and INNER_KEY in seen for seen in observations):
        observations = [_unwrap(spec.leaves[0].path, seen) for seen in observations]
    for part in spec.leaves:
        given = observations
        for depth, key in enumerate(part.path):
            given = _descend(agents, given, key, leaf_name(part.path[:depth]))
        if part.is_sequence:
            leaves.append(pad_sequences(spec, part, agents, given))
            continue
        is_strict = spec.strict or not spec.parts
        leaves.append(_read_leaf(agents, given, part.shape, leaf_name(part.path), is_strict))
    return team.encode(agents, leaves)


def _read_leaf(
    agents: Sequence[Any], given: Sequence[Any], shape: Shape, what: str, strict: bool
) -> np.ndarray:
    """Stack one part of the agents' observations, such as a Dict's entry, as [agents, size].

    `given` has each agent's array, which is flattened. `shape` is the shape that the observation
    space declares. An array of the right size but the wrong shape is an error if `strict`, and a
    warning otherwise. `what` names the part in those messages.
    """
    size = math.prod(shape)
    if (together := as_numbers(given)) is not None and same_layout(together.shape[1:], shape):
        return together.reshape(len(agents), size)
    rows = []
    for agent, value in zip(agents, given, strict=True):
        if (array := as_numbers(value)) is None:
            raise MarlError(
                f"the {what} of {agent} must be numbers of shape {shape}: {value!r:.80}"
            )
        if not same_layout(array.shape, shape):
            problem = f"has the shape {array.shape}, and its space has {shape}"
            misfit(agent, what, problem, strict or array.size != size)
        rows.append(array.reshape(size))
    return np.stack(rows)


def read_infos(agents: Sequence[Any], infos: ByAgent) -> list[ByAgent]:
    """Return the info dict of each of `agents`, as a list in the same order.

    Some environments put `action_mask` directly in `infos`, beside the agents' ids. It is then
    copied into each info that has no mask of its own. A missing info, or one that is not a dict, is
    treated as empty.
    """
    given: list[Any] = [info if _is_dict(info) else {} for info in map(infos.get, agents)]
    if (mask := infos.get(MASK_KEY)) is None:
        return given
    masks = map(mask.get, agents) if _is_dict(mask) else [mask] * len(agents)
    return [{MASK_KEY: agent_mask, **info} for agent_mask, info in zip(masks, given, strict=True)]


def read_masks(
    actions: int, agents: Sequence[Any], observations: Sequence[Any], infos: Sequence[ByAgent]
) -> np.ndarray:
    """Return the action masks of `agents` as [agents, actions], True for a legal action.

    `actions` is the number of actions. An agent's `action_mask` is looked for first in its
    observation, and then in its info. If it is in neither, every action is legal.
    """
    legal, masks = np.ones((len(agents), actions), bool), {}
    for row, (observation, info) in enumerate(zip(observations, infos, strict=True)):
        mask = observation.get(MASK_KEY) if _is_dict(observation) else None
        if mask is not None or (mask := info.get(MASK_KEY)) is not None:
            masks[row] = _end_to_end(mask)

    def fits(numbers: np.ndarray | None, *shape: int) -> bool:
        return numbers is not None and numbers.shape == shape and bool(is_mask(numbers).all())

    if masks:
        if not fits(together := as_numbers(list(masks.values())), len(masks), actions):
            row = next(row for row, mask in masks.items() if not fits(as_numbers(mask), actions))
            raise MarlError(
                f"{agents[row]}'s {MASK_KEY} must have {actions} entries, "
                f"1 for a legal action and 0 for another: {masks[row]!r:.80}"
            )
        legal[list(masks)] = together
    return legal


def read_positions(agents: Sequence[Any], given: Sequence[Any]) -> np.ndarray:
    """Check the (x, y) that is `given` for each of `agents`, and return them as [agents, 2]."""

    def fits(numbers: np.ndarray | None, *shape: int) -> bool:
        return numbers is not None and numbers.shape == shape and bool(np.isfinite(numbers).all())

    if agents and not fits(as_numbers(given), len(agents), 2):
        row = next(row for row, position in enumerate(given) if not fits(as_numbers(position), 2))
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
    """Read the `neighbours` lists in the `infos` of `agents` as a graph, [2, edges].

    Each column is an agent's index and a neighbour's index. `numbers` maps agent ids to those
    indices, and a neighbour that is not in `numbers` is left out.
    """
    british, american = NEIGHBOUR_KEYS
    listers: list[int] = []
    others: list[int] = []
    strays = set()
    for agent, info in zip(agents, infos, strict=True):
        if (listed := info.get(british, info.get(american))) is None:
            continue
        try:
            if isinstance(listed, str):
                raise TypeError("a name is no list of names")
            if _is_adjacency_row(listed := list(listed), numbers):
                raise TypeError("a row of an adjacency matrix is no list of agents")
            for other in listed:
                if other in numbers:
                    listers.append(numbers[agent])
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
    return np.array([listers, others], np.int64)


def add_metrics(metrics: InfoMetrics, prefix: str, info: ByAgent) -> None:
    """Add each finite number in `info`, or in its nested dicts, to `metrics`, in place.

    `metrics` maps a name to a running sum and count. A number's name is `prefix` and then its keys,
    joined by slashes, such as "info/red/kills".
    """
    for key, value in info.items():
        if isinstance(value, _NUMBERS) or (isinstance(value, np.ndarray) and _is_number(value)):
            if math.isfinite(value):
                total, count = metrics.get(name := f"{prefix}/{key}", (0.0, 0))
                metrics[name] = total + float(value), count + 1
        elif isinstance(value, dict) and prefix.count("/") < MAX_METRIC_DEPTH:
            add_metrics(metrics, f"{prefix}/{key}", value)


def _is_adjacency_row(listed: list[Any], agents: Mapping[Any, int]) -> bool:
    """Whether an agent's list of neighbours looks like a row of an adjacency matrix, by mistake.

    `listed` should hold agent ids, which are the keys of `agents`. It looks like a matrix row if it
    holds numbers although the ids are names, or if it has a 0 or 1 for every agent.
    """
    if not listed or not all(isinstance(entry, _NUMBERS) for entry in listed):
        return False
    if not any(isinstance(agent, _NUMBERS) for agent in agents):
        return not set(map(str, listed)) <= set(map(str, agents))
    return len(listed) >= max(len(agents), 3) and set(listed) <= {0, 1}


def _end_to_end(mask: Any) -> Any:
    """Concatenate a MultiDiscrete's masks, given as nested tuples of arrays, into one 1-D array."""
    is_nested = isinstance(mask, tuple | list) and mask and not isinstance(mask[0], _NUMBERS)
    return np.hstack([_end_to_end(part) for part in mask]) if is_nested else mask


def _is_number(array: np.ndarray) -> bool:
    return not array.ndim and array.dtype.kind in "biuf"


def _is_dict(value: Any) -> bool:
    return hasattr(value, "get")  # several times as fast as asking Mapping


def _unwrap(path: tuple[Any, ...], seen: Any) -> Any:
    is_wrapped = isinstance(seen, dict) and INNER_KEY in seen and not (path and path[0] in seen)
    return seen[INNER_KEY] if is_wrapped else seen


def _descend(agents: Sequence[Any], branches: Sequence[Any], key: Any, what: str) -> list[Any]:
    env_key, children = original_key(branches[0], key), []
    try:
        for branch in branches:
            children.append(branch[env_key])
    except (KeyError, IndexError, TypeError) as error:
        culprit = agents[len(children)]
        raise MarlError(f"the {what} of {culprit} lacks the {key!r} of its space") from error
    return children
