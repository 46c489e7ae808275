"""A user's games, written for the third release. Stored runs name them: never edit them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

import marl
from tests.games import Toy


class Raid(marl.BatchedEnv):
    """It gives one reward for each game, and an agent that takes action 1 dies."""

    def __init__(self, games):
        self.teams = {"raider": marl.Team(3, Box(0, 9, (1,)), Discrete(2))}
        self.time = np.zeros(games, int)

    def reset(self, games, seeds):
        self.time[games] = 0
        return {"raider": {"observation": np.zeros((len(games), 3, 1), np.float32)}}

    def step(self, actions):
        self.time += 1
        seen = np.tile(self.time[:, None, None], (1, 3, 1)).astype(np.float32)
        ends = {"terminated": actions["raider"] == 1, "truncated": self.time >= 4}
        return {"raider": {"observation": seen, "reward": 1.0 * self.time, **ends}}

    def get_state(self):
        return self.time

    def set_state(self, state):
        self.time = state


class Bars(marl.MeanFieldGame):
    """It states its number of agents, which the third release passed over for 500."""

    places, actions, horizon, agents = 2, 2, 2, 20

    def moves(self, time, crowd):
        return np.tile(np.eye(2), (2, 1, 1))

    def rewards(self, time, crowd):
        return np.array([[1.0], [1.5]]) - 2 * crowd.sum(axis=1, keepdims=True)


class Doors(gymnasium.Env):
    """It gives one mask for all its agents, which the third release dropped, and one reward."""

    observation_space, action_space = Tuple([Box(0, 9, (1,))] * 2), Tuple([Discrete(3)] * 2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.observe(), {"action_mask": np.array([1, 0, 0])}

    def step(self, actions):
        self.time += 1
        info = {"action_mask": np.array([1, 0, 0])}
        return self.observe(), float(sum(actions)), False, self.time == 5, info

    def observe(self):
        return (np.float32([self.time]),) * 2


class Planes(Toy):
    """Its image has three channels first, and was read as one of seven channels."""

    def observation_space(self, agent):
        return Box(0, 1, (3, 7, 7))

    def observe(self, agent):
        return self.rng.random((3, 7, 7), np.float32)


class Pair(Toy):
    """Its two agents form two teams of one."""

    def __init__(self):
        super().__init__(["medic", "scout"])
