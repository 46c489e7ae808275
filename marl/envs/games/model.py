"""`Model`: reads a `MeanFieldGame`'s tables, and checks them."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from marl.errors import MarlError, blaming
from marl.system.memory import allocation_limit, fits_in_memory, require_memory

if TYPE_CHECKING:
    from marl.envs.games.mean_field_game import MeanFieldGame

TABLE_COPIES = 3  # of dense `moves`, while they are made and checked
TOLERANCE = 1e-5  # of a sum of probabilities, which may have been float32
_OF_BASE_CLASSES = ("marl.envs.games.mean_field_game",)
Moves = Any  # [places × actions, places], as a numpy array or a sparse array in CSR form


def defines(game: "MeanFieldGame", method: str) -> bool:
    """Whether `game` has its own version of the optional method named `method`."""
    found = getattr(game, method, None)  # an attribute of that name, such as an array, is no method
    return callable(found) and getattr(found, "__module__", "") not in _OF_BASE_CLASSES


def dense_moves_bytes(places: int, actions: int) -> dict[str, int]:
    """The memory that a dense table of transition probabilities needs, labelled for an error."""
    label = f"the moves between {places:,} places, unless they are a scipy.sparse array"
    return {label: TABLE_COPIES * 8 * places**2 * actions}


class Model:
    """Reads a `MeanFieldGame`'s initial distribution, transitions, rewards and action masks.

    It returns them as arrays, after checking their shapes and that probabilities sum to 1.
    `horizon` is the game's, or the constructor's `time_limit` if that ends an episode sooner.
    """

    def __init__(self, game: "MeanFieldGame", time_limit: int | None = None) -> None:
        self.game, self.places, self.actions = game, game.places, game.actions
        self.horizon = min(game.horizon, time_limit or game.horizon)
        self._name, self._has_masks = type(game).__name__, defines(game, "legal")
        self._must_be_sparse = not fits_in_memory(dense_moves_bytes(self.places, self.actions))
        self._is_sparse = False  # until `moves` has returned a sparse array

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of a policy's table: [time, places, actions]."""
        return self.horizon, self.places, self.actions

    def start(self) -> np.ndarray:
        shares = self._array("start", (self.places,))
        if not (shares.min() >= 0 and abs(shares.sum() - 1) <= TOLERANCE):
            raise self._not_probabilities("start", shares)
        return shares

    def legal(self, time: int) -> np.ndarray | None:
        """Which actions are allowed at step `time`, as [places, actions], or None if all are."""
        if not self._has_masks:
            return None
        with blaming(f"{self._name}.legal"):
            mask = np.asarray(self._call("legal", time))
        if mask.shape != (shape := (self.places, self.actions)):
            raise self._fault("legal", f"the shape {shape}, not {mask.shape}")
        if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
            raise self._fault("legal", "True or False for each action, not other numbers")
        return mask.astype(bool, copy=False)

    def moves(self, time: int, crowd: np.ndarray, is_checked: bool = True) -> Moves:
        """Return the transition probabilities at step `time`, with a row for each place and action.

        `crowd`, [places, actions], is the population's distribution. Unless `is_checked` is False,
        the row of each legal action must sum to 1.
        """
        is_at_risk = self._must_be_sparse and not self._is_sparse
        with blaming(f"{self._name}.moves"), allocation_limit() if is_at_risk else nullcontext():
            try:
                table = self._call("moves", time, crowd.copy())
                self._is_sparse = sparse.issparse(table)
            except MemoryError:
                require_memory(dense_moves_bytes(self.places, self.actions))
                raise
            if self._must_be_sparse and not self._is_sparse:
                require_memory(dense_moves_bytes(self.places, self.actions))
            table = table.tocsr() if self._is_sparse else np.asarray(table, float)
        rows = (crowd.size,) if self._is_sparse else crowd.shape
        if table.shape != (shape := (*rows, self.places)):
            raise self._fault("moves", f"the shape {shape}, not {table.shape}")
        table = table if self._is_sparse else table.reshape(crowd.size, self.places)
        if is_checked:
            self._check_moves(time, table)
        return table

    def _check_moves(self, time: int, table: Moves) -> None:
        entries = table.data if self._is_sparse else table
        is_wrong = ~(np.abs(table @ np.ones(self.places) - 1) <= TOLERANCE)
        if entries.min(initial=0) < 0:
            is_wrong |= (table < 0) @ np.ones(self.places) > 0
        if is_wrong.any() and (legal := self.legal(time)) is not None:
            is_wrong &= legal.ravel() | ~np.isfinite(table @ np.ones(self.places))
        if is_wrong.any():
            place, action = divmod(row := int(is_wrong.argmax()), self.actions)
            given = table[[row]].toarray() if self._is_sparse else table[row]
            where = f"at time {time}, place {place} and action {action} "
            raise self._not_probabilities("moves", given, where)

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        """Return the game's reward for each state (place) and action, as [places, actions].

        `time` is the step, and `crowd`, [places, actions], is the population's distribution over
        both. A reward may be non-finite where no agent can be.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._by_action("rewards", time, crowd.copy())

    def externalities(self, time: int, crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the derivatives that the game's method of this name gives. [places, actions]."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._by_action("externalities", time, crowd.copy(), values.copy())

    def observations(self, time: int) -> np.ndarray:
        with blaming(f"{self._name}.observations"):
            table = np.asarray(self._call("observations", time), np.float32)
        if table.ndim != 2 or len(table) != self.places:
            raise self._fault("observations", f"{self.places} rows, not the shape {table.shape}")
        return table

    def info(self, time: int, crowd: np.ndarray) -> dict[str, float]:
        """The game's own metrics at step `time`, when the population's distribution is `crowd`."""
        if not defines(self.game, "crowd_info"):
            return {}
        with blaming(f"{self._name}.crowd_info"):
            metrics = self.game.crowd_info(time, crowd.copy())
            return {str(name): float(value) for name, value in metrics.items()}

    def populations(self) -> dict[str, np.ndarray]:
        """The initial share of all agents at each place, [places], for each named population.

        A population is the agents who start at its places, and has no share at any other.
        """
        named, start, found = self.game.populations, self.start(), {}
        for name, places in named.items() if isinstance(named, Mapping) else ():
            label, shares = f"{self._name}.populations[{name!r}]", np.zeros(self.places)
            with blaming(label):
                places = list(places) if isinstance(places, tuple | set | frozenset) else places
                shares[places] = start[places]
            if not shares.any():
                raise MarlError(f"{label} is empty: no agent starts at any of its places")
            found[str(name)] = shares
        return found

    def _call(self, name: str, *arguments: Any) -> Any:
        return getattr(self.game, name)(*arguments)

    def _array(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        with blaming(f"{self._name}.{name}"):
            table = np.asarray(self._call(name), float)
        if table.shape != shape:
            raise self._fault(name, f"the shape {shape}, not {table.shape}")
        return table

    def _by_action(self, name: str, *arguments: Any) -> np.ndarray:
        with blaming(f"{self._name}.{name}"):
            table = np.asarray(self._call(name, *arguments), float)
        if table.shape not in (shape := (self.places, self.actions), (self.places, 1)):
            raise self._fault(name, f"the shape {shape}, not {table.shape}")
        return table if table.size == math.prod(shape) else table.repeat(self.actions, axis=1)

    def _not_probabilities(self, name: str, row: np.ndarray, where: str = "") -> MarlError:
        return self._fault(
            name,
            f"probabilities from 0 up, which sum to 1 along the last axis, but {where}they "
            f"sum to {row.sum():.6g}, and the least is {row.min():.6g}",
        )

    def _fault(self, name: str, wanted: str) -> MarlError:
        return MarlError(f"{self._name}.{name} must return {wanted}")
