"""Finds each sweep run's folder: an existing one with the same config and seed, or a new one."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from marl.config.identity import deciding_settings
from marl.config.layers import assignments, resolve
from marl.config.reader import read_text
from marl.config.schema import Config, Origin
from marl.errors import MarlError
from marl.runs.folder import CONFIG, RunFolder
from marl.runs.migrations import migrate_config
from marl.system.sources import is_same_source

MAX_NAME_BYTES = 150


class Folders:
    """Assigns each run of a sweep a folder, reusing one that already has the same config and seed.

    The constructor takes the sweep's own folder, `out`, and the config keys that the sweep varies,
    `axes`. Keys that affect only speed or logging, such as `threads`, are ignored in matching runs
    unless they are among those.
    """

    def __init__(self, out: Path, axes: Set[str]) -> None:
        self._out, self._axes = out, axes
        self._uses, self._given = Counter[str](), set[str]()
        self._settings_by_text: dict[tuple[str, int], str] = {}
        self._runs = defaultdict[tuple[str, int], list[tuple[Path, Mapping[str, str]]]](list)
        for file in sorted(out.glob(f"*/{CONFIG}")):
            with suppress(MarlError):
                run = RunFolder.open(file.parent)
                self._runs[self._identify(run)].append((file.parent, run.read_sources()))

    def describe(self, config: Config) -> str:
        """A string of `config`'s values, for recognising runs that have the same config.

        It ignores the seed, and keys that affect only speed or logging unless the sweep varies
        them.
        """
        return repr(sorted((deciding_settings(config, also=self._axes) | {"seed": ""}).items()))

    def find(
        self, description: str, seed: int, sources: Mapping[str, str], varied: Mapping[str, Any]
    ) -> Path:
        """Return the folder for one run of a sweep: an existing one that matches it, or a new path.

        A folder matches if its run has the same config, seed and user's code. `description` is the
        config's values as a string, and `sources` has checksums of that code. A new folder is named
        after the seed and `varied`, which has this run's values of the config keys that the sweep
        varies.
        """
        runs = self._runs[description, seed]
        for path, saved_sources in runs:
            if is_same_source(sources, saved_sources):
                return path
        runs.append((path := self._unused(name_of({**varied, "seed": seed})), sources))
        return path

    def _unused(self, name: str) -> Path:
        while True:
            self._uses[name] += 1
            path = self._out / (f"{name}-{self._uses[name]}" if self._uses[name] > 1 else name)
            is_free = not path.exists() or (path.is_dir() and not RunFolder(path).contents())
            if is_free and path.name.casefold() not in self._given:  # macOS ignores case
                self._given.add(path.name.casefold())
                return path

    def _identify(self, run: RunFolder) -> tuple[str, int]:
        """A saved run's config, as the string by which a sweep matches runs, and its seed.

        Parsing YAML is most of the work, so text that several runs' config files share is parsed
        once.
        """
        with suppress(MarlError, OSError, ValueError, TypeError):  # such as after an edit by hand
            text = (run.path / CONFIG).read_text(encoding="utf-8")
            before, seed, after = re.split(r"^seed: (\d+)\n", text, flags=re.M)
            if (shared := (before + after, run.read_format())) not in self._settings_by_text:
                sections = map(_parse, re.split(r"^(?=\w+:$)", before + after, flags=re.M))
                data = {key: value for section in sections for key, value in section.items()}
                origin = Origin(dict(assignments(data, Config, ())))
                config = migrate_config(resolve(origin, is_saved=True), shared[1])
                self._settings_by_text[shared] = self.describe(config)
            return self._settings_by_text[shared], int(seed)
        config = run.read_config()
        return self.describe(config), config.seed


@lru_cache(maxsize=256)
def _parse(section: str) -> dict[str, Any]:
    return dict(read_text(section, CONFIG, is_ours=True))


def name_of(settings: Mapping[str, Any]) -> str:
    """A folder name from config keys and values, such as "gamma-0.9_shift--1_seed-3".

    Only the last part of a dotted key is used. A name over `MAX_NAME_BYTES` is cut from the front.
    """
    texts = (f"{key.rpartition('.')[2]} {value}" for key, value in settings.items())
    name = "_".join("-".join(re.findall(r"[\w.+-]+", text)) for text in texts)
    return name.encode()[-MAX_NAME_BYTES:].decode(errors="ignore").lstrip("-.")
