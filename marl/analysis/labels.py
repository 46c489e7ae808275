"""Labels groups of runs: by the config values that tell them apart, or as the user asks."""

import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from marl.analysis.runs import LoggedRun, Name, Setting
from marl.errors import MarlError

MAX_KEYS, MAX_LENGTH = 3, 150  # more is too much to read in a legend
_LONG_NUMBER = re.compile(
    r"(?<![\w./-])-?(?=(?:0\.0*)?[1-9](?:\.?\d){6})\d+\.\d+(e[-+]\d+)?(?![\w./])"
)
_CHECKSUM = re.compile(r" #[0-9a-f]{8}$")
Labels = Sequence[str] | Mapping[Any, str]
# A number with its sign, unless that is a hyphen; or else letters. The rest is punctuation.
_WORD = re.compile(r"((?:(?<!\w)-)?\d*\.?\d+(?:e[-+]?\d+)?)|([^\W\d_]+)")


def differing_keys(runs: Sequence[LoggedRun]) -> list[str]:
    """The dotted config keys, such as "learner.gamma", whose values differ among `runs`.

    The seed is ignored, as are keys that affect only speed or logging. An algorithm's option is
    compared only among the algorithms that have it.
    """

    def differs(key: str) -> bool:
        if not key.startswith("options."):
            return _count_apart(runs, [key]) > 1
        owners = {run.config.algorithm for run in runs if key in run.settings}
        return _count_apart([run for run in runs if run.config.algorithm in owners], [key]) > 1

    return list(filter(differs, dict.fromkeys(key for run in runs for key in run.settings)))


def fewest_keys(sets: Sequence[Sequence[LoggedRun]], keys: Sequence[str]) -> Sequence[str]:
    """Return as few config keys as are needed to tell runs apart, to keep their labels short.

    Each of `sets` is a list of runs, which need only be told apart from each other. Unneeded `keys`
    are dropped from last to first, since a later key's value often follows from an earlier one's,
    as an algorithm's options follow from the choice of algorithm.
    """
    for key in keys[::-1]:
        rest = [other for other in keys if other != key]
        if rest and all(_count_apart(runs, rest) == _count_apart(runs, keys) for runs in sets):
            keys = rest
    return keys


def name_settings(runs: Sequence[LoggedRun], keys: Sequence[str]) -> list[Name]:
    """Return a distinct label, such as "algorithm=mfq", for each group of runs that share a config.

    `runs` has one run from each group, and the labels come in that order. `keys` are the config
    keys to show. Groups can also differ by code that no config records. Their labels then gain team
    sizes or numbers of weights, or as a last resort are their folders' names.
    """
    keys = (fewest_keys([runs], keys) if len(keys) > MAX_KEYS else keys) or ["algorithm"]
    exact = [[str(run.settings.get(key)).replace("'", "") for run in runs] for key in keys]
    brief = list(map(_shortened, exact))
    tails = _tails(keys, ".")
    # Only a tuner's values and code make labels so long that their keys must shrink too.
    shown = [
        ", ".join(_pairs(keys if brief == exact else tails, run_values))
        for run_values in zip(*brief, strict=True)
    ]
    weights = [f"{sum(map(math.prod, run.shapes)):,} weights" for run in runs]
    for more in ([""] * len(runs), [run.sizes for run in runs], weights):
        labels = [", ".join(filter(None, pair)) for pair in zip(shown, more, strict=True)]
        if len(set(labels)) == len(runs):
            break
    if len(set(labels)) < len(runs) or len(keys) > MAX_KEYS or max(map(len, labels)) > MAX_LENGTH:
        labels = _tails([os.path.abspath(run.path) for run in runs], os.sep)
    aliases = [{label} for label in labels]
    for columns in (exact, brief):
        for index, values in enumerate(zip(*columns, strict=True)):
            aliases[index] |= {*values, ", ".join(values)}
            for names in (keys, tails):
                pairs = _pairs(names, values)
                aliases[index] |= {*pairs, ", ".join(pairs)}
    return list(map(Name, labels, map(frozenset, aliases)))


def _count_apart(runs: Sequence[LoggedRun], keys: Sequence[str]) -> int:
    return len({tuple(map(run.settings.get, keys)) for run in runs})


def _pairs(keys: Sequence[str], values: Sequence[str]) -> list[str]:
    return [f"{key}={value}" for key, value in zip(keys, values, strict=True)]


def _shortened(values: list[str]) -> list[str]:
    """Shorten config values for a legend, while keeping different values distinct.

    Long decimals are rounded. Where a value names the user's own code, the checksum after the name,
    such as "#1a2b3c4d", is removed.
    """
    for digits in range(3, 17):
        short = [_rounded(_CHECKSUM.sub("", value), digits) for value in values]
        if len(set(short)) == len(set(values)):
            return short
    return values


