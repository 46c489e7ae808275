"""How far `mfppo`'s control is from the closed form in the systemic-risk game, on fresh seeds."""

from pathlib import Path

import numpy as np

import marl
from experiments.shared import FRESH_SEED, Experiment
from marl.envs import SystemicRisk

SHOCKS = {"published": {"sigma": 0.2, "rho": 0.2}, "large": {"sigma": 1.0, "rho": 0.98}}
GAMES, BANKS = 100, 500  # ten times the banks of training, to be near the mean-field limit


def relative_error(run: Path, shock: dict[str, float]) -> float:
    """The L2 distance of the run's control from the equilibrium's, along its own paths."""
    game, policy, squares = SystemicRisk(GAMES, BANKS, **shock), marl.load_policy(run), np.zeros(2)
    results = game.reset(np.arange(GAMES), np.arange(GAMES) + 1)
    for _ in range(game.horizon):
        actions, wanted = policy.act_batch(results), game.equilibrium_control()
        squares += ((actions["bank"][..., 0] - wanted) ** 2).sum(), (wanted**2).sum()
        results = game.step(actions)
    return float(np.sqrt(squares[0] / squares[1]))


if __name__ == "__main__":
    experiment = Experiment(__doc__, "systemic-risk")
    for name, shock in SHOCKS.items():
        config = marl.load_config("systemic-risk", seed=FRESH_SEED, env={"kwargs": shock})
        runs = experiment.sweep(name, config, {}, seeds=3)
        errors = ", ".join(f"{x:.1%}" for x in sorted(relative_error(run, shock) for run in runs))
        seconds = np.median([marl.read_metrics(run)["seconds"][-1] for run in runs])
        print(f"{name}: errors of {errors}, in {seconds:.0f} s", flush=True)
