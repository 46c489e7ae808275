"""Small games for the tests of scores, plots and GIFs."""

import numpy as np

from tests.games import Toy

MADE = []  # every Counted game


class Counted(Toy):
    """Counts its closings, and breaks on request. Its frames are a bar that grows."""

    metadata = {"name": "counted", "render_modes": ["rgb_array"]}

    def __init__(self, agents=("left_0", "right_0"), frames="rgb", fault=None, render_mode=None):
        if fault == "making" and len(MADE) == 2:
            raise RuntimeError("out of licences")
        super().__init__(agents)
        self.frames, self.fault, self.closings = frames, fault, 0
        self.buffer = np.full((4, 8, 4), 255, np.uint8)
        MADE.append(self)

    def step(self, actions):
        if self.fault == "step":
            raise RuntimeError("the simulator fell over")
        return super().step(actions)

    def render(self):
        self.buffer[:, : self.time, :3] = 51
        rgb = self.buffer[..., :3].copy()
        return {
            "rgb": rgb,
            "buffer": self.buffer,
            "shares": rgb / 255,
            "floats": rgb.astype(np.float32),
            "int64": rgb.astype(np.int64),
            "grey": rgb[..., :1],
            "none": None,
            "channels first": rgb.transpose(2, 0, 1),
        }[self.frames]

    def close(self):
        self.closings += 1


class Partners(Toy):
    """Both earn 1 at a step in which both choose action 2."""

    def __init__(self):
        super().__init__(["speaker_0", "listener_0"])

    def reward(self, agent, actions):
        return float(set(actions.values()) == {2})


class Crowded(Toy):
    """Nine agents who see the same each pay the share of them that made the same choice."""

    def __init__(self):
        super().__init__(agents=9)

    def observe(self, agent):
        return np.ones(2, np.float32)

    def reward(self, agent, actions):
        return -list(actions.values()).count(actions[agent]) / 9


def always_first(observations, legal, rng):
    return legal.argmax(axis=1)
