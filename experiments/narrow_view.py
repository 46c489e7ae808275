"""Does the mean action win battles where agents see little? And how much do like seeds differ?"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import marl
from experiments.battle import GAME, NEARBY, Q_LEARNING
from experiments.shared import FRESH_SEED, Experiment
from marl.cli.reports import describe_comparison
from marl.evaluation.tournament import tournament

NEAREST = slice(5, 8)  # of 13 cells: an agent's own, and those that it can hit
SEEDS, GAMES, PAPERS_WIN_RATE = 8, 20, 0.9
VIEWS = {"narrow": {"network.factory": "experiments.narrow_view:Narrow"}, "whole": {}}
SETTINGS = GAME | Q_LEARNING | {"learner.target": "greedy", "seed": FRESH_SEED}


class Narrow(nn.Module):
    """The built-in network's layers, on the middle of the view."""

    def __init__(self, inputs: dict[str, tuple[int, ...]], actions: int) -> None:
        super().__init__()
        self.view = nn.Sequential(nn.Flatten(), nn.Linear(9 * inputs["observation"][2], 128))
        self.mean = nn.Linear(*inputs["mean_action"], 32) if "mean_action" in inputs else None
        self.head = nn.Sequential(
            *(nn.ReLU(), nn.Linear(128 + 32 * bool(self.mean), 128)),
            *(nn.ReLU(), nn.Linear(128, 64)),
            *(nn.ReLU(), nn.Linear(64, actions)),
        )

    def forward(self, inputs: dict[str, Any]) -> torch.Tensor:
        codes = [self.view(inputs["observation"][:, NEAREST, NEAREST])]
        codes += [self.mean(inputs["mean_action"])] if self.mean else []
        return self.head(torch.cat(codes, 1))


def lopsided(runs: list[Path]) -> str:
    """In how many pairs of these runs one scores as the paper's MF-Q did against IQL."""
    rates = np.array(tournament(runs, games=GAMES)["win_rates"], float)
    pairs = rates[np.triu_indices(len(runs), 1)]
    return f"{(np.maximum(pairs, 1 - pairs).round(9) >= PAPERS_WIN_RATE).sum()} of {len(pairs)}"


def main() -> None:
    experiment = Experiment(__doc__, "narrow-view")
    for view, network in VIEWS.items():
        runs = []
        for algorithm, extra in {"iql": {}, "mfq": NEARBY}.items():
            grid = SETTINGS | network | extra | {"algorithm": algorithm, "backend": "torch"}
            runs += experiment.sweep(f"{view}/{algorithm}", "battle", grid, SEEDS)
            print(f"{view} view, {algorithm}: {lopsided(runs[-SEEDS:])} pairs", flush=True)
        print(describe_comparison(marl.compare(runs, "tournament", games=GAMES)), flush=True)


if __name__ == "__main__":
    main()
