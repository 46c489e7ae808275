"""A simulator that steps all its games in one call: walkers who make for their own goals.

Train it with `marl train env.id=examples.batched_env:Walkers`, or run this file.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete

import marl

STRIDES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32) / 10


class Walkers(marl.BatchedEnv):
    """A step costs a walker its distance from its goal, and more if many go the same way."""

    independent_games = True  # each game follows from its own seed, so workers may share them

    def __init__(self, games, agents=100, steps=20):
        self.teams = {"walker": marl.Team(agents, Box(-1, 1, (2,)), Discrete(len(STRIDES)))}
        self.offsets = np.zeros((games, agents, 2), np.float32)  # from each walker's goal
        self.time, self.steps = np.zeros(games, int), steps

    def reset(self, games, seeds):
        for game, seed in zip(games, seeds, strict=True):
            self.offsets[game] = np.random.default_rng(seed).uniform(-1, 1, self.offsets.shape[1:])
        self.time[games] = 0
        return {"walker": {"observation": self.offsets[games]}}

    def step(self, actions):
        moves = actions["walker"]  # [games, agents]
        shares = np.stack([(moves == move).mean(axis=1) for move in range(len(STRIDES))], axis=1)
        jam = np.take_along_axis(shares, moves, axis=1) * (moves > 0)
        self.offsets = (self.offsets + STRIDES[moves]).clip(-1, 1)
        self.time += 1
        distance = np.abs(self.offsets).sum(axis=2)
        return {
            "walker": {
                "observation": self.offsets,
                "reward": -distance - 0.1 * jam,
                "terminated": np.zeros(len(moves), bool),  # [games] stands for all their agents
                "truncated": self.time == self.steps,
                "info": {"distance": distance},
            }
        }

    # With these two, a resumed run equals an unbroken one.
    def get_state(self):
        return {"offsets": self.offsets, "time": self.time}

    def set_state(self, state):
        self.offsets, self.time = state["offsets"], state["time"]


if __name__ == "__main__":
    config = marl.load_config(steps=60_000, learner={"steps_per_update": 200})
    run = marl.train(config, env=Walkers)
    walkers = marl.evaluate(run, env=Walkers)["results"][0]["teams"]["walker"]
    print(f"trained: {walkers['return']:.0f}, random: {walkers['opponent_return']:.0f}")

    policy, crowd = marl.load_policy(run), Walkers(games=2, agents=10_000)
    results = crowd.reset(np.arange(2), seeds=np.array([1, 2]))
    for _ in range(crowd.steps):
        results = crowd.step(policy.act_batch(results))
    print(f"a crowd of 10,000 ends {results['walker']['info']['distance'].mean():.2f} from home")
