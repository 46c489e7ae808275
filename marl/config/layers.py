"""Between nested settings, as people spell them, and a path for each value."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from marl.config.origin import KeyPath
from marl.config.reader import MAX_DEPTH
from marl.config.schema import Config, TeamConfig
from marl.config.section import Schedule, Section, plain_word
from marl.errors import MarlError, suggest

_DEFAULTS = Config()
_SCALARS = (int, float, bool, str, type(None))


def assignments(value: Any, schema: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """Every leaf with its path, dotted keys expanded and spelt as the schema spells them."""
    if len(path) > MAX_DEPTH:
        raise MarlError(f"'{'.'.join(path[:3])}...' is nested more than {MAX_DEPTH} deep")
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if schema is TeamConfig and isinstance(value, str | list | tuple):
        value = {"play" if isinstance(value, str) else "agents": value}
    if _is_group(schema) and value in (None, {}):  # a heading with nothing under it
        return
    if not isinstance(value, Mapping) or not value:
        yield path, value
        return
    if schema is Schedule and {"start", "end"} <= {plain_word(str(key)) for key in value}:
        yield path, {_known_key(str(key), Schedule, path): child for key, child in value.items()}
        return
    if not all(isinstance(key, str) for key in value):
        yield path, value  # for the schema to refuse, since a config's keys are text
        return
    fields, is_dict = _fields(schema) if _is_section(schema) else {}, get_origin(schema) is dict
    for key, child in value.items():
        name, dot, rest = str(key).partition(".") if fields or is_dict else (str(key), "", "")
        if fields and name not in fields:
            name = _known_key(name, schema, path)
        inner = get_args(schema)[1] if is_dict else fields.get(name)
        if fields and inner is None and not dot and type(child) in _SCALARS:
            yield (*path, name), child  # as the call below would, only sooner
        else:
            yield from assignments({rest: child} if dot else child, inner, (*path, name))


@cache
def _fields(section: type[Section]) -> dict[str, Any]:
    """The type of each key of a section that has keys under it, and None for each other key."""
    kinds = {name: field.annotation for name, field in section.model_fields.items()}
    return {name: x if _is_group(x) or x is Schedule else None for name, x in kinds.items()}


def _is_group(schema: Any) -> bool:
    return get_origin(schema) is dict or (_is_section(schema) and schema is not Schedule)


def _is_section(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, Section)


def _known_key(name: str, section: type[Section], path: KeyPath) -> str:
    if (word := plain_word(name)) in section.model_fields:
        return word
    elsewhere = [key for key in all_keys() if key.endswith(f".{word}")]
    siblings = [".".join((*path, key)) for key in section.model_fields]
    full = ".".join((*path, name))
    hint = f"did you mean '{elsewhere[0]}'?" if elsewhere else suggest(full, siblings)
    raise MarlError(f"unknown key '{full}': {hint}")


def all_keys(section: type[Section] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        inner: Any = field.annotation
        if _is_section(inner) and inner is not Schedule:
            yield from all_keys(inner, f"{prefix}{name}.")
        else:
            yield prefix + name


def assign(data: dict[str, Any], path: KeyPath, value: Any) -> None:
    current: Any = _DEFAULTS
    for name in path[:-1]:
        current = getattr(current, name, None) if isinstance(current, Section) else None
        if not isinstance(data.get(name), dict):
            # Setting one end of a schedule keeps the other.
            ends = dict.fromkeys(("start", "end"), data[name]) if name in data else None
            data[name] = (ends or current.model_dump()) if isinstance(current, Schedule) else {}
        data = data[name]
    if isinstance(current, Schedule) and path[-1] in ("fraction", "steps") and value is not None:
        data.pop("fraction" if path[-1] == "steps" else "steps", None)  # the newer length counts
    # A later change must not reach back into its layer.
    data[path[-1]] = value if type(value) in _SCALARS else deepcopy(value)
