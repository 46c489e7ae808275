"""The games of the PPO benchmark, as both libraries get them. It imports neither."""

from typing import Any

import supersuit


def spread(continuous_actions: bool = False) -> Any:
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env(continuous_actions=continuous_actions)


def pistonball() -> Any:
    """Ten pistons, each seeing three small grey frames."""
    from pettingzoo.butterfly import pistonball_v6

    env = supersuit.color_reduction_v0(pistonball_v6.parallel_env(n_pistons=10), mode="B")
    return supersuit.frame_stack_v1(supersuit.resize_v1(env, x_size=12, y_size=24), 3)
