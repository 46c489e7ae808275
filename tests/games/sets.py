"""Games whose observations hold sets of entities."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence

import marl
from tests.games import Toy


class Flock(Toy):
    """Agents see random entities: in a masked Box, a Sequence of tuples, and a Box of pixels."""

    def __init__(self, agents=3, rows=4, actions=None):
        super().__init__(agents=agents)
        self.rows, self.actions = rows, Box(-1, 1, (2,)) if actions == "box" else Discrete(3)

    def observation_space(self, agent):
        return Dict(
            own=Box(-9, 9, (2,)),
            mood=Discrete(2),
            others=Box(-9, 9, (self.rows, 3)),
            others_present=Box(0, 1, (self.rows,)),
            food=Sequence(Box(-9, 9, (2,))),
            marks=Box(0, 255, (self.rows + 1, 2), np.uint8),
        )

    def action_space(self, agent):
        return self.actions

    def observe(self, agent):
        rng, rows = self.rng, self.rows
        return {
            "own": np.float32(rng.normal(size=2)),
            "mood": int(rng.integers(2)),
            "others": np.float32(rng.normal(1, 2, (rows, 3))),
            "others_present": np.float32(rng.random(rows) < 0.6),
            "food": tuple(np.float32(rng.normal(size=(rng.integers(rows + 1), 2)))),
            "marks": rng.integers(256, size=(rows + 1, 2), dtype=np.uint8),
        }

    def reward(self, agent, actions):
        return float(np.sum(actions[agent]))


class Pointing(marl.BatchedEnv):
    """An agent earns 1 for naming the quadrant of one entity, which the `task` picks out."""

    def __init__(self, games, task, rows=6):
        self.task, self.shape = task, (games, 4, rows)
        seen = Dict(own=Box(0, 1, (3,)), things=Box(-1, 1, (rows, 5)))
        self.teams = {"agent": marl.Team(4, seen, Discrete(4))}

    def reset(self, games, seeds):
        rng = np.random.default_rng(seeds)
        places, own = rng.uniform(-1, 1, (*self.shape, 2)), rng.integers(3, size=self.shape[:2])
        is_kin = rng.random(self.shape).argsort() == 0
        colours = (own[..., None] + ~is_kin * rng.integers(1, 3, size=self.shape)) % 3
        scores = {"farthest": np.square(places).sum(-1), "own colour": is_kin}[self.task]
        picked = np.take_along_axis(places, scores.argmax(-1)[..., None, None], 2)[:, :, 0]
        self.answers = (picked > 0) @ [2, 1]
        things = np.concatenate([places, np.eye(3)[colours]], -1)
        self.seen = {"observation": {"own": np.eye(3)[own], "things": things}}
        return {"agent": self.seen}

    def step(self, actions):
        over = np.ones(len(self.answers), bool)
        ends = {"terminated": over, "truncated": ~over}
        return {"agent": self.seen | ends | {"reward": actions["agent"] == self.answers}}


class Ragged(marl.BatchedEnv):
    """Agent i sees `rows` + i entities, as nested lists, and nothing else."""

    def __init__(self, games, rows=1):
        self.games, self.rows = games, rows
        self.teams = {"agent": marl.Team(2, Dict(food=Sequence(Box(0, 999, (1,)))), Discrete(2))}

    def reset(self, games, seeds):
        sets = [np.arange(self.rows + agent)[:, None] for agent in range(2)]
        return {"agent": {"observation": {"food": [sets] * len(games)}}}

    def step(self, actions):
        over = np.ones(self.games, bool)
        ends = {"terminated": over, "truncated": ~over, "reward": actions["agent"]}
        return {"agent": self.reset(over, over)["agent"] | ends}