def _rounded(text: str, digits: int) -> str:
    def shorten(number: re.Match[str]) -> str:
        nines = re.match(r"0\.(9*)", number[0])  # a discount of 0.99991 is not 1
        return repr(float(f"{float(number[0]):.{digits + (len(nines[1]) if nines else 0)}g}"))

    return _LONG_NUMBER.sub(shorten, text)


def _tails(paths: Sequence[str], separator: str) -> list[str]:
    """Shorten file paths or dotted config keys to their last few parts, keeping them all distinct.

    With the `separator` ".", "learner.gamma" becomes "gamma". A last part that means little alone,
    such as "start" or "id", keeps the part before it, as in "epsilon.start".
    """
    split = [path.split(separator) for path in paths]
    vague = ("start", "end", "fraction", "steps", "factory", "id")
    for count in range(1, max(map(len, split))):
        tails = [separator.join(parts[-count - (parts[-1] in vague) :]) for parts in split]
        if len(set(tails)) == len(paths):
            return tails
    return list(paths)


def assign_labels(labels: Labels | None, settings: Sequence[Setting]) -> dict[Setting, str]:
    """Match the user's labels to groups of runs, and return a dict from group to label.

    Each of `settings` is a group of runs that differ only in seed. `labels` may be a dict from
    config values to labels, such as {"mfq": "MF-Q"}, which need not cover every group. It may also
    be a list with a label for each group. If all of those resemble config values ("MF-Q" resembles
    "mfq"), they are matched that way. Otherwise they follow the order in which the user listed the
    runs.
    """
    if labels is None:
        return {}
    names = {setting: set(map(_plain, setting.name.aliases)) for setting in settings}

    def named_by(text: str) -> list[Setting]:
        exact = [setting for setting in settings if setting.name.label == text]
        return exact or [setting for setting in settings if _plain(text) in names[setting]]

    if isinstance(labels, Mapping):
        given: dict[Setting, str] = {}
        for key, label in labels.items():
            if len(found := named_by(str(key))) != 1 or found[0] in given:
                fault = {0: "no setting", 1: "a setting twice"}.get(len(found), "several settings")
                raise MarlError(f"the labels' key '{key}' names {fault}; {_advice(settings)}")
            given[found[0]] = str(label)
        return given
    texts = [labels] if isinstance(labels, str) else list(map(str, labels))
    if len(texts) != len(settings):
        known = "; ".join(setting.name.label for setting in settings)
        raise MarlError(f"give one label for each of {len(settings)}: {known}")
    # In a label such as "N=100", the value is what names the setting.
    matches = [named_by(text) or named_by(text.partition("=")[2]) for text in texts]
    named = [found[0] if len(found) == 1 else None for found in matches]
    return dict(zip(_order(texts, named, settings), texts, strict=True))


def _order(
    texts: Sequence[str], named: Sequence[Setting | None], settings: Sequence[Setting]
) -> Sequence[Setting]:
    """Return groups of runs in the order that matches the user's list of labels for them.

    `settings` are the groups and `texts` the labels. For each label, `named` has the group whose
    config values it resembles ("MF-Q" resembles "mfq"), or None. If every group is matched like
    that, those matches set the order. Otherwise the groups keep their order, and a `MarlError` is
    raised if that looks likely to mislabel one.
    """
    if len(set(known := [setting for setting in named if setting])) == len(settings):
        return known
    sources = []
    for text, meant, setting in zip(texts, named, settings, strict=True):
        # A number alone may be there to count the curves.
        if meant not in (None, setting) and not re.search(r"\d", text):
            label = setting.name.label
            raise MarlError(f"the label '{text}' would go to {label}; {_advice(settings)}")
        if meant is not setting and (source := setting.runs[0].source):
            if source in sources:
                raise MarlError(
                    f"the runs in {source} have no order for a list of labels to follow; list them "
                    f"one by one, or {_advice(settings)}"
                )
            sources.append(source)
    return settings


def _plain(text: str) -> str:
    """Normalise a label for loose matching, so that "MF-Q" is "mfq" and "1e-3" is "0.001"."""
    words = _WORD.findall(text.casefold().replace("−", "-"))
    return "".join(letters or f" {float(number)} " for number, letters in words) or text


def _advice(settings: Sequence[Setting]) -> str:
    keys = [setting.name.label for setting in settings]
    options = " ".join(f"--rename {shlex.quote(key)} ..." for key in keys)
    return f"name each label's setting, as labels={dict.fromkeys(keys, '...')} or {options}"
