"""Games written in the many ways that people write them."""

from enum import Enum

import numpy as np
from gymnasium.spaces import Box, Dict

from tests.games import Toy


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


class Sense(Enum):
    SIGHT = 1
    SMELL = "nose"


class Showing(Toy):
    """Declares the given space, and shows everyone the given observation."""

    def __init__(self, space, seen, **options):
        super().__init__(**options)
        self.space, self.seen = space, seen

    def observation_space(self, agent):
        return self.space

    def observe(self, agent):
        return self.seen


class Telling(Toy):
    """Each agent's info is `tell(agent, episode, time)`."""

    def __init__(self, tell, **options):
        super().__init__(**options)
        self.tell, self.episode = tell, -1

    def begin(self):
        self.episode += 1

    def info(self, agent):
        return self.tell(agent, self.episode, self.time)


class Returning(Toy):
    """Pays 1 a step, and passes what it would return through the given functions."""

    def __init__(self, step=lambda *values: values, reset=lambda *values: values, **options):
        super().__init__(**options)
        self.after_step, self.after_reset = step, reset

    def reward(self, agent, actions):
        return 1.0

    def reset(self, seed=None, options=None):
        return self.after_reset(*super().reset(seed))

    def step(self, actions):
        return self.after_step(*super().step(actions))


class EndsForAll(Returning):
    """As in RLlib, only "__all__" says that the sixth step was the last."""

    def __init__(self, how):
        super().__init__(length=10**6)
        self.how = how

    def step(self, actions):
        seen, rewards, died, cut, told = super().step(actions)
        {"terminations": died, "truncations": cut}[self.how]["__all__"] = self.time == 6
        return seen, rewards, died, cut, told


class Traffic(Toy):
    """The game of tests/fixtures/format-1-traffic, which must keep fitting it.

    Cars have tuples for ids and see a grey image. Buses see two images. With `trams`, there are
    also agents whose observations do not fit their space.
    """

    def __init__(self, buses=2, trams=1):
        vehicles = [f"{k}_{i}" for k, n in (("bus", buses), ("tram", trams)) for i in range(n)]
        super().__init__([("car", 0), ("car", 1), *vehicles], length=4)

    def observation_space(self, agent):
        if "car" in agent:
            return pixels(2, 3)
        if "bus" in agent:
            return Dict(front=pixels(2, 2, 1), rear=pixels(2, 2, 1))
        return Box(0, 9, (2, 2, 3), np.uint8)

    def observe(self, agent):
        ramp = np.arange(12, dtype=np.uint8) * 20 + self.time
        if "car" in agent:
            return ramp[:6].reshape(2, 3)
        if "bus" in agent:
            return {"front": ramp[:4].reshape(2, 2, 1), "rear": ramp[8:].reshape(2, 2, 1)}
        return ramp.reshape(3, 2, 2) / 30
