"""Two games whose state drifts unseen, and shows only in what some of the crowd do."""

from typing import Any, ClassVar

import numpy as np

from marl.envs.games.stateless import ByAgent, StatelessGame
from marl.errors import MarlError

TIED_AGENTS = 2


class DriftingGame(StatelessGame):
    """Agents pick places on a ring. A spot moves to a neighbouring place with chance `drift`.

    Only the `regular` agents go by where it is: their masks tie them to it. Each step's info has
    `exploitability`: what an agent would gain on average by its best change of place, given the
    others' choices and where the spot last was.
    """

    def __init__(self, agents: int, places: int, drift: float, max_cycles: int) -> None:
        if places < 3 or not 0 <= drift <= 1:
            raise MarlError("this game takes 3 places or more, and a drift from 0 to 1")
        super().__init__(agents, places, max_cycles)
        self.possible_agents += [f"regular_{index}" for index in range(TIED_AGENTS)]
        self.places, self._free, stay = places, agents, np.eye(places)
        self.moves = (1 - drift) * stay + drift / 2 * (np.roll(stay, 1, 1) + np.roll(stay, -1, 1))

    def appeal(self) -> np.ndarray:
        """[spot, place]: what a place pays, apart from its crowd."""
        raise NotImplementedError

    def crowding(self, shares: np.ndarray) -> np.ndarray:
        """What it costs to be among that share of the agents."""
        raise NotImplementedError

    def equilibrium(self, last_spot: int) -> tuple[np.ndarray, float]:
        """In the limit of many agents who know that: their shares by place, and what each earns."""
        raise NotImplementedError

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self._rng, self._figures = np.random.default_rng(seed), dict[str, float]()
        self.spot = int(self._rng.integers(self.places))
        self._chances: np.ndarray | None = None  # of each place being the spot
        return super().reset()

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        heads, appeal = np.bincount(choices[: self._free], minlength=self.places), self.appeal()
        cost = self.crowding(np.maximum(heads, 1) / self._free)
        if self._chances is not None:
            expected = self._chances @ appeal
            staying, moving = expected - cost, expected - self.crowding((heads + 1) / self._free)
            best = np.where(np.eye(self.places, dtype=bool), staying, moving).max(axis=1)
            self._figures = {"exploitability": (best - staying) @ heads / self._free}
        earned = (appeal[self.spot] - cost)[choices]
        self._chances = self.moves[self.spot]
        self.spot = int(self._rng.choice(self.places, p=self._chances))
        return earned

    def infos(self) -> ByAgent:
        tied = {"action_mask": np.eye(self.places, dtype=np.int8)[self.spot]}
        return dict.fromkeys(self.possible_agents[self._free :], tied) | self._figures


class Congestion(DriftingGame):
    """A road costs its share of the traffic. Freight, a share of all traffic, takes the spot."""

    metadata: ClassVar[dict[str, Any]] = {"name": "congestion", "render_modes": []}

    def __init__(
        self,
        agents: int = 50,
        roads: int = 3,
        freight: float = 0.7,
        drift: float = 0.2,
        max_cycles: int = 50,
    ) -> None:
        if not 0 <= freight < 1:
            raise MarlError(f"freight is a share from 0 to below 1, not {freight}")
        super().__init__(agents, roads, drift, max_cycles)
        self.freight = freight

    def appeal(self) -> np.ndarray:
        return -self.freight * np.eye(self.places)

    def crowding(self, shares: np.ndarray) -> np.ndarray:
        return (1 - self.freight) * shares

    def equilibrium(self, last_spot: int) -> tuple[np.ndarray, float]:
        # Wardrop's: drivers fill the emptiest roads to one level.
        load, drivers = self.freight * self.moves[last_spot], 1 - self.freight
        level = ((np.sort(load).cumsum() + drivers) / np.arange(1, self.places + 1)).min()
        return np.maximum(level - load, 0) / drivers, float(-level)


class BeachBar(DriftingGame):
    """A place costs its distance to the bar, plus the log of its share of the bathers."""

    metadata: ClassVar[dict[str, Any]] = {"name": "beach_bar", "render_modes": []}

    def __init__(
        self, agents: int = 50, places: int = 6, drift: float = 0.2, max_cycles: int = 50
    ) -> None:
        super().__init__(agents, places, drift, max_cycles)

    def appeal(self) -> np.ndarray:
        gaps = np.abs(np.subtract.outer(*[np.arange(self.places)] * 2))
        return -np.minimum(gaps, self.places - gaps)

    def crowding(self, shares: np.ndarray) -> np.ndarray:
        return np.log(shares)

    def equilibrium(self, last_spot: int) -> tuple[np.ndarray, float]:
        odds = np.exp(self.moves[last_spot] @ self.appeal())
        return odds / odds.sum(), float(np.log(odds.sum()))
