"""Estimates the memory that training in a game will take, so that too large a run is refused."""

from collections import Counter
from collections.abc import Sequence

from marl.agents.agent_spec import AgentSpec
from marl.config.schema import Config
from marl.envs.spec.teams import TeamSpec
from marl.runs import footprint


def training_memory(
    config: Config, teams: Sequence[TeamSpec], agents: Sequence[AgentSpec], has_update_process: bool
) -> Counter[str]:
    """Estimate the bytes that one training process and its helper processes need.

    Each entry is labelled with its cause, such as "learner.batch_size=128". `teams` describes all
    the game's teams, and `agents` each policy that learns. `has_update_process` says whether a
    second process computes the gradient updates.
    """
    needs = footprint.of_games(teams, config.env.games)
    (games,) = needs
    needs[games] *= 2 if config.evaluation.steps else 1
    batch_size = config.learner.batch_size
    for agent in agents:
        spec, experience = agent.policy.network, agent.experience
        copies = agent.policy.networks * (footprint.WEIGHT_COPIES + config.self_play.pool_size)
        length = (experience.history if spec.gru_units else 1) * max(agent.model.team_size, 1)
        needs += footprint.of_network(spec, copies, batch_size, length)
        for sub in agent.model.subs.values():
            copies = experience.networks * footprint.WEIGHT_COPIES
            needs += footprint.of_network(sub.network, copies, batch_size)
        needs += Counter(agent.algorithm.experience.memory(experience))
        needs[games] += footprint.of_acting(spec, experience.agents)
        copies = experience.agents // max(agent.model.team_size, 1)
        needs[games] += copies * experience.training_bytes
    if config.env.workers != "auto":
        workers = min(config.env.workers, config.env.games)
        needs[f"env.workers={workers}"] = workers * footprint.WORKER_BYTES
    if has_update_process:
        needs["overlap=true"] = footprint.PROCESS_BYTES
    return needs
