"""Small mean-field games whose answers are known."""

import numpy as np
from scipy import sparse

import marl
from marl.envs import CrowdModelling
from marl.runs.folder import RunFolder


def solved(game, folder, *overrides, goal=None):
    """Solves a game, given as a class or a preset, and returns the run and its solution."""
    source, env = (game, None) if isinstance(game, str) else (None, game)
    out = folder / f"solved{len(list(folder.glob('solved*')))}"
    run = marl.solve(marl.load_config(source, *overrides), out, env, goal, progress=False)
    return run, RunFolder(run).read_solution()


class RockPaperScissors(marl.MeanFieldGame):
    """Unequal stakes put the equilibrium at (1/2, 1/3, 1/6), round which mirror descent circles."""

    places, actions, horizon = 1, 3, 1
    STAKES = np.array([[0, -1, 2], [1, 0, -3], [-2, 3, 0]])

    def rewards(self, time, crowd):
        return crowd @ self.STAKES.T


class TwoClasses(marl.MeanFieldGame):
    """Two roads cost their loads. Lorries, a fifth of all, may take only the first."""

    places, actions, horizon = 2, 2, 1
    populations = {"cars": [0], "lorries": range(1, 2)}

    def start(self):
        return [0.8, 0.2]

    def legal(self, time):
        return [[1, 1], [1, 0]]

    def rewards(self, time, crowd):
        loads = crowd.sum(axis=0)
        return -np.array([loads, [3 * loads[0], np.nan]])


class SparseCrowd(CrowdModelling):
    def moves(self, time, crowd):
        return sparse.coo_array(self._moves.reshape(-1, self.places))


class Corridor(marl.MeanFieldGame):
    """Agents may step right until a wall. Its place has no legal action, and no moves."""

    actions, horizon, independent_games = 2, 3, True

    def __init__(self, games, agents=None, places=4):
        self.places = places
        super().__init__(games, agents)

    def start(self):
        return np.arange(self.places) == self.places - 4

    def legal(self, time):
        return np.arange(self.places)[:, None] + np.arange(2) < self.places - 1

    def moves(self, time, crowd):
        place, action = np.nonzero(self.legal(time))
        entries = np.ones(len(place)), (2 * place + action, place + action)
        return sparse.csr_array(entries, (crowd.size, self.places))

    def rewards(self, time, crowd):
        ahead = np.arange(self.places)[:, None] - (self.places - 4)
        return ahead + np.array([0, 0.5]) - 0.1 * crowd.sum(axis=1, keepdims=True)


class Outbreak(marl.MeanFieldGame):
    """An epidemic of three steps, in which only the susceptible have a choice that matters."""

    places, actions, horizon = 2, 2, 3

    def start(self):
        return [0.7, 0.3]

    def moves(self, time, crowd):
        infected = np.array([[3 * crowd[0, 0] * crowd[1].sum(), 0], [0.8, 0.8]])
        return np.stack([1 - infected, infected], axis=2)

    def rewards(self, time, crowd):
        return np.array([[0, -0.8], [-2, -2.8]])


class Convention(marl.MeanFieldGame):
    """Agents gain by matching others. Uniform play leads to the worse of two conventions."""

    places, actions, horizon = 1, 2, 1

    def rewards(self, time, crowd):
        return crowd ** np.array([1, 9]) * [1, 2]


class Weather(marl.CommonNoiseGame):
    """A tiny game whose first crowd, moves, rewards and masks all depend on the noise."""

    places, actions, horizon, noises, independent_games = 2, 2, 3, 2, True
    populations = {"first": [0], "second": [1]}

    def noise_start(self):
        return [0.6, 0.4]

    def noise_moves(self, time):
        return [[0.7, 0.3], [0.1 + 0.1 * time, 0.9 - 0.1 * time]]

    def start(self, noise):
        return [[0.9, 0.1], [0.2, 0.8]][noise]

    def legal(self, time, noise):
        return [[True, True], [True, (time, noise) != (1, 1)]]

    def moves(self, time, crowd, noise):
        switch = np.array([0.1, 0.9 - 0.5 * noise - 0.3 * crowd[:, 1].sum()])
        return np.stack([np.stack([1 - switch, switch], 1), np.stack([switch, 1 - switch], 1)])

    def rewards(self, time, crowd, noise):
        sunny = np.arange(2)[:, None] == noise
        return 1.5 * sunny - np.array([[2], [1]]) * crowd.sum(axis=1, keepdims=True) - [0, 0.1]

    def crowd_info(self, time, crowd, noise):
        return {"rain": noise}
