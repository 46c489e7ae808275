"""An algorithm's own defaults, and what becomes of settings that were made for another."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from marl.config.built_ins import ALGORITHMS
from marl.config.origin import KeyPath, Leaves
from marl.config.section import plain_word
from marl.errors import MarlError, suggest
from marl.system.imports import import_named

# What a preset has tuned for its own algorithm. Its discount belongs to its game.
_TUNED, _KEPT = ("learner", "exploration", "replay", "inertia"), ("learner", "gamma")
SPECIAL = "for_algorithm"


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


def carry_over(layer: Leaves, old: Any, new: Any, is_preset: bool = False) -> Leaves:
    """What stays of settings that were written for the algorithm `old`."""
    is_alike = old is not None and (old.defaults, old.unread) == (new.defaults, new.unread)
    foreign = getattr(old, "model_fields", {}).keys() - new.model_fields.keys()
    has_own_play = new.is_stochastic and not (is_alike and old.is_stochastic)
    kept, lost = {}, []
    for path, value in layer.items():
        is_foreign = path[0] == "options" and path[1:] and plain_word(path[1]) in foreign
        is_tuning = is_preset and not is_alike and path[0] in _TUNED and path != _KEPT
        is_play = path == ("play", "temperature") or (path[0] == "play" and not is_alike)
        if is_foreign or is_tuning or (is_preset and has_own_play and is_play):
            continue
        if not is_alike and is_under(path, new.unread):
            lost.append(".".join(path))
        else:
            kept[path] = value
    if lost:
        warnings.warn(f"{new.__name__} does not read {', '.join(lost)}", stacklevel=1)
    return kept


def settings_for(special: Any, name: Any) -> list[Mapping[str, Any]]:
    """The entries of a file's `for_algorithm` whose comma-separated keys list that name."""
    entries = special.items() if isinstance(special, dict) else [("", None)]
    found: list[Mapping[str, Any]] = []
    for key, settings in entries:
        if not isinstance(settings, dict):
            raise MarlError(f"{SPECIAL} must give a group of settings under each algorithm's name")
        names = [word.strip() if ":" in word else plain_word(word) for word in key.split(",")]
        for unknown in (word for word in names if ":" not in word and word not in ALGORITHMS):
            raise MarlError(
                f"{SPECIAL}: '{unknown}' is no algorithm: {suggest(unknown, ALGORITHMS)}"
            )
        found += [settings] * (name in names or plain_word(str(name)) in names)
    return found
