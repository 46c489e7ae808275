"""Groups runs into settings, whose runs differ only by seed, and pools settings over games."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from marl.analysis.labels import differing_keys, fewest_keys, name_settings
from marl.analysis.runs import LoggedRun, Setting
from marl.registry import KEYS


def group(runs: Sequence[LoggedRun]) -> list[Setting]:
    """Group runs into settings, in the order of their first runs. No seed counts twice in one."""
    groups: list[list[LoggedRun]] = []
    for run in runs:
        alike = [own for own in groups if all(map(run.is_like, own))]
        if any(run.repeats(other) for own in alike for other in own):
            continue
        if free := [own for own in alike if all(run.seed != other.seed for other in own)]:
            free[0].append(run)
        else:
            groups.append([run])
    _warn_of_unknown_code([own[0] for own in groups if len(own) > 1])
    firsts = [own[0] for own in groups]
    return list(map(Setting, name_settings(firsts, differing_keys(firsts)), groups))


def _warn_of_unknown_code(runs: Sequence[LoggedRun]) -> None:
    unknown = {
        f"{key}={run.settings[key]}"
        for run in runs
        for key in KEYS.values()
        if "<" in run.settings.get(key, "") and key not in run.code
    }
    if unknown:
        warnings.warn(
            f"runs with {' and '.join(sorted(unknown))} are pooled as seeds, though they have no "
            "record of what that code held; if it differed between them, they cannot be told "
            "apart, so list each kind in a call of its own",
            stacklevel=1,
        )


def by_game(settings: Sequence[Setting]) -> dict[str, list[Setting]]:
    """Each game's settings, with the runs that they have in it."""
    names = dict.fromkeys(run.game for own in settings for run in own.runs)
    # A partial records only its function's name, where `env.id` has the module's too.
    whole = {name: next((n for n in names if n.endswith(f":{name}")), name) for name in names}
    games: dict[str, list[Setting]] = {}
    for game in dict.fromkeys(whole.values()):
        parts = (replace(s, runs=[r for r in s.runs if whole[r.game] == game]) for s in settings)
        games[game] = [own for own in parts if own.runs]
    return games


def pool_games(settings: Sequence[Setting]) -> list[Setting] | None:
    """Settings over all games, if there are several games and each has the same several settings.

    Keys that are not needed to tell a game's settings apart may differ by game, as presets do.
    """
    games = list(by_game(settings).values())
    if len(games) < 2 or len(games[0]) < 2:
        return None
    firsts = [[own.runs[0] for own in game] for game in games]
    keys = fewest_keys(firsts, list(dict.fromkeys(chain(*map(differing_keys, firsts)))))
    pools: dict[tuple[str | None, ...], list[LoggedRun]] = {}
    for own in settings:
        pools.setdefault(tuple(map(own.runs[0].settings.get, keys)), []).extend(own.runs)
    for runs in firsts:
        if not len({tuple(map(run.settings.get, keys)) for run in runs}) == len(runs) == len(pools):
            return None
    names = name_settings([runs[0] for runs in pools.values()], keys)
    return list(map(Setting, names, pools.values()))
