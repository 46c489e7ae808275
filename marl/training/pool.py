"""Past selves to play against, so that self-play does not forget how to beat them."""

import numpy as np

from marl.agents.policy import NetworkPolicy
from marl.envs.teams import TeamView
from marl.interfaces import Backend, Network, State
from marl.parts import Parts
from marl.runs.policies import SavedPolicy


class OpponentPool(NetworkPolicy):
    """Copies a policy at even intervals over the run, and plays one copy for a whole episode.

    The first game draws a copy and the others take it up as they restart, so that they mostly
    share one forward pass.
    """

    def __init__(
        self, policy: NetworkPolicy, interval: float, games: int, backend: Backend, parts: Parts
    ) -> None:
        super().__init__(policy.spec, [], policy.algorithm, policy.mean_field)
        self._policy, self._interval, self._backend, self._parts = policy, interval, backend, parts
        self._copies = [SavedPolicy.of(policy)]
        self._drawn = np.zeros(games, np.int64)  # each game's copy
        self._loaded: dict[int, list[Network]] = {}
        self._spare: list[list[Network]] = []
        self._load()

    def seat(self, game: int, steps: int, rng: np.random.Generator) -> None:
        """Choose the copy for the episode that this game is about to begin."""
        if game == 0:
            if steps >= len(self._copies) * self._interval:
                self._copies.append(SavedPolicy.of(self._policy))
            self._drawn[0] = rng.integers(len(self._copies))
        self._drawn[game] = self._drawn[0]
        self._load()

    def _load(self) -> None:
        """Networks are reused, since each new one is compiled afresh."""
        wanted = np.unique(self._drawn).tolist()
        self._spare += [self._loaded.pop(copy) for copy in self._loaded.keys() - wanted]
        for copy in (copy for copy in wanted if copy not in self._loaded):
            saved = self._copies[copy]
            networks = (
                self._spare.pop()
                if self._spare
                else saved.build(self._backend, self._parts).networks
            )
            for network, weights in zip(networks, saved.weights, strict=True):
                network.set_weights(weights)
            self._loaded[copy] = list(networks)
        self.networks = [network for copy in wanted for network in self._loaded[copy]]

    def network_numbers(self, view: TeamView) -> np.ndarray:
        place = np.unique(self._drawn, return_inverse=True)[1][view.scene.games[view.rows]]
        return place * self.spec.networks + super().network_numbers(view)

    def get_copies(self) -> State:
        return {"copies": [copy.to_state() for copy in self._copies], "drawn": self._drawn.tolist()}

    def set_copies(self, state: State) -> None:
        self._copies = [SavedPolicy.from_state(copy) for copy in state["copies"]]
        self._drawn[:] = state["drawn"]
        self._spare += [self._loaded.pop(copy) for copy in list(self._loaded)]
        self._load()
