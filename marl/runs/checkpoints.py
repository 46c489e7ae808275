"""Saves nested dicts of arrays and JSON values as checkpoints, atomically and with checksums."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from marl.core.interfaces import State
from marl.core.trees import extract_arrays, restore_arrays
from marl.errors import MarlError
from marl.runs.files import FORMAT, PARTIAL, check_format, flush_to_disk, where_supported, writing
from marl.runs.migrations import migrate

MANIFEST = "manifest.json"


class _DamagedError(Exception):
    pass


class Checkpoints:
    """Saves, lists and loads a run's checkpoints, which are the subfolders "step-N" of one folder.

    Loading falls back from a damaged checkpoint to an older one. If the constructor's `chosen`
    argument names a checkpoint, only that one is loaded.
    """

    def __init__(self, folder: Path, chosen: str | None = None) -> None:
        self._folder = folder
        self._chosen = folder / chosen if chosen else None

    def paths(self) -> list[Path]:
        """The folders of the run's checkpoints, newest first."""
        return sorted(filter(is_checkpoint, self._folder.glob("step-*")), key=_steps, reverse=True)

    def newest_steps(self) -> int:
        return max(map(_steps, self.paths()), default=0)

    def save(self, steps: int, parts: Mapping[str, State], keep: int) -> None:
        """Atomically write the checkpoint for step `steps`, and delete all but the newest `keep`.

        `parts` maps a name to nested data that can be loaded separately: "result" for the trained
        policies, and "state" for what resuming needs.
        """
        final = self._folder / f"step-{steps:012d}"
        partial = final.with_name(final.name + PARTIAL)
        with writing(final):
            for leftover in self._folder.glob(f"*{PARTIAL}"):
                shutil.rmtree(leftover, ignore_errors=True)
            try:
                partial.mkdir(parents=True)
                _write(partial, parts)
                # One at or past this step was found damaged, or the run would have resumed from it.
                for path in self.paths():
                    if _steps(path) >= steps:
                        _discard(path)
                partial.rename(final)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            flush_to_disk(self._folder)
            for path in self.paths()[keep:]:
                _discard(path)

    def load(self, *parts: str) -> dict[str, State] | None:
        """Load the data named in `parts` from the newest undamaged checkpoint, as a dict by name.

        `parts` may be "result" (the trained policies) and "state" (what resuming needs). Returns
        None if there is no checkpoint, and raises if all are damaged.
        """
        found = self.load_with_steps(*parts)
        return found[1] if found else None

    def load_with_steps(self, *parts: str) -> tuple[int, dict[str, State]] | None:
        """Load the newest undamaged checkpoint, and return (its step, its contents by name).

        `parts` names what to load: "result" (the trained policies) or "state" (what resuming
        needs). Returns None if there is no checkpoint, and raises if all are damaged.
        """
        paths, faults = self.paths(), list[str]()
        if "state" in parts and paths and not any(map(_has_state, paths)):
            raise MarlError(
                f"{self._folder.parent} holds a policy, and not the state that resuming needs; "
                f"train on from its weights with init={self._folder.parent}"
            )
        for path in self._candidates(paths, to_resume="state" in parts):
            try:
                loaded = _read(path, parts)
            except _DamagedError as error:
                if self.paths() != paths:  # a running trainer has just pruned it
                    return self.load_with_steps(*parts)
                faults.append(f"{path} is damaged ({error})")
                continue
            if faults:
                warnings.warn(f"{'; '.join(faults)}; using {path.name}", stacklevel=1)
            return _steps(path), loaded
        if faults:
            raise MarlError(f"no checkpoint can be used: {'; '.join(faults)}")
        return None

    def _candidates(self, paths: list[Path], to_resume: bool) -> list[Path]:
        if self._chosen is None:
            return paths
        if self._chosen not in paths:
            kept = ", ".join(path.name for path in paths) or "none"
            raise MarlError(f"there is no checkpoint {self._chosen}; the run has {kept}")
        if to_resume and self._chosen != paths[0]:
            raise MarlError(
                f"resuming from {self._chosen.name} would overwrite the later checkpoints: resume "
                f"{self._folder.parent} itself, or a copy of it without them"
            )
        return [self._chosen]


def is_checkpoint(path: Path) -> bool:
    """Whether `path` is named like a checkpoint folder, "step-N". Its contents are not checked."""
    return path.name.startswith("step-") and path.name.removeprefix("step-").isdecimal()


def _has_state(checkpoint: Path) -> bool:
    return any(checkpoint.glob("state.*"))


def _steps(path: Path) -> int:
    return int(path.name.removeprefix("step-"))


def _discard(path: Path) -> None:
    """Delete a checkpoint. It is renamed first, so that a crash leaves no half-deleted one."""
    old = path.rename(path.with_name(f"old-{path.name}{PARTIAL}"))
    shutil.rmtree(old, ignore_errors=True)  # NFS keeps what is being read, until a later save


def _write(folder: Path, parts: Mapping[str, State]) -> None:
    for part, tree in parts.items():
        arrays: dict[str, np.ndarray] = {}
        (folder / f"{part}.json").write_text(json.dumps(extract_arrays(tree, part, arrays)))
        save_file(arrays, folder / f"{part}.safetensors")
        with where_supported():  # safetensors ignores the umask
            shutil.copymode(folder / f"{part}.json", folder / f"{part}.safetensors")
    digests = {file.name: _digest(file) for file in sorted(folder.iterdir())}
    (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, "sha256": digests}, indent=1))
    for path in (*folder.iterdir(), folder):
        flush_to_disk(path)


def _read(folder: Path, parts: tuple[str, ...]) -> dict[str, State]:
    loaded, name = {}, MANIFEST
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        check_format(manifest["format"], folder)
        for part in parts:
            for name in (f"{part}.json", f"{part}.safetensors"):
                if _digest(folder / name) != manifest["sha256"][name]:
                    raise _DamagedError(f"{name} was truncated or altered")
            tree = json.loads((folder / f"{part}.json").read_bytes())
            tree = restore_arrays(tree, load_file(folder / f"{part}.safetensors"))
            loaded[part] = migrate(part, tree, manifest["format"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _DamagedError(f"{name} is missing or unreadable") from error
    return loaded


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
