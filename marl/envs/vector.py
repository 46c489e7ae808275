"""Several games stepped together and seen as one set of arrays."""

import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from marl.core.interfaces import State
from marl.core.metrics import Averages
from marl.envs.population import Population
from marl.envs.serial import Order, Stepper
from marl.envs.teams import NO_ACTION, Figures, Outcome, TeamView
from marl.errors import MarlError

MAX_HISTORY = 10_000  # steps of one episode that are kept for resuming, if no time limit bounds it


class Episode(NamedTuple):
    length: int
    returns: dict[str, float]
    survivors: dict[str, int]
    agent_returns: np.ndarray  # team after team


def draw_seed(rng: np.random.Generator) -> int:
    """For an episode. MAgent gives seeds 0 and 1 the same one, and drops bits above 31."""
    return int(rng.integers(1, 2**31 - 1))


def _nothing() -> None:
    pass


class VectorEnv:
    """An agent's key is game * agents in a game + its number, with teams numbered in order.

    A round is `view` for each policy, `step`, `outcome` for each learner, then `settle`.
    """

    def __init__(
        self,
        stepper: Stepper,
        rng: np.random.Generator,
        time_limit: int | None = None,
        seeds: Sequence[int] = (),
    ) -> None:
        """`seeds` are those of the first episodes, which are otherwise drawn like later ones."""
        self.count, self.teams = stepper.count, stepper.teams
        self._stepper, self._rng, self._time_limit = stepper, rng, time_limit
        sizes = [len(team.agents) for team in self.teams]
        starts, self._size = np.cumsum([0, *sizes]), sum(sizes)
        keys = self.count * self._size
        game_of, numbers = np.divmod(np.arange(keys), self._size)
        team_of = np.repeat(np.arange(len(sizes)), sizes)[numbers]
        self._agents = Population(self.teams, self._positions, self._edges)
        self._agents.extend(game_of, team_of, numbers - starts[team_of])
        self.view = self._agents.view

        self._truncated, self._rewards = np.zeros(keys, bool), np.zeros(keys)
        self._returns = np.zeros((self.count, len(sizes)))
        self._agent_returns = np.zeros(keys)
        self._figures: list[Figures] = []
        # No engine can be saved, but a seed and the actions since then bring it back.
        self._seeds, self._lengths = [0] * self.count, np.zeros(self.count, np.int64)
        self._histories: list[list[list[np.ndarray]]] = [[] for _ in range(self.count)]
        self.restart(dict(enumerate(seeds or [draw_seed(rng) for _ in range(self.count)])))

    def restart_afresh(self, games: Iterable[int]) -> None:
        self.restart({game: draw_seed(self._rng) for game in games})

    def restart(self, seeds: Mapping[int, int]) -> None:
        """`seeds` are by game, in order."""
        for game, seed in seeds.items():
            self._seeds[game], self._histories[game], self._returns[game] = seed, [], 0
            self._agent_returns[self._keys(game)] = self._lengths[game] = 0
            self._remove(self._keys(game))
        self._move(Order("reset", list(seeds), [list(seeds.values())]))
        if seeds and not self._is_playing()[list(seeds)].all():
            raise MarlError("the environment has no agents after its reset")

    def step(
        self, moves: Iterable[tuple[TeamView, np.ndarray]], meanwhile: Callable[[], None] = _nothing
    ) -> None:
        """`meanwhile` is called while any workers are stepping."""
        self._figures = []
        for view, actions in moves:
            self._agents.act(view, actions)
        self._step(np.flatnonzero(self._is_playing()).tolist(), meanwhile)

    def outcome(self, view: TeamView) -> Outcome:
        team = int(self._agents.team_of[view.keys[0]])
        return Outcome(
            rewards=self._rewards[view.keys],
            terminated=~self._agents.alive[view.keys],
            truncated=self._agents.view_of(view.keys[self._truncated[view.keys]], team),
        )

    def settle(self) -> dict[int, Episode]:
        """Remove those whom a time limit stopped. Returns the games that await a restart."""
        self._remove(np.flatnonzero(self._truncated))
        names = [team.name for team in self.teams]
        over = np.flatnonzero(~self._is_playing()).tolist()
        return {
            game: Episode(
                length=int(self._lengths[game]),
                returns=dict(zip(names, self._returns[game].tolist(), strict=True)),
                survivors=dict(zip(names, survivors, strict=True)),
                agent_returns=self._agent_returns[self._keys(game)].copy(),
            )
            for game, survivors in zip(over, self._ask("survivors", over), strict=True)
        }

    def log_infos(self, averages: Averages) -> None:
        """Add the numbers in the infos of the latest step, and of the resets since."""
        for figures in self._figures:
            for name, (total, count) in figures.items():
                averages.add(name, total, count)

    def _is_playing(self) -> np.ndarray:
        return np.asarray(self._agents.alive.reshape(self.count, -1).any(axis=1))

    def _step(self, games: list[int], meanwhile: Callable[[], None] = _nothing) -> None:
        tables = self._tables().values()
        moves = [t.reshape(self.count, self._size, *t.shape[1:])[games] for t in tables]
        moves[0] = moves[0].astype(np.int32)
        self._lengths[games] += 1
        for index, game in enumerate(games):
            if self._time_limit or self._lengths[game] <= MAX_HISTORY:
                self._histories[game].append([move[index].copy() for move in moves])
            else:
                self._histories[game].clear()
        self._move(Order("step", games, moves), meanwhile)

    def _tables(self) -> dict[str, np.ndarray]:
        """What a game's step is given."""
        vectors = self._agents.vectors
        return {"actions": self._agents.actions} | ({} if vectors is None else {"vectors": vectors})

    def _move(self, order: Order, meanwhile: Callable[[], None] = _nothing) -> None:
        if not order.games:
            return
        self._stepper.send(order)
        meanwhile()
        blocks = self._stepper.receive()
        out_of_time = self._lengths == (self._time_limit or -1)
        for block in blocks:
            self._figures += block.figures
            for team, step in enumerate(block.steps):
                keys = step.members
                if not (finite := np.isfinite(step.rewards)).all():
                    culprit = self._agents.name(keys[finite.argmin()])
                    raise MarlError(f"the reward of {culprit} is NaN or infinite")
                self._rewards[keys] = step.rewards
                self._agent_returns[keys] += step.rewards
                self._truncated[keys] = step.truncated | out_of_time[self._agents.game_of[keys]]
                self._agents.show(keys, team, step.observations, step.legal)
                self._remove(keys[step.terminated])
        self._returns[order.games] += np.concatenate([block.earned for block in blocks])

    def _ask(self, method: str, games: list[int]) -> list[Any]:
        if not games:
            return []
        self._stepper.send(Order(method, games))
        return [result for block in self._stepper.receive() for result in block]

    def _remove(self, keys: np.ndarray | slice) -> None:
        if isinstance(keys, slice) or len(keys):
            self._agents.remove(keys)
            self._truncated[keys] = False

    def _keys(self, game: int) -> slice:
        return slice(game * self._size, (game + 1) * self._size)

    def _positions(self, keys: np.ndarray) -> np.ndarray:
        return np.concatenate(self._ask("positions", list(range(self.count)))).take(keys, axis=0)

    def _edges(self, keys: np.ndarray) -> np.ndarray | None:
        """The edges among the agents of these keys, as pairs of places in `keys`."""
        found = enumerate(self._ask("edges", list(range(self.count))))
        graphs = [edges + game * self._size for game, edges in found if edges is not None]
        if not graphs:
            return None
        rows = np.full(self.count * self._size, -1)
        rows[keys] = np.arange(len(keys))
        pairs = rows[np.concatenate(graphs, axis=1)]
        return np.compress((pairs >= 0).all(axis=0), pairs, axis=1)

    def _fingerprint(self, game: int) -> int:
        keys, agents = self._keys(game), self._agents
        seen = (table[keys][agents.alive[keys]].tobytes() for table in agents.observations)
        return zlib.crc32(b"".join(seen))

    def get_state(self) -> list[State]:
        return [
            {
                "seed": self._seeds[game],
                **{n: np.array([m[i] for m in history]) for i, n in enumerate(self._tables())},
                "fingerprint": self._fingerprint(game),
                "is_too_long": bool(len(history) < self._lengths[game]),
            }
            for game, history in enumerate(self._histories)
        ]

    def set_state(self, state: list[State]) -> None:
        saved = dict(zip(range(self.count), state, strict=True))
        self.restart({game: own["seed"] for game, own in saved.items()})
        for time in range(max(len(own["actions"]) for own in state)):
            due = [game for game, own in saved.items() if time < len(own["actions"])]
            self._step([game for game in due if self._repeats(game, saved[game], time)])
            self._remove(np.flatnonzero(self._truncated))
        too_long = [game for game, own in saved.items() if own.get("is_too_long")]
        strayed = [
            game
            for game, own in saved.items()
            if self._lengths[game] < len(own["actions"])
            or self._fingerprint(game) != own["fingerprint"]
        ]
        if too_long or strayed:
            why = (
                f"an episode of over {MAX_HISTORY:,} steps is kept only under an env.time_limit"
                if too_long
                else "the environment did not repeat itself from its seed and the same actions"
            )
            warnings.warn(
                f"{why}, so it starts a new episode and the run will differ from an unbroken one",
                stacklevel=1,
            )
            self.restart_afresh(sorted({*too_long, *strayed}))

    def _repeats(self, game: int, saved: State, time: int) -> bool:
        """Set the game's actions to those of that time, if it has the same agents as it had."""
        keys, actions = self._keys(game), saved["actions"][time]
        is_on_time = self._lengths[game] == time
        if not (is_on_time and np.array_equal(self._agents.alive[keys], actions != NO_ACTION)):
            return False
        for name, table in self._tables().items():
            table[keys] = saved[name][time]
        return True
