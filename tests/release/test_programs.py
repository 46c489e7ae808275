"""A program written against the latest release keeps working."""

import json
import re

import pytest

import marl
from tests.helpers import ROOT, toy
from tests.release import runs, surface
from tests.release.conftest import LATEST, RECORDS
from tests.release.record import Interrupt

# Each gives what the released default gave.
NEW_DEFAULTS = {
    (game, "agents"): "None"
    for game in (
        "marl.MeanFieldGame",
        *(
            f"marl.envs.{name}"
            for name in ("CrowdModelling", "Epidemic", "FourRooms", "LeftRight", "LinearQuadratic")
        ),
    )
}
# This one is new on purpose, and has its upgrade step.
NEW_DEFAULTS["marl.algorithms.OnlineMirrorDescent", "normalise_observations"] = "None"
# Names that were removed or changed on purpose. Each needs its upgrade step in the changelog.
BROKEN = (
    *(f"marl.envs.{name}" for name in ("Ising", "GaussianSqueeze", "Congestion", "BeachBar")),
    "marl.algorithms.Step",
)
# They passed `*arguments` and `**settings` on to their rules, and now name the same ones.
SPELT_OUT = [f"marl.envs.Batched{name}" for name in ("Ising", "Squeeze", "Congestion", "BeachBar")]


@pytest.fixture(scope="module")
def record():
    def is_kept(name):
        return not any(f"{name}.".startswith(f"{broken}.") for broken in BROKEN)

    released = RECORDS[LATEST]
    kept = {
        key: {n: x for n, x in released[key].items() if is_kept(n)}
        for key in ("callables", "classes")
    }
    return released | kept | {"names": list(filter(is_kept, released["names"]))}


@pytest.mark.parametrize("name", BROKEN)
def test_each_break_has_an_upgrade_step(name):
    assert re.search(rf"`[\w.]*\b{name.rpartition('.')[2]}`", (ROOT / "CHANGELOG.md").read_text())


def test_every_call_still_binds(record):
    objects = runs.objects()
    current = surface.callables({*surface.public_names(), *record["names"]}, objects)
    for name, released in record["callables"].items():
        today = current[name]
        if name in SPELT_OUT:
            released = released[:1]
        released = [[*p[:2], NEW_DEFAULTS.get((name, p[0]), p[2])] for p in released]
        assert [p for p in released if p not in today] == [], name
        positional = [p for p in released if "POSITIONAL" in p[1]]
        assert today[: len(positional)] == positional, name
        added = [p for p in today if p not in released and not p[1].startswith("VAR")]
        assert [p for p in added if p[2] is None] == [], f"{name} has a new required parameter"
    for name, attributes in record["attributes"].items():
        assert all(hasattr(objects[name], attribute) for attribute in attributes)


def test_every_class_can_still_be_subclassed_read_and_unpacked(record):
    current = surface.classes(record["names"])
    for name, released in record["classes"].items():
        today = current[name]
        assert set(released["members"]) <= set(today["members"]), name
        assert set(released["bases"]) <= set(today["bases"]), name
        assert set(today["abstract"]) <= set(released["abstract"]), name
        assert today["tuple"] == released["tuple"] or not released["tuple"], name


def snippets():
    """Each different piece of Python in the latest release's manual, and in today's."""
    manuals = {LATEST.name: RECORDS[LATEST]["snippets"], "today": surface.snippets()}
    ids = {code: f"{when}-{n}" for when, own in manuals.items() for n, code in own.items()}
    return [pytest.param(code, id=name) for code, name in ids.items()]


@pytest.mark.parametrize("code", snippets())
def test_the_manuals_python_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def test_events_keep_their_fields(record, train):
    listener = Interrupt()
    train(toy("Toy", "steps=300"), callbacks=[listener])
    for kind, fields in record["events"].items():
        assert set(fields) <= set(listener.events[kind])


def test_every_command_line_still_parses(record):
    current = surface.commands()
    for command, released in record["commands"].items():
        for name, was in released.items():
            now = current[command][name]
            assert now["default"] == was["default"], (command, name)
            assert now["nargs"] in (was["nargs"], "?" if was["nargs"] is None else "*"), name
        required = {name for name, now in current[command].items() if now["required"]}
        assert required <= {name for name, was in released.items() if was["required"]}


def test_every_config_key_keeps_its_default_and_its_choices(record):
    current = surface.defaults()
    assert {key: current[key] for key in record["defaults"]} == record["defaults"]
    for key, value in record["defaults"].items():
        is_end = key in ("exploration.temperature.start", "exploration.temperature.end")
        expected = marl.load_config("exploration.temperature=0.02") if is_end else marl.Config()
        assert marl.load_config(None, f"{key}={json.dumps(value)}") == expected, key
    context = {"frames.view": ["frames.count=2"], "auction.menu": ["algorithm=fpi"]}
    for key, words in record["choices"].items():
        for word in words:
            config = marl.load_config(None, *context.get(key, []), f"{key}={word}")
            assert surface.defaults(config.model_dump(mode="json"))[key] == word


def test_every_preset_still_loads(record):
    for name in record["presets"]:
        assert marl.load_config(name) != marl.Config()
