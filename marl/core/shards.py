"""How the processes of a cluster divide their rows and their random numbers."""

import numpy as np

from marl.core.interfaces import Cluster, State
from marl.errors import MarlError


def share(total: int, cluster: Cluster) -> int:
    """How many of a batch's rows, or of an iteration's episodes, fall to this process."""
    if total < cluster.size:
        raise MarlError(f"{cluster.size} processes cannot share {total} row(s) or episode(s)")
    return len(range(cluster.rank, total, cluster.size))


def process_rng(seed: int, rank: int) -> np.random.Generator:
    """The random generator behind one process's games, exploration and sampling."""
    return np.random.default_rng([seed, 1 + rank])


def restore_rng(rng: np.random.Generator, state: State, rank: int) -> None:
    """Restore a generator from the first process's saved one, from which the others branch."""
    rng.bit_generator.state = state
    if rank:
        branch = np.random.default_rng([int(rng.integers(2**63)), rank])
        rng.bit_generator.state = branch.bit_generator.state
