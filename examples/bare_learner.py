"""A learner and a buffer in a loop of your own: python examples/bare_learner.py BACKEND.

Agents pick one of three rooms. Each is paid its room's comfort, less the share of the others who
were in it the step before.
"""

import sys

import numpy as np

import marl
from marl.buffers import Priorities, ReplayBuffer

AGENTS, COMFORT = 32, np.array([1.0, 0.5, 0.0])


def main(backend="torch"):
    inputs = {"observation": (1,), "mean_action": (3,)}
    learner = marl.make_learner(inputs, actions=3, backend=backend, seed=1, head_layers=[32])
    replay = ReplayBuffer(10_000, priorities=Priorities(), seed=1)
    rng, nothing = np.random.default_rng(1), np.zeros((AGENTS, 1))
    mean = np.zeros((AGENTS, 3))

    for step in range(400):
        q = learner.network.predict({"observation": nothing, "mean_action": mean})["values"]
        action = np.where(
            rng.random(AGENTS) < rng.random(), rng.integers(3, size=AGENTS), q.argmax(1)
        )
        reward = COMFORT[action] - mean[np.arange(AGENTS), action]
        rooms = np.eye(3)[action]
        before, mean = mean, (rooms.sum(0) - rooms) / (AGENTS - 1)
        replay.add(mean=before, action=action, reward=reward, next_mean=mean)

        rows, keys, weights = replay.sample(AGENTS, beta=0.5)
        batch = {
            "now": {"observation": nothing, "mean_action": rows["mean"]},
            "next": {"observation": nothing, "mean_action": rows["next_mean"]},
            "action": rows["action"],
            "reward": rows["reward"],
            "discount": np.zeros(AGENTS),  # only this step's pay counts
            "weight": weights,
            "temperature": 0.1,
        }
        update = learner.update(batch, learning_rate=0.01 * (1 - step / 400))
        replay.update_priorities(keys, update.errors)
        if step % 50 == 0:
            learner.sync_target(tau=1.0)

    crowded = {"observation": [[0.0]], "mean_action": [[0.8, 0.1, 0.1]]}
    values = learner.network.predict(crowded)["values"][0]
    print("With the first room crowded, the rooms are worth", values.round(2))
    return values


if __name__ == "__main__":
    main(*sys.argv[1:])
