"""Stable-Baselines3's PPO through SuperSuit, with its defaults, in the peers' own environment.

Its arguments are those of `main`. It prints one JSON object.
"""

import json
import sys
import time

import numpy as np
import supersuit
import torch
from stable_baselines3 import PPO

from benchmarks import games

ROLLOUT = 2048  # its default for one environment; here over all agents of all games


def main(factory: str, kwargs: str, steps: int, seed: int, copies: int, episodes: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002  # its own `seed` calls a method that SuperSuit lacks
    env, test = (getattr(games, factory)(**json.loads(kwargs)) for _ in range(2))
    agents = supersuit.pettingzoo_env_to_vec_env_v1(supersuit.flatten_v0(_scaled(env)))
    vector = supersuit.concat_vec_envs_v1(agents, copies, base_class="stable_baselines3")
    model = PPO("MlpPolicy", vector, n_steps=round(ROLLOUT / vector.num_envs), device="cpu")
    began = time.perf_counter()
    model.learn(steps)
    seconds, total, test = time.perf_counter() - began, 0.0, supersuit.flatten_v0(_scaled(test))
    for episode in range(episodes):
        seen, _ = test.reset(seed=episode)
        while test.agents:
            actions, _ = model.predict(np.array(list(seen.values())), deterministic=True)
            seen, rewards, *_ = test.step(dict(zip(seen, actions, strict=True)))
            total += sum(rewards.values())
    print(json.dumps({"return": float(total) / episodes, "seconds": seconds}))


def _scaled(env):
    """Pixels from 0 to 1, as marl gives them to its network."""
    if env.observation_space(env.possible_agents[0]).dtype != np.uint8:
        return env
    return supersuit.normalize_obs_v0(supersuit.dtype_v0(env, np.float32))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
