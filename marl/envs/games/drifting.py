"""Two crowding games, road congestion and the beach bar, with a hidden state that drifts.

The hidden state is a location: the road that freight takes, or the bar's place on the beach. Agents
can infer it only from the actions of two special agents, who are forced to choose it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl.envs.games.stateless import StatelessGame
from marl.errors import MarlError

UNKNOWN = -1  # where the spot was before an episode's first step


class DriftingGame(StatelessGame):
    """The base class of games in which agents pick places on a ring that has one hidden spot.

    Rewards depend on crowding and on where the spot (such as a beach bar) is. At each step it moves
    to an adjacent place with probability `drift`. The only clue to it is a team of two agents,
    named "regular", whose action masks force them to pick it.

    Each step's info reports `exploitability`: the mean gain that an agent could expect from a best
    response to the others' choices, if it knew the spot's previous place.
    """

    regulars = 2
    spot: np.ndarray  # [games]: the hidden spot's place

    def __init__(self, games: int, agents: int, places: int, drift: float, max_cycles: int) -> None:
        if places < 3 or not 0 <= drift <= 1:
            raise MarlError("this game takes 3 places or more, and a drift from 0 to 1")
        super().__init__(games, agents, places, max_cycles)
        self.places, self._free, stay = places, agents, np.eye(places)
        self.moves = (1 - drift) * stay + drift / 2 * (np.roll(stay, 1, 1) + np.roll(stay, -1, 1))
        self.spot, self._last_spot, self._seeds = np.zeros((3, games), np.int64)
        self._gain = np.full(games, np.nan)
        self._generators: dict[int, np.random.Generator] = {}

    def appeal(self) -> np.ndarray:
        """Return the table of rewards for choosing each location, before any cost of crowding.

        The reward depends on a hidden spot that moves, such as a bar on a beach. Entry [s, p] is
        the reward for choosing location p while that spot is at location s.
        """
        raise NotImplementedError

    def crowding(self, shares: np.ndarray) -> np.ndarray:
        """Return the cost of being at a place that holds the fraction `shares` of the agents."""
        raise NotImplementedError

    def equilibrium(self, last_spot: int) -> tuple[np.ndarray, float]:
        """Return the mean-field equilibrium: the distribution over places, and an agent's reward.

        It is for infinitely many agents who know that the hidden, drifting spot (such as the bar)
        was at the place `last_spot` one step earlier.
        """
        raise NotImplementedError

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        heads, appeal = _headcounts(choices[..., : self._free], self.places), self.appeal()
        cost = self.crowding(np.maximum(heads, 1) / self._free)
        expected = (self.moves @ appeal)[self._last_spot]
        staying, moving = expected - cost, expected - self.crowding((heads + 1) / self._free)
        is_same_place = np.eye(self.places, dtype=bool)
        best = np.where(is_same_place, staying[..., None, :], moving[..., None, :]).max(axis=-1)
        gain = ((best - staying) * heads).sum(axis=-1) / self._free
        self._gain = np.where(self._last_spot == UNKNOWN, np.nan, gain)
        earned = np.take_along_axis(appeal[self.spot] - cost, choices, axis=-1)
        self._last_spot, self.spot = self.spot, self._next_spot()
        return earned

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        self._seeds[games], self._last_spot[games] = seeds, UNKNOWN
        self.spot[games] = [self._seed(game) for game in np.asarray(games).tolist()]
        return super().reset(games, seeds)

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        results = super().step(actions)
        results["agent"]["info"] = {"exploitability": self._gain}
        return results

    def get_state(self) -> dict[str, Any]:
        hidden = {"spot": self.spot, "last_spot": self._last_spot, "seeds": self._seeds}
        return super().get_state() | hidden

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.spot, self._last_spot, self._seeds = state["spot"], state["last_spot"], state["seeds"]
        for game, cycles in enumerate(self._cycles.tolist()):
            self._seed(game)
            self._generators[game].random(cycles)

    def _seed(self, game: int) -> int:
        """Seed one parallel game's random generator, and return a random initial hidden state.

        `game` is the game's index. The hidden state is a location, such as that of the beach bar.
        """
        self._generators[game] = np.random.default_rng(self._seeds[game])
        return int(self._generators[game].integers(self.places))

    def _next_spot(self) -> np.ndarray:
        uniform = np.array([self._generators[game].random() for game in range(len(self.spot))])
        running = self.moves[self.spot].cumsum(axis=-1)
        return (running / running[:, -1:] <= uniform[:, None]).sum(axis=-1)

    def _observe(self, games: np.ndarray) -> dict[str, dict[str, Any]]:
        results, is_spot = super()._observe(games), np.eye(self.places, dtype=bool)
        results["regular"]["legal"] = is_spot[self.spot[games], None].repeat(self.regulars, axis=1)
        return results


def _headcounts(choices: np.ndarray, places: int) -> np.ndarray:
    """Count the agents who chose each place. [..., agents] -> [..., places]."""
    rows = choices.reshape(-1, choices.shape[-1])
    cells = rows + places * np.arange(len(rows))[:, None]
    heads = np.bincount(cells.ravel(), minlength=len(rows) * places)
    return heads.reshape(*choices.shape[:-1], places)


class BatchedCongestion(DriftingGame):
    """A congestion game: each driver picks a road, and pays that road's share of all traffic.

    Freight makes up a fixed share of the traffic (the constructor's `freight` argument). It all
    takes one road, which the drivers cannot see and which changes at random.
    """

    def __init__(
        self,
        games: int,
        agents: int = 50,
        roads: int = 3,
        freight: float = 0.7,
        drift: float = 0.2,
        max_cycles: int = 50,
    ) -> None:
        if not 0 <= freight < 1:
            raise MarlError(f"freight is a share from 0 to below 1, not {freight}")
        super().__init__(games, agents, roads, drift, max_cycles)
        self.freight = freight

    def appeal(self) -> np.ndarray:
        return -self.freight * np.eye(self.places)

    def crowding(self, shares: np.ndarray) -> np.ndarray:
        return (1 - self.freight) * shares

    def equilibrium(self, last_spot: int) -> tuple[np.ndarray, float]:
        # Wardrop equilibrium: drivers fill the emptiest roads to one level.
        load, drivers = self.freight * self.moves[last_spot], 1 - self.freight
        level = ((np.sort(load).cumsum() + drivers) / np.arange(1, self.places + 1)).min()
        return np.maximum(level - load, 0) / drivers, float(-level)


class BatchedBeachBar(DriftingGame):
    """The beach bar game, with a bar that drifts along a circular beach.

    Each bather picks a place, and pays its distance to the bar plus the log of the share of
    bathers who are there.
    """

    def __init__(
        self,
        games: int,
        agents: int = 50,
        places: int = 6,
        drift: float = 0.2,
        max_cycles: int = 50,
    ) -> None:
        super().__init__(games, agents, places, drift, max_cycles)

    def appeal(self) -> np.ndarray:
        gaps = np.abs(np.subtract.outer(*[np.arange(self.places)] * 2))
        return -np.minimum(gaps, self.places - gaps)

    def crowding(self, shares: np.ndarray) -> np.ndarray:
        return np.log(shares)

    def equilibrium(self, last_spot: int) -> tuple[np.ndarray, float]:
        odds = np.exp(self.moves[last_spot] @ self.appeal())
        return odds / odds.sum(), float(np.log(odds.sum()))
