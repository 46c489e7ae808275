"""The public surface of whichever marl is on the path, as plain data."""

import argparse
import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Unpack, get_args, get_origin
from unittest import mock

import marl
from marl.cli import main
from marl.config.loading import presets

ROOT = Path(marl.__file__).parents[1]
PACKAGES = "algorithms auctions buffers envs mean_fields onnx tensorflow testing torch trackers"


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def public_names():
    """All that a package exports, and every dotted path that the manual gives."""
    modules = [marl, *(pkgutil.resolve_name(f"marl.{name}") for name in PACKAGES.split())]
    names = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    for page in pages():
        names.update(re.findall(r"(?:^::: |`@?)(marl(?:\.\w+)+)", page.read_text(), re.M))
    return sorted(name for name in names if not inspect.ismodule(pkgutil.resolve_name(name)))


def callables(names, objects):
    """The parameters of those functions and classes, and of their and `objects`' methods."""
    found = {name: pkgutil.resolve_name(name) for name in names}
    owners = {name: item for name, item in found.items() if isinstance(item, type)}
    owners |= {name: type(item) for name, item in objects.items()}
    for owner_name, owner in owners.items():
        for name, member in inspect.getmembers(owner):
            member = getattr(member, "fget", getattr(member, "func", member))
            is_ours = (getattr(member, "__module__", None) or "").startswith("marl")
            if is_ours and callable(member) and (name == "__len__" or not name.startswith("_")):
                found[f"{owner_name}.{name}"] = member
    found.pop("marl.Config", None)  # its parameters are the config keys
    return {name: _parameters(item) for name, item in found.items()}


def classes(names):
    """What a subclass, or a program that unpacks or reads an instance, relies on."""
    found = {}
    for name in names:
        if isinstance(kind := pkgutil.resolve_name(name), type):
            ours = [base for base in kind.__mro__ if base.__module__.startswith("marl")]
            members = {n for b in ours for n in (*vars(b), *getattr(b, "__annotations__", ()))}
            found[name] = {
                "members": sorted(n for n in members if not n.startswith(("_", "model_"))),
                "tuple": list(getattr(kind, "_fields", ())),
                "abstract": sorted(getattr(kind, "__abstractmethods__", ())),
                "bases": [other for other in names if pkgutil.resolve_name(other) in ours],
            }
    return found


def snippets():
    """The manual's Python."""
    found = ((page, re.findall("```python\n(.*?)```", page.read_text(), re.S)) for page in pages())
    return {f"{page.stem}-{n}": code for page, own in found for n, code in enumerate(own)}


def _parameters(item):
    is_constant = not callable(item) or get_origin(item) is not None  # or a type's alias
    if is_constant or (isinstance(item, type) and issubclass(item, Exception)):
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
    return [field.name for field in dataclasses.fields(event) if not field.name.startswith("_")]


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
