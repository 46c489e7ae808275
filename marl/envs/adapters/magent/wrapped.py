"""A MAgent2 game inside a wrapper or a subclass, which must be played through its dicts."""

from collections.abc import Sequence
from typing import Any

from marl.envs.adapters.magent import engine
from marl.envs.adapters.pettingzoo.checks import ByAgent
from marl.envs.adapters.pettingzoo.game import PettingZooGame


class WrappedMAgentGame(PettingZooGame):
    """A MAgent2 game that is stepped through PettingZoo's dicts, as a wrapped one must be.

    It asks the engine for what MAgent2's PettingZoo interface leaves out or gets wrong.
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
