"""Games that remember something from one episode to the next."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import marl
from tests.games import Toy

EPISODES = [0]


class OnTheClass(Toy):
    """Its penalty grows with the episodes of all games together."""

    episodes = 0

    def begin(self):
        OnTheClass.episodes += 1

    def reward(self, agent, actions):
        return -float(OnTheClass.episodes)


class InAGlobal(Toy):
    def begin(self):
        EPISODES[0] += 1

    def reward(self, agent, actions):
        return -float(EPISODES[0] > 30)


class Harder(Toy):
    """Its penalty grows after so many episodes."""

    def __init__(self, after=30):
        super().__init__()
        self.episodes, self.after = 0, after

    def begin(self):
        self.episodes += 1

    def reward(self, agent, actions):
        return actions[agent] - 10.0 * (self.episodes > self.after)


class Saved(Harder):
    def get_state(self):
        return {"episodes": self.episodes}

    def set_state(self, state):
        self.episodes = state["episodes"]


def forget():
    """As a new process would."""
    OnTheClass.episodes = EPISODES[0] = 0


class BatchedHarder(marl.BatchedEnv):
    """Its reward is the number of episodes so far."""

    def __init__(self, games):
        self.teams = {"agent": marl.Team(3, Box(0, 1, (1,)), Discrete(2))}
        self.episodes, self.time = np.zeros((2, games), int)

    def reset(self, games, seeds):
        self.episodes[games], self.time[games] = self.episodes[games] + 1, 0
        return {"agent": {"observation": np.zeros((len(games), 3, 1))}}

    def step(self, actions):
        self.time += 1
        ends = {"terminated": self.time < 0, "truncated": self.time >= 7}
        return {
            "agent": {"observation": actions["agent"][..., None], "reward": self.episodes, **ends}
        }


class BatchedSaved(BatchedHarder):
    def get_state(self):
        return self.episodes, self.time

    def set_state(self, state):
        self.episodes, self.time = state
