"""How the processes of a cluster divide their rows and their random numbers."""

import numpy as np

from marl.core.interfaces import Cluster, State
from marl.errors import MarlError


def share(total: int, cluster: Cluster) -> int:
    """How many of `total` rows or episodes this process handles, when the cluster divides them."""
    if total < cluster.size:
        raise MarlError(f"{cluster.size} processes cannot share {total} row(s) or episode(s)")
    return len(range(cluster.rank, total, cluster.size))


def process_rng(seed: int, rank: int) -> np.random.Generator:
    """The random generator behind one process's games, exploration and sampling."""
    return np.random.default_rng([seed, 1 + rank])


def restore_rng(rng: np.random.Generator, state: State, rank: int) -> None:
    """Restore `rng` from the `state` that rank 0 saved. Other ranks branch a new stream from it."""
    rng.bit_generator.state = state
    if rank:
        branch = np.random.default_rng([int(rng.integers(2**63)), rank])
        rng.bit_generator.state = branch.bit_generator.state
