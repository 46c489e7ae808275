"""How batches are divided among threads and processes, and how each process gets its own seed."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from marl.core.batches import Batch, split
from marl.core.capture import is_separable
from marl.core.interfaces import Cluster, Loss, State
from marl.errors import MarlError
from marl.system.threads import map_on_threads

_Result = TypeVar("_Result")

# Multiply-adds in a shard's forward pass. Less is not worth a thread, and more outgrows the cache.
LEAST_SHARD_WORK, MOST_SHARD_WORK = 2**25, 2**27
MOST_SHARDS = 8  # each holds a gradient of its own until all are added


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


def count_shards(model: Any, loss: Loss, batch: Batch) -> int:
    """The number of parts into which one update splits `batch`, so that threads can share them.

    `model` holds the networks in training. The number is 1 unless the batch is large, the device is
    a CPU, the algorithm is on-policy, `loss` is marked `separable`, and the networks are made of
    built-in layers alone. It never depends on the number of cores, since the order in which
    gradients are added affects their rounding.
    """
    cluster, spec = model.cluster, model.model_spec
    if not (is_separable(loss) and spec.policy.is_on_policy and cluster.is_on_cpu):
        return 1
    if cluster.size > 1 or any(any(network.code) for network in model.parts.values()):
        return 1
    rows, subs = len(batch["weight"]), sum(sub.network.work for sub in spec.subs.values())
    work = rows * (spec.policy.work * max(spec.team_size, 1) + subs)
    if work < 2 * LEAST_SHARD_WORK:
        return 1
    return min(2 * math.ceil(work / (2 * MOST_SHARD_WORK)), MOST_SHARDS, rows)


def map_shards(
    compute: Callable[[Batch], _Result], batch: Batch, count: int, threads: int, cluster: Cluster
) -> list[_Result]:
    """Split `batch` into `count` shards, and list what `compute` gives for each, in order.

    Up to `threads` threads share them, each under `cluster`'s settings.
    """

    def on_device(shard: Batch) -> _Result:
        with cluster.on_device():  # some of its settings are a thread's own
            return compute(shard)

    return map_on_threads(on_device, split(batch, count), threads)
