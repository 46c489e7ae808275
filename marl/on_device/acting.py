"""Computes a team's mean action and samples its actions in PyTorch, so that both can use a GPU.

Sampling uses the same random numbers as the numpy code in `marl.algorithms.exploration`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.algorithms.exploration import Exploration, explored
from marl.config.schema import MeanActionConfig
from marl.envs.spec.teams import NO_ACTION, TeamView
from marl.mean_fields.base import Mean
from marl.mean_fields.running import RunningEstimator
from marl.on_device.arrays import DeviceArray, upload


class DeviceMean(RunningEstimator):
    """Computes, on a GPU, the mean of each agent's living teammates' latest one-hot actions."""

    def __init__(self, settings: MeanActionConfig, device: torch.device) -> None:
        super().__init__(Mean(), settings)
        self._device = device

    def estimate(self, view: TeamView, rng: np.random.Generator) -> dict[str, Any]:
        scene, device = view.scene, self._device
        teams, width = len(scene.action_counts), max(scene.action_counts) + 1
        both = np.stack([scene.games * teams + scene.teams, scene.actions - NO_ACTION])
        everyone = upload(both, device)
        counts = torch.zeros((int(scene.games.max()) + 1) * teams * width, device=device)
        ones = torch.ones(len(scene.games), device=device)
        counts.index_add_(0, everyone[0] * width + everyone[1], ones)
        groups, actions = everyone[:, upload(view.rows, device)]
        one_hot = actions[:, None] == torch.arange(width, device=device)
        others = counts.view(-1, width)[groups] - one_hot.float()
        sums = others[:, 1 : 1 + view.team.actions]  # column 0 counts agents that have yet to act
        return {"mean_action": DeviceArray(sums / sums.sum(1, keepdim=True).clamp(min=1))}


def choose(
    scores: Tensor, legal: np.ndarray | None, exploration: Exploration, rng: np.random.Generator
) -> np.ndarray:
    """Sample each agent's action from `scores` (Q-values or logits), on their torch device.

    Sampling is Boltzmann, or greedy at temperature 0, and then epsilon-greedy. `scores` and the
    mask `legal` are [agents, actions], and `legal` is None if every action is legal. Only the
    chosen actions are copied to the CPU.
    """
    device, (temperature, epsilon, _, noise) = scores.device, exploration
    if noise is not None:
        scores = scores + upload(noise, device)
    if legal is not None and not legal.all():
        scores = torch.where(upload(legal, device), scores, -torch.inf)
    if temperature > 0:
        odds = torch.exp((scores - scores.amax(1, keepdim=True)) / temperature)
        # A GPU adds in any order, which in float32 could give an illegal action a tiny probability.
        running = odds.double().cumsum(1)
        thresholds = upload(rng.random(len(scores)), device) * running[:, -1]
        actions = (running <= thresholds[:, None]).sum(1)
    else:
        actions = scores.argmax(1)
    allowed = np.broadcast_to(True, scores.shape) if legal is None else legal
    return explored(actions.cpu().numpy(), allowed.__getitem__, epsilon, rng)
