"""Random play, by which a game is examined before a run starts or resumes."""

from collections.abc import Iterator

import numpy as np

from marl.envs.spec.simulator import Simulator
from marl.envs.spec.teams import TeamView
from marl.envs.vector import VectorEnv

MAX_STEPS = 200


def random_episode(envs: VectorEnv) -> Iterator[list[TeamView]]:
    """Play an episode in each game, the same at every call. Yields who acted after each step."""
    rng, games = np.random.default_rng(0), np.arange(envs.count)
    teams = np.tile(np.arange(len(envs.teams)), (envs.count, 1))
    envs.restart(games, games + 1)
    for _ in range(MAX_STEPS):
        views = [view for n in range(len(envs.teams)) if len(view := envs.view(teams == n))]
        envs.step([(own, own.team.action_space.random(len(own), own.legal, rng)) for own in views])
        yield views
        if (ended := envs.settle()) and len(ended.games) == envs.count:
            return


def check_one_step(simulator: Simulator) -> None:
    """Reset and step the simulator once, which refuses any array of the wrong shape."""
    next(random_episode(VectorEnv(simulator, np.random.default_rng(0))))


def share_their_reward(simulator: Simulator, teams: list[str]) -> bool:
    """Whether the agents of those teams all earn the same at each step, and not a constant."""
    envs, levels = VectorEnv(simulator, np.random.default_rng(0)), set[float]()
    for views in random_episode(envs):
        rewards = {x for own in views if own.team.name in teams for x in envs.outcome(own).rewards}
        if len(rewards) > 1:
            return False
        levels |= rewards
    return len(levels) > 1
