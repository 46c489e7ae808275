"""Five standard mean-field games. docs/equilibria.md gives their rules and their papers."""

import numpy as np

from marl.envs.games.mean_field_game import MeanFieldGame
from marl.envs.games.model import dense_moves_bytes
from marl.system.memory import require_memory

LEAST_SHARE = 1e-20  # keeps the log of an empty place finite, as in MFGLib
COMPASS = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


def room_to_move(crowd: np.ndarray) -> np.ndarray:
    """Return the crowd-aversion reward, minus the log of the fraction of agents in each state.

    `crowd` is the population's distribution over [states, actions]. Returns [states, 1].
    """
    return -np.log(crowd.sum(axis=1, keepdims=True) + LEAST_SHARE)


def crowding(crowd: np.ndarray) -> np.ndarray:
    """Return the externality of `room_to_move`: what one more agent at a place gains the others.

    `crowd` is the population's distribution over [states, actions]. Returns [states, 1].
    """
    shares = crowd.sum(axis=1, keepdims=True)
    return -shares / (shares + LEAST_SHARE)


def moves_to(ends: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the transition probabilities, [states, actions, next states], of noisy dynamics.

    The noise takes its k-th value with probability `probabilities[k]`. Action a in state s then
    leads to the state `ends[s, a, k]`.
    """
    require_memory(dense_moves_bytes(*ends.shape[:2]))
    moves = np.zeros((*ends.shape[:2], len(ends)))
    np.add.at(moves, (*np.indices(ends.shape)[:2], ends), probabilities)
    return moves


class CrowdModelling(MeanFieldGame):
    """Crowd modelling: agents on a ring seek its middle, and avoid crowds (Perrin et al. 2020)."""

    actions = 3
    STEPS = np.array([-1, 0, 1])

    def __init__(
        self, games: int, agents: int | None = None, places: int = 10, horizon: int = 10
    ) -> None:
        self.places, self.horizon = places, horizon
        super().__init__(games, agents)
        ring, places = np.arange(self.places)[:, None], self.places
        ends = (ring[..., None] + self.STEPS[:, None] + self.STEPS) % places
        self._moves = moves_to(ends, np.full(3, 1 / 3))
        self._appeal = 1 - np.abs(ring - places / 2) / (places / 2)

    def moves(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return self._moves

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        effort = np.abs(self.STEPS) / self.places * (time < self.horizon - 1)
        return self._appeal + room_to_move(crowd) - effort

    def externalities(self, time: int, crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
        return crowding(crowd)


class FourRooms(MeanFieldGame):
    """A grid game in which agents start in a corner of four rooms, and gain by spreading out.

    It is from Laurière et al. 2022, with OpenSpiel's floor plan. In OpenSpiel, a move into a wall
    is masked, and the random extra move is sampled among legal ones. Here every move is legal, and
    one into a wall stays in place.
    """

    actions, agents = len(COMPASS), 1000
    PLAN = (
        ".....#.....",
        ".....#.....",
        "...........",
        ".....#.....",
        ".....#.....",
        "##.#####.##",
        ".....#.....",
        ".....#.....",
        "...........",
        ".....#.....",
        ".....#.....",
    )

    def __init__(self, games: int, agents: int | None = None, horizon: int = 40) -> None:
        is_floor = np.pad([[mark == "." for mark in row] for row in self.PLAN], 1)
        self.cells = np.argwhere(is_floor)
        self.places, self.horizon = len(self.cells), horizon
        super().__init__(games, agents)
        numbers = is_floor.cumsum().reshape(is_floor.shape) - 1
        aims = tuple((self.cells[:, None] + COMPASS).transpose(2, 0, 1))
        ends = np.where(is_floor[aims], numbers[aims], np.arange(self.places)[:, None])
        self._moves = moves_to(ends[ends], np.full(5, 1 / 5))  # a step, then a random one

    def start(self) -> np.ndarray:
        return np.eye(self.places)[0]

    def moves(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return self._moves

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return room_to_move(crowd)

    def externalities(self, time: int, crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
        return crowding(crowd)

    def place_cells(self) -> np.ndarray:
        return self.cells - 1


class Epidemic(MeanFieldGame):
    """An epidemic game: agents go out and risk infection, or pay to stay in.

    It is the SIS (susceptible-infected-susceptible) game of Cui and Koeppl 2021.
    """

    places, actions = 2, 2  # susceptible or infected; out or in

    def __init__(self, games: int, agents: int | None = None, horizon: int = 50) -> None:
        self.horizon = horizon
        super().__init__(games, agents)

    def start(self) -> np.ndarray:
        return np.array([0.4, 0.6])

    def moves(self, time: int, crowd: np.ndarray) -> np.ndarray:
        infected = np.array([[0.9**2 * crowd[1].sum(), 0], [0.7, 0.7]])
        return np.stack([1 - infected, infected], axis=2)

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return np.array([[0, -0.5], [-1, -1.5]])

    def externalities(self, time: int, crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.array([[0], [0.9**2 * crowd[0, 0] * (values[1] - values[0])]])


class LinearQuadratic(MeanFieldGame):
    """A linear-quadratic game: agents on a line pay for moving, and for distance from their mean.

    It is from Perrin et al. 2020.
    """

    actions = 7
    STEPS = np.arange(-3, 4)

    def __init__(
        self, games: int, agents: int | None = None, places: int = 21, horizon: int = 10
    ) -> None:
        self.places, self.horizon = places, horizon
        super().__init__(games, agents)
        self._line, odds = np.arange(places), np.exp(-(self.STEPS**2) / 2)
        ends = (self._line[:, None, None] + self.STEPS[:, None] + self.STEPS).clip(0, places - 1)
        self._moves = moves_to(ends, odds / odds.sum())

    def moves(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return self._moves

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        gap = (self._line @ crowd.sum(axis=1) - self._line)[:, None]
        if time == self.horizon - 1:
            return -(gap**2) / 2
        return -(self.STEPS**2) / 2 + 0.01 * self.STEPS * gap - 0.5 * gap**2 / 2

    def externalities(self, time: int, crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
        gap = (self._line @ crowd.sum(axis=1) - self._line)[:, None]
        by_gap = -gap if time == self.horizon - 1 else 0.01 * self.STEPS - gap / 2
        return (crowd * by_gap).sum() * self._line[:, None]


class LeftRight(MeanFieldGame):
    """A two-step game in which agents go left or right, and pay for the crowd on their side.

    The cost is the fraction of agents on that side, doubled on the right (Cui and Koeppl 2021).
    """

    places, actions, horizon = 3, 2, 2  # the centre, the left and the right

    def start(self) -> np.ndarray:
        return np.array([1, 0, 0])

    def moves(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return np.tile(np.eye(3)[1:], (3, 1, 1))

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return -np.array([[0], [1], [2]]) * crowd.sum(axis=1, keepdims=True)
