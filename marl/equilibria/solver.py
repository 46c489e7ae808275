"""`TableSolver`: runs the searches for an equilibrium or an optimum, and keeps the best policy."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from marl.algorithms.solver import Solver
from marl.core.interfaces import State
from marl.envs.adapters.modelled import restore_actions
from marl.envs.games.mean_field_game import Table
from marl.envs.games.model import Model
from marl.envs.spec.batched import defines
from marl.equilibria.charges import marginal_charging, require_derivative
from marl.equilibria.exact import describe_flow, mean_info, require_solvable
from marl.equilibria.passes import Flow
from marl.equilibria.search import Point, Search, play
from marl.errors import blaming
from marl.evaluation.scores import Record

# By default the iterations for an equilibrium, times the choices in its table, stay below WORK.
WORK, FEWEST_ITERATIONS = 45 * 10**7, 15
MOST_STARTS, FEWEST_STARTS = 8, 2  # by default
TURNS, SHORTEST_TURN = 20, 5  # into which those iterations divide, and the iterations of one
TURNS_TO_LEAD = 3  # after which a start is given up, unless it is the best
PURE_STARTS, PURE_LEAD, RANDOM_SPREAD, NUDGE = 3, 4.0, 2.0, 0.1  # the last three in logits
# The searches' numbers. The rest are the other starts for an optimum.
EQUILIBRIUM, FROM_EQUILIBRIUM, FROM_UNIFORM = range(3)


def default_iterations(model: Model) -> int:
    """The most iterations that a search for an equilibrium of `model`'s game takes by default."""
    return min(max(WORK // math.prod(model.shape), FEWEST_ITERATIONS), Solver.defaults["steps"])


class TableSolver:
    """Finds a table of logits for the goal in `settings`, by calls of `iterate`.

    One search is for an equilibrium. For an optimum, others climb the mean return from several
    starts, of which `seed` fixes the random ones. The searches take turns until each has ended, so
    a run that is given more iterations goes on as if it had always had them.
    """

    def __init__(self, model: Model, settings: Solver, seed: int) -> None:
        self._model, self._settings, self._seed = model, settings, seed
        require_solvable(model)
        self._turn = max(default_iterations(model) // TURNS, SHORTEST_TURN)
        self._charging, starts = None, 0
        if settings.goal == "optimum":
            several = min(max(self._turn // SHORTEST_TURN, FEWEST_STARTS), MOST_STARTS)
            starts = settings.starts or (1 if model.game.has_concave_return else several)
            self._charging = marginal_charging(model)
        self.iterations = 0
        self._queue = list(range(starts + 1))  # the searches yet to end; the first has the turn
        self._taken = [0] * (starts + 1)  # each search's iterations
        self._points: dict[int, Point] = {}  # of each search that has begun
        self._open()
        self._equilibrium = self._search.point  # the least exploitable of that search's points
        self._described: tuple[Point, Record] | None = None  # the equilibrium's latest results
        self._pass_turn()

    @property
    def is_finished(self) -> bool:
        return not self._queue

    @property
    def best(self) -> Point:
        """The least exploitable policy so far or, for an optimum, the one that earns the most."""
        climbed = [point for number, point in self._points.items() if number != EQUILIBRIUM]
        # Returns within the tolerance of each other are one optimum, so a converged one leads.
        return max(
            climbed or [self._equilibrium], key=lambda x: x.value + x.has_converged * x.wanted_gap
        )

    def iterate(self) -> None:
        """Take one step of the search that has the turn."""
        self._search.step()
        self.iterations += 1
        self._taken[number := self._queue[0]] += 1
        self._points[number] = point = self._search.point
        if number == EQUILIBRIUM and (point.has_converged or point.gap < self._equilibrium.gap):
            self._equilibrium = point
        self._pass_turn(is_due=self._taken[number] % self._turn == 0)

    def _pass_turn(self, is_due: bool = False) -> None:
        """Give the next search its turn, if that `is_due` or the present search has ended."""
        while (has_ended := self._search.has_ended) or is_due:
            number, is_due = self._queue.pop(0), False
            is_behind = number != EQUILIBRIUM and self._search.point is not self.best
            if not (has_ended or (is_behind and self._taken[number] >= TURNS_TO_LEAD * self._turn)):
                self._queue.append(number)
            is_for_comparison = self._charging and number == EQUILIBRIUM
            if is_for_comparison and self._equilibrium.value > self.best.value:
                self._points.pop(FROM_EQUILIBRIUM, None)  # an optimum must be at least as good
                self._queue = list(dict.fromkeys([*self._queue, FROM_EQUILIBRIUM]))
            if not self._queue:
                break
            self._open()
        if self._charging and self.is_finished and self.best.has_converged:
            with self._flow_of(self.best) as flow:
                require_derivative(self._model, self._charging, flow.policy)

    def _open(self) -> None:
        """Begin or resume the search that has the turn."""
        number = self._queue[0]
        charging = None if number == EQUILIBRIUM else self._charging
        self._search = Search(self._model, charging, self._settings.tolerance)
        self._model.game.solving_for = "optimum" if charging else "equilibrium"
        if number in self._points:
            self._list_actions(self._points[number])
            self._search.resume(self._points[number])
        elif number == EQUILIBRIUM:
            self._search.begin(np.zeros(self._model.shape))
        else:
            self._list_actions(self._equilibrium)
            self._search.begin(self._first_logits(number), self._equilibrium.first_gap)
        self._points[number] = self._search.point

    def _first_logits(self, number: int) -> np.ndarray:
        """A start: the equilibrium, uniform play, one action everywhere, or a random policy."""
        if number == FROM_EQUILIBRIUM:
            return self._equilibrium.logits
        steps, places, actions = self._model.shape
        rng = np.random.default_rng([self._seed, number])
        # Noise in each entry alone would average out over the crowd, to uniform play.
        noise = rng.normal(size=(steps, 1, actions)) + rng.normal(size=(1, places, actions))
        # A start that is exactly at a minimum or a saddle would stay there.
        nudge = NUDGE * noise
        if number == FROM_UNIFORM:
            return nudge
        if (action := number - FROM_UNIFORM - 1) < min(actions, PURE_STARTS):
            return PURE_LEAD * (np.arange(actions) == action) + nudge
        return RANDOM_SPREAD * noise

    def _list_actions(self, point: Point) -> None:
        if point.listed:
            restore_actions(self._model.game, point.listed)

    @contextmanager
    def _flow_of(self, point: Point) -> Iterator[Flow]:
        """The flow of `point`'s policy as a run stores it, in the game as its search had it."""
        game, is_other = self._model.game, point.listed != self._search.point.listed
        before, is_selfish = game.solving_for, point is self._equilibrium
        game.solving_for = "equilibrium" if is_selfish else "optimum"
        if is_other:
            self._list_actions(point)
        yield play(self._model, lambda time: point.logits[time].astype(np.float32))
        game.solving_for = before
        if is_other:
            self._list_actions(self._search.point)

    def _describe(self, point: Point) -> Record:
        with self._flow_of(point) as flow:
            found = describe_flow(self._model, flow) | {"info": mean_info(self._model, flow)}
        return {"converged": point.has_converged, **found}

    def describe(self) -> Record:
        """The best policy so far, as the dict that `marl solve --json` prints."""
        if not self._described or self._described[0] is not self._equilibrium:
            self._described = self._equilibrium, self._describe(self._equilibrium)
        best, selfish = self.best, self._described[1]
        found: Record = {"goal": self._settings.goal, "iterations": self.iterations}
        found["uniform"] = self._equilibrium.first_gap
        if best is self._equilibrium:
            return found | selfish | ({"converged": False} if self._charging else {})
        starts = [self._points[n].value for n in sorted(self._points) if n != EQUILIBRIUM]
        is_whole = selfish["converged"] and len(self._points) == len(self._taken)
        return (found | self._describe(best)) | {
            "converged": best.has_converged and is_whole,
            "charged_exploitability": best.gap,
            "is_global": bool(self._model.game.has_concave_return) and best.has_converged,
            "starts": starts,
            "equilibrium": selfish,
            "price_of_anarchy": price_of_anarchy(selfish["return"], best.value),
        }

    def tables(self) -> dict[str, Table]:
        """The game's own tables about the best policy, such as a toll for each road, by name."""
        if not defines(game := self._model.game, "result_tables"):
            return {}
        with self._flow_of(self.best) as flow, blaming(f"{type(game).__name__}.result_tables"):
            return dict(game.result_tables(flow.crowd()))

    def get_state(self) -> State:
        is_latest = self._equilibrium is self._points[EQUILIBRIUM]
        return {
            "points": [[number, point._asdict()] for number, point in self._points.items()],
            "equilibrium": None if is_latest else self._equilibrium._asdict(),
            "queue": self._queue,
            "taken": self._taken,
        }

    def set_state(self, state: State) -> bool:
        """Restore what `get_state` returned, and say whether the game is still the one it was for.

        If it is not, the solver stays as it was made.
        """
        points = {number: Point(**point) for number, point in state["points"]}
        with self._flow_of(saved := points[EQUILIBRIUM]) as flow:
            value = describe_flow(self._model, flow)["return"]
        gaps = saved.first_gap, self._equilibrium.first_gap
        if not np.allclose([value, gaps[0]], [saved.value, gaps[1]], 1e-5, 1e-5 * max(gaps)):
            return False
        self._points, self._queue, self._taken = points, list(state["queue"]), list(state["taken"])
        self._equilibrium = Point(**state["equilibrium"]) if state["equilibrium"] else saved
        self.iterations = sum(self._taken)
        if self._queue:
            self._open()
        return True


def price_of_anarchy(equilibrium: float, optimum: float) -> float | None:
    """The ratio of two costs, or of two gains, given the mean returns at each. It is 1 or more.

    It is None if one return is a cost and the other a gain, or if either is 0.
    """
    if equilibrium * optimum <= 0:
        return None
    return equilibrium / optimum if optimum < 0 else optimum / equilibrium
