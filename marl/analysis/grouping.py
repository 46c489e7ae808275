"""Groups runs that differ only in seed, and merges matching groups across environments."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from marl.analysis.labels import differing_keys, fewest_keys, name_settings
from marl.analysis.runs import LoggedRun, Setting
from marl.registry import KEYS


def group(runs: Sequence[LoggedRun]) -> list[Setting]:
    """Sort runs into labelled groups, within which they differ only in seed.

    Groups are in order of first appearance. If two runs have the same config and seed, the second
    is dropped when its metrics are identical, and otherwise goes into a separate group.
    """
    groups: list[list[LoggedRun]] = []
    for run in runs:
        alike = [members for members in groups if all(map(run.is_like, members))]
        if any(run.repeats(other) for members in alike for other in members):
            continue
        free = [members for members in alike if all(run.seed != other.seed for other in members)]
        if free:
            free[0].append(run)
        else:
            groups.append([run])
    _warn_of_unknown_code([members[0] for members in groups if len(members) > 1])
    firsts = [members[0] for members in groups]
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
    """Split groups of runs by the environment that they trained in.

    Each of `settings` is a labelled group of runs. The result maps each environment's name to a
    list of those groups, each holding only its runs in that environment.
    """
    names = dict.fromkeys(run.game for setting in settings for run in setting.runs)
    # A partial records only its function's name, where `env.id` has the module's too.
    whole = {name: next((n for n in names if n.endswith(f":{name}")), name) for name in names}
    games: dict[str, list[Setting]] = {}
    for game in dict.fromkeys(whole.values()):
        parts = (replace(s, runs=[r for r in s.runs if whole[r.game] == game]) for s in settings)
        games[game] = [setting for setting in parts if setting.runs]
    return games


def pool_games(settings: Sequence[Setting]) -> list[Setting] | None:
    """Merge matching groups of runs across environments, such as all MF-Q's runs and all PPO's.

    Each of `settings` is a group of runs that differ only in seed. It returns None unless there are
    several environments, each with the same two or more groups. Groups are matched only on the
    config keys needed to tell them apart, so other hyperparameters may differ by environment.
    """
    games = list(by_game(settings).values())
    if len(games) < 2 or len(games[0]) < 2:
        return None
    firsts = [[setting.runs[0] for setting in game] for game in games]
    keys = fewest_keys(firsts, list(dict.fromkeys(chain(*map(differing_keys, firsts)))))
    pools: dict[tuple[str | None, ...], list[LoggedRun]] = {}
    for setting in settings:
        pools.setdefault(tuple(map(setting.runs[0].settings.get, keys)), []).extend(setting.runs)
    for runs in firsts:
        if not len({tuple(map(run.settings.get, keys)) for run in runs}) == len(runs) == len(pools):
            return None
    names = name_settings([runs[0] for runs in pools.values()], keys)
    return list(map(Setting, names, pools.values()))
