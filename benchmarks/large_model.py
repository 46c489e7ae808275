"""Solves a sparse game of a million places: python -m benchmarks.large_model."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

import marl


class Ring(marl.MeanFieldGame):
    """The crowd game on a long ring, whose appeal rises and falls every 20 places."""

    actions, horizon = 3, 10
    STEPS = np.array([-1, 0, 1])

    def __init__(self, games: int, places: int = 1_000_000) -> None:
        self.places = places
        super().__init__(games)
        ring = np.arange(places, dtype=np.int32)[:, None]
        ends = ((ring[..., None] + self.STEPS[:, None] + self.STEPS) % places).ravel()
        rows = np.arange(0, len(ends) + 1, 3)
        self._moves = sparse.csr_array((np.full(len(ends), 1 / 3), ends, rows))
        self._appeal = 1 - np.abs(ring % 20 - 10) / 10 - np.abs(self.STEPS) / 10

    def moves(self, time: int, crowd: np.ndarray) -> sparse.csr_array:
        return self._moves

    def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
        return self._appeal - np.log(crowd.sum(axis=1, keepdims=True) + 1e-20)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        run = marl.solve(marl.load_config(), Path(folder, "run"), Ring, progress=False)
        seconds, metrics = time.perf_counter() - began, marl.read_metrics(run)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        found = marl.exploit(run, env=Ring)
        reached = metrics["seconds"][metrics["evaluation/exploitability"] <= found["uniform"] / 100]
        soonest = seconds - metrics["seconds"][-1] + reached[0]  # with all that is not iterating
        print(
            f"1% of uniform play's exploitability after {soonest:.0f} s; "
            f"{found['exploitability'] / found['uniform']:.2g} of it at the end, after "
            f"{seconds:.0f} s, in {peak:.1f} GB"
        )
