"""`Model`: reads a modelled game's tables, and checks them."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from copy import copy
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from scipy import sparse

from marl.envs.spec.batched import defines
from marl.errors import MarlError, blaming
from marl.system.memory import allocation_limit, fits_in_memory, require_memory

if TYPE_CHECKING:
    from marl.envs.games.modelled_game import ModelledGame

TABLE_COPIES = 3  # of dense `moves`, while they are made and checked
TOLERANCE = 1e-5  # of a sum of probabilities, which may have been float32
Moves = Any  # [places × actions, places], as a numpy array or a sparse array in CSR form


def dense_moves_bytes(places: int, actions: int) -> dict[str, int]:
    """The memory that a dense table of transition probabilities needs, labelled for an error."""
    label = f"the moves between {places:,} places, unless they are a scipy.sparse array"
    return {label: TABLE_COPIES * 8 * places**2 * actions}


class Model:
    """Reads a modelled game's initial distribution, transitions, rewards and action masks.

    It returns them as arrays, after checking their shapes and that probabilities sum to 1.
    `horizon` is the game's, or the constructor's `time_limit` if that ends an episode sooner. A
    game without common noise has one noise, 0.
    """

    def __init__(self, game: "ModelledGame", time_limit: int | None = None) -> None:
        self.game: Any = game
        self.places, self.actions, self.has_noise = game.places, game.actions, game._has_noise
        self.noises: int = cast(Any, game).noises if self.has_noise else 1
        self._noise: tuple[int, ...] = (0,) if self.has_noise else ()  # the methods' last argument
        self._given: dict[int, Self] = {}
        self.horizon = min(game.horizon, time_limit or game.horizon)
        self._name, self._has_masks = type(game).__name__, defines(game, "legal")
        self._must_be_sparse = not fits_in_memory(dense_moves_bytes(self.places, self.actions))
        self._is_sparse = False  # until `moves` has returned a sparse array

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of a policy's table: [time, places, actions]."""
        return self.horizon, self.places, self.actions

    def given(self, noise: Any) -> Self:
        """The model of a step whose common noise is `noise`."""
        if not self.has_noise:
            return self
        if (noise := int(noise)) not in self._given:
            self._given[noise] = copy(self)
            self._given[noise]._noise = (noise,)
        return self._given[noise]

    def noise_start(self) -> np.ndarray:
        """The distribution of the first step's noise, as [noises]."""
        return self._distributions("noise_start", (self.noises,)) if self.has_noise else np.ones(1)

    def noise_moves(self, time: int) -> np.ndarray:
        """The probabilities from step `time`'s noise to the next step's, as [noises, noises]."""
        if self.noises == 1:
            return np.ones((1, 1))
        return self._distributions("noise_moves", (self.noises, self.noises), time)

    def start(self) -> np.ndarray:
        return self._distributions("start", (self.places,), *self._noise)

    def legal(self, time: int) -> np.ndarray | None:
        """Which actions are allowed at step `time`, as [places, actions], or None if all are."""
        if not self._has_masks:
            return None
        with blaming(f"{self._name}.legal"):
            mask = np.asarray(self._call("legal", time, *self._noise))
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
                table = self._call("moves", time, crowd.copy(), *self._noise)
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
            where = f"at time {time}, place {place} and action {action} {self.under_noise}"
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
            table = np.asarray(self._call("observations", time, *self._noise), np.float32)
        if table.ndim != 2 or len(table) != self.places:
            raise self._fault("observations", f"{self.places} rows, not the shape {table.shape}")
        return table

    def info(self, time: int, crowd: np.ndarray) -> dict[str, float]:
        """The game's own metrics at step `time`, when the population's distribution is `crowd`."""
        if not defines(self.game, "crowd_info"):
            return {}
        with blaming(f"{self._name}.crowd_info"):
            metrics = self.game.crowd_info(time, crowd.copy(), *self._noise)
            return {str(name): float(value) for name, value in metrics.items()}

    def draw(self, axes: Any, time: int, crowd: np.ndarray) -> None:
        """Have the game draw `crowd`, [places, actions], at step `time` on Matplotlib's `axes`."""
        with blaming(f"{self._name}.draw_crowd"):
            self.game.draw_crowd(axes, time, crowd, *self._noise)

    def populations(self) -> dict[str, np.ndarray]:
        """Which places, [places], each named population starts at."""
        if not (isinstance(named := self.game.populations, Mapping) and named):
            return {}
        starts = (self.given(noise).start() for noise in np.flatnonzero(self.noise_start()))
        is_start, found = sum(starts, np.zeros(self.places)) > 0, {}
        for name, places in named.items():
            label, found[str(name)] = f"{self._name}.populations[{name!r}]", np.zeros_like(is_start)
            with blaming(label):
                places = list(places) if isinstance(places, tuple | set | frozenset) else places
                found[str(name)][places] = is_start[places]
            if not found[str(name)].any():
                raise MarlError(f"{label} is empty: no agent starts at any of its places")
        return found

    @property
    def under_noise(self) -> str:
        """Words for an error, such as "under noise 1 ", or none in a game without noise."""
        return "".join(f"under noise {noise} " for noise in self._noise)

    def _call(self, name: str, *arguments: Any) -> Any:
        return getattr(self.game, name)(*arguments)

    def _distributions(self, name: str, shape: tuple[int, ...], *arguments: Any) -> np.ndarray:
        with blaming(f"{self._name}.{name}"):
            table = np.asarray(self._call(name, *arguments), float)
        if table.shape != shape:
            raise self._fault(name, f"the shape {shape}, not {table.shape}")
        is_sound = (table.min(axis=-1) >= 0) & (np.abs(table.sum(axis=-1) - 1) <= TOLERANCE)
        if table.ndim == 1 and not is_sound:
            raise self._not_probabilities(name, table, self.under_noise if arguments else "")
        if not is_sound.all():
            where = f"at time {arguments[0]} and noise {is_sound.argmin()} "
            raise self._not_probabilities(name, table[is_sound.argmin()], where)
        return table

    def _by_action(self, name: str, *arguments: Any) -> np.ndarray:
        with blaming(f"{self._name}.{name}"):
            table = np.asarray(self._call(name, *arguments, *self._noise), float)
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
