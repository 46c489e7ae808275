"""Checks the dict of arrays that a `BatchedEnv`'s `reset` or `step` returns for one team.

A wrong shape or value is an error, and is not coerced to fit. The checks run on whole arrays, and
single agents are looked at only to name one in an error.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from marl.core.small_arrays import every, some
from marl.core.specs import Shape
from marl.envs.spec.conversion import MASK_KEY, as_numbers, is_mask, same_layout
from marl.envs.spec.observations import INNER_KEY, Part, leaf_name, original_key
from marl.envs.spec.sequences import pad_sequences
from marl.envs.spec.simulator import Share
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError, suggest

OUTCOME_KEYS = ("reward", "terminated", "truncated")
KEYS = ("observation", *OUTCOME_KEYS, "legal", "alive", "position", "neighbours", "info")
_SPELLINGS = {"neighbors": "neighbours"}


def by_team(returned: Any, source: str) -> Mapping[str, Mapping[str, Any]]:
    """Return `returned` after checking that it is a dict of dicts, one for each team.

    `returned` is the output of a `BatchedEnv`'s `reset` or `step`. `source` is how error messages
    refer to it, such as "the result of the environment's step".
    """
    if not isinstance(returned, Mapping):
        raise MarlError(f"{source} must be a dict by team, not a {type(returned).__name__}")
    for name, result in returned.items():
        if not isinstance(result, Mapping):
            raise MarlError(
                f"{source} must have a dict for each team, such as {{'observation': ...}}, "
                f"and for {name!r} it has a {type(result).__name__}"
            )
    return returned


class TeamChecker:
    """Checks the arrays that a `BatchedEnv` returned for one team, and converts them to numpy.

    The constructor's `given` is the team's dict of arrays, from `reset` or `step`. `games` (the
    indices of the games that it covers) and `source` (a phrase such as "the result of the
    environment's step") are used in error messages.
    """

    def __init__(
        self, team: TeamSpec, given: Mapping[str, Any], games: np.ndarray, source: str
    ) -> None:
        self._team, self._games, self._source = team, games, source
        self._shape = len(games), len(team.agents)
        self._given = {
            _SPELLINGS.get(k, k): value for k, value in given.items() if value is not None
        }
        if unknown := self._given.keys() - set(KEYS):
            key = next(iter(unknown))
            hint = "did you mean 'legal'?" if key == MASK_KEY else suggest(str(key), KEYS)
            raise MarlError(f"{source} has the unknown key {key!r} for {team.name}: {hint}")

    def require(self, *keys: str) -> None:
        if missing := [key for key in keys if key not in self._given]:
            raise MarlError(
                f"{self._source} lacks {missing[0]!r} for {self._team.name}; "
                f"it needs {', '.join(keys)}"
            )

    def is_uneventful(self) -> bool:
        """Whether a step's flags say that every agent is alive, and that no episode has ended."""
        given, read = self._given, self._for_each_agent
        is_everyone = "alive" not in given or every(read("alive") == 1)
        return is_everyone and not (some(read("truncated")) or some(read("terminated")))

    def flags(self, key: str, matter: np.ndarray, default: bool) -> np.ndarray:
        """Return the team's flag named `key`, such as "terminated", as [games, agents] booleans.

        If the environment did not give that flag, every agent gets `default`. `matter` is a
        [games, agents] mask of the agents whose values are checked to be 0 or 1.
        """
        if key not in self._given:
            return _constant(default, self._shape)
        values = self._for_each_agent(key)
        if values.dtype != bool:
            is_odd = matter & (values != 0) & (values != 1)
            self._refuse_any(is_odd, f"'{key}'", values, "must be true or false")
        return values.astype(bool, copy=False)

    def rewards(self, acted: np.ndarray) -> np.ndarray:
        """Return the rewards as [games, agents], with 0 for agents outside the mask `acted`."""
        given = self._for_each_agent("reward")
        rewards = (given if every(acted) else np.where(acted, given, 0)).astype(np.float64)
        if not every(is_finite := np.isfinite(rewards)):
            self._refuse_any(~is_finite, "reward", rewards, "is NaN or infinite")
        return rewards

    def shares_reward(self) -> np.ndarray:
        """Return whether the team has one common reward, repeated as a [games, agents] mask.

        It is all True if the environment gave `reward` the shape [games], and otherwise all False.
        """
        reward = self._given.get("reward", ())
        shape = getattr(reward if hasattr(reward, "shape") else as_numbers(reward), "shape", ())
        return _constant(tuple(shape) == self._shape[:1], self._shape)

    def observations(self, observing: np.ndarray, share: Share | None = None) -> np.ndarray:
        """Check the team's observations, and return them flattened, as [games, agents, length].

        `observing` is a [games, agents] mask of the agents whose observations are needed. The other
        agents' entries mean nothing.

        `share` is an optional function that avoids copying from a GPU. Given a tensor and a dtype,
        it returns an array that stays on the tensor's device, or None if a copy is needed.
        """
        spec, count = self._team.observation, observing.size
        if share and (part := spec.plain_part):
            shared = share(self._leaf(part.path), spec.dtype)
            if shared is not None and shared.shape == (*self._shape, *part.shape):
                return shared.reshape(*self._shape, -1)
        rows = slice(None) if every(observing) else np.flatnonzero(observing)
        leaves = [self._part(part, rows) for part in spec.leaves]
        if isinstance(rows, slice):
            stored = self._team.encode(_Names(self, range(count)), leaves)
        else:
            stored = spec.blank(count)
            if len(rows):
                stored[rows] = self._team.encode(_Names(self, rows), leaves)
        return stored.reshape(*self._shape, -1)

    def legal(self, observing: np.ndarray) -> np.ndarray:
        """Return the team's action masks as [games, agents, actions], True for a legal action.

        The environment may give them as the team's `legal` entry, which takes precedence, or as the
        observation's `action_mask`. If it gives neither, every action is legal. `observing`,
        [games, agents], marks the agents whose masks are checked to hold only 0 and 1.
        """
        seen, shape = self._given["observation"], (*self._shape, self._team.actions)
        what, given = "'legal'", self._given.get("legal")
        if given is None and isinstance(seen, Mapping):
            what, given = leaf_name([MASK_KEY]), seen.get(MASK_KEY)
        if given is None:
            return _constant(True, shape)
        mask = self._shaped(what, given, shape[2:]).reshape(shape)
        if mask.dtype != bool:
            problem = "must have 1 for a legal action and 0 for another"
            self._refuse_any(observing & ~is_mask(mask).all(axis=2), what, mask, problem)
        return mask.astype(bool, copy=False)

    def positions(self) -> np.ndarray | None:
        """Return each agent's (x, y) as [games, agents, 2], or None if no `position` was given."""
        if (given := self._given.get("position")) is None:
            return None
        return self._shaped("'position'", given, (2,)).reshape(*self._shape, 2)

    def neighbours(self, everyone: int) -> np.ndarray | None:
        """Return the indices of each agent's neighbours, as [games, agents, k] padded with -1.

        Returns None if the environment gave no `neighbours`. `everyone` is the number of agents of
        all teams in a game. It helps to recognise an adjacency matrix given by mistake, which is an
        error.
        """
        if (given := self._given.get("neighbours")) is None:
            return None
        lists, (games, agents) = self._numbers("'neighbours'", given), self._shape
        if lists.shape[:-1] not in (self._shape, (agents,)):
            wanted = f"({games}, {agents}, k), [games, agents, k], or ({agents}, k)"
            self._refuse_shape("'neighbours'", lists, wanted)
        if lists.shape[-1] in (agents, everyone) and _is_adjacency_matrix(lists):
            raise MarlError(
                f"in {self._source}, {self._team.name}'s 'neighbours' look like an adjacency "
                "matrix; list the numbers of each agent's neighbours, padded with -1"
            )
        if lists.dtype.kind not in "iu" and lists.size:
            raise MarlError(
                f"in {self._source}, {self._team.name}'s 'neighbours' must be integers, "
                f"padded with -1, and they are {lists.dtype}"
            )
        return np.broadcast_to(lists, (*self._shape, lists.shape[-1]))

    def infos(self) -> dict[str, np.ndarray]:
        """Return the metrics in the team's `info`, by name, each as [games] or [games, agents]."""
        if not isinstance(info := self._given.get("info", {}), Mapping):
            raise MarlError(
                f"in {self._source}, {self._team.name}'s 'info' must be a dict of arrays, "
                f"not a {type(info).__name__}"
            )
        metrics = {}
        for name, given in info.items():
            metrics[str(name)] = values = self._numbers(what := f"info[{name!r}]", given)
            if values.shape not in (self._shape, self._shape[:1]):
                self._refuse_shape(what, values, self._either)
        return metrics

    def name(self, place: int) -> str:
        """Return a label for error messages, such as "red_3 in game 0".

        `place` is the agent's index in a flattened [games, agents] array.
        """
        row, member = divmod(int(place), self._shape[1])
        return f"{self._team.agents[member]} in game {self._games[row]}"

    @property
    def _either(self) -> str:
        return f"{self._shape}, [games, agents], or {self._shape[:1]}"

    def _part(self, part: Part, rows: np.ndarray | slice) -> np.ndarray:
        """Return one `part` of the observations, such as a Dict's entry, as [agents, size].

        `rows` selects the agents from a flattened [games, agents] array.
        """
        given, count = self._leaf(part.path), math.prod(self._shape)
        if not part.is_sequence:
            array = self._shaped(part.name, given, part.shape)
            return array.reshape(count, math.prod(part.shape))[rows]
        places, size = np.arange(count)[rows], self._shape[1]
        if (sets := as_numbers(given)) is not None and sets.shape[:2] == self._shape:
            each: Any = sets.reshape(count, *sets.shape[2:])[rows]
        elif _lengths(given) == [size] * self._shape[0]:
            each = [given[place // size][place % size] for place in places.tolist()]
        else:
            raise MarlError(
                f"in {self._source}, {self._team.name}'s {part.name} must have a set for each "
                f"of {self._shape}, [games, agents], as an array or nested lists: {given!r:.80}"
            )
        return pad_sequences(self._team.observation, part, _Names(self, places), each)

    def _leaf(self, path: tuple[Any, ...]) -> Any:
        node = self._given["observation"]
        if isinstance(node, Mapping) and INNER_KEY in node and not (path and path[0] in node):
            node = node[INNER_KEY]
        for depth, key in enumerate(path):
            env_key = original_key(node, key)
            is_in_tuple = isinstance(node, tuple | list) and env_key in range(len(node))
            if not (is_in_tuple or (isinstance(node, Mapping) and env_key in node)):
                raise MarlError(
                    f"in {self._source}, {self._team.name}'s {leaf_name(path[:depth])} lacks the "
                    f"{key!r} of its space; it is a {type(node).__name__}"
                )
            node = node[env_key]
        return node

    def _for_each_agent(self, key: str) -> np.ndarray:
        values = self._numbers(f"'{key}'", self._given[key])
        if values.shape == self._shape[:1]:
            values = values.repeat(self._shape[1])
        elif values.shape not in (self._shape, (*self._shape, 1)):
            self._refuse_shape(f"'{key}'", values, self._either)
        return values.reshape(self._shape)

    def _shaped(self, what: str, given: Any, each: Shape) -> np.ndarray:
        array = self._numbers(what, given)
        if array.shape[:2] != self._shape or not same_layout(array.shape[2:], each):
            self._refuse_shape(what, array, f"{(*self._shape, *each)}, [games, agents, ...]")
        return array

    def _numbers(self, what: str, given: Any) -> np.ndarray:
        if (array := as_numbers(given)) is None:
            raise MarlError(
                f"in {self._source}, {self._team.name}'s {what} must be an array of numbers: "
                f"{given!r:.80}"
            )
        return array

    def _refuse_shape(self, what: str, array: np.ndarray, wanted: str) -> NoReturn:
        raise MarlError(
            f"in {self._source}, {self._team.name}'s {what} has the shape {array.shape}, "
            f"and must have {wanted}"
        )

    def _refuse_any(self, faulty: np.ndarray, what: str, values: np.ndarray, problem: str) -> None:
        if some(faulty):
            place = int(faulty.argmax())
            value = values[np.unravel_index(place, self._shape)]
            raise MarlError(f"the {what} of {self.name(place)} {problem}: {value!s:.80}")


@lru_cache
def _constant(value: bool, shape: Shape) -> np.ndarray:
    """A read-only array of `shape` that repeats `value`, and takes no memory for it."""
    return np.broadcast_to(value, shape)


def _lengths(nested: Any) -> list[int] | None:
    """The length of each item of the list `nested`, or None if it is not a list of lists."""
    try:
        return list(map(len, nested))
    except TypeError:
        return None


def _is_adjacency_matrix(lists: np.ndarray) -> bool:
    """Whether `lists`, which should hold neighbours' indices, look like an adjacency matrix.

    `lists` is [..., agents, k]. It looks like one if k is at least 3, nothing is negative, and
    either no value is above 1 or every agent has several zeros.
    """
    if lists.shape[-1] < 3 or lists.min() < 0:
        return False
    return bool(lists.max() <= 1 or ((lists == 0).sum(axis=-1) > 1).all())


class _Names(Sequence[str]):
    """A lazy sequence of labels such as "red_3 in game 0", each made only if an error needs it.

    The constructor's `places` argument has the agents' indices in a flattened [games, agents]
    array.
    """

    def __init__(self, result: TeamChecker, places: range | np.ndarray) -> None:
        self._result, self._places = result, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        return self._result.name(self._places[index])
