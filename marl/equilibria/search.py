"""Implicit mirror descent on a table of logits, with a step size that it sets itself.

Mirror descent adds a policy's advantages to its logits. Here the advantages are those of the policy
that the step arrives at: the proximal point method (Rockafellar 1976). That damps the cycles of
games such as rock-paper-scissors, and is stable at far larger steps. Each step is one Newton
iteration, solved by a few rounds of GMRES that take one pass through the model each.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, lgmres

from marl.envs.adapters.modelled import listed_actions
from marl.envs.games.model import Model
from marl.envs.spec.batched import defines
from marl.equilibria.passes import Charging, Flow, back_up, choices, largest, push_forward
from marl.errors import blaming

GMRES_ROUNDS, FEWER_ROUNDS, MANY_CHOICES = 6, 3, 10**7  # each round holds a copy of the table
GMRES_TOLERANCE = 0.1
PROBE = 1e-3  # the largest change of a logit, in a finite difference
AIMED_ERROR, LEAST_GROWTH, MOST_GROWTH = 0.4, 0.25, 3.0  # of the step size
LEAST_STEP, MOST_STEP = 1e-10, 1e8  # of a logit; a search whose steps are smaller is stuck
FLOOR_MARGIN = 1e-3  # of the wanted exploitability, that ruled-out actions may cost
NEW_LOGIT = -6.0  # of an action that has just been given a better meaning
ROUNDING = 1e-12  # of a sum of rewards
LEAST_SCALE = 1e-6  # of the exploitability that the tolerance multiplies, over the first one


class Point(NamedTuple):
    """A policy that a search has reached, with all that is needed to carry on from it."""

    logits: np.ndarray  # [time, places, actions]
    value: float  # an agent's mean return, before any charges
    gap: float  # the exploitability, after any charges
    wanted_gap: float  # at which the search has converged
    first_gap: float  # of uniform play, or of the search's first policy if that is larger
    step_size: float
    listed: str  # what the actions stand for, in a game that revises them

    @property
    def has_converged(self) -> bool:
        return self.gap <= self.wanted_gap


class _Judged(NamedTuple):
    flow: Flow  # whose `rewards` have been overwritten by the advantages
    value: float
    gap: float
    size: float  # the mean sum of an agent's absolute rewards

    @property
    def advantages(self) -> np.ndarray:
        return self.flow.rewards


def play(model: Model, logits: Callable[[int], np.ndarray], is_checked: bool = True) -> Flow:
    """The flow of a crowd that plays the softmax of `logits(time)`, which are about 0 or less."""

    def softmax(time: int, *_: np.ndarray) -> np.ndarray:
        odds = np.exp(logits(time), dtype=float)
        if (allowed := choices(model, time)) is not None:
            odds *= allowed
        return odds / np.einsum("pa->p", odds)[:, None]

    return push_forward(model, softmax, None, is_checked)


class Search:
    """Moves a policy towards an equilibrium of the game that `model` describes.

    With `charging`, it is an equilibrium of the charged game, and no step lowers the mean return.
    Call `begin` or `resume` first. The attribute `point` is the present policy. It has converged
    when its exploitability is `tolerance` times that of uniform play, or times an agent's absolute
    rewards if those are less.
    """

    point: Point

    def __init__(self, model: Model, charging: Charging | None, tolerance: float) -> None:
        self._model, self._charging, self._tolerance = model, charging, tolerance
        # Logits have a floor, so that an action that was ruled out can soon come back.
        self._floor = math.log(FLOOR_MARGIN * tolerance)

    def begin(self, logits: np.ndarray, uniform_gap: float = 0.0) -> None:
        """Start from `logits`, in a game where uniform play's exploitability is `uniform_gap`."""
        self._now = self._judge(logits := self._bounded(logits))
        step_size = 1 / (np.abs(self._now.advantages).max() or 1.0)
        self._arrive(logits, max(uniform_gap, self._now.gap), float(step_size), None)

    def resume(self, point: Point) -> None:
        """Carry on from `point`, in a game whose actions have the meanings that it lists."""
        self._now = self._judge(point.logits)
        self._settle(point)

    @property
    def has_ended(self) -> bool:
        """Whether it has converged or is stuck, as where rewards jump or rounding hides a slope."""
        reach = self.point.step_size * np.abs(self._now.advantages).max()
        return self.point.has_converged or bool(reach < LEAST_STEP)

    def step(self) -> None:
        """Try one step, keep it if it solved its equation well enough, and adapt the step size."""
        point, before = self.point, self._now
        change = self._newton_step()
        after = self._judge(logits := self._bounded(point.logits + change))
        miss = self._explicit_step(after)
        miss -= change
        error = _relative_size(miss, self._explicit_step(before), before.flow, after.flow)
        if self._charging and after.value < before.value - ROUNDING * before.size:
            error = math.inf
        growth = min(max(AIMED_ERROR / (error or 1e-9), LEAST_GROWTH), MOST_GROWTH)
        if error < 1:
            self._now = after
            self._arrive(logits, point.first_gap, growth * point.step_size, point.listed)
        else:
            self.point = point._replace(step_size=growth * point.step_size)

    def _arrive(
        self, logits: np.ndarray, first_gap: float, step_size: float, listed: str | None
    ) -> None:
        """Make `logits` the present point, once the game has offered any better actions."""
        game = self._model.game
        if defines(game, "revise_actions"):
            with blaming(f"{type(game).__name__}.revise_actions"):
                is_new = np.asarray(game.revise_actions(self._now.flow.crowd()), bool)
            if is_new.any():
                logits = np.where(is_new, np.maximum(logits, NEW_LOGIT), logits)
                self._now, listed = self._judge(logits), None
        now, first_gap = self._now, first_gap or self._now.gap
        scale = min(max(now.size, LEAST_SCALE * first_gap), first_gap)
        wanted = self._tolerance * scale + ROUNDING * now.size
        listed = listed_actions(game) if listed is None else listed
        step_size = min(step_size, MOST_STEP / float(max(now.advantages.max(), wanted) or 1))
        self._settle(Point(logits, now.value, now.gap, wanted, first_gap, step_size, listed))

    def _settle(self, point: Point) -> None:
        """Stand at `point`, with a floor low enough for even the costliest action to do no harm."""
        harmless = point.wanted_gap / float(-self._now.advantages.min() or 1)
        least = min(self._tolerance, harmless) or self._tolerance
        self.point, self._floor = point, math.log(FLOOR_MARGIN * least)

    def _explicit_step(self, judged: _Judged) -> np.ndarray:
        """The change of logits that plain mirror descent would make, with `judged`'s advantages."""
        change = self._floor - self.point.logits
        return np.maximum(change, self.point.step_size * judged.advantages, out=change)

    def _newton_step(self) -> np.ndarray:
        """Solve, to first order, for the change of logits that is the explicit step at its end."""
        logits, step_size, now = self.point.logits, self.point.step_size, self._now
        is_above_floor = logits + step_size * now.advantages > self._floor
        # Errors count by the crowd that they move, and a little for choices that it may yet make.
        weights = (1e-3 * now.flow.shares[..., None] + 1e-12) * np.sqrt(now.flow.policy)
        weights = np.sqrt(weights + now.flow.crowd() + 1e-30).astype(np.float32)

        def linearised(weighted: np.ndarray) -> np.ndarray:
            if not weighted.any():
                return np.zeros_like(weighted)
            change = weighted.reshape(logits.shape) / weights
            length = PROBE / float(np.abs(change).max())
            result = self._judge_at(lambda t: logits[t] + length * change[t], False).advantages
            result -= now.advantages
            result *= is_above_floor
            result *= -step_size / length
            result += change
            return np.multiply(_centre(result, now.flow.policy), weights, out=change).ravel()

        operator = LinearOperator((logits.size, logits.size), linearised, dtype=np.float32)
        wanted = np.multiply(self._explicit_step(now), weights, dtype=np.float32).ravel()
        rounds = FEWER_ROUNDS if logits.size > MANY_CHOICES else GMRES_ROUNDS
        # One cycle of this is GMRES, without the pass that `gmres` spends on its last residual.
        found, _ = lgmres(
            operator, wanted, rtol=GMRES_TOLERANCE, atol=0, maxiter=1, inner_m=rounds, outer_k=0
        )
        return np.nan_to_num(found.reshape(logits.shape) / weights, copy=False)

    def _bounded(self, logits: np.ndarray) -> np.ndarray:
        """Shift `logits` so that the likeliest legal action has 0, and none is below the floor."""
        bounded = np.empty(logits.shape)
        for time, table in enumerate(logits):
            if (allowed := choices(self._model, time)) is not None:
                table = np.where(allowed, table, -np.inf)
            bounded[time] = np.maximum(table - largest(table)[:, None], self._floor)
        return bounded

    def _judge(self, logits: np.ndarray) -> _Judged:
        return self._judge_at(logits.__getitem__, True)

    def _judge_at(self, logits: Callable[[int], np.ndarray], is_whole: bool) -> _Judged:
        """Find the advantages of a policy and, if `is_whole`, its return and its exploitability."""
        model, value, size = self._model, 0.0, 0.0
        flow = play(model, logits, is_whole)
        for stage in back_up(model, flow, self._charging, is_whole):
            rewards = flow.rewards[stage.node]
            if is_whole:
                earned = flow.crowd(stage.node) * rewards
                value, size = value + earned.sum(), size + np.abs(earned).sum()
            np.subtract(stage.q, stage.values[:, None], out=rewards)
            if (allowed := choices(model, stage.node)) is not None:
                rewards *= allowed
        gap = max(flow.shares[0] @ (stage.best - stage.values), 0.0)
        return _Judged(flow, float(value), float(gap), float(size))


def _centre(changes: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """Take from `changes` of logits, in place, the part that leaves `policy` as it is."""
    changes -= np.einsum("...a,...a->...", changes, policy)[..., None]
    return changes


def _relative_size(miss: np.ndarray, step: np.ndarray, before: Flow, after: Flow) -> float:
    """The size of the change of logits `miss`, over that of `step`. Both are overwritten.

    A choice counts by the larger of the crowds that make it in the flows `before` and `after`.
    """
    squares = np.zeros(2)
    for time in range(len(step)):
        weights = np.maximum(before.crowd(time), after.crowd(time))
        policy = (before.policy[time] + after.policy[time]) / 2
        squares += [np.vdot(weights, _centre(x[time], policy) ** 2) for x in (miss, step)]
    return math.sqrt(squares[0] / squares[1]) if squares[1] else 0.0
