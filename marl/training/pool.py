"""Past selves to play against, so that self-play does not forget how to beat them."""

import numpy as np

from marl.agents.policy import NetworkPolicy
from marl.interfaces import Backend, State
from marl.runs.policies import SavedPolicy


class OpponentPool:
    """Copies a policy at even intervals over the run. `rival` plays one of the copies."""

    def __init__(self, policy: NetworkPolicy, interval: float, backend: Backend) -> None:
        self._policy, self._interval = policy, interval
        self._copies = [SavedPolicy.of(policy)]
        self._drawn = 0
        self.rival = self._copies[0].build(backend)

    def grow(self, steps: int) -> None:
        if steps >= len(self._copies) * self._interval:
            self._copies.append(SavedPolicy.of(self._policy))

    def draw(self, rng: np.random.Generator) -> None:
        self._use(int(rng.integers(len(self._copies))))

    def _use(self, index: int) -> None:
        self._drawn = index
        for network, weights in zip(self.rival.networks, self._copies[index].weights, strict=True):
            network.set_weights(weights)

    def get_state(self) -> State:
        return {"copies": [copy.to_state() for copy in self._copies], "drawn": self._drawn}

    def set_state(self, state: State) -> None:
        self._copies = [SavedPolicy.from_state(copy) for copy in state["copies"]]
        self._use(state["drawn"])
