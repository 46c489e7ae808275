"""The main program of a worker process, which steps some of a run's games on request."""

from contextlib import ExitStack
from typing import Any

from marl.config.schema import EnvConfig, TeamConfig
from marl.core.interfaces import State
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.saved_teams import read_team
from marl.envs.spec.simulator import Simulator
from marl.envs.workers.messages import (
    TYPES,
    Close,
    Edges,
    GetState,
    Make,
    Moved,
    Positions,
    Reset,
    Restore,
    SetState,
    Snapshots,
    States,
    Step,
    Survivors,
    Variables,
)
from marl.errors import MarlError
from marl.system.worker import Tasks, serve


class _Server:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks, self._stack = tasks, ExitStack()
        self._first, self._is_batched = 0, False

    def __call__(self, message: Any) -> Any:
        try:
            if self._is_batched:
                self._begin(0)
            return self._answer(message)
        except MarlError as error:
            game = None if self._is_batched else self._tasks.read()[1]
            raise MarlError(error if game is None else f"in game {game}, {error}") from error
        finally:
            self._tasks.begin(None)

    def _begin(self, game: int) -> None:
        self._tasks.begin(self._first + game)

    def _answer(self, message: Any) -> Any:
        match message:
            case Step(actions, playing):
                self._env.step_async(actions, playing)
                return Moved(self._env.step_wait(), self._env.metrics)
            case Reset(games, seeds):
                return Moved(self._env.reset(games, seeds), self._env.metrics)
            case Positions():
                return self._env.positions()
            case Edges():
                return self._env.edges()
            case States(games):
                return self._env.states(games)
            case Survivors(games):
                return self._env.survivors(games)
            case GetState():
                return self._env.get_state()[0]
            case SetState(state):
                self._env.set_state([state])
            case Snapshots():
                return self._env.snapshots()
            case Restore(states):
                self._env.restore(states)
            case Variables():
                return self._env.variables()
            case Make():
                return self._make(message)
            case Close():
                self._stack.close()
        return None

    def _make(self, message: Make) -> tuple[State, str]:
        rosters = {name: TeamConfig(agents=agents) for name, agents in message.rosters.items()}
        teams = tuple(map(read_team, message.teams))
        supply = GameFactory(EnvConfig(**message.env), rosters, None, teams, message.quirks)
        self._stack.enter_context(supply)
        self._first, self._is_batched = message.first, supply.is_batched
        self._env: Simulator = supply.open(message.games, first=message.first, begin=self._begin)
        if self._env.specs != teams:
            raise MarlError("the environment has other agents or spaces than the first one")
        return supply.variables, self._env.restored_by


if __name__ == "__main__":
    serve(_Server, TYPES)
