"""A mixer of your own: python examples/custom_mixer.py BACKEND.

VDN adds the agents' Q-values, and so misses the best joint policy of the two-step game. This mixer
bends their sum, which is enough to find it.
"""

import sys

import numpy as np
from gymnasium.spaces import Box, Discrete

import marl
from marl.algorithms import VDN, SubNetwork

# Exploration stays uniform, as in the paper, so that only the mixer decides what is learned.
SETTINGS = {
    "steps": 40_000,
    "overlap": False,
    "network.agent_id": True,
    "exploration.epsilon": 1.0,
    "learner.gamma": 0.99,
}


class TwoStep(marl.BatchedEnv):
    """The game of Rashid et al. (2018). First, one agent picks which matrix game both then play."""

    PAYOFFS = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])

    def __init__(self, games):
        self.teams = {"agent": marl.Team(2, Box(0, 1, (3,)), Discrete(2))}
        self.stage = np.zeros(games, int)

    def reset(self, games, seeds):
        self.stage[games] = 0
        return {"agent": {"observation": self.observe()[games]}}

    def step(self, actions):
        first, second = actions["agent"].T
        reward = self.PAYOFFS[self.stage, first, second] / 2  # each agent's half of the team's
        is_over = self.stage > 0
        self.stage = np.where(is_over, self.stage, 1 + first)
        ends = {"terminated": is_over, "truncated": np.zeros_like(is_over)}
        return {"agent": {"observation": self.observe(), "reward": reward, **ends}}

    def state(self):
        return np.eye(3)[self.stage]

    def observe(self):
        return self.state()[:, None].repeat(2, axis=1)


def torch_mixer(weights, inputs):
    import torch

    bent = torch.nn.functional.softplus(inputs["values"].sum(-1, keepdim=True))
    return bent + inputs["global_state"] @ weights["offsets"]


def tensorflow_mixer(weights, inputs):
    import tensorflow as tf

    bent = tf.nn.softplus(tf.reduce_sum(inputs["values"], -1, keepdims=True))
    return bent + inputs["global_state"] @ weights["offsets"]


class BentSum(VDN):
    training_inputs = ("global_state",)  # replay keeps it, and acting never sees it

    def sub_networks(self, inputs):
        mixer = SubNetwork(
            inputs={"values": inputs["alive"], "global_state": inputs["global_state"]},
            outputs={"values": 1},
            function={"torch": torch_mixer, "tensorflow": tensorflow_mixer}.get,
            weights={"offsets": (*inputs["global_state"], 1)},
            rate=5.0,
        )
        return {"mixer": mixer}


def main(backend="torch", *overrides):
    for algorithm in (VDN, BentSum):
        config = marl.load_config(marl.load_config(**SETTINGS), *overrides, backend=backend)
        run = marl.train(config, env=TwoStep, algorithm=algorithm)
        (result,) = marl.evaluate(run, env=TwoStep, algorithm=algorithm, games=1)["results"]
        print(f"{algorithm.__name__} earns {result['teams']['agent']['return']:g} of 8")


if __name__ == "__main__":
    main(*sys.argv[1:])
