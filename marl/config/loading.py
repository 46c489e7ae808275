"""From a preset or a file, and overrides, to a checked Config."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from marl.config.habits import (
    SPECIAL,
    KeyPath,
    Leaves,
    carry_over,
    find_algorithm,
    is_under,
    settings_for,
)
from marl.config.reader import MAX_DEPTH, read_file, read_text, write_text
from marl.config.schema import Config, TeamConfig
from marl.config.section import Schedule, Section, plain_word
from marl.errors import MarlError, suggest

ALGORITHM = ("algorithm",)
_Section = TypeVar("_Section", bound=Section)
# These change a run's speed and records, and its result by no more than rounding.
_INCIDENTAL: dict[str, Any] = {
    **dict.fromkeys(("device", "threads", "overlap", "worker_timeout"), True),
    **dict.fromkeys(("log_steps", "checkpoint_seconds", "keep_checkpoints"), True),
    "env": {"workers"},
}


def presets() -> dict[str, Path]:
    try:
        folder = Path(next(iter(resources.files("marl.configs").iterdir()))).parent  # type: ignore[arg-type]
    except ModuleNotFoundError:  # a checkout that is not installed
        folder = Path(__file__).parents[2] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda p: p.stem)}


def load_config(
    source: str | os.PathLike[str] | Config | None = None, /, *overrides: str, **settings: Any
) -> Config:
    """Read a preset, a YAML file or a Config, and apply changes to it.

    `overrides` are written as on the command line ("learner.gamma=0.9"). `settings` are Python
    values (seed=3, learner={"gamma": 0.9}), and a dict changes only the keys that it names.
    """
    return resolve(source, overrides, settings)


def resolve(
    source: str | os.PathLike[str] | Config | None,
    overrides: Sequence[str],
    settings: Mapping[str, Any],
    algorithms: Mapping[str, Any] = MappingProxyType({}),
    is_saved: bool = False,
) -> Config:
    """`algorithms` are classes by name. A saved config is whole, so nothing is imported for it."""
    path = None if source is None or isinstance(source, Config) else _locate(source)
    written = dict(_read(path)) if path else {}
    special = next((written.pop(key) for key in list(written) if plain_word(key) == SPECIAL), None)
    first = _leaves(written) if path else _leaves_of(source)
    changes = [_leaves(layer) for layer in (*map(_read_override, overrides), settings)]
    was = first.get(ALGORITHM, Config().algorithm)
    name = next((layer[ALGORITHM] for layer in reversed(changes) if ALGORITHM in layer), was)
    is_whole = was == name and (is_saved or isinstance(source, Config))
    new = find_algorithm(name, algorithms, may_import=not is_whole)
    if new and was != name:
        old = find_algorithm(was, algorithms, may_import=True)
        is_preset = path in presets().values()
        first = carry_over(first, _leaves(_defaults(old).model_dump()), old, new, is_preset)
    own = _leaves(new.defaults) if new and not is_whole else {}
    config = _build(own, first, *map(_leaves, settings_for(special or {}, name)), *changes)
    if new and not is_saved:
        refuse_unread(config, new)
    return config


def refuse_unread(config: Config, algorithm: Any) -> None:
    if algorithm.unread:
        defaults = _leaves(_defaults(algorithm).model_dump())
        for path, value in _leaves(config.model_dump()).items():
            if is_under(path, algorithm.unread) and value != defaults.get(path):
                key = ".".join(path)
                raise MarlError(f"'{key}' has no effect on {config.algorithm}; leave it out")


def _defaults(algorithm: Any) -> Config:
    return _build(_leaves(algorithm.defaults if algorithm else {}), {})


def _leaves_of(config: Any) -> Leaves:
    """An algorithm that was never named stays so, since training may then choose it."""
    is_named = config is None or "algorithm" in config.model_fields_set
    return _leaves(
        config.model_dump(exclude=set() if is_named else {"algorithm"}) if config else {}
    )


def _leaves(layer: Mapping[str, Any]) -> Leaves:
    leaves: Leaves = {}
    for path, value in _assignments(layer, Config, ()):
        if path in leaves:
            raise MarlError(f"the key '{'.'.join(path)}' is given twice")
        leaves[path] = value
    return leaves


def _build(defaults: Leaves, source: Leaves, *changes: Leaves) -> Config:
    data: dict[str, Any] = {}
    for layer in (defaults, source, *changes):
        for path, value in layer.items():
            _assign(data, path, value)
    changed = {path for layer in changes for path in layer}
    # Turning a pool off takes with it the games that a preset or a saved config gave it.
    is_off = isinstance(pool := data.get("self_play"), dict) and pool.get("pool_size") == 0
    if is_off and ("self_play", "pool_games") not in changed:
        data["self_play"].pop("pool_games", None)
    try:
        config = Config.model_validate(data)
    except ValidationError as error:
        raise MarlError(_explain(error)) from None
    if config.is_auction and "steps" not in data:
        steps = config.auction.iterations * config.auction.iteration_steps
        return config.model_copy(update={"steps": steps})
    return config


def dump_config(config: Config) -> str:
    sections, learner_keys = config.foreign_keys()
    foreign: Any = dict.fromkeys(sections, True) | {"learner": set(learner_keys)}
    return write_text(config.model_dump(mode="json", exclude=foreign))


def read_options(section: type[_Section], options: Mapping[str, Any], key: str) -> _Section:
    """An algorithm or an estimator, from the settings of its own that stand under `key`."""
    known = {plain_word(name): name for name in section.model_fields}
    for name in options:
        if plain_word(name) not in known:
            hint = suggest(name, known.values()) if known else f"{section.__name__} has no options"
            raise MarlError(f"unknown key '{key}.{name}': {hint}")
    try:
        return section.model_validate({known[plain_word(n)]: v for n, v in options.items()})
    except ValidationError as error:
        raise MarlError(f"{key}.{_explain(error)}") from None


def deciding_settings(config: Config) -> dict[str, str]:
    """The settings that a run's result depends on, by dotted key, as text."""
    leaves = _assignments(config.model_dump(exclude=_INCIDENTAL), None, ())
    return {".".join(path): repr(value) for path, value in leaves if value != {}}


