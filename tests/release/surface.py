"""The public surface of whichever marl is on the path, as plain data."""

import argparse
import dataclasses
import inspect
from typing import Unpack, get_args, get_origin
from unittest import mock

import marl
from marl.cli import main
from marl.config.loading import presets

PACKAGES = ("", "auctions", "buffers", "envs", "algorithms", "mean_fields", "onnx", "trackers")


def callables(objects):
    """The parameters of each exported function, class and method, and of `objects`' methods."""
    found = {}
    for package in PACKAGES:
        module = getattr(marl, package) if package else marl
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = getattr(module, name)
    owners = {name: item for name, item in found.items() if isinstance(item, type)}
    owners |= {name: type(item) for name, item in objects.items()}
    for owner_name, owner in owners.items():
        for name, member in inspect.getmembers(owner):
            is_ours = getattr(getattr(member, "fget", member), "__module__", None) or ""
            if is_ours.startswith("marl") and (name == "__len__" or not name.startswith("_")):
                found[f"{owner_name}.{name}"] = getattr(member, "fget", member)
    del found["marl.Config"]  # its parameters are the config keys
    return {name: _parameters(item) for name, item in found.items()}


def _parameters(item):
    if isinstance(item, type) and issubclass(item, Exception):
        return []
    found = []
    for p in inspect.signature(item).parameters.values():
        if get_origin(p.annotation) is Unpack:  # keywords that a TypedDict lists
            found += [
                [n, "KEYWORD_ONLY", "None"] for n in get_args(p.annotation)[0].__annotations__
            ]
        else:
            found.append([p.name, p.kind.name, None if p.default is p.empty else repr(p.default)])
    return found


def fields(event):
    return [field.name for field in dataclasses.fields(event)]


def commands():
    """Each command's arguments: how many values, the default, and whether it is required."""
    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True) as parse:
        parse.side_effect = LookupError
        try:
            main(["config"])
        except LookupError:
            parser = parse.call_args.args[0]
    (choices,) = (action.choices for action in parser._actions if action.choices)
    return {
        command: {
            name: {"nargs": action.nargs, "default": action.default, "required": action.required}
            for action in choices[command]._actions
            for name in action.option_strings or [action.dest]
        }
        for command in choices
    }


def defaults(tree=None, prefix=""):
    """Each config key's default."""
    flat = {}
    for key, value in (marl.Config().model_dump(mode="json") if tree is None else tree).items():
        is_group = isinstance(value, dict) and value
        flat |= defaults(value, f"{prefix}{key}.") if is_group else {prefix + key: value}
    return flat


def choices():
    """The words that each config key accepts."""
    schema, found = marl.Config.model_json_schema(), {}
    for section, field in [("", schema), *schema["properties"].items()]:
        group = schema["$defs"].get(field.get("$ref", "").rpartition("/")[2], field)
        for key, options in group.get("properties", {}).items():
            words = [
                w for option in options.get("anyOf", [options]) for w in option.get("enum", [])
            ]
            if words:
                found[".".join(filter(None, [section, key]))] = words
    return found


def preset_names():
    return list(presets())
