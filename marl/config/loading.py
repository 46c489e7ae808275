"""Loads a validated Config from a built-in preset or a YAML file, with key=value overrides."""

import os
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from marl.config.layers import SPECIAL, assignments, leaves_of, resolve
from marl.config.reader import read_file, read_text, write_text
from marl.config.schema import Config, Origin
from marl.config.section import Section, explain, plain_word
from marl.errors import MarlError, suggest
from marl.system.secrets import hidden

MARKER = "run.json"  # beside the config of a run
_Section = TypeVar("_Section", bound=Section)


def presets() -> dict[str, Path]:
    try:
        folder = Path(next(iter(resources.files("marl.configs").iterdir()))).parent  # type: ignore[arg-type]
    except ModuleNotFoundError:  # a checkout that is not installed
        folder = Path(__file__).parents[2] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda p: p.stem)}


def load_config(
    source: str | os.PathLike[str] | Config | None = None, /, *overrides: str, **settings: Any
) -> Config:
    """Return a validated Config, made from `source` with the given changes applied.

    `source` is the name of a built-in preset such as "battle", the path of a YAML file, or a
    Config. Leave it out to start from the defaults. `overrides` are written as on the command line
    ("learner.gamma=0.9"). `settings` are Python values (seed=3, learner={"gamma": 0.9}), and a dict
    changes only the keys that it names.
    """
    if isinstance(source, str) and is_override(source):
        return load_config(None, source, *overrides, **settings)
    return resolve(read_source(source), *map(_read_override, overrides), settings)


def is_override(word: str) -> bool:
    """Whether the argument `word` is an override like "seed=3", and not a path containing "="."""
    key, equals, _ = word.partition("=")
    return bool(equals) and "/" not in key and not os.path.exists(word)


def without_secrets(config: Config) -> Config:
    """`config` with any API keys, tokens and passwords replaced by the text "<secret>".

    The result is safe to save, print or send to an experiment tracker.
    """
    settings = config.model_dump()
    return config if hidden(settings) == settings else Config.model_validate(hidden(settings))


def read_source(source: str | os.PathLike[str] | Config | None) -> Config | Origin:
    """Read the settings in a preset or YAML file, without validating values or adding defaults.

    `source` is the preset's name or the file's path. The result is an `Origin`, a record of the
    file's contents, which is empty if `source` is None. A Config is returned unchanged.
    """
    if isinstance(source, Config):
        return source
    if source is None:
        return Origin()
    written = dict(_read(path := _locate(source)))
    special = next((written.pop(key) for key in list(written) if plain_word(key) == SPECIAL), None)
    return Origin(leaves_of(written), path in presets().values(), special)


def dump_config(config: Config) -> str:
    """`config` as YAML text, without the settings that do not apply to its kind of run.

    A run in a game omits the `auction` section, and an auction run omits the settings for games.
    """
    sections, learner_keys = config.foreign_keys()
    foreign: Any = dict.fromkeys(sections, True) | {"learner": set(learner_keys)}
    return write_text(config.model_dump(mode="json", exclude=foreign))


def read_options(section: type[_Section], options: Mapping[str, Any], key: str) -> _Section:
    """Create an algorithm or a mean-field estimator from its options in a config.

    `section` is the class to create, and `options` are its keyword arguments. An unknown or invalid
    option raises a MarlError. For that message, `key` says where the options are in the config,
    such as "mean_action.options".
    """
    known = {plain_word(name): name for name in section.model_fields}
    for name in options:
        if plain_word(name) not in known:
            hint = suggest(name, known.values()) if known else f"{section.__name__} has no options"
            raise MarlError(f"unknown key '{key}.{name}': {hint}")
    data = {known[plain_word(name)]: value for name, value in options.items()}
    try:
        return section.model_validate(data)
    except ValidationError as error:
        raise MarlError(f"{key}.{explain(error, data)}") from None


def override_keys(override: str) -> list[str]:
    """The dotted keys that a command-line override sets, in their standard spelling.

    For example, "learner.batch-size=64" gives ["learner.batch_size"].
    """
    return [".".join(path) for path, _ in assignments(_read_override(override), Config, ())]


def _locate(source: str | os.PathLike[str]) -> Path:
    path, known = Path(source).expanduser(), presets()
    if not os.path.isfile(path):
        by_word = {plain_word(name): file for name, file in known.items()}
        if plain_word(str(source)) in by_word:
            return by_word[plain_word(str(source))]
        if not os.path.exists(path):
            raise MarlError(f"'{source}' is no file or preset: {suggest(str(source), known)}")
    return path


def _read(path: Path) -> Mapping[str, Any]:
    data = read_file(path, is_ours=path.with_name(MARKER).exists())
    if not isinstance(data, dict):
        raise MarlError(f"{path} must hold 'key: value' lines, with a space after each colon")
    return data


def _read_override(override: str) -> Mapping[str, Any]:
    key, equals, value = override.partition("=")
    if not equals:
        raise MarlError(f"'{override}' is not an override; write key.path=value")
    return {key.strip(): read_text(value, f"the value of {key}")}
