"""Games in worker processes. Run as a module, it is such a process."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from marl.config.schema import EnvConfig, TeamConfig
from marl.core.interfaces import State
from marl.envs.factories import Games
from marl.envs.saving import read_team, write_team
from marl.envs.serial import Block, Moved, Order
from marl.envs.teams import TeamSpec, TimeStep
from marl.errors import MarlError
from marl.system.fingerprints import changed, watch_generators
from marl.system.worker import Tasks, Worker, serve

# A worker has one core, so a library's own threads would only contend for it.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Make(NamedTuple):
    env: State  # an EnvConfig
    rosters: dict[str, Any]
    teams: list[State]
    games: list[int]


class Close(NamedTuple):
    pass


TYPES = (Make, Close, Order, Moved, TimeStep)


class Remote:
    """Steps `env.games` games in that many workers, each with a run of consecutive games.

    `games` is the first process's own supply. `on_doubt` is told why workers may play otherwise.
    """

    def __init__(
        self,
        env: EnvConfig,
        games: Games,
        teams: Sequence[TeamSpec],
        workers: int,
        timeout: float,
        on_doubt: Callable[[str], object],
    ) -> None:
        self.teams, self.count, self.on_doubt = tuple(teams), env.games, on_doubt
        self._bounds = [env.games * index // workers for index in range(workers + 1)]
        self._workers: list[Worker] = []
        self._asked: list[Worker] = []
        self._used_global_random = False
        states = list(map(write_team, teams))
        with ExitStack() as self._stack:
            for own in (list(range(*ends)) for ends in pairwise(self._bounds)):
                worker = Worker(__name__, partial(_job, own), TYPES, ONE_THREAD, timeout)
                worker.pin(len(self._workers), workers)
                self._workers.append(self._stack.enter_context(closing(worker)))
                worker.send(Make(env.model_dump(), games.rosters, states, own))
            self._asked = list(self._workers)
            fresh = self.receive()[0]
            self._stack = self._stack.pop_all()
        with ExitStack() as on_refusal:
            on_refusal.push(self)
            ours = {module: games.variables[module] for module in games.reachable}
            if names := changed(ours, fresh):
                on_doubt(unseen_change(names))
            on_refusal.pop_all()

    def send(self, order: Order) -> None:
        cuts = pairwise(np.searchsorted(order.games, self._bounds).tolist())
        for worker, (start, stop) in zip(self._workers, cuts, strict=True):
            if start < stop:
                own = [argument[start:stop] for argument in order.arguments]
                worker.send(Order(order.method, order.games[start:stop], own))
                self._asked.append(worker)

    def receive(self) -> list[Any]:
        answers = [worker.receive() for worker in self._asked]
        self._asked = []
        is_shared = any(isinstance(own, Moved) and own.used_global_random for own in answers)
        if is_shared and not self._used_global_random:
            self._used_global_random = True
            self.on_doubt(
                "the environment uses a global random generator, which the games of a process "
                "share, so the result depends on the number of workers; give each game a "
                "np.random.default_rng(seed) of its own"
            )
        return answers

    def __enter__(self) -> "Remote":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Games are closed by their workers, but for those that are busy, stuck or gone."""
        with self._stack, suppress(MarlError) if failure else ExitStack():
            self._asked = [worker for worker in self._workers if worker.is_idle]
            for worker in self._asked:
                worker.send(Close())
            self.receive()


def unseen_change(names: Sequence[str]) -> str:
    return (
        f"workers import the environment afresh, without the change that this process has to "
        f"{', '.join(names[:3])}; if your program made it, pass that in env.kwargs"
    )


def _job(games: list[int], game: int | None) -> str:
    if game is None and len(games) > 1:
        return f"steps games {games[0]} to {games[-1]}"
    return f"steps game {games[0] if game is None else game}"


class _Server:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks, self._stack = tasks, ExitStack()

    def __call__(self, message: Make | Order | Close) -> Any:
        try:
            if isinstance(message, Order):
                answer = self._block.answer(message)
                if isinstance(answer, Moved) and self._has_drawn():
                    return answer._replace(used_global_random=True)
                return answer
            return self._make(message) if isinstance(message, Make) else self._stack.close()
        except MarlError as error:
            game = self._tasks.read()[1]
            raise MarlError(error if game is None else f"in game {game}, {error}") from error
        finally:
            self._tasks.begin(None)

    def _make(self, message: Make) -> State:
        rosters = {name: TeamConfig(agents=agents) for name, agents in message.rosters.items()}
        teams = tuple(map(read_team, message.teams))
        supply = self._stack.enter_context(Games(EnvConfig(**message.env), rosters, None, teams))
        games, self._has_drawn = {}, watch_generators(supply.factory)
        for count, number in enumerate(message.games, 1):
            self._tasks.begin(number)
            games[number] = supply.take(count)[-1]
            if games[number].teams != teams:
                raise MarlError("the environment has other agents or spaces than the first one")
        self._block = Block(games, self._tasks.begin)
        return supply.variables


if __name__ == "__main__":
    serve(_Server, TYPES)
