"""Finds the settings that affect what a run learns, so that two runs' configs can be compared."""

import os
from collections.abc import Set
from typing import Any

from marl.config.built_ins import ALGORITHMS, CHAMPION, ESTIMATORS, GAMES, SCRIPTS, short_name
from marl.config.layers import assignments
from marl.config.schema import Config
from marl.system.secrets import hidden

# These change a run's speed and records, and its result by no more than rounding.
_INCIDENTAL = {
    *("device", "capture", "threads", "overlap", "on_device", "env.workers", "worker_timeout"),
    *("log_steps", "checkpoint_seconds", "keep_checkpoints", "trackers"),
}
_CODE = {"env.id": GAMES, "algorithm": ALGORITHMS, "mean_action.estimator": ESTIMATORS}
_PLAYERS = ("init", "evaluation.against", "self_play.rivals")


def deciding_settings(config: Config, also: Set[str] = frozenset()) -> dict[str, str]:
    """The settings that affect what a run learns, as text, such as {"learner.gamma": "0.9"}.

    Names are normalised, so two spellings of one algorithm or game compare equal. Settings that
    affect only speed or logging, such as `device`, are left out unless `also` lists their keys.
    """
    settings, left_out = {}, _INCIDENTAL - also
    for path, value in assignments(hidden(config.model_dump()), None, ()):
        key, is_team = ".".join(path), path[0] == "teams"
        if value is not None and key in _CODE:
            value = short_name(value, _CODE[key])
        elif value and (key in _PLAYERS or (is_team and path[-1] == "play")):
            value = _player(value)
        is_unsaid = value == {} or (is_team and value in (None, "learn"))
        if key not in left_out and not is_unsaid:
            settings[key] = repr(value)
    return settings


def _player(name: Any) -> Any:
    if not isinstance(name, str):
        return tuple(map(_player, name))
    word = name.strip().lower()
    return word if word in (*SCRIPTS, CHAMPION, "learn") else os.path.normpath(name)


def names_other_runs(config: Config) -> bool:
    """Whether `config` uses the saved policy of another run that exists on disk.

    Such a policy may play a team, or be an opponent in self-play or in evaluation.
    """
    teams = (team.play for team in config.teams.values())
    players = (*teams, *config.self_play.rivals, config.evaluation.against)
    return any(
        _player(name) not in (*SCRIPTS, "learn") and os.path.exists(os.path.expanduser(name))
        for name in players
    )
