"""A run folder that a release wrote opens, whole."""

import shutil
import warnings

import pytest

import marl
from marl.runs.metrics import read_metrics
from tests.release import runs
from tests.release.conftest import RECORDS, recording

RUNS = [(release, name) for release, record in RECORDS.items() for name in record["runs"]]
# A checkpoint is read in numpy, so a few runs are enough to show that it suits the other backend.
CROSSING = ("gru", "tensorflow", "ppo")


def each(cases, *more):
    names = ("release", "name", *more)
    return pytest.mark.parametrize(
        names, cases, indirect=["release"], ids=lambda value: getattr(value, "name", value)
    )


@each(RUNS)
def test_it_loads_to_the_same_values(release, record, name):
    run, expected = release / name, record["runs"][name]
    for backend in runs.backends_of(run):
        assert runs.values(run, backend) == pytest.approx(expected["values"], abs=1e-5)
    assert runs.weight_names(run) == expected["weights"]


@each(RUNS)
def test_it_gets_the_same_scores(release, record, name):
    result = runs.flat(marl.evaluate(release / name, games=2) | {"run": ""})
    released = runs.flat(record["runs"][name]["evaluation"])
    assert released.keys() <= result.keys()
    # The first release's intervals for a mean were too narrow.
    expected = {k: v for k, v in released.items() if "/teams/" not in k or "/interval" not in k}
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-5)


@each(
    [
        (release, name, on)
        for release, name in RUNS
        for on in runs.backends_of(release / name)[: 1 + (name in CROSSING)]
    ],
    "on",
)
def test_it_resumes_to_where_the_release_took_it(release, record, name, on, tmp_path):
    """Only the same optimizer, replay, games and random stream give the same later losses."""
    expected = record["runs"][name]
    run = shutil.copytree(release / name, tmp_path / name)
    with warnings.catch_warnings(action="error", category=UserWarning):
        if "vmas" in name or "foraging" in name:  # the release did not save their states
            warnings.filterwarnings("ignore", ".* starts a new episode")
        marl.resume(run, backend=on, progress=False)
    assert expected["final_values"] != pytest.approx(expected["values"], abs=1e-4)
    assert runs.values(run) == pytest.approx(expected["final_values"], abs=1e-5)
    for line, released in zip(read_metrics(run), expected["final_metrics"], strict=True):
        shared = {key: line[key] for key in released} | {"seconds": 0}
        assert shared == pytest.approx(released, rel=1e-4, abs=1e-6)
    if name == "own-parts":
        sent = (run / "diary.txt").read_text().split()
        assert sent == [str(line["steps"]) for line in read_metrics(run)]


@recording("sweep")
def test_a_sweep_its_best_policy_and_an_export_read_the_same(release, record):
    found = runs.other_results(release)
    assert set(record["sweep"]["keys"]) <= set(found["sweep"].pop("keys"))
    released = {name: record[name] for name in found} | {
        "sweep": {"values": record["sweep"]["values"]}
    }
    found, released = runs.flat(found), runs.flat(released)
    assert {key: found[key] for key in released} == pytest.approx(released, abs=1e-5)


@recording("sweep")
def test_a_sweep_knows_its_finished_runs(release, tmp_path):
    out, (settings, grid) = shutil.copytree(release / "sweep", tmp_path / "sweep"), runs.SWEEP
    logs = {path: path.read_bytes() for path in out.glob("*/metrics.jsonl")}
    settings += " options.normalise_observations=false options.normalise_returns=false"
    config = marl.load_config(None, *settings.split(), "exploration.temperature=0.02")  # as then
    found = marl.sweep(config, grid, out, seeds=2)
    assert {run / "metrics.jsonl": (run / "metrics.jsonl").read_bytes() for run in found} == logs
