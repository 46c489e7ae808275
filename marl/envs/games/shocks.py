"""Three crowds under shocks. docs/shocks.md gives their rules."""

import numpy as np

from marl.envs.games.common_noise_game import CommonNoiseGame
from marl.envs.games.standard import crowding, moves_to, room_to_move


class ClosingBar(CommonNoiseGame):
    """A beach bar that closes at a random time, with a crowd that arrives at a random gate.

    Bathers on a ring like to be near the bar while it is open, and always dislike a crowd. The
    first noise is the gate, and later ones say only whether the bar is still open.
    """

    places, actions, horizon, noises = 12, 3, 12, 5
    OPEN, CLOSED, GATES = 0, 1, (0, 3, 10)  # the other noises are the gates, at these places
    BAR, CLOSING, STEPS = 6, 0.12, np.array([-1, 0, 1])

    def __init__(self, games: int, agents: int | None = None) -> None:
        super().__init__(games, agents)
        ring = np.arange(self.places)
        ends = (ring[:, None, None] + self.STEPS[:, None] + self.STEPS) % self.places
        self._moves = moves_to(ends, np.array([0.1, 0.8, 0.1]))
        self._distances = np.minimum(gaps := np.abs(ring[:, None] - ring), self.places - gaps)

    def noise_start(self) -> np.ndarray:
        return (np.arange(self.noises) > self.CLOSED) / len(self.GATES)

    def noise_moves(self, time: int) -> np.ndarray:
        closing = np.where(np.arange(self.noises) == self.CLOSED, 1, self.CLOSING)
        return np.pad(np.stack([1 - closing, closing], axis=1), ((0, 0), (0, len(self.GATES))))

    def start(self, noise: int) -> np.ndarray:
        odds = 0.5 ** self._distances[self.GATES[noise - self.CLOSED - 1]]
        return odds / odds.sum()

    def moves(self, time: int, crowd: np.ndarray, noise: int) -> np.ndarray:
        return self._moves

    def rewards(self, time: int, crowd: np.ndarray, noise: int) -> np.ndarray:
        appeal = (noise != self.CLOSED) * (2 - self._distances[self.BAR, :, None] / 2)
        return appeal + room_to_move(crowd) - 0.1 * np.abs(self.STEPS)

    def externalities(
        self, time: int, crowd: np.ndarray, values: np.ndarray, noise: int
    ) -> np.ndarray:
        return crowding(crowd)


class Variant(CommonNoiseGame):
    """An epidemic in which a more contagious variant may arrive, and people choose how to live.

    They are susceptible, infected or recovered, and go out fully, half as much or hardly at all.
    The noise is 1 once the variant has arrived, which also wears immunity down.
    """

    places, actions, horizon, noises = 3, 3, 20, 2
    SUSCEPTIBLE, INFECTED, RECOVERED = range(3)
    ACTIVITY, BOREDOM = np.array([1, 0.5, 0.1]), np.array([0, 0.1, 0.45])
    CONTAGION, WANING = (0.5, 1.0), (0.02, 0.15)  # by the noise
    ARRIVAL, RECOVERY, ILLNESS = 0.1, 0.25, 1.0

    def noise_moves(self, time: int) -> np.ndarray:
        return np.array([[1 - self.ARRIVAL, self.ARRIVAL], [0, 1]])

    def start(self, noise: int) -> np.ndarray:
        return np.array([0.9, 0.1, 0])

    def moves(self, time: int, crowd: np.ndarray, noise: int) -> np.ndarray:
        risk = self.CONTAGION[noise] * (crowd[self.INFECTED] @ self.ACTIVITY) * self.ACTIVITY
        moves, waning = np.zeros((self.places, self.actions, self.places)), self.WANING[noise]
        moves[self.SUSCEPTIBLE, :, :2] = np.array([1 - risk, risk]).T
        moves[self.INFECTED] = 0, 1 - self.RECOVERY, self.RECOVERY
        moves[self.RECOVERED] = waning, 0, 1 - waning
        return moves

    def rewards(self, time: int, crowd: np.ndarray, noise: int) -> np.ndarray:
        return -self.BOREDOM - np.array([[0], [self.ILLNESS], [0]])

    def externalities(
        self, time: int, crowd: np.ndarray, values: np.ndarray, noise: int
    ) -> np.ndarray:
        exposed, gains = crowd[self.SUSCEPTIBLE] @ self.ACTIVITY, np.zeros(crowd.shape)
        harm = values[self.INFECTED] - values[self.SUSCEPTIBLE]
        gains[self.INFECTED] = self.CONTAGION[noise] * exposed * harm * self.ACTIVITY
        return gains

    def crowd_info(self, time: int, crowd: np.ndarray, noise: int) -> dict[str, float]:
        return {"infected": crowd[self.INFECTED].sum()}


