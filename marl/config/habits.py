"""An algorithm's own defaults, and what becomes of settings that were made for another."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from marl.built_ins import ALGORITHMS
from marl.config.section import plain_word
from marl.errors import MarlError
from marl.imports import import_named

KeyPath = tuple[str, ...]
Leaves = dict[KeyPath, Any]
# What a preset has tuned for its own algorithm. Its discount belongs to its game.
_TUNED, _KEPT = ("learner", "exploration", "replay", "inertia"), ("learner", "gamma")


def find_algorithm(name: Any, given: Mapping[str, Any], may_import: bool) -> Any:
    """Its class, or None. Whatever is wrong with the name is reported where it is used."""
    if not isinstance(name, str):
        return None
    found = given.get(name)
    with suppress(MarlError):
        if path := ALGORITHMS.get(plain_word(name), name if may_import and ":" in name else ""):
            found = found or import_named(path, "algorithm")
    return found if hasattr(found, "unread") and hasattr(found, "model_fields") else None


def is_under(path: KeyPath, keys: tuple[str, ...]) -> bool:
    return any(f"{'.'.join(path)}.".startswith(f"{key}.") for key in keys)


def carry_over(source: Leaves, old_defaults: Leaves, old: Any, new: Any, is_preset: bool) -> Leaves:
    """What stays of a source's settings when its algorithm is changed from `old` to `new`."""
    is_alike = old is not None and (old.defaults, old.unread) == (new.defaults, new.unread)
    kept, lost = {}, []
    for path, value in source.items():
        is_default = path in old_defaults and old_defaults[path] == value
        if path[0] == "options" and path[1:] and plain_word(path[1]) not in new.model_fields:
            continue
        if not is_alike and (is_default or (is_preset and path[0] in _TUNED and path != _KEPT)):
            continue
        if not is_alike and is_under(path, new.unread):
            lost.append(".".join(path))
        else:
            kept[path] = value
    if lost:
        warnings.warn(f"{new.__name__} does not read {', '.join(lost)}", stacklevel=1)
    return kept
