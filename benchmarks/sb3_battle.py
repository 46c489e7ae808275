"""Stable-Baselines3's DQN through SuperSuit, on the `battle-benchmark` workload.

It runs in the peers' own environment, and prints one JSON object. DQN has no mean action, so its
network is the same less that branch. Only living agents' steps count. As in marl,
one update of 256 rows follows each environment step.
"""

import json
import resource
import sys
import time

STARTED = time.perf_counter()

import numpy as np
import supersuit
import torch
from magent2.environments import battle_v4
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3 import DQN

WARM_UP, MEASURED, TEAM = 8, 150, 64  # environment steps, and agents


class RedAgainstRandom(BaseParallelWrapper):
    living_steps = 0

    def __init__(self):
        super().__init__(battle_v4.parallel_env(map_size=40, max_cycles=200))
        self.possible_agents = [agent for agent in self.env.possible_agents if "red" in agent]
        self.rng = np.random.default_rng(1)

    @property
    def agents(self):
        return [agent for agent in self.env.agents if "red" in agent]

    def red(self, dicts):
        return tuple({agent: x for agent, x in d.items() if "red" in agent} for d in dicts)

    def reset(self, seed=None, options=None):
        returned = self.red(self.env.reset(seed=seed))
        self.env.team_sizes = [self.env.env.get_num(handle) for handle in self.env.handles]
        return returned

    def step(self, actions):
        RedAgainstRandom.living_steps += len(self.agents)
        living = self.env.agents
        random = dict(zip(living, self.rng.integers(21, size=len(living)), strict=True))
        seen, rewards, died, cut, infos = self.red(self.env.step(random | actions))
        if not self.agents:  # black_death sees an end only in both flags
            died = cut = dict.fromkeys(seen, True)
        return seen, rewards, died, cut, infos


def main():
    torch.set_num_threads(int(sys.argv[1]))
    env = supersuit.pettingzoo_env_to_vec_env_v1(supersuit.black_death_v3(RedAgainstRandom()))
    model = DQN(
        "MlpPolicy",
        supersuit.concat_vec_envs_v1(env, 1, base_class="stable_baselines3"),
        learning_rate=1e-4,
        buffer_size=100_000,
        learning_starts=256,
        batch_size=256,
        gamma=0.95,
        train_freq=1,
        target_update_interval=100 * TEAM,
        policy_kwargs={"net_arch": [256, 128, 64]},
        device="cpu",
    )
    model.learn(TEAM)
    start_up = time.perf_counter() - STARTED
    model.learn((WARM_UP - 1) * TEAM, reset_num_timesteps=False)
    began, before = time.perf_counter(), RedAgainstRandom.living_steps
    model.learn(MEASURED * TEAM, reset_num_timesteps=False)
    steps, seconds = RedAgainstRandom.living_steps - before, time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    result = {"steps_per_second": steps / seconds, "start_up": start_up, "peak_mb": peak}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
