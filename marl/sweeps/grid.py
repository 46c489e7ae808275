"""From a grid to its runs, and the folder of each."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple

from marl.actions import ActionSpace
from marl.config.identity import deciding_settings
from marl.config.loading import load_config, override_keys
from marl.config.reader import read_text
from marl.config.schema import Config
from marl.envs.registry import Games, is_built_in
from marl.errors import MarlError, SpaceError
from marl.parts import Parts
from marl.runs.folder import CONFIG, PathLike, RunFolder
from marl.training.assembly import with_backend
from marl.training.inheritance import with_inherited_layers
from marl.training.plans import settings_of

MAX_RUNS, MAX_NAME = 10_000, 150
Grid = Mapping[str, Sequence[Any]]


class Point(NamedTuple):
    path: Path
    config: Config | None
    refusal: str = ""  # why it has no config


def read_grid(words: Sequence[str]) -> dict[str, list[Any]]:
    """From "key=a,b". Commas inside brackets or quotes belong to their value."""
    grid: dict[str, list[Any]] = {}
    for key, _, values in (word.partition("=") for word in words):
        if key.strip() in grid:
            raise MarlError(f"the key '{key}' is given twice")
        grid[key.strip()] = read_text(f"[{values}]", f"the values of {key}") or [None]
    return grid


def plan(source: Config | PathLike | None, grid: Grid, seeds: int, out: Path) -> list[Point]:
    """A run's folder is the one in `out` that has its very settings, or else a new one."""
    if not 1 <= (total := seeds * math.prod(map(len, grid.values()))) <= MAX_RUNS:
        raise MarlError(f"a sweep has from 1 to {MAX_RUNS:,} runs, and this one {total:,}")
    # What is varied tells runs apart even if it changes no result.
    axes = {k for key in grid if len(grid[key]) > 1 for k in override_keys(f"{key}=0")}
    folders, points = dict(_saved(out, axes)), dict[Path, Point]()
    kinds: dict[str, list[ActionSpace]] = {}
    for offset, values in product(range(seeds), product(*grid.values())):
        settings = dict(zip(grid, values, strict=True))
        varied = {key: value for key, value in settings.items() if len(grid[key]) > 1}
        try:
            config = load_config(source, **settings)
            config = load_config(config, seed=config.seed + offset)
            config = Parts.for_new(with_inherited_layers(with_backend(_able(config, kinds))), {})[0]
        except MarlError as error:
            path = out / _name(varied)
            points[path] = Point(path, None, str(error))
            continue
        if (identity := _identity(config, axes)) not in folders:
            name = _name(varied | {"seed": config.seed})
            paths = (out / (f"{name}-{n}" if n > 1 else name) for n in count(1))
            folders[identity] = next(p for p in paths if p not in points and _is_free(p))
        points.setdefault(folders[identity], Point(folders[identity], config))
    if not any(point.config for point in points.values()):
        raise MarlError(next(iter(points.values())).refusal)
    return list(points.values())


def _saved(out: Path, axes: set[str]) -> Iterator[tuple[str, Path]]:
    for file in sorted(out.glob(f"*/{CONFIG}"), reverse=True):
        with suppress(MarlError):
            yield _identity(RunFolder.open(file.parent).read_config(), axes), file.parent


def _identity(config: Config, axes: set[str]) -> str:
    return repr(sorted(deciding_settings(config, also=axes).items()))


def _able(config: Config, kinds: dict[str, list[ActionSpace]]) -> Config:
    """With the algorithm that training would choose, if none is named. `kinds` is a cache."""
    if "algorithm" in config.model_fields_set or is_built_in(config.env.id):
        return config
    if (game := repr((config.env, config.teams))) not in kinds:
        with Games(config.env, config.teams) as games:
            teams = games.take(1)[0].teams
        kinds[game] = [team.action_space for team in teams if settings_of(config, team).learns]
    try:
        for space in kinds[game]:
            Parts().require_space(config.algorithm, space, "a team")
    except SpaceError as error:
        return load_config(config, algorithm=error.able)
    return config


def _is_free(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not RunFolder(path).contents())


def _name(settings: Mapping[str, Any]) -> str:
    words = (f"{key.rpartition('.')[2]}-{value}" for key, value in settings.items())
    return "_".join(re.sub(r"[^\w.]+", "-", word).strip("-") for word in words)[-MAX_NAME:]
