"""Trackers, against the real libraries and with no network."""

import json
import shutil
import signal
import threading
import warnings
from contextlib import chdir, suppress
from itertools import count
from types import SimpleNamespace

import pytest

import marl
from marl.errors import MarlError
from marl.runs.metrics import read_metrics
from marl.trackers import Mlflow, Tracker
from tests.helpers import assert_same_run, finish, start, stopped, toy, wait_for

RIVAL = """
import pathlib, time, marl.trackers, mlflow.store.tracking.sqlalchemy_store
tracker, config, folder = marl.trackers.Mlflow(), marl.Config(), pathlib.Path()
(folder / "ready").touch()
while not (folder / "mlflow.db").exists():
    time.sleep(0.01)
print(tracker.open(config, folder, None))
tracker.send(1, {"x": 2})
"""


class Listing(Tracker):
    """Fails at the calls whose numbers are in `faults`."""

    def __init__(self, faults=()):
        self.calls, self.faults, self.count = [], faults, 0

    def note(self, *call):
        self.count += 1
        if self.count in self.faults:
            raise ConnectionError("the service is down")
        self.calls.append(call)

    def open(self, config, path, run_id):
        self.note("open", run_id)
        return run_id or "first"

    def send(self, steps, metrics):
        self.note("send", {"steps": steps, **metrics})

    def close(self, failed):
        self.note("close", failed)


class Own(marl.Callback):
    def on_log(self, event):
        event.log("own (count)", 7)


def short(*overrides):
    return toy("Toy", "steps=500", "log_steps=50", *overrides)


def sent(*trackers):
    return [call[1] for tracker in trackers for call in tracker.calls if call[0] == "send"]


