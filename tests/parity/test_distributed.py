"""Two replicas match one device on the whole batch."""

import json

import numpy as np
import pytest

from marl.core.specs import flatten
from tests.helpers import cluster_variables, finish, start
from tests.parity.replica import CASES, twenty_updates


@pytest.mark.parametrize(
    ("name", "processes"),
    [("torch", 2), ("tensorflow", 1), ("tensorflow", 2)],
    ids=["torch.distributed", "MirroredStrategy", "MultiWorkerMirroredStrategy"],
)
def test_two_replicas_match_one(backends, tmp_path, name, processes):
    arguments = ("-m", "tests.parity.replica", name, 2 // processes, tmp_path)
    launches = cluster_variables(name) if processes == 2 else [{}]
    for process in [start(*arguments, variables=variables) for variables in launches]:
        finish(process)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(processes)]

    for case, *results in zip(CASES, *ranks, strict=True):
        alone, update = twenty_updates(case, backends[name == "tensorflow"])
        first, second = (copy for result in results for copy in result["copies"])
        errors = [error for result in results for error in result["errors"]]
        assert first == second
        expected = flatten(case.spec.shapes, alone.network.get_weights())
        np.testing.assert_allclose(first, expected, rtol=0, atol=1e-5)
        np.testing.assert_allclose(errors, update.errors, rtol=0, atol=1e-5)
        assert results[-1]["loss"] == pytest.approx(update.loss, abs=1e-5)
