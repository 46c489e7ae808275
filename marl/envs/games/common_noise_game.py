"""`CommonNoiseGame`: a mean-field game with shocks that strike the whole crowd at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marl.envs.games.modelled_game import ModelledGame
from marl.envs.spec.batched import optional


class CommonNoiseGame(ModelledGame):
    """A finite mean-field game with common noise: a random state of the world that all share.

    The noise is a Markov chain over the values from 0 to `noises` - 1. To define a game, subclass
    this and set `places`, `actions`, `horizon` and `noises`. Then write `noise_moves`, `moves` and
    `rewards`. Methods that a `MeanFieldGame` has too mean what they do there, and take the present
    step's noise as their last argument.

    An agent sees its place, the time and the present noise, and by default its policy also sees the
    crowd's distribution over places.
    """

    noises: int
    """How many values the common noise can take."""
    _has_noise = True

    def noise_start(self) -> ArrayLike:
        """Return the distribution of the first step's noise, as [noises]. By default it is 0."""
        return np.arange(self.noises) == 0

    def noise_moves(self, time: int) -> ArrayLike:
        """Return the probabilities from step `time`'s noise to the next one's, [noises, noises]."""
        raise NotImplementedError("a CommonNoiseGame must define noise_moves(self, time)")

    def start(self, noise: int) -> ArrayLike:
        """Return the first distribution over places, given the first noise. Uniform by default."""
        return np.full(self.places, 1 / self.places)

    def moves(self, time: int, crowd: np.ndarray, noise: int) -> ArrayLike:
        """Return the transition probabilities, as [places, actions, next places], or sparse.

        `crowd`, [places, actions], is the fraction of all agents who make each choice.
        """
        raise NotImplementedError("a CommonNoiseGame must define moves(self, time, crowd, noise)")

    def rewards(self, time: int, crowd: np.ndarray, noise: int) -> ArrayLike:
        """Return an agent's reward, as [places, actions], or [places, 1] for all actions alike."""
        raise NotImplementedError("a CommonNoiseGame must define rewards(self, time, crowd, noise)")

    @optional
    def observations(self, time: int, noise: int) -> ArrayLike:
        """Return what an agent at each place observes, as [places, features].

        By default it is the one-hot place, time and noise. Features of your own follow those.
        """
        return self._one_hots(time, np.arange(self.places), noise)

    @optional
    def legal(self, time: int, noise: int) -> ArrayLike:
        """Return which actions an agent may take, as [places, actions]. By default, all."""
        return np.ones((self.places, self.actions), bool)

    @optional
    def externalities(
        self, time: int, crowd: np.ndarray, values: np.ndarray, noise: int
    ) -> ArrayLike:
        """Return what the others gain from each choice, as in `MeanFieldGame`.

        `values` are expectations over the next step's noise.
        """
        raise NotImplementedError("this CommonNoiseGame does not define externalities")

    @optional
    def crowd_info(self, time: int, crowd: np.ndarray, noise: int) -> Mapping[str, float]:
        """Return metrics of `crowd`, [places, actions], by name. By default, none."""
        return {}

    @optional
    def draw_crowd(self, axes: Any, time: int, crowd: np.ndarray, noise: int) -> None:
        """Draw `crowd`, [places, actions], at step `time` on Matplotlib's `axes`."""
        raise NotImplementedError("this CommonNoiseGame does not define draw_crowd")
