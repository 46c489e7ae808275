"""How the processes of a distributed run divide batches and episodes, and get their own seeds."""

import numpy as np

from marl.core.interfaces import Cluster, State
from marl.errors import MarlError


def share(total: int, cluster: Cluster) -> int:
    """How many of `total` items, such as a batch's examples, this process handles.

    They are divided as evenly as possible among the processes of `cluster`.
    """
    if total < cluster.size:
        raise MarlError(f"{cluster.size} processes cannot share {total} row(s) or episode(s)")
    return len(range(cluster.rank, total, cluster.size))


def process_rng(seed: int, rank: int) -> np.random.Generator:
    """The random generator for the environments, exploration and sampling of the process `rank`.

    Each process of a distributed run gets an independent stream from the run's `seed`.
    """
    return np.random.default_rng([seed, 1 + rank])


def restore_rng(rng: np.random.Generator, state: State, rank: int) -> None:
    """Restore `rng` from the `state` that process 0 of a distributed run saved in a checkpoint.

    A process of any other `rank` derives its own stream from that state, so that no two are alike.
    """
    rng.bit_generator.state = state
    if rank:
        branch = np.random.default_rng([int(rng.integers(2**63)), rank])
        rng.bit_generator.state = branch.bit_generator.state
