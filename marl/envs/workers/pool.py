"""A simulator whose games are shared out among processes. Run as a module, it is one of them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from marl.config.schema import EnvConfig, TeamConfig
from marl.core.interfaces import State
from marl.core.specs import Quirk
from marl.envs.adapters.factory import Games
from marl.envs.adapters.saved_teams import read_team, write_team
from marl.envs.spec.simulator import Arrays, CheckedEnv, Metrics, nothing
from marl.envs.spec.teams import spans_of
from marl.errors import MarlError
from marl.system.secrets import revealed
from marl.system.variables import changed
from marl.system.worker import Tasks, Worker, serve

# A worker has one core, so a library's own threads would only contend for it.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Make(NamedTuple):
    env: State  # an EnvConfig
    rosters: dict[str, Any]
    teams: list[State]
    quirks: list[Quirk]
    first: int  # of its games
    games: int


class Reset(NamedTuple):
    games: np.ndarray  # counted from the worker's first, as in every other message
    seeds: np.ndarray


class Step(NamedTuple):
    actions: dict[str, np.ndarray]
    playing: np.ndarray | None


class Moved(NamedTuple):
    """The answer to a Reset or a Step."""

    arrays: Arrays
    metrics: Metrics


class Positions(NamedTuple):
    pass


class Edges(NamedTuple):
    pass


class States(NamedTuple):
    games: np.ndarray


class Survivors(NamedTuple):
    games: np.ndarray


class GetState(NamedTuple):
    pass


class SetState(NamedTuple):
    state: State


class Snapshots(NamedTuple):
    pass


class Restore(NamedTuple):
    states: list[Any]


class Variables(NamedTuple):
    pass


class Close(NamedTuple):
    pass


TYPES = (
    *(Make, Reset, Step, Moved, Positions, Edges, States, Survivors),
    *(GetState, SetState, Snapshots, Restore, Variables, Close),
)


class WorkerPool(CheckedEnv):
    """Steps `env.games` games in that many workers, each with a run of consecutive games.

    `games` is this process's own supply. `on_doubt` is told why workers may play otherwise.
    """

    def __init__(
        self,
        env: EnvConfig,
        games: Games,
        workers: int,
        timeout: float,
        on_doubt: Callable[[str], object],
    ) -> None:
        self.specs, self.games, self.shares = games.specs, env.games, workers
        self.metrics, self.is_open = {}, True
        self._bounds = [env.games * index // workers for index in range(workers + 1)]
        self._shares = [slice(*ends) for ends in pairwise(self._bounds)]
        self._workers: list[Worker] = []
        settings, teams = revealed(env.model_dump(), "env"), list(map(write_team, self.specs))
        make = partial(Make, settings, games.rosters, teams, list(games.quirks))
        with ExitStack() as self._stack:
            for index, own in enumerate(self._shares):
                job = partial(_job, own, games.is_batched)
                worker = Worker(__name__, job, TYPES, ONE_THREAD, timeout)
                worker.pin(index, workers)
                self._workers.append(self._stack.enter_context(closing(worker)))
                worker.send(make(own.start, own.stop - own.start))
            (fresh, self.restored_by), *_ = [worker.receive() for worker in self._workers]
            self._stack = self._stack.pop_all()
        with ExitStack() as on_refusal:
            on_refusal.push(self)
            if names := [n for n in changed(games.variables, fresh) if n in games.reachable]:
                on_doubt(unseen_change(names))
            on_refusal.pop_all()

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        messages = [Reset(own, seeds[rows]) if len(own) else None for own, rows in self._cut(games)]
        return self._joined(self._ask(messages))

    def step(
        self,
        actions: Mapping[str, np.ndarray],
        playing: np.ndarray | None = None,
        meanwhile: Callable[[], None] = nothing,
    ) -> Arrays:
        messages = [
            Step({n: x[own] for n, x in actions.items()}, None if playing is None else playing[own])
            for own in self._shares
        ]
        return self._joined(self._ask(messages, meanwhile))

    def positions(self) -> np.ndarray:
        return np.concatenate(self._ask([Positions()] * self.shares))

    def edges(self) -> np.ndarray | None:
        size = spans_of(self.specs)[-1].stop
        found = zip(self._ask([Edges()] * self.shares), self._shares, strict=True)
        graphs = [edges + own.start * size for edges, own in found if edges is not None]
        return np.concatenate(graphs, axis=1) if graphs else None

    def states(self, games: np.ndarray) -> np.ndarray | None:
        found = self._ask([States(own) if len(own) else None for own, _ in self._cut(games)])
        return None if found[0] is None else np.concatenate(found)

    def survivors(self, games: np.ndarray) -> np.ndarray:
        messages = [Survivors(own) if len(own) else None for own, _ in self._cut(games)]
        return np.concatenate(self._ask(messages))

    def get_state(self) -> list[State]:
        return self._ask([GetState()] * self.shares)

    def set_state(self, state: list[State]) -> None:
        self._ask(list(map(SetState, state)))

    def snapshots(self) -> list[State | None]:
        return [own for share in self._ask([Snapshots()] * self.shares) for own in share]

    def restore(self, states: Sequence[Any]) -> None:
        self._ask([Restore(list(states[own])) for own in self._shares])

    def variables(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for share in self._ask([Variables()] * self.shares):
            for name, checksums in share.items():
                found.setdefault(name, []).extend(checksums)
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Games are closed by their workers, but for those that are busy, stuck or gone."""
        self.is_open = False
        with self._stack, suppress(MarlError) if failure else ExitStack():
            self._ask([Close() if worker.is_idle else None for worker in self._workers])

    def _cut(self, games: np.ndarray) -> list[tuple[np.ndarray, slice]]:
        """For each worker, its own numbers for those of the games that it has, and their rows."""
        cuts = pairwise(np.searchsorted(games, self._bounds).tolist())
        pairs = zip(self._shares, (slice(*ends) for ends in cuts), strict=True)
        return [(games[rows] - own.start, rows) for own, rows in pairs]

    def _ask(self, messages: Sequence[Any], meanwhile: Callable[[], None] = nothing) -> list[Any]:
        """Send each worker its message, unless that is None, and gather the answers."""
        asked = [pair for pair in zip(self._workers, messages, strict=True) if pair[1] is not None]
        for worker, message in asked:
            worker.send(message)
        meanwhile()
        return [worker.receive() for worker, _ in asked]

    def _joined(self, answers: list[Moved]) -> Arrays:
        shares: list[Any] = [own.arrays for own in answers]
        blanks = [np.zeros((len(own[self.specs[0].name]["alive"]), 2)) for own in shares]
        self.metrics = {
            name: np.concatenate(
                [a.metrics.get(name, b) for a, b in zip(answers, blanks, strict=True)]
            )
            for name in dict.fromkeys(name for own in answers for name in own.metrics)
        }
        joined: Any = {
            team: {key: np.concatenate([own[team][key] for own in shares]) for key in arrays}
            for team, arrays in shares[0].items()
        }
        return joined


def unseen_change(names: Sequence[str]) -> str:
    return (
        f"workers import the environment afresh, without the change that this process has to "
        f"{', '.join(names[:3])}; if your program made it, pass that in env.kwargs"
    )


def _job(games: slice, is_batched: bool, game: int | None) -> str:
    if (game is None or is_batched) and games.stop - games.start > 1:
        return f"steps games {games.start} to {games.stop - 1}"
    return f"steps game {games.start if game is None else game}"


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
                return Moved(self._env.step(actions, playing), self._env.metrics)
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
        supply = Games(EnvConfig(**message.env), rosters, None, teams, message.quirks)
        self._stack.enter_context(supply)
        self._first, self._is_batched = message.first, supply.is_batched
        self._env: CheckedEnv = supply.open(message.games, first=message.first, begin=self._begin)
        if self._env.specs != teams:
            raise MarlError("the environment has other agents or spaces than the first one")
        return supply.variables, self._env.restored_by


if __name__ == "__main__":
    serve(_Server, TYPES)
