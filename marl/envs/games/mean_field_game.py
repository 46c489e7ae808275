"""`MeanFieldGame`: a game that is defined by tables of transitions and rewards."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marl.envs.games.modelled_game import ModelledGame
from marl.envs.spec.batched import optional

Table = Mapping[str, Sequence[Any] | np.ndarray]  # its columns, by name


class MeanFieldGame(ModelledGame):
    """A finite mean-field game: identical agents who interact only through their distribution.

    To define one, subclass this and set `places` (the number of states), `actions` and `horizon`.
    Then write the methods `moves`, for the transition probabilities, and `rewards`. Both must
    depend only on their two arguments: the time step, from 0, and the population's current
    distribution over states and actions.

    The class simulates the game with a finite number of agents. `marl.exploit` can compute a
    policy's exploitability in it exactly, and `marl.solve` its equilibrium and its optimum. All its
    other methods are optional.
    """

    has_concave_return: bool = False
    """Whether the mean return is concave in the crowd, so that any local optimum is global."""
    solving_for: str = "equilibrium"
    """The goal that `marl.solve` is working on: "equilibrium" or "optimum"."""

    def start(self) -> ArrayLike:
        """Return the initial distribution over states (places), as [places]. Uniform by default."""
        return np.full(self.places, 1 / self.places)

    def moves(self, time: int, crowd: np.ndarray) -> ArrayLike:
        """Return the transition probabilities, as [places, actions, next places].

        A place is a state. `time` is the step, from 0, and `crowd`, [places, actions], is the
        fraction of all agents who are at each place and take each action.

        A large game returns a `scipy.sparse` array of [places × actions, next places], whose row
        `place * actions + action` is for that pair. A game of one step needs no `moves`.
        """
        raise NotImplementedError("a MeanFieldGame must define moves(self, time, crowd)")

    def rewards(self, time: int, crowd: np.ndarray) -> ArrayLike:
        """Return an agent's reward, as [places, actions], or [places, 1] for all actions alike.

        A place is a state. `time` is the step, from 0, and `crowd`, [places, actions], is the
        fraction of all agents who are at each place and take each action.
        """
        raise NotImplementedError("a MeanFieldGame must define rewards(self, time, crowd)")

    @optional
    def observations(self, time: int) -> ArrayLike:
        """Return the observation of an agent in each state at step `time`, as [states, features].

        By default it is the one-hot state followed by the one-hot time.
        """
        return self._one_hots(time, np.arange(self.places), 0)

    @optional
    def legal(self, time: int) -> ArrayLike:
        """Return which actions an agent may take at step `time`, as [places, actions] of booleans.

        By default all are legal. The others' rewards may be anything, and their moves any finite
        numbers.
        """
        return np.ones((self.places, self.actions), bool)

    @optional
    def externalities(self, time: int, crowd: np.ndarray, values: np.ndarray) -> ArrayLike:
        """Return what the others gain from each choice, as [places, actions] or [places, 1].

        Entry [p, a] is the derivative, by `crowd[p, a]`, of `rewards + moves @ values` summed over
        all places and actions with the fixed weights `crowd`. `values`, [places], is the value of
        being at each place at the next step. Without this, `marl.solve` finds an optimum with
        finite differences, which serve a small game.
        """
        raise NotImplementedError("this MeanFieldGame does not define externalities")

    @optional
    def crowd_info(self, time: int, crowd: np.ndarray) -> Mapping[str, float]:
        """Return metrics of `crowd`, [places, actions], at step `time`, by name. By default, none.

        Training logs their means over the steps, and `marl.solve` reports them as `info`.
        """
        return {}

    @optional
    def result_tables(self, crowd: np.ndarray) -> Mapping[str, Table]:
        """Return tables about a solved `crowd`, [time, places, actions], each a dict of columns.

        `marl.solve` writes each into its run folder as NAME.csv. By default there are none.
        """
        return {}

    @optional
    def draw_crowd(self, axes: Any, time: int, crowd: np.ndarray) -> None:
        """Draw `crowd`, [places, actions], at step `time` on Matplotlib's `axes`."""
        raise NotImplementedError("this MeanFieldGame does not define draw_crowd")

    @optional
    def revise_actions(self, crowd: np.ndarray) -> ArrayLike:
        """Give some actions better meanings, given `crowd`, and return which: [places, actions].

        This is column generation, for a game with too many choices to list, such as routes. The
        solver calls it after each iteration, with its crowd as [time, places, actions]. Define
        `get_listed_actions` and `set_listed_actions` too, so that a run keeps those meanings.
        """
        raise NotImplementedError("this MeanFieldGame does not define revise_actions")

    @optional
    def best_of_all(self, crowd: np.ndarray) -> ArrayLike:
        """Return the best return from each first place, [places], over choices listed or not.

        `crowd` is [time, places, actions]. With this, exploitability counts unlisted choices too.
        """
        raise NotImplementedError("this MeanFieldGame does not define best_of_all")

    @optional
    def get_listed_actions(self) -> ArrayLike:
        """Return what the actions stand for now, as a flat array of whole numbers."""
        return ()

    @optional
    def set_listed_actions(self, listed: np.ndarray) -> None:
        """Restore what the actions stand for, from what `get_listed_actions` returned."""
        raise NotImplementedError("this MeanFieldGame does not define set_listed_actions")
