"""One replica of a distributed parity run: python -m tests.parity.replica BACKEND REPLICAS OUT."""

import json
import sys

import numpy as np

from marl.core.backends import load_backend
from marl.core.batches import split
from marl.core.interfaces import Placement
from marl.core.specs import flatten
from marl.system.launch import detect_launch
from tests.parity.cases import Case

CASES = [Case(), Case("greedy", encoder="sparse"), Case(loss="mfac", encoder="gru", clipping=False)]


def twenty_updates(case, backend):
    """Each process takes its own shard of an odd-sized batch, whose halves weigh differently."""
    learner, rng, cluster = case.learner(backend), np.random.default_rng(0), backend.cluster
    for index in range(20):
        batch = case.batch(rng, rows=7 + 2 * (index % 3))
        batch["weight"][:3] *= 0.1
        update = learner.update(split(batch, cluster.size)[cluster.rank], 1e-3)
        if index == 10:
            learner.sync_target(0.5)
    return learner, update


def every_copy(learner, backend):
    if not hasattr(backend.cluster, "copies"):
        return [learner.network.get_weights()]
    variables = learner.network.parameters
    copies = backend.cluster.copies(*variables.values())
    return [{name: v.numpy() for name, v in zip(variables, copy, strict=True)} for copy in copies]


def main(name, replicas, out):
    placement = Placement(
        device="cpu", threads=1, replicas=int(replicas), distributed=detect_launch() is not None
    )
    backend, results = load_backend(name, placement), []
    for case in CASES:
        learner, update = twenty_updates(case, backend)
        copies = [flatten(case.spec.shapes, copy).tolist() for copy in every_copy(learner, backend)]
        results.append({"copies": copies, "loss": update.loss, "errors": update.errors.tolist()})
    with open(f"{out}/{backend.cluster.rank}.json", "w") as file:
        json.dump(results, file)
    backend.cluster.sum(np.zeros(1))
    backend.cluster.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
