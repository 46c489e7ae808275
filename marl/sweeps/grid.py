"""Expands a sweep's grid of hyperparameters into runs, each with a config and a folder."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from marl.config.layers import resolve, with_parts
from marl.config.loading import override_keys, read_source
from marl.config.reader import read_text
from marl.config.schema import Config
from marl.errors import MarlError
from marl.registry import Parts
from marl.runs.folder import CONFIG, PathLike
from marl.sweeps.folders import Folders, name_of
from marl.sweeps.values import MAX_RUNS, list_values
from marl.system.secrets import variables_for
from marl.training.game_defaults import GameDefaults
from marl.training.provenance import sources_of
from marl.training.settings import with_backend, with_inherited_layers

QUICK_RUNS = 200  # planning this many needs no announcement


class Point(NamedTuple):
    """One run of a sweep: its folder, `path`, and its `config`.

    If its hyperparameters are invalid, `config` is None and `refusal` is the error message. The
    path then only identifies the run when the error is reported.
    """

    path: Path
    config: Config | None
    refusal: str = ""  # why it has no config


def read_grid(words: Sequence[str]) -> dict[str, list[Any]]:
    """Parse command-line words such as "key=a,b" into a list of values for each key.

    Commas inside brackets or quotes belong to their value.
    """
    grid: dict[str, list[Any]] = {}
    for key, _, values in (word.partition("=") for word in words):
        if key.strip() in grid:
            raise MarlError(f"the key '{key}' is given twice")
        grid[key.strip()] = read_text(f"[{values}]", f"the values of {key}") or [None]
    return grid


def plan(
    source: Config | PathLike | None,
    grid: Mapping[str, Any],
    seeds: int,
    out: Path,
    say: Callable[[str], None] = lambda _: None,
) -> list[Point]:
    """List a sweep's runs, each with a config and a folder: one for every grid point and seed.

    `source` is the base config, or a preset or YAML file, and `grid` maps its keys to the values to
    try. `seeds` is the number of seeds. The folders are under `out`. Every grid point is listed
    with the first seed, then with the next, and duplicates are dropped. `say` prints a progress
    message.
    """
    grid = {key: list_values(key, given) for key, given in grid.items()}
    if not 1 <= (total := seeds * math.prod(map(len, grid.values()))) <= MAX_RUNS:
        raise MarlError(f"a sweep has from 1 to {MAX_RUNS:,} runs, and this one {total:,}")
    if total + len(list(out.glob(f"*/{CONFIG}"))) > QUICK_RUNS:
        say(f"planning {total:,} runs, and looking for them in {out}")
    axes = [key for key in grid if len(grid[key]) > 1]
    folders = Folders(out, {full for key in axes for full in override_keys(f"{key}=0")})
    base = read_source(source)  # a file is read once
    defaults = GameDefaults(may_make=True)
    sources: dict[str, dict[str, str]] = {}
    secrets: dict[str, str] = {}
    by_setting: dict[object, list[Point]] = {}
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        varied = {key: settings[key] for key in axes}
        try:
            config = with_inherited_layers(with_backend(resolve(base, settings)))
            config = with_parts(defaults.fill_in(config), parts := Parts())
            if (code := repr((config.env.id, parts.users_code(config)))) not in sources:
                sources[code] = sources_of(config, parts)
        except MarlError as error:
            by_setting[repr(varied)] = [Point(out / name_of(varied), None, str(error))] * seeds
            continue
        _require_same_secrets(config, secrets)
        description = folders.describe(config)
        by_setting[description, config.seed] = [
            Point(
                folders.find(description, seed, sources[code], varied),
                config.model_copy(update={"seed": seed}),
            )
            for seed in range(config.seed, config.seed + seeds)
        ]
    points = [point for row in zip(*by_setting.values(), strict=True) for point in row]
    if not any(point.config for point in points):
        raise MarlError(points[0].refusal)
    # With seed=1,2 in the grid, both count up through the same seeds.
    return list({p.path if p.config else n: p for n, p in enumerate(points)}.values())


def _require_same_secrets(config: Config, seen: dict[str, str]) -> None:
    for variable, secret in variables_for(config.model_dump()).items():
        if seen.setdefault(variable, secret) != secret:
            raise MarlError(
                f"the grid varies a setting that looks like a secret ({variable}). Secrets are not "
                "saved, so its runs could not be told apart: sweep each value into its own folder"
            )
