"""A small environment of your own: commuters who each pick one of three roads.

Train it with `marl train examples/commute.yaml`, or run this file.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

import marl


class Commute(ParallelEnv):
    """A road costs its share of the traffic, and 1 more on a day when it has roadworks."""

    metadata = {"name": "commute"}

    def __init__(self, drivers=20, days=10):
        self.possible_agents = [f"driver_{index}" for index in range(drivers)]
        self.days = days

    def observation_space(self, agent):
        return Box(0, 1, (3,))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng, self.day = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.morning(), {agent: {} for agent in self.agents}

    def morning(self):
        self.roadworks = np.eye(3, dtype=np.float32)[self.rng.integers(3)]
        return dict.fromkeys(self.agents, self.roadworks)

    def step(self, actions):
        traffic = np.bincount(list(actions.values()), minlength=3) / len(actions)
        rewards = {agent: -traffic[road] - self.roadworks[road] for agent, road in actions.items()}
        self.day += 1
        observations, infos = self.morning(), {agent: {} for agent in self.agents}
        terminated = dict.fromkeys(self.agents, False)
        truncated = dict.fromkeys(self.agents, self.day == self.days)
        if self.day == self.days:
            self.agents = []
        return observations, rewards, terminated, truncated, infos


if __name__ == "__main__":
    run = marl.train(marl.load_config(steps=20_000, play={"temperature": 0.1}), env=Commute)
    drivers = marl.evaluate(run, env=Commute)["results"][0]["teams"]["driver"]
    print(f"trained: {drivers['return']:.0f}, random: {drivers['opponent_return']:.0f}")
