"""How much of the machine this process may use, inside containers and batch jobs too."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_SELF = Path("/proc/self")


def available_memory() -> int:
    """The memory limit in bytes for this process and its children: the machine's or container's.

    Memory that is in use at present is not subtracted.
    """
    limits = [psutil.virtual_memory().total]
    for group in _control_groups("memory"):
        limits += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(limits)


def process_memory() -> float:
    """The bytes that `ulimit -v` and `ulimit -d` allow each process, or infinity if unlimited."""
    kinds = (psutil.RLIMIT_AS, psutil.RLIMIT_DATA) if hasattr(psutil, "RLIMIT_AS") else ()
    caps = (psutil.Process().rlimit(kind)[0] for kind in kinds)
    return min((cap for cap in caps if cap > 0), default=math.inf)


def usable_cores() -> int:
    """The number of cores that this process and its children can keep busy: at least one."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        match _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(quota // period)
    return max(1, min(limits))


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's Linux cgroup and its ancestors, which hold resource limits.

    `controller` is the resource, "memory" or "cpu". Both cgroup v1 and v2 are searched.
    """
    paths = {}
    for line in _read(_SELF / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(_SELF / "mountinfo").splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            yield Path(mount)
            # A container mounts only its own part of the tree, which starts at `root`.
            for group in (paths[kind], *paths[kind].parents):
                if PurePosixPath(root) in group.parents:
                    yield Path(mount, group.relative_to(root))


def _numbers(*files: Path) -> list[int]:
    """The whole numbers in cgroup `files`, without the "max" or -1 that stands for no limit."""
    return [int(word) for file in files for word in _read(file).split() if word.isdigit()]


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
