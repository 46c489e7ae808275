"""A program written against a release keeps working."""

import json

import marl
from tests.helpers import toy
from tests.release import runs, surface
from tests.release.record import Interrupt


def test_every_call_still_binds(release, record):
    objects = {"policy": runs.load(release / "pool"), "mechanism": runs.load(release / "auction")}
    current = surface.callables(objects)
    for name, released in record["callables"].items():
        today = current[name]
        assert [p for p in released if p not in today] == [], name
        positional = [p for p in released if "POSITIONAL" in p[1]]
        assert today[: len(positional)] == positional, name
        added = [p for p in today if p not in released and not p[1].startswith("VAR")]
        assert [p for p in added if p[2] is None] == [], f"{name} has a new required parameter"
    for name, attributes in record["attributes"].items():
        assert all(hasattr(objects[name], attribute) for attribute in attributes)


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
            # `render` still falls back on random, but must know whether an opponent was named.
            falls_back = (command, name, was["default"]) == ("render", "--against", "random")
            assert now["default"] == (None if falls_back else was["default"]), (command, name)
            assert now["nargs"] in (was["nargs"], "?" if was["nargs"] is None else "*"), name
        required = {name for name, now in current[command].items() if now["required"]}
        assert required <= {name for name, was in released.items() if was["required"]}


def test_every_config_key_keeps_its_default_and_its_choices(record):
    current = surface.defaults()
    assert {key: current[key] for key in record["defaults"]} == record["defaults"]
    for key, value in record["defaults"].items():
        assert marl.load_config(None, f"{key}={json.dumps(value)}") == marl.Config(), key
    context = {"frames.view": ["frames.count=2"], "auction.menu": ["algorithm=fpi"]}
    for key, words in record["choices"].items():
        for word in words:
            config = marl.load_config(None, *context.get(key, []), f"{key}={word}")
            assert surface.defaults(config.model_dump(mode="json"))[key] == word


def test_every_preset_still_loads(record):
    for name in record["presets"]:
        assert marl.load_config(name) != marl.Config()