def override_keys(override: str) -> list[str]:
    """The dotted keys that an override sets, as the schema spells them."""
    return [".".join(path) for path, _ in _assignments(_read_override(override), Config, ())]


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
    data = read_file(path)
    if not isinstance(data, dict):
        raise MarlError(f"{path} must hold 'key: value' lines, with a space after each colon")
    return data


def _read_override(override: str) -> Mapping[str, Any]:
    key, equals, value = override.partition("=")
    if not equals:
        raise MarlError(f"'{override}' is not an override; write key.path=value")
    return {key.strip(): read_text(value, f"the value of {key}")}


def _assignments(value: Any, schema: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """Every leaf with its path, dotted keys expanded and spelt as the schema spells them."""
    if len(path) > MAX_DEPTH:
        raise MarlError(f"'{'.'.join(path[:3])}...' is nested more than {MAX_DEPTH} deep")
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if schema is TeamConfig and isinstance(value, str | list | tuple):
        value = {"play" if isinstance(value, str) else "agents": value}
    is_group = get_origin(schema) is dict or (_is_section(schema) and schema is not Schedule)
    if is_group and value in (None, {}):  # a heading with nothing under it
        return
    if not isinstance(value, Mapping) or not value:
        yield path, value
        return
    if schema is Schedule and {"start", "end"} <= {plain_word(str(key)) for key in value}:
        yield path, {_known_key(str(key), Schedule, path): child for key, child in value.items()}
        return
    if not all(isinstance(key, str) for key in value):
        yield path, value  # for the schema to refuse, since a config's keys are text
        return
    for key, child in value.items():
        is_free = not _is_section(schema) and get_origin(schema) is not dict
        name, dot, rest = (str(key), "", "") if is_free else str(key).partition(".")
        if _is_section(schema):
            name = _known_key(name, schema, path)
            inner = schema.model_fields[name].annotation
        else:
            inner = None if is_free else get_args(schema)[1]
        yield from _assignments({rest: child} if dot else child, inner, (*path, name))


def _is_section(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, Section)


def _known_key(name: str, section: type[Section], path: KeyPath) -> str:
    if (word := plain_word(name)) in section.model_fields:
        return word
    elsewhere = [key for key in all_keys() if key.endswith(f".{word}")]
    siblings = [".".join((*path, key)) for key in section.model_fields]
    full = ".".join((*path, name))
    hint = f"did you mean '{elsewhere[0]}'?" if elsewhere else suggest(full, siblings)
    raise MarlError(f"unknown key '{full}': {hint}")


def all_keys(section: type[Section] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        inner: Any = field.annotation
        if _is_section(inner) and inner is not Schedule:
            yield from all_keys(inner, f"{prefix}{name}.")
        else:
            yield prefix + name


def _assign(data: dict[str, Any], path: KeyPath, value: Any) -> None:
    current: Any = Config()
    for name in path[:-1]:
        current = getattr(current, name, None) if isinstance(current, Section) else None
        if not isinstance(data.get(name), dict):
            # Setting one end of a schedule keeps the other.
            ends = dict.fromkeys(("start", "end"), data[name]) if name in data else None
            data[name] = (ends or current.model_dump()) if isinstance(current, Schedule) else {}
        data = data[name]
    if isinstance(current, Schedule) and path[-1] in ("fraction", "steps") and value is not None:
        data.pop("fraction" if path[-1] == "steps" else "steps", None)  # the newer length counts
    data[path[-1]] = value


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "model_type":
        message = "expected a group of settings"
    if first["type"] != "value_error":
        message = f"{message[0].lower()}{message[1:]}, got {first['input']!r:.60}"
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), message]))