class Commute(CommonNoiseGame):
    """Commuters choose when to leave and by which road, while an incident may block the highway.

    A road lets fewer of its drivers through in a step the fuller it is. The noise is 0 before the
    incident, 1 while it cuts the highway's capacity, and 2 once it has been cleared.
    """

    places, actions, horizon, noises = 4, 3, 12, 3
    HOME, HIGHWAY, SIDE_ROAD, WORK = range(4)  # the actions wait, or take one of those roads
    CAPACITIES = np.array([[0.4, 0.15], [0.06, 0.15], [0.4, 0.15]])  # by the noise, and the road
    FREE_FLOW = np.array([0.95, 0.7])  # the probability of getting through an empty road
    INCIDENT, CLEARING = 0.15, 0.25
    DUE, DRIVING, EARLY, LATE = 8, 1.0, 0.4, 2.0

    def noise_moves(self, time: int) -> np.ndarray:
        return np.array(
            [
                [1 - self.INCIDENT, self.INCIDENT, 0],
                [0, 1 - self.CLEARING, self.CLEARING],
                [0, 0, 1],
            ]
        )

    def start(self, noise: int) -> np.ndarray:
        return np.arange(self.places) == self.HOME

    def legal(self, time: int, noise: int) -> np.ndarray:
        return (np.arange(self.places) == self.HOME)[:, None] | (np.arange(self.actions) == 0)

    def _through(self, crowd: np.ndarray, noise: int) -> tuple[np.ndarray, np.ndarray]:
        """Each road's probability of letting a driver through, and its slope by the road's load."""
        capacities = self.CAPACITIES[noise]
        room = capacities + crowd[self.HIGHWAY : self.WORK].sum(axis=1)
        through = self.FREE_FLOW * capacities / room
        return through, -through / room

    def moves(self, time: int, crowd: np.ndarray, noise: int) -> np.ndarray:
        highway, side_road = self._through(crowd, noise)[0]
        moves = np.zeros((self.places, self.actions, self.places))
        moves[self.HOME, :, : self.WORK] = np.eye(self.actions)
        moves[self.HIGHWAY] = 0, 1 - highway, 0, highway
        moves[self.SIDE_ROAD] = 0, 0, 1 - side_road, side_road
        moves[self.WORK, :, self.WORK] = 1
        return moves

    def rewards(self, time: int, crowd: np.ndarray, noise: int) -> np.ndarray:
        late, early = (0, self.EARLY) if time < self.DUE else (self.LATE, 0)
        return -np.array([[late], [late + self.DRIVING], [late + self.DRIVING], [early]])

    def externalities(
        self, time: int, crowd: np.ndarray, values: np.ndarray, noise: int
    ) -> np.ndarray:
        roads, gains = slice(self.HIGHWAY, self.WORK), np.zeros((self.places, 1))
        arriving = values[self.WORK] - values[roads]
        gains[roads, 0] = crowd[roads].sum(axis=1) * self._through(crowd, noise)[1] * arriving
        return gains
