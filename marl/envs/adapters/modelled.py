"""Fits a modelled game to the policy that will play it, and describes its table and actions."""

import base64
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl.envs.games.modelled_game import INDICES
from marl.envs.spec.batched import defines
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError, blaming

LONGEST_ONE_HOT = 4096  # of an observation that a table reads; past it, agents observe indices
MOST_INDICES = 2**24  # that float32 tells apart


def has_indices(observation: ObservationSpec) -> bool:
    """Whether `observation` is a place's number and the time, and not the game's own vector."""
    return [part.path for part in observation.parts] == [(name,) for name in INDICES]


def prepare(game: Any, saved: Sequence[TeamSpec], for_table: bool) -> None:
    """Give `game` the observations and the listed actions that its players need.

    `saved` describes the teams of a trained policy that will play, if there is one. `for_table`
    says that a new table policy will.
    """
    width, name = game.places + game.horizon, type(game).__name__
    if getattr(game.legal, "shape", ()) == (game.places, game.actions):
        warnings.warn(
            f"{name}.legal masks nothing, unless it is a method of the time", stacklevel=1
        )
    if callable(game.populations):
        warnings.warn(f"{name}.populations names none, unless it is a dict", stacklevel=1)
    if for_table and width > MOST_INDICES:
        raise MarlError(f"a table has at most {MOST_INDICES:,} places and steps, not {width:,}")
    is_unreadable = for_table and (width > LONGEST_ONE_HOT or defines(game, "observations"))
    if is_unreadable or any(has_indices(team.observation) for team in saved):
        game.observe_indices()
    if saved and saved[0].listed:
        restore_actions(game, saved[0].listed)


def described(team: TeamSpec, game: Any) -> TeamSpec:
    """Return `team`, the only one of `game`, with that game's table and its listed actions."""
    table = (game.horizon, game.places, *([game.noises] if game._has_noise else []))
    shows_place = not has_indices(team.observation) and _shows_place(game)
    return replace(team, table=table, shows_place=shows_place, listed=listed_actions(game))


def _shows_place(game: Any) -> bool:
    if game._has_noise or not defines(game, "observations"):
        return True
    places = np.arange(game.places)
    seen = game.observations_at(0, places)[:, : game.places]
    is_square = seen.shape[1] == game.places == np.count_nonzero(seen)
    return bool(is_square and (seen[places, places] == 1).all())


def listed_actions(game: Any) -> str:
    """What the actions of `game` stand for now, as text, or "" if their meanings are fixed."""
    if not defines(game, "get_listed_actions"):
        return ""
    with blaming(f"{type(game).__name__}.get_listed_actions"):
        return base64.b64encode(np.asarray(game.get_listed_actions(), "<i4").tobytes()).decode()


def restore_actions(game: Any, listed: str) -> None:
    """Give the actions of `game` the meanings for which `listed_actions` returned `listed`."""
    with blaming(f"{type(game).__name__}.set_listed_actions"):
        game.set_listed_actions(np.frombuffer(base64.b64decode(listed), "<i4").copy())
