"""Records which of the user's code a run began with, and refuses to resume it with other code."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from marl.config.built_ins import DATA_FILES, GAMES, short_name
from marl.config.schema import Config, EnvConfig
from marl.envs.adapters.lookup import Factory, game_source
from marl.envs.resuming import CONSENT
from marl.errors import MarlError
from marl.registry import Parts
from marl.runs.folder import RunFolder
from marl.system.fingerprints import arguments_checksum, checksum_in, fingerprint
from marl.system.imports import name_of
from marl.system.sources import source_checksum

GAME = "env.id"


def sources_of(config: Config, parts: Parts, factory: Factory | None = None) -> dict[str, str]:
    """Checksums of the source code of the run's environment and of its custom components.

    They are keyed by the config key that names the code, such as "env.id" or "network.factory".
    `parts` holds the components that the user passed as objects, and `factory` is any environment
    factory passed in place of `config.env.id`.
    """
    sources = {key: source_checksum(code) for key, code in parts.users_code(config).items()}
    sources[GAME] = game_source(config.env.id, factory) or _of_data_files(config.env)
    return {key: checksum for key, checksum in sources.items() if checksum}


def _of_data_files(env: EnvConfig) -> str:
    """A checksum of the files that a built-in game reads, such as a road network, or "" if none."""
    checksum = 0
    for key in DATA_FILES.get(short_name(str(env.id), GAMES), ()):
        if isinstance(path := env.kwargs.get(key), str):
            with suppress(OSError):  # the game itself reports a file that it cannot read
                checksum = zlib.crc32(Path(path).expanduser().read_bytes(), checksum)
    return f"{checksum:08x}" if checksum else ""


class Provenance:
    """Checksums of a run's environment and custom code, to detect a change when the run resumes.

    They cover each component's source code, and any arguments bound in a `partial` or closure. The
    newly created environment object has a checksum too, so that creating the same environment
    through a different function does not count as a change.
    """

    def __init__(self, config: Config, parts: Parts, factory: Factory | None, made: str) -> None:
        code_by_key = parts.users_code(config).items()
        self._given = {k: x for k, x in code_by_key if not isinstance(x, str) and "<" in name_of(x)}
        self._given |= {GAME: factory} if factory else {}
        self._names = {key: fingerprint(code) for key, code in self._given.items()}
        self._checksums = {k: {"source": x} for k, x in sources_of(config, parts, factory).items()}
        for key, code in self._given.items():
            inner = code.func if isinstance(code, partial) else code
            facts = {"arguments": f"{arguments_checksum(code):08x}", "of": name_of(inner)}
            self._checksums.setdefault(key, {}).update(facts if "<" in name_of(code) else {})
        if made:
            self._checksums.setdefault(GAME, {})["made"] = made

    def write(self, folder: RunFolder) -> None:
        folder.write_code(self._names, self._checksums)

    def require_unchanged(self, folder: RunFolder) -> None:
        """Refuse to resume the run in `folder` if it was trained with other code or arguments."""
        names, checksums = folder.read_code(), folder.read_checksums()
        for key in self._checksums:
            if change := self._change(key, names.get(key, ""), checksums.get(key, {})):
                subject = "environment" if key == GAME else key
                raise MarlError(
                    f"the run's {subject} {change}, so the rest of it would be another "
                    f"experiment. If the change is meant, {CONSENT}"
                )

    def _change(self, key: str, old_name: str, old: Mapping[str, str]) -> str:
        new, name = self._checksums[key], self._names.get(key, "")
        differing = {fact for fact in new.keys() & old.keys() if new[fact] != old[fact]}
        if "source" in differing:
            return "has been edited, or is other code"
        if checksum_in(name) == checksum_in(old_name):
            return ""
        has_other_arguments = "arguments" in differing and "of" not in differing
        if not old and isinstance(self._given.get(key), partial):  # before format 4
            has_other_arguments = name.partition("(")[0] == old_name.partition("(")[0]
        if has_other_arguments or "made" in differing:
            return f"is now {name or 'the one in its config'}, which has other settings"
        return ""
