"""A run's folder: making it, opening it, and keeping a second writer out."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

import marl
from marl.config import built_ins
from marl.config.layers import resolve
from marl.config.loading import MARKER, dump_config, read_source, without_secrets
from marl.config.schema import Config
from marl.core.interfaces import State
from marl.errors import MarlError
from marl.runs.checkpoints import Checkpoints, is_checkpoint
from marl.runs.files import FORMAT, PARTIAL, check_format, replace_text, writing
from marl.runs.migrations import migrate_config

PathLike = str | os.PathLike[str]
CONFIG, LOCK = "config.yaml", ".lock"
CODE, SOURCE = "code.json", "source.json"
CHAMPION = Path(__file__).parents[1] / built_ins.CHAMPION


class RunFolder:
    """The folder of one run, which holds its config, checkpoints and checksums of the user's code.

    If `checkpoint` names one of the run's checkpoints, that one is read in place of the newest.
    """

    def __init__(self, path: PathLike, checkpoint: str | None = None) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints", checkpoint)
        self.result_steps: int | None = None  # of the checkpoint that `read_result` last read
        self._named = self.path / "checkpoints" / checkpoint if checkpoint else self.path

    def __fspath__(self) -> str:
        return str(self._named)

    __str__ = __fspath__

    @classmethod
    def unused(cls, name: str) -> Self:
        """A folder for a new run: runs/NAME-1, or the first later number that is free."""
        return cls(next(p for n in count(1) if not (p := Path("runs", f"{name}-{n}")).exists()))

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """Open an existing run. `path` is its folder, or the folder of the checkpoint to read.

        "champion" is the pretrained battle policy that ships with the package, unless the working
        directory has a run of that name.
        """
        if isinstance(path, cls):
            return path
        folder = cls(path)
        if is_champion(path) and not (folder.path / CONFIG).is_file():
            folder = cls(CHAMPION)
        for place in (folder.path, Path(os.path.realpath(folder.path))):
            is_inside = place.parent.name == "checkpoints" and is_checkpoint(place)
            if is_inside and not (place / CONFIG).is_file():
                folder = cls(place.parent.parent, place.name)
                break
        if not (folder.path / CONFIG).is_file():
            is_near = get_close_matches(str(path).lower(), [CHAMPION.name], cutoff=0.8)
            hint = f"; did you mean '{CHAMPION.name}'?" if is_near else ""
            raise MarlError(f"{folder.path} is not a run folder: it has no {CONFIG}{hint}")
        check_format(folder.read_format(), folder.path)
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A context that holds the run's lock, and raises if another process is writing to the run.

        The system releases the lock when its process dies. On a file system without locks the file
        itself is the lock, and a kill leaves it behind.
        """
        lock = FileLock(self.path / LOCK)
        with writing(self.path):
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise MarlError(
                    f"another process is writing to {self.path}. "
                    f"If none is, delete {self.path / LOCK}"
                ) from None
            except NotImplementedError:
                raise MarlError(
                    f"cannot lock {self.path / LOCK}: its file system has no locks, "
                    "which needs a newer filelock (pip install --upgrade filelock)"
                ) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def created(self, config: Config) -> Iterator[None]:
        """A context that creates and locks a new run with `config`.

        If a MarlError is raised before the run has any results, the run is removed again.
        """
        existed = self.path.exists()
        self._require_empty()
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        is_abandoned = False
        try:
            with self.locked():
                self._require_empty()
                try:
                    self.write_format()
                    self.write_config(without_secrets(config))
                    yield
                except MarlError:
                    if is_abandoned := self.contents() <= {CONFIG, CODE, SOURCE}:
                        for name in set(os.listdir(self.path)) - {LOCK}:
                            (self.path / name).unlink()
                    raise
        finally:
            if is_abandoned:  # Windows cannot delete a lock that is held, and NFS keeps a copy
                with suppress(OSError):  # the refusal matters more than an empty folder
                    (self.path / LOCK).unlink(missing_ok=True)
                    if not existed:
                        self.path.rmdir()

    @contextmanager
    def changed(self, config: Config) -> Iterator[None]:
        """A context that saves `config` as the run's config.

        If a MarlError is raised before the next checkpoint, the earlier config is restored.
        """
        before, checkpoints = self.read_config(), self.checkpoints.paths()
        self.write_config(config)
        try:
            yield
        except MarlError:
            if self.checkpoints.paths() == checkpoints:
                self.write_config(before)
            raise

    def contents(self) -> set[str]:
        """The names of the run folder's entries, ignoring the leftovers of an aborted start.

        These are the files that a process killed before it wrote its config can leave.
        """
        return set(os.listdir(self.path)) - {LOCK, MARKER, MARKER + PARTIAL, CONFIG + PARTIAL}

    def _require_empty(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or self.contents()):
            raise MarlError(
                f"{self.path} already exists and is not empty: choose another --out, "
                f"or carry on a run with `marl resume {self.path}`"
            )

    def read_config(self) -> Config:
        """The run's config, migrated to the present format."""
        return migrate_config(self._config_as_written(), self.read_format())

    def _config_as_written(self) -> Config:
        return resolve(read_source(self.path / CONFIG), is_saved=True)

    def write_config(self, config: Config) -> None:
        replace_text(self.path / CONFIG, dump_config(config))

    def read_format(self) -> Any:
        try:
            return json.loads((self.path / MARKER).read_bytes())["format"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise MarlError(f"{self.path / MARKER} is missing or damaged") from error

    def write_format(self) -> None:
        marker = {"format": FORMAT, "version": marl.__version__}
        replace_text(self.path / MARKER, json.dumps(marker))

    def upgrade(self) -> None:
        """Bring a run that began in an earlier format to the present one, before it is saved."""
        if self.read_format() < FORMAT:
            if (config := self.read_config()) != self._config_as_written():
                self.write_config(config)
            self.write_format()

    def read_code(self) -> dict[str, str]:
        """A description of each factory, partial or closure given to the run, by config key."""
        with suppress(OSError, ValueError, AttributeError):
            return {k: str(x) for k, x in json.loads((self.path / CODE).read_bytes()).items()}
        return {}

    def read_checksums(self) -> dict[str, dict[str, str]]:
        """The saved checksums of the user's code, by config key and then by kind ("source")."""
        with suppress(OSError, ValueError, AttributeError, TypeError):
            return {k: dict(x) for k, x in json.loads((self.path / SOURCE).read_bytes()).items()}
        return {}

    def read_sources(self) -> dict[str, str]:
        """The saved checksum of the source code of each custom part and game, by config key."""
        return {
            key: checksums["source"]
            for key, checksums in self.read_checksums().items()
            if "source" in checksums
        }

    def write_code(self, code: Mapping[str, str], source: Mapping[str, Mapping[str, str]]) -> None:
        """Save what `read_code` and `read_checksums` return."""
        for name, contents in ((CODE, code), (SOURCE, source)):
            if contents or (self.path / name).exists():
                replace_text(self.path / name, json.dumps(contents))

    def read_result(self) -> State:
        """The trained policies or auction menus, from the chosen checkpoint or else the newest."""
        if (found := self.checkpoints.load_with_steps("result")) is None:
            raise MarlError(f"{self.path} has no checkpoint yet; try `marl resume {self.path}`")
        self.result_steps, parts = found
        return parts["result"]


def is_champion(path: PathLike) -> bool:
    return os.fspath(path).strip().lower() == CHAMPION.name
