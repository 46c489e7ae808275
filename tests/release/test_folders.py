"""A run folder that a release wrote opens, whole."""

import shutil
import warnings

import pytest

import marl
from marl.runs.metrics import read_metrics
from tests.release import runs
from tests.release.conftest import RELEASES

pytestmark = pytest.mark.parametrize(
    ("release", "name"),
    [(path, run.name) for path in RELEASES for run in sorted(path.iterdir()) if run.is_dir()],
    indirect=["release"],
    ids=lambda value: getattr(value, "name", value),
)


def test_it_loads_to_the_same_values(release, record, name, backend_name):
    expected = record["runs"][name]
    assert runs.values(release / name, backend_name) == pytest.approx(expected["values"], abs=1e-5)
    assert runs.weight_names(release / name) == expected["weights"]


def test_it_gets_the_same_scores(release, record, name):
    result = runs.flat(marl.evaluate(release / name, games=2) | {"run": ""})
    released = runs.flat(record["runs"][name]["evaluation"])
    assert released.keys() <= result.keys()
    # The first release's intervals for a mean were too narrow.
    expected = {k: v for k, v in released.items() if "/teams/" not in k or "/interval" not in k}
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_it_resumes_to_where_the_release_took_it(release, record, name, backend_name, tmp_path):
    """Only the same optimizer, replay, games and random stream give the same later losses."""
    expected = record["runs"][name]
    run = shutil.copytree(release / name, tmp_path / name)
    with warnings.catch_warnings(action="error", category=UserWarning):
        marl.resume(run, backend=backend_name, progress=False)
    assert expected["final_values"] != pytest.approx(expected["values"], abs=1e-3)
    assert runs.values(run) == pytest.approx(expected["final_values"], abs=1e-5)
    for line, released in zip(read_metrics(run), expected["final_metrics"], strict=True):
        shared = {key: line[key] for key in released} | {"seconds": 0}
        assert shared == pytest.approx(released, rel=1e-4, abs=1e-6)
