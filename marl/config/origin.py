"""What a config was made from, so that it can be made again for another algorithm."""

from dataclasses import dataclass, field
from typing import Any

KeyPath = tuple[str, ...]
Leaves = dict[KeyPath, Any]


@dataclass(frozen=True)
class Origin:
    """All origins are equal, since configs with the same settings are."""

    file: Leaves = field(default_factory=dict, compare=False)
    is_preset: bool = field(default=False, compare=False)
    special: Any = field(default=None, compare=False)  # the file's `for_algorithm`
    changes: tuple[Leaves, ...] = field(default=(), compare=False)
    result: Leaves | None = field(default=None, compare=False)  # what all that came to
    sets_play: bool = field(default=False, compare=False)  # whether `play.temperature` was given