def test_wandb_carries_on_one_run(tmp_path, monkeypatch):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    try:
        run = stopped(short("trackers=[wandb]"), tmp_path / "run")
        marl.resume(run, progress=False)
        assert wandb.run is None
    finally:
        wandb.teardown()

    records = []
    for file in sorted(tmp_path.glob("wandb/offline-run-*/*.wandb")):
        data, at = file.read_bytes(), 7  # each record of a file this short follows a header of 7
        while at < len(data):
            end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
            records.append(Record.FromString(data[at + 7 : end]))
            at = end
    starts = [record.run for record in records if record.HasField("run")]
    assert len(starts) >= 2
    assert {own.run_id for own in starts} == {starts[0].run_id}
    assert {item.key: item.value_json for item in starts[0].config.update}["algorithm"] == '"mfq"'
    rows = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]
    expected = [(line["steps"], line["return/agent"]) for line in read_metrics(run)]
    assert [(row["_step"], row["return/agent"]) for row in rows] == expected


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A new MLflow database, which another process opened while this one was creating it."""
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        rival = start("-c", RIVAL, cwd=folder)
        try:
            import mlflow

            wait_for((folder / "ready").exists, rival)
            with chdir(folder):
                ours = deliver(folder, None, {"x": 1})
            theirs = finish(rival)[0].strip()
        finally:
            rival.kill()
        yield SimpleNamespace(client=mlflow.MlflowClient(), first=[ours, theirs])


def deliver(path, run_id, *lines, first_step=1, config=None):
    """Send lines to MLflow as a run would, in an experiment named after its folder."""
    tracker = Mlflow(experiment=path.name)
    run_id = tracker.open(config or short(), path, run_id)
    for steps, line in enumerate(lines, first_step):
        tracker.send(steps, line)
    tracker.close(failed=False)
    return run_id


def curves(client, run_id):
    """By the name that a key stands for."""
    data = client.get_run(run_id).data
    return {
        data.tags.get(key, key): sorted(x.value for x in client.get_metric_history(run_id, key))
        for key in data.metrics
    }


def runs_in(client, experiment):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def test_runs_that_create_mlflows_database_together_are_all_sent(store):
    assert [curves(store.client, run_id) for run_id in store.first] == [{"x": [1]}, {"x": [2]}]


def test_distinct_names_stay_distinct_in_mlflow_over_a_resume(store, tmp_path):
    names = ["speed>limit", "speed<limit", "a" * 250 + "x", "a" * 250 + "y", "b/", "b", "", "c?"]
    first = {name: n for n, name in enumerate(names)}
    late = {"c!": 100, "c_": 200, "speed_limit": 300}
    run_id = deliver(tmp_path, None, first)
    second = late | {name: first[name] + 10 for name in reversed(names)}
    deliver(tmp_path, run_id, late, second, first_step=2)
    expected = {name: [n, n + 10] for name, n in first.items()}
    assert curves(store.client, run_id) == expected | {name: [n, n] for name, n in late.items()}


def test_an_untagged_mlflow_curve_carries_on_under_its_key(store, tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"steps": 1, "own (count)": 1}\n')
    run_id = deliver(tmp_path, None)
    store.client.log_metric(run_id, "own _count_", 1, step=1)
    deliver(tmp_path, run_id, {"own [count]": 9, "own (count)": 2}, first_step=2)
    assert curves(store.client, run_id) == {"own (count)": [1, 2], "own [count]": [9]}


def test_distinct_settings_stay_distinct_in_mlflow(store, tmp_path):
    kwargs = {"speed>limit": "s1", "speed<limit": "s2", "in": {"a.b": "s3", "a": {"b": "s4"}}}
    run_id = deliver(tmp_path, None, {"x": 1}, config=toy("Toy", env={"kwargs": kwargs}))
    assert {"s1", "s2", "s3", "s4"} <= set(store.client.get_run(run_id).data.params.values())


@pytest.mark.parametrize("failures", [1, 999])
def test_a_failure_while_opening_leaves_one_mlflow_run_that_has_ended(
    store, tmp_path, monkeypatch, failures
):
    def log_batch(*arguments, **options):
        if next(calls) < failures:
            raise ConnectionError("the service is down")
        return working(*arguments, **options)

    calls, working, tracker = count(), type(store.client).log_batch, Mlflow(tmp_path.name)
    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(type(store.client), "log_batch", log_batch)
        run = marl.train(short("steps=100"), tmp_path / "run", callbacks=[tracker], progress=False)
    assert [found.info.status for found in runs_in(store.client, tmp_path.name)] == ["FINISHED"]
    marl.resume(run, callbacks=[tracker], progress=False)
    (found,) = runs_in(store.client, tmp_path.name)
    assert (found.info.status, found.data.params["steps"]) == ("FINISHED", "100")
    assert len(curves(store.client, found.info.run_id)["seconds"]) == len(read_metrics(run))


def test_mlflow_carries_on_one_run(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "battles")
    monkeypatch.chdir(tmp_path)
    import mlflow

    config = short("trackers=MLflow", "log_steps=100", "evaluation={steps: 200, games: 1}")
    run = stopped(config, tmp_path / "run")
    client, first = store.client, json.loads((run / "tracker-mlflow.json").read_text())
    assert client.get_run(first["id"]).info.status == "KILLED"
    marl.resume(run, steps=600, callbacks=[Own()], progress=False)
    (found,) = runs_in(client, "battles")
    assert (found.info.run_name, found.info.status) == ("run", "FINISHED")
    assert found.data.params["learner.batch_size"] == "32"
    assert found.data.metrics["own _count_"] == 7
    for name in ("return/agent", "evaluation/score"):
        history = client.get_metric_history(found.info.run_id, name)
        expected = [(line["steps"], line[name]) for line in read_metrics(run) if name in line]
        assert sorted((point.step, point.value) for point in history) == expected
    assert mlflow.active_run() is None

    (run / "tracker-mlflow.json").write_text(json.dumps(first | {"id": "0" * 32}))
    marl.resume(run, progress=False)
    again = json.loads((run / "tracker-mlflow.json").read_text())["id"]
    assert len(client.get_metric_history(again, "seconds")) == len(read_metrics(run))

    with pytest.warns(UserWarning, match="the tracker Mlflow raised"):
        marl.train(toy("Toy", steps=50), "b", callbacks=[Mlflow(tracking_uri="no-such://store")])


def test_lines_written_twice_after_a_kill_are_sent_once(tmp_path):
    config, first, second = short(), Listing(), Listing()
    early = stopped(config, tmp_path / "early", signal.SIGINT)
    with marl.Trainer(config, tmp_path / "run", callbacks=[first], progress=False) as trainer:
        trainer.train(400)
    shutil.rmtree(trainer.path / "checkpoints")
    shutil.copytree(early / "checkpoints", trainer.path / "checkpoints")
    marl.resume(trainer.path, callbacks=[second], progress=False)
    logs = sent(first, second), read_metrics(trainer.path)
    assert [line["steps"] for line in logs[0]] == [line["steps"] for line in logs[1]]
    assert (second.calls[0], second.calls[-1]) == (("open", "first"), ("close", False))


def test_a_failing_tracker_costs_one_warning_and_a_resume_makes_it_good(train):
    broken, mended = Listing(faults=range(4, 999)), Listing()
    with pytest.warns(UserWarning, match="raised ConnectionError: the service is down") as caught:
        run = train(short(), callbacks=[broken])
    assert len(caught) == 1
    assert_same_run(run, train(short()))
    marl.resume(run, callbacks=[mended], progress=False)
    assert len(sent(broken)) == 2
    assert sent(broken, mended) == read_metrics(run)


def test_a_tracker_that_hangs_is_left_behind(train):
    class Hanging(Tracker):
        def open(self, config, path, run_id):
            release.wait()
            raise TimeoutError

    release = threading.Event()
    with pytest.warns(UserWarning, match="had not finished after worker_timeout"):
        run = train(short("worker_timeout=0.1"), callbacks=[Hanging()])
    release.set()
    assert read_metrics(run)[-1]["steps"] >= 500


def test_a_tracker_hears_that_the_run_failed(train):
    tracker = Listing()
    with pytest.raises(MarlError, match="fell over"):
        train(toy("Faulty", "env.kwargs.fault=raises"), callbacks=[tracker])
    assert tracker.calls[-1] == ("close", True)


def test_a_missing_library_refuses_a_new_run_but_not_a_resumed_one(train, tmp_path, monkeypatch):
    run = train(toy("Toy", "trackers=tests.trackers.test_trackers:Listing", steps=50))
    assert json.loads((run / "tracker-listing.json").read_text())["id"] == "first"
    monkeypatch.setattr("marl.trackers.registry.is_installed", lambda name: False)
    with pytest.raises(MarlError, match=r'pip install "\.\[wandb\]"'):
        marl.train(toy("Toy", "trackers=wandb"), tmp_path / "new")
    assert not (tmp_path / "new").exists()
    monkeypatch.setattr(Listing, "library", "absent")
    with pytest.warns(UserWarning, match="needs absent, which is not installed"):
        marl.resume(run, steps=100, progress=False)


def test_what_is_no_tracker_is_refused(train):
    with pytest.raises(MarlError, match="did you mean 'wandb'"):
        toy("Toy", "trackers=[wanb]")
    with pytest.raises(MarlError, match="must be a subclass"):
        train(toy("Toy", "trackers=tests.trackers.test_trackers:Own"))


def test_two_of_a_class_keep_their_own_notes_and_replace_the_configs(train):
    pair = [Listing(), Listing()]
    run = train(
        toy("Toy", "trackers=tests.trackers.test_trackers:Listing", steps=400), callbacks=pair
    )
    notes = sorted(path.name for path in run.glob("tracker-*"))
    assert notes == ["tracker-listing-2.json", "tracker-listing.json"]
    assert sent(pair[0]) == sent(pair[1]) == read_metrics(run)


@pytest.mark.parametrize("method", ["on_run_start", "on_run_end"])
def test_another_callbacks_error_is_the_one_raised(train, method):
    bad, tracker = type("Bad", (marl.Callback,), {method: lambda *_: 1 / 0})(), Listing()
    with pytest.raises(ZeroDivisionError):
        train(toy("Toy", steps=50), callbacks=[bad, tracker])
    assert tracker.calls[-1:] == [("close", False)] * (method == "on_run_end")


def test_an_error_between_slices_is_a_failure(tmp_path):
    tracker = Listing()
    with suppress(KeyError), marl.Trainer(toy("Toy"), tmp_path, callbacks=[tracker]) as trainer:
        trainer.train(300)
        raise KeyError
    assert tracker.calls[-1] == ("close", True)
