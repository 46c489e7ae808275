"""The Ising phase transition, learned by MF-Q, beside a Gibbs sampler's."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import marl
from experiments.shared import FRESH_SEED, Experiment
from marl.envs import BatchedIsing, to_pettingzoo

TEMPERATURES, SEEDS, SIZE = (0.8, 1.0, 1.2, 1.4, 2.0), 5, 20
BURN_IN, MEASURED = 300, 300  # environment steps
WELL_VISITED = 0.01  # of all agent-steps
TRUE_Q = np.array([(2 - up, up - 2) for up in range(5)])
CHECKERBOARD = np.indices((SIZE, SIZE)).sum(axis=0) % 2 * 2 - 1


def neighbour_sums(spins: np.ndarray) -> np.ndarray:
    return sum(np.roll(spins, shift, axis) for axis in (-2, -1) for shift in (1, -1))


def gibbs(temperature: float, chains: int = 5, sweeps: int = 6000) -> float:
    """The median over chains of |mean spin|, updating one checkerboard colour at a time."""
    rng, spins, orders = np.random.default_rng(0), np.ones((chains, SIZE, SIZE)), []
    for _ in range(sweeps):
        for colour in (-1, 1):
            up = rng.random(spins.shape) < 1 / (1 + np.exp(-neighbour_sums(spins) / temperature))
            spins = np.where(colour == CHECKERBOARD, 2 * up - 1, spins)
        orders.append(np.abs(spins.mean(axis=(1, 2))))
    return float(np.median(np.mean(orders[sweeps // 6 :], axis=0)))


def trial(run: Path, seed: int) -> tuple[float, ...]:
    """The learned policy's order, its checkerboard order, and its worst well-visited Q error."""
    env = to_pettingzoo(BatchedIsing, size=SIZE, max_cycles=BURN_IN + MEASURED)
    policy = marl.load_policy(run)
    policy.reset(seed=seed)
    (observations, infos), lattices, learned = env.reset(), [], np.full((5, 2), np.nan)
    while env.agents:
        actions = policy.act(observations, infos)
        observations, *_, infos = env.step(actions)
        lattices.append(2 * np.reshape(list(actions.values()), (SIZE, SIZE)) - 1)
        if len(lattices) % 20 == 1:  # an agent's Q-values depend only on its neighbours' spins
            ups = (neighbour_sums(lattices[-1]).ravel() + 4) // 2
            learned[ups] = list(policy.q_values(observations, infos).values())
    spins = np.array(lattices[BURN_IN:])
    visits = np.zeros((5, 2))
    np.add.at(visits, ((neighbour_sums(spins) + 4) // 2, (spins + 1) // 2), 1 / spins.size)
    order, staggered = (
        np.abs((spins * sign).mean(axis=(1, 2))).mean() for sign in (1, CHECKERBOARD)
    )
    return order, staggered, np.abs(learned - TRUE_Q)[visits >= WELL_VISITED].max()


def main() -> None:
    experiment, rows = Experiment(__doc__, "ising"), []
    for temperature in TEMPERATURES:
        heat = dict.fromkeys(("exploration.temperature", "play.temperature"), temperature)
        runs = experiment.sweep(str(temperature), "ising", heat | {"seed": FRESH_SEED}, SEEDS)
        rows.append([trial(run, seed) for seed, run in enumerate(runs, FRESH_SEED)])
    results = np.array(rows)
    orders, sampled = results[..., 0], [gibbs(temperature) for temperature in TEMPERATURES]
    for temperature, reference, rows in zip(TEMPERATURES, sampled, results, strict=True):
        print(
            f"T = {temperature}: sampler {reference:.2f}, median {np.median(rows[:, 0]):.2f} of "
            f"{rows[:, 0].round(2)}; checkerboard order at most {rows[:, 1].max():.2f}; "
            f"Q error at most {rows[:, 2].max():.3f}"
        )
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(TEMPERATURES, sampled, "k--s", label="Gibbs sampler")
    axes.plot(TEMPERATURES, np.median(orders, axis=1), "C0-o", label="MF-Q, median")
    axes.plot(TEMPERATURES, orders, "C0.", alpha=0.4)
    axes.axvline(1.135, color="grey", linewidth=0.5, label="infinite lattice's transition")
    axes.set(xlabel="temperature", ylabel="|mean spin|")
    axes.legend()
    figure.savefig(experiment.out / "ising.png", dpi=110)


if __name__ == "__main__":
    main()
