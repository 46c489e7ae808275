"""Plays a game with random actions, to examine it before a run starts or resumes.

This finds arrays of the wrong shape, rewards that agents share, and state that outlasts an episode.
"""

from collections.abc import Iterator

import numpy as np

from marl.envs.spec.simulator import Simulator
from marl.envs.spec.teams import TeamView
from marl.envs.vector import VectorEnv

MAX_STEPS = 200


def random_episode(envs: VectorEnv) -> Iterator[list[TeamView]]:
    """Play a random episode in every game, and yield the agents that act at each step.

    Each item is a list with one batch of agents for each team that acted, holding what they
    observed before the step. The games are reset first, and play stops after `MAX_STEPS` steps at
    most. The seeds are fixed, so that two calls can be compared.
    """
    rng, games = np.random.default_rng(0), np.arange(envs.count)
    teams = np.tile(np.arange(len(envs.teams)), (envs.count, 1))
    envs.restart(games, games + 1)
    for _ in range(MAX_STEPS):
        views = [view for n in range(len(envs.teams)) if len(view := envs.view(teams == n))]
        envs.step(
            [
                (acting, acting.team.action_space.random(len(acting), acting.legal, rng))
                for acting in views
            ]
        )
        yield views
        if (ended := envs.settle()) and len(ended.games) == envs.count:
            return


def check_one_step(simulator: Simulator) -> None:
    """Reset and step `simulator` once, so that an array of the wrong shape raises an error."""
    next(random_episode(VectorEnv(simulator, np.random.default_rng(0))))


def share_their_reward(simulator: Simulator, teams: list[str]) -> bool:
    """Whether the agents of `teams` (names) seem to share one reward, in a random episode.

    They do if all get the same reward at every step, and that reward is not the same at all steps.
    """
    envs, levels = VectorEnv(simulator, np.random.default_rng(0)), set[float]()
    for views in random_episode(envs):
        rewards = {
            x for view in views if view.team.name in teams for x in envs.outcome(view).rewards
        }
        if len(rewards) > 1:
            return False
        levels |= rewards
    return len(levels) > 1
