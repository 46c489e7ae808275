"""How much a battle's MF-Q goes by its mean action: python -m experiments.shuffle RUN.

Rows of the run's replay are valued with their own mean action, and with another row's.
"""

import sys

import numpy as np

from marl.core.backends import load_backend
from marl.registry import Parts
from marl.runs.folder import RunFolder
from marl.runs.policies import SavedPolicies

ROWS = 20_000


def main(run: str) -> None:
    saved, rng = SavedPolicies.load(run), np.random.default_rng(0)
    policy = saved.policies["red"].build(load_backend(None), Parts())
    state = RunFolder(run).checkpoints.load("state")["state"]["trainer"]
    columns = state["mapping"]["players"]["red"]["experiences"][0]["replay"]["ring"]["columns"]
    rows = rng.integers(len(columns["action"]), size=ROWS)
    frames = {name: columns[name][rows, None] for name in ("observation", "mean_action")}
    inputs = policy.spec.inputs(saved.teams[0].observation, frames, fixed=False)
    q, other = (
        policy.networks[0].predict(inputs | {"mean_action": mean})["values"]
        for mean in (inputs["mean_action"], rng.permutation(inputs["mean_action"]))
    )
    change, best = other - q, q.max(axis=1)
    print(f"{change.mean(axis=1).var() / change.var():.0%} of the change is common to all actions")
    lost = (best - q[np.arange(ROWS), other.argmax(axis=1)]).mean()
    print(f"The other mean's choice loses {lost:.3f}, a random one {(best - q.mean(1)).mean():.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
