"""Creates and opens a training run's folder, and locks it so that only one process writes to it."""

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
SOLUTION = "solution.json"  # the results of a finished `marl solve`
CHAMPION = Path(__file__).parents[1] / built_ins.CHAMPION


class RunFolder:
    """The folder of one run, which holds its config, checkpoints and checksums of the user's code.

    If the constructor's `checkpoint` argument names one of the run's checkpoints, that one is read
    in place of the newest.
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
        """The first free folder among runs/`name`-1, runs/`name`-2, ... It is not yet created."""
        return cls(next(p for n in count(1) if not (p := Path("runs", f"{name}-{n}")).exists()))

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """Open an existing run. `path` is its folder, or the folder of the checkpoint to read.

        The path "champion" opens the pretrained battle policy that ships with the package, unless
        the working directory has a run of that name.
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

        The operating system releases the lock if the process dies. On a file system without
        locking, the existence of the lock file is the lock, so a killed process leaves it to be
        deleted by hand.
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
        """A context that creates the run's folder, saves `config` in it, and holds its lock.

        If the block raises a MarlError before any metrics or checkpoints exist, the new files are
        removed.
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
        """A context that replaces the run's saved config with `config`, as when a run is extended.

        If the block raises a MarlError before a new checkpoint is written, the earlier config is
        restored.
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
        """The names of everything in this folder, to tell whether it already holds a run.

        Files that a process killed at start-up could leave behind are not counted: the lock file,
        the format marker run.json, and a half-written config.
        """
        return set(os.listdir(self.path)) - {LOCK, MARKER, MARKER + PARTIAL, CONFIG + PARTIAL}

    def _require_empty(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or self.contents()):
            raise MarlError(
                f"{self.path} already exists and is not empty: choose another --out, "
                f"or carry on a run with `marl resume {self.path}`"
            )

    def read_config(self) -> Config:
        """Read the run's config.yaml, converting it in memory if an older marl wrote it."""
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
        """Rewrite the run's config and format number on disk, if they are in an older run format.

        It is called before a checkpoint, which is always in the present format, is added to the
        run.
        """
        if self.read_format() < FORMAT:
            if (config := self.read_config()) != self._config_as_written():
                self.write_config(config)
            self.write_format()

    def read_solution(self) -> dict[str, Any]:
        """Read the results that the solver wrote when it ended, or {} if it has written none."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / SOLUTION).read_bytes()))
        return {}

    def remove_solution(self) -> None:
        """Delete the solver's results and their tables, once they no longer describe the policy."""
        if solution := self.read_solution():
            listed = solution.get("tables", ())
            with writing(self.path):
                for path in (x for x in self.path.glob("*.csv") if x.name in listed):
                    path.unlink()
                (self.path / SOLUTION).unlink()

    def read_code(self) -> dict[str, str]:
        """Read the run's record of the custom code that it was given but cannot import by name.

        Examples are a lambda, a closure, a `partial` and an environment factory. The record helps
        to detect a change when the run resumes. It maps each config key, such as "network.factory",
        to a description with a checksum, such as "Net(width=2) #1a2b3c4d". A missing or damaged
        file gives {}.
        """
        with suppress(OSError, ValueError, AttributeError):
            return {k: str(x) for k, x in json.loads((self.path / CODE).read_bytes()).items()}
        return {}

    def read_checksums(self) -> dict[str, dict[str, str]]:
        """Read the saved checksums of the run's environment and custom code, used to detect edits.

        They are keyed by config key and then by what was checksummed, as in {"network.factory":
        {"source": "1a2b3c4d"}}. A missing or damaged file gives {}.
        """
        with suppress(OSError, ValueError, AttributeError, TypeError):
            return {k: dict(x) for k, x in json.loads((self.path / SOURCE).read_bytes()).items()}
        return {}

    def read_sources(self) -> dict[str, str]:
        """Read the saved checksums of the source of the run's environment and custom components.

        They are keyed by the config key that names the code, such as "env.id" or "network.factory".
        """
        return {
            key: checksums["source"]
            for key, checksums in self.read_checksums().items()
            if "source" in checksums
        }

    def write_code(self, code: Mapping[str, str], source: Mapping[str, Mapping[str, str]]) -> None:
        """Save a record of the user's code, so that resuming can detect a change to it.

        Both arguments are keyed by config key, such as "network.factory". `code` has a short
        description of each function or factory, and `source` has its checksums, such as
        {"source": "1a2b3c4d"}.
        """
        for name, contents in ((CODE, code), (SOURCE, source)):
            if contents or (self.path / name).exists():
                replace_text(self.path / name, json.dumps(contents))

    def read_result(self) -> State:
        """Load the run's trained policies from a checkpoint, as plain data.

        For an auction run, this is the seller's pricing policy. The newest checkpoint is used,
        unless a particular one was chosen when the run was opened. Raises if there is no
        checkpoint.
        """
        if (found := self.checkpoints.load_with_steps("result")) is None:
            raise MarlError(f"{self.path} has no checkpoint yet; try `marl resume {self.path}`")
        self.result_steps, parts = found
        return parts["result"]


def is_champion(path: PathLike) -> bool:
    return os.fspath(path).strip().lower() == CHAMPION.name
