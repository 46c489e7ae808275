"""Small PettingZoo environments whose right answers are known."""

import os
import signal

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv


class Toy(ParallelEnv):
    """Subclasses override what is seen, earned and told."""

    metadata = {"name": "toy"}
    render_mode = None

    def __init__(self, agents=3, length=5):
        names = [f"agent_{index}" for index in range(agents)] if isinstance(agents, int) else agents
        self.possible_agents, self.length = list(names), length

    def observation_space(self, agent):
        return Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return Discrete(3)

    def observe(self, agent):
        return np.array([self.possible_agents.index(agent), self.time], np.float32)

    def reward(self, agent, actions):
        return float(actions[agent])

    def info(self, agent):
        return {}

    def dies(self, agent):
        return False

    def joins(self, agent):
        return self.time == 0

    def begin(self):
        pass

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = [agent for agent in self.possible_agents if self.joins(agent)]
        self.begin()
        return {a: self.observe(a) for a in self.agents}, {a: self.info(a) for a in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(actions[agent]) for agent in actions)
        rewards = {agent: self.reward(agent, actions) for agent in self.agents}
        self.time += 1
        present = self.agents + [agent for agent in self.possible_agents if self.joins(agent)]
        died = {agent: self.dies(agent) for agent in present}
        cut = dict.fromkeys(present, self.time >= self.length)
        self.agents = [agent for agent in present if not (died[agent] or cut[agent])]
        seen, told = {a: self.observe(a) for a in present}, {a: self.info(a) for a in present}
        return seen, rewards, died, cut, told


class Mortal(Toy):
    """Agents die and join at the given times. A reward spells out who did what, and when."""

    def __init__(self, deaths=None, arrivals=None, **options):
        super().__init__(**options)
        self.deaths, self.arrivals = {"agent_1": 2} if deaths is None else deaths, arrivals or {}
        self.resets = 0

    def begin(self):
        self.resets += 1

    def dies(self, agent):
        return self.deaths.get(agent) == self.time

    def joins(self, agent):
        return self.arrivals.get(agent, 0) == self.time

    def reward(self, agent, actions):
        return 100 * self.possible_agents.index(agent) + 10 * self.time + actions[agent]


class Rich(Toy):
    """Random images, masks, positions, a graph and deaths: something for every option to read."""

    def __init__(self, agents=3, mask_in="observation"):
        super().__init__(agents, length=8)
        self.mask_in = mask_in

    def observation_space(self, agent):
        seen = Dict(image=Box(0, 255, (5, 5, 2), np.uint8), mood=Discrete(3, start=1))
        mask = {"action_mask": Box(0, 1, (4,), np.int8)} if self.mask_in == "observation" else {}
        return Dict(observation=seen, **mask)

    def action_space(self, agent):
        return Discrete(4, start=-1)

    def mask(self):
        return (np.arange(4) != self.time % 4).astype(np.int8)

    def observe(self, agent):
        seen = {"image": self.rng.integers(256, size=(5, 5, 2), dtype=np.uint8), "mood": 2}
        mask = {"action_mask": self.mask()} if self.mask_in == "observation" else {}
        return {"observation": seen, **mask}

    def info(self, agent):
        mask = {"action_mask": self.mask()} if self.mask_in == "info" else {}
        return {"position": self.rng.random(2) * 10, "neighbours": self.possible_agents[:2], **mask}

    def dies(self, agent):
        return self.rng.random() < 0.1

    def reward(self, agent, actions):
        assert self.mask()[actions[agent] + 1], "an illegal action was chosen"
        return float(actions[agent])


class TwoKinds(Toy):
    """Cats see 2 numbers and have 3 actions. Mice see 4 and have 5."""

    def __init__(self):
        super().__init__(["cat_0", "mouse_0", "cat_1", "mouse_1", "mouse_2"])

    def observation_space(self, agent):
        return Box(-np.inf, np.inf, (2 if "cat" in agent else 4,))

    def action_space(self, agent):
        return Discrete(3 if "cat" in agent else 5)

    def observe(self, agent):
        return np.resize(super().observe(agent), self.observation_space(agent).shape)


class Recall(Toy):
    """A cue is shown at the first step only, and naming it at the third earns 1."""

    def __init__(self):
        super().__init__(agents=8, length=3)

    def action_space(self, agent):
        return Discrete(2)

    def begin(self):
        self.cues = dict(zip(self.agents, self.rng.integers(2, size=8), strict=True))

    def observe(self, agent):
        return np.array([(2 * self.cues[agent] - 1) * (self.time == 0), self.time], np.float32)

    def dies(self, agent):
        return self.time == 3

    def reward(self, agent, actions):
        return float(self.time == 2 and actions[agent] == self.cues[agent])


class Echo(Recall):
    """All are paid to follow a common cue, and then, with it hidden, to follow it again.

    At the second step only the others' last actions tell what it was.
    """

    def begin(self):
        self.cues = dict.fromkeys(self.agents, self.rng.integers(2))

    def dies(self, agent):
        return self.time == 2

    def reward(self, agent, actions):
        return float(actions[agent] == self.cues[agent])


class Faulty(Toy):
    """Goes wrong in the given way after so many steps."""

    def __init__(self, fault, after=100):
        super().__init__()
        self.fault, self.left = fault, after

    def is_due(self, fault):
        return self.fault == fault and self.left <= 0

    def step(self, actions):
        self.left -= 1
        if self.is_due("raises"):
            raise RuntimeError("the simulator fell over")
        while self.is_due("hangs"):
            pass
        if self.is_due("dies"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(actions)

    def observe(self, agent):
        return super().observe(agent) * (np.nan if self.is_due("observation") else 1)

    def reward(self, agent, actions):
        return np.nan if self.is_due("reward") else 1e30 if self.is_due("huge") else 1.0

    def info(self, agent):
        return {"action_mask": np.zeros(3)} if self.is_due("mask") and agent == "agent_1" else {}


def always_last(observations, legal, rng):
    return legal.shape[1] - 1 - legal[:, ::-1].argmax(axis=1)


def out_of_range(observations, legal, rng):
    return np.full(len(legal), 100_000)
