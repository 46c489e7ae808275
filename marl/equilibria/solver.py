"""`ModelSolver`: runs the searches for an equilibrium or an optimum, and keeps the best policy."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from marl.algorithms.solver import Solver
from marl.core.interfaces import State
from marl.envs.adapters.modelled import restore_actions
from marl.envs.games.mean_field_game import Table
from marl.envs.games.model import Model
from marl.equilibria.charges import marginal_charging
from marl.equilibria.exact import DeterministicModel, describe_flow, uniform_play
from marl.equilibria.passes import Flow, NotExactError, push_forward
from marl.equilibria.search import Point, Search, play
from marl.errors import blaming
from marl.evaluation.scores import Record

MOST_STARTS, ITERATIONS_PER_START = 8, 100  # by default
PURE_STARTS, PURE_LEAD, RANDOM_SPREAD = 3, 4.0, 2.0  # of logits


class ModelSolver:
    """Finds a policy for the goal in `settings`, in at most `iterations` calls of `iterate`.

    Search 0 is for an equilibrium. For an optimum, searches 1 and up climb the mean return from
    several starts, of which `seed` fixes the random ones, and a last search refines the best.
    """

    def __init__(self, model: Model, settings: Solver, iterations: int, seed: int) -> None:
        self._model, self._settings, self._seed = model, settings, seed
        try:
            checked = DeterministicModel(model.game, model.horizon)
            push_forward(checked, uniform_play(model))
        except NotExactError as error:
            raise NotExactError(error.reason, "this game cannot be solved") from error
        model.populations()  # so that a mistake in them wastes no time
        self._charging, self._starts = None, 0
        if settings.goal == "optimum":
            affordable = min(max(iterations // ITERATIONS_PER_START, 1), MOST_STARTS)
            self._starts = settings.starts or (1 if model.game.has_concave_return else affordable)
            self._charging = marginal_charging(model)
        self._allowance = max(iterations // (self._starts + 2), 1)  # of each search but the last
        self._search = self._new_search(0)
        self._search.begin(np.zeros(model.shape))
        self.best, self.iterations, self.is_finished = self._search.point, 0, False
        self._began, self._uniform_gap = 0, self.best.first_gap
        self._equilibrium: Record = {}  # the result of search 0, once a later one has begun
        self._returns: list[float] = []  # that each start has led to
        self._move_on()

    def _new_search(self, number: int) -> Search:
        self._number, self._model.game.solving_for = number, "optimum" if number else "equilibrium"
        return Search(self._model, self._charging if number else None, self._settings.tolerance)

    def iterate(self) -> None:
        """Take one step of the present search, and begin the next search if that one has ended."""
        self._search.step()
        self.iterations += 1
        self._keep(self._search.point)
        self._move_on()

    def _keep(self, new: Point) -> None:
        old = self.best
        if not self._number:
            is_better = new.gap < old.gap or new.has_converged
        elif old.has_converged:  # returns within the tolerance of each other are the same optimum
            is_better = new.value > old.value + old.wanted_gap
        else:
            is_better = new.value >= old.value - new.wanted_gap
        self.best = new if is_better else old
        if 1 <= self._number <= self._starts:
            self._returns[self._number - 1 :] = [new.value]

    def _move_on(self) -> None:
        while not self.is_finished:
            search, is_last = self._search, not self._starts or self._number > self._starts
            is_spent = not is_last and self.iterations - self._began >= self._allowance
            if not (search.point.has_converged or search.is_stuck or is_spent):
                return
            self.is_finished = is_last
            if not is_last:
                self._begin_next()

    def _begin_next(self) -> None:
        if not self._number:
            self._equilibrium = self._describe_best()
        self._search, self._began = self._new_search(self._number + 1), self.iterations
        self._list_actions(self.best)
        if self._number > self._starts:
            self._search.resume(self.best)
            return
        self._search.begin(self._first_logits(), self._uniform_gap)
        self.best = self._search.point if self._number == 1 else self.best
        self._keep(self._search.point)

    def _first_logits(self) -> np.ndarray:
        """The next start: the equilibrium, uniform play, one action everywhere, or a random one."""
        steps, _, actions = shape = self._model.shape
        if self._number == 1:  # so that the optimum is never worse than the equilibrium
            return self.best.logits
        if (action := self._number - 3) < min(actions, PURE_STARTS):
            return np.broadcast_to(PURE_LEAD * (np.arange(actions) == action), shape)
        rng = np.random.default_rng([self._seed, self._number])
        # Noise in each entry alone would average out over the crowd, to uniform play.
        shared = rng.normal(size=(steps, 1, actions)) + rng.normal(size=(1, *shape[1:]))
        return RANDOM_SPREAD * shared

    def _list_actions(self, point: Point) -> None:
        if point.listed:
            restore_actions(self._model.game, point.listed)

    @contextmanager
    def _best_flow(self) -> Iterator[Flow]:
        """The flow of the best policy as a run stores it, while the game lists its actions."""
        is_other = self.best.listed != self._search.point.listed
        if is_other:
            self._list_actions(self.best)
        yield play(self._model, lambda time: self.best.logits[time].astype(np.float32))
        if is_other:
            self._list_actions(self._search.point)

    def _describe_best(self) -> Record:
        with self._best_flow() as flow:
            infos = [self._model.info(t, flow.crowd(t)) for t in range(self._model.horizon)]
            found = describe_flow(self._model, flow)
        names = dict.fromkeys(name for info in infos for name in info)
        means = {name: float(np.mean([x[name] for x in infos if name in x])) for name in names}
        return {"converged": self.best.has_converged, **found, "info": means}

    def describe(self) -> Record:
        """The best policy so far, as the dict that `marl solve --json` prints."""
        found: Record = {"goal": self._settings.goal, "iterations": self.iterations}
        found |= self._describe_best() | {"uniform": self._uniform_gap}
        if not self._starts:
            return found
        if not self._number:
            return found | {"converged": False}
        return found | {
            "charged_exploitability": self.best.gap,
            "is_global": bool(self._model.game.has_concave_return) and self.best.has_converged,
            "starts": self._returns,
            "equilibrium": self._equilibrium,
            "price_of_anarchy": price_of_anarchy(self._equilibrium["return"], self.best.value),
        }

    def tables(self) -> dict[str, Table]:
        """The game's own tables about the best policy, such as a toll for each road, by name."""
        game = self._model.game
        if not game.overrides("result_tables"):
            return {}
        with self._best_flow() as flow, blaming(f"{type(game).__name__}.result_tables"):
            return dict(game.result_tables(flow.crowd()))

    def get_state(self) -> State:
        point = self._search.point
        return {
            "point": point._asdict(),
            "best": None if self.best is point else self.best._asdict(),
            "counts": [self._number, self._starts, self._began, self.iterations],
            "is_finished": self.is_finished,
            "equilibrium": self._equilibrium,
            "returns": self._returns,
        }

    def set_state(self, state: State) -> None:
        number, self._starts, self._began, self.iterations = state["counts"]
        self._search, point = self._new_search(number), Point(**state["point"])
        self._list_actions(point)
        self._search.resume(point)
        self.best = Point(**state["best"]) if state["best"] else point
        self.is_finished, self._equilibrium = state["is_finished"], state["equilibrium"]
        self._returns = list(state["returns"])


def price_of_anarchy(equilibrium: float, optimum: float) -> float | None:
    """The ratio of two costs, or of two gains, given the mean returns at each. It is 1 or more.

    It is None if one return is a cost and the other a gain, or if either is 0.
    """
    if equilibrium * optimum <= 0:
        return None
    return equilibrium / optimum if optimum < 0 else optimum / equilibrium
