"""The games of the PPO benchmark, as both libraries get them. It imports neither."""

from typing import Any

import numpy as np
import pygame
import supersuit
from gymnasium.spaces import Box
from mpe2 import simple_spread_v4
from pettingzoo.butterfly.pistonball.pistonball import raw_env
from pettingzoo.utils.conversions import aec_to_parallel

VIEW = Box(0, 255, (12, 16), np.uint8)


def spread(continuous_actions: bool = False) -> Any:
    return simple_spread_v4.parallel_env(continuous_actions=continuous_actions)


def pistonball() -> Any:
    """Ten pistons, each seeing two frames of the blue in every tenth pixel near the floor."""
    return supersuit.frame_stack_v1(aec_to_parallel(Thinned(n_pistons=10)), 2)


class Thinned(raw_env):
    """Copying whole views, only to shrink them, would take four fifths of the time."""

    def observation_space(self, agent: str) -> Box:
        return VIEW

    def observe(self, agent: str) -> np.ndarray:
        left = self.wall_width + self.piston_width * (self.agent_name_mapping[agent] - 1)
        floor = self.screen_height - self.wall_width - self.piston_body_height
        pixels = pygame.surfarray.pixels3d(self.screen)
        return pixels[left : left + 120 : 10, floor - 160 : floor : 10, 2].copy()
