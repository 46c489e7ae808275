"""Gives the caller's labels to settings, and refuses where one might land on the wrong setting."""

import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from marl.analysis.grouping import Setting
from marl.analysis.runs import LoggedRun
from marl.errors import MarlError

Labels = Sequence[str] | Mapping[Any, str]
# A number with its sign, unless that is a hyphen; or else letters. The rest is punctuation.
_WORD = re.compile(r"((?:(?<!\w)-)?\d*\.?\d+(?:e[-+]?\d+)?)|([^\W\d_]+)")


def assign_labels(
    labels: Labels | None, settings: Sequence[Setting], listed: Sequence[LoggedRun]
) -> dict[Setting, str]:
    """The label of each setting that is given one. `listed` has all runs, as they were found."""
    if labels is None:
        return {}
    names = {own: set(map(_plain, own.name.aliases)) for own in settings}

    def named_by(text: str) -> list[Setting]:
        exact = [own for own in settings if own.name.label == text]
        return exact or [own for own in settings if _plain(text) in names[own]]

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
        known = "; ".join(own.name.label for own in settings)
        raise MarlError(f"give one label for each of {len(settings)}: {known}")
    # In "N=100" the value does the naming.
    matches = [named_by(text) or named_by(text.partition("=")[2]) for text in texts]
    named = [found[0] if len(found) == 1 else None for found in matches]
    order = _order(texts, named, settings, listed)
    return dict(zip(order, texts, strict=True))


def _order(
    texts: Sequence[str],
    named: Sequence[Setting | None],
    settings: Sequence[Setting],
    listed: Sequence[LoggedRun],
) -> Sequence[Setting]:
    """The settings in the order of a list of labels, given the setting that each label names."""
    known = [own for own in named if own]
    is_all_named = len(set(known)) == len(settings)
    folders = [own for own in _folders(settings, listed) if len(own) > 1]
    if is_all_named and (folders or known == list(settings)):
        return known
    for text, meant, own in zip(texts, named, settings, strict=True):
        # A number alone may be there to count the curves.
        if meant not in (None, own) and (is_all_named or not re.search(r"\d", text)):
            raise MarlError(f"the label '{text}' would go to {own.name.label}; {_advice(settings)}")
    for folder in folders:
        unsure = [own for own in folder if named[settings.index(own)] is not own]
        if len(unsure) > 1 and not _is_in_sweep_order(folder):
            raise MarlError(
                f"the runs in {folder[0].runs[0].path.parent} are in alphabetical order, which "
                f"may not be that of the labels; {_advice(settings)}"
            )
    return settings


def _folders(settings: Sequence[Setting], listed: Sequence[LoggedRun]) -> list[list[Setting]]:
    """The sets of settings whose order came from their folders' names, and not from the caller."""
    firsts = [min(run.place or 0 for run in own.runs) for own in settings]
    if _is_glob(listed) and firsts != sorted(firsts):
        return [list(settings)]
    folders: dict[Path, list[Setting]] = {}
    for own in settings:
        if source := own.runs[0].source:
            folders.setdefault(source, []).append(own)
    return list(folders.values())


def _is_glob(runs: Sequence[LoggedRun]) -> bool:
    """Whether these are one sweep's runs as a shell lists them, by bytes or by a locale's rules."""
    if len({run.path.parent for run in runs}) > 1 or None in (run.place for run in runs):
        return False
    names = [run.path.name for run in runs]
    letters = [re.sub(r"[\W_]", "", name).casefold() for name in names]
    return names == sorted(names) or letters == sorted(letters)


def _is_in_sweep_order(settings: Sequence[Setting]) -> bool:
    home = settings[0].runs[0].path.parent
    places = [[run.place for run in own.runs if run.path.parent == home] for own in settings]
    known = [[place for place in own if place is not None] for own in places]
    # Places repeat where several sweeps wrote to one folder, and then they give no order.
    is_known = len(set(chain(*known))) == sum(map(len, places))
    return is_known and known == sorted(known, key=min)


def _plain(text: str) -> str:
    """Without case and punctuation, and with each number in one spelling."""
    words = _WORD.findall(text.casefold().replace("−", "-"))
    return "".join(letters or f" {float(number)} " for number, letters in words) or text


def _advice(settings: Sequence[Setting]) -> str:
    keys = [own.name.label for own in settings]
    options = " ".join(f"--rename {shlex.quote(key)} ..." for key in keys)
    return f"name each label's setting, as labels={dict.fromkeys(keys, '...')} or {options}"
