"""Steps a wrapped or subclassed MAgent2 game through PettingZoo's API.

Direct calls to MAgent2's engine would be faster, but would bypass the wrapper's own code.
"""

from collections.abc import Sequence
from typing import Any

from marl.envs.adapters.magent import engine
from marl.envs.adapters.pettingzoo.checks import ByAgent
from marl.envs.adapters.pettingzoo.game import PettingZooGame


class WrappedMAgentGame(PettingZooGame):
    """A wrapped or subclassed MAgent2 game, stepped through PettingZoo's `reset` and `step`.

    Positions, survivors and the global state come from MAgent2's engine, since its PettingZoo
    interface leaves them out or gets them wrong.
    """

    def survivors(self) -> list[int]:
        alive = set(engine.positions(self._core))
        return [len(alive.intersection(roster)) for roster in self._rosters]

    def state(self) -> Any:
        is_overridden = not type(self._core).state.__module__.startswith("magent2.")
        return super().state() if is_overridden else engine.state(self._core)

    def render(self) -> Any:
        return engine.render(self.env)

    def _start(self, seed: int) -> Any:
        returned = super()._start(seed)
        engine.mend_team_sizes(self._core)
        return returned

    def _positions_of(self, agents: Sequence[Any], infos: Sequence[ByAgent]) -> list[Any]:
        return engine.positions_of(self.env, agents, super()._positions_of(agents, infos))
