"""`mfppo` beside Stable-Baselines3's PPO, at equal steps: python -m benchmarks.ppo SB3_PYTHON.

Both have their default settings and one thread. They train side by side, a core each, and then take
their likeliest actions in episodes with the same seeds.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import marl
from benchmarks import games
from marl.process import own_process

SEEDS, GAMES = (101, 102, 103), 8
# A factory in benchmarks/games.py, its arguments, the steps, and the episodes to score.
TASKS = (
    ("spread", {}, 40_000, 50),
    ("spread", {"continuous_actions": True}, 40_000, 50),
    ("pistonball", {}, 40_000, 10),
)


def ours(factory: str, kwargs: dict[str, Any], steps: int, seed: int, episodes: int) -> list[float]:
    env = {"id": f"benchmarks.games:{factory}", "kwargs": kwargs, "games": GAMES, "workers": 0}
    config = marl.load_config(algorithm="mfppo", backend="torch", env=env, steps=steps, seed=seed)
    config = marl.load_config(config, "play.temperature=0")  # as SB3 is scored
    with tempfile.TemporaryDirectory() as folder:
        run = marl.train(config, Path(folder, "run"), progress=False)
        policy, seconds = marl.load_policy(run), marl.read_metrics(run)["seconds"][-1]
    test, total = getattr(games, factory)(**kwargs), 0.0
    for episode in range(episodes):
        seen, _ = test.reset(seed=episode)
        policy.reset()
        while test.agents:
            seen, rewards, *_ = test.step(policy.act(seen))
            total += sum(rewards.values())
    return [total / episodes, seconds]


def main(python: str) -> None:
    own_process()
    for factory, kwargs, steps, episodes in TASKS:
        rows = []
        for seed in SEEDS:
            words = map(str, (factory, json.dumps(kwargs), steps, seed, GAMES, episodes))
            command = [python, "-m", "benchmarks.sb3_ppo", *words]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as peer:
                result = ours(factory, kwargs, steps, seed, episodes)
                printed = peer.communicate()[0].splitlines()[-1]
                rows.append([result, [*json.loads(printed).values()]])
        print(factory, kwargs, f"{steps:,} steps")
        for name, (returns, seconds) in zip(("marl", "SB3"), np.moveaxis(rows, 0, 2), strict=True):
            print(f"  {name:<5}returns {returns.round(1)}, seconds {seconds.round()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
