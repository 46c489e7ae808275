"""XuanCe's torch MFQ on the `battle-benchmark` workload. It runs in XuanCe's own environment.

Prints one JSON object. Its training can raise once an agent has died, so it is timed in short
stretches and those that finished are kept.
"""

import json
import os
import resource
import sys
import tempfile
import time
from argparse import Namespace
from unittest.mock import MagicMock

STARTED = time.perf_counter()
sys.modules["torchvision"] = sys.modules["torchvision.transforms"] = MagicMock()  # unused by MFQ

import numpy as np
import torch
from gymnasium.spaces import Box
from magent2.environments import battle_v4
from xuance.environment import REGISTRY_MULTI_AGENT_ENV, RawMultiAgentEnv, make_envs
from xuance.torch.agents import MFQ_Agents

WARM_UP, STRETCH, STRETCHES, TEAM = 8, 20, 8, 64


class RedAgainstRandom(RawMultiAgentEnv):
    def __init__(self, config):
        super().__init__()
        self.env = battle_v4.parallel_env(map_size=40, max_cycles=200)
        self.agents = [agent for agent in self.env.possible_agents if agent.startswith("red")]
        self.num_agents, self.max_episode_steps = len(self.agents), 200
        self.state_space = Box(0, 1, (1,))
        self.observation_space = dict.fromkeys(self.agents, Box(0, 2, (845,)))
        self.action_space = {agent: self.env.action_space(agent) for agent in self.agents}
        self.rng = np.random.default_rng(config.env_seed)

    def flat(self, observations):
        blank = np.zeros(845, np.float32)
        return {agent: observations.get(agent, blank).ravel() for agent in self.agents}

    def reset(self):
        observations, _ = self.env.reset()
        self.env.team_sizes = [self.env.env.get_num(handle) for handle in self.env.handles]
        return self.flat(observations), {}

    def step(self, actions):
        living = self.env.agents
        random = dict(zip(living, self.rng.integers(21, size=len(living)), strict=True))
        observations, rewards, died, cut, _ = self.env.step(random | actions)
        rewards = {agent: rewards.get(agent, 0.0) for agent in self.agents}
        died = {agent: died.get(agent, True) for agent in self.agents}
        return self.flat(observations), rewards, died, any(cut.values()), {}

    def agent_mask(self):
        living = set(self.env.agents)
        return {agent: agent in living for agent in self.agents}

    def state(self):
        return np.zeros(1, np.float32)

    def render(self):
        return None

    def close(self):
        self.env.close()


SETTINGS = {
    "agent": "MFQ",
    "learner": "MFQ_Learner",
    "policy": "MF_Q_network",
    "dl_toolbox": "torch",
    "device": "cpu",
    "env_name": "battle",
    "env_id": "battle_v4",
    "env_seed": 2,
    "seed": 1,
    "vectorize": "DummyVecMultiAgentEnv",
    "parallels": 1,
    "representation": "Basic_MLP",
    "representation_hidden_size": [256],
    "action_embedding_hidden_size": [64, 32],
    "q_hidden_size": [128, 64],
    "activation": "relu",
    "use_parameter_sharing": True,
    "use_actions_mask": False,
    "use_rnn": False,
    "buffer_size": 100_000 // TEAM,
    "batch_size": 256 // TEAM,  # it counts team steps
    "learning_rate": 1e-4,
    "gamma": 0.95,
    "policy_type": "Boltzmann",
    "temperature": 0.1,
    "start_greedy": 0.0,
    "end_greedy": 0.0,
    "decay_step_greedy": 1,
    "start_training": 4,
    "training_frequency": 1,
    "running_steps": 1_000_000,
    "sync_frequency": 100,
    "use_grad_clip": True,
    "grad_clip_norm": 10.0,
    "distributed_training": False,
    "render": False,
    "fps": 1,
    "logger": "tensorboard",
    "log_dir": "logs",
    "model_dir": "models",
}


def main():
    torch.set_num_threads(int(sys.argv[1]))
    REGISTRY_MULTI_AGENT_ENV["battle"] = RedAgainstRandom
    config = Namespace(**SETTINGS)
    agent = MFQ_Agents(config, make_envs(config))
    agent.train(1)
    start_up, seconds = time.perf_counter() - STARTED, []
    agent.train(WARM_UP - 1)
    for _ in range(STRETCHES):
        began = time.perf_counter()
        try:
            agent.train(STRETCH)
        except (ValueError, RuntimeError):
            break
        seconds.append(time.perf_counter() - began)
    result = {
        "steps_per_second": TEAM * STRETCH / float(np.median(seconds)) if seconds else None,
        "start_up": start_up,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # it writes logs where it runs
        main()
