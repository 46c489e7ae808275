"""From a preset or a file, and overrides, to a checked Config."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import resources
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

from pydantic import ValidationError

from marl.config.habits import SPECIAL, carry_over, find_algorithm, is_under, settings_for
from marl.config.layers import assign, assignments
from marl.config.origin import Leaves, Origin
from marl.config.reader import read_file, read_text, write_text
from marl.config.schema import Config
from marl.config.section import Section, plain_word
from marl.errors import MarlError, suggest
from marl.system.secrets import hidden

ALGORITHM, PLAY_TEMPERATURE = ("algorithm",), ("play", "temperature")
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
    """Read a preset, a YAML file or a Config, and apply changes to it.

    `overrides` are written as on the command line ("learner.gamma=0.9"). `settings` are Python
    values (seed=3, learner={"gamma": 0.9}), and a dict changes only the keys that it names.
    As on the command line, the source may be left out.
    """
    if isinstance(source, str) and is_override(source):
        return resolve(None, (source, *overrides), settings)
    return resolve(source, overrides, settings)


def is_override(word: str) -> bool:
    """Whether it is key.path=value, and not a path that happens to hold an equals sign."""
    key, equals, _ = word.partition("=")
    return bool(equals) and "/" not in key and not os.path.exists(word)


def without_secrets(config: Config) -> Config:
    """The config as it may be saved, printed or sent to a tracker."""
    settings = config.model_dump()
    return config if hidden(settings) == settings else Config.model_validate(hidden(settings))


def resolve(
    source: str | os.PathLike[str] | Config | Origin | None,
    overrides: Sequence[str],
    settings: Mapping[str, Any],
    algorithms: Mapping[str, Any] = MappingProxyType({}),
    is_saved: bool = False,
) -> Config:
    """`algorithms` are classes by name. A saved config is whole, so nothing is imported for it."""
    changes = [_leaves(layer) for layer in (*map(_read_override, overrides), settings)]
    origin = origin_of(source)
    written_for, was, name = (
        _algorithm_of(origin.file, *later)
        for later in ((), origin.changes, (*origin.changes, *changes))
    )
    is_whole = was == name and (is_saved or isinstance(source, Config))
    new = find_algorithm(name, algorithms, may_import=not is_whole)
    if is_whole or not new:
        config = _build(
            {}, _leaves_of(source) if isinstance(source, Config) else origin.file, *changes
        )
        layers = [*origin.changes, *changes]
        sets_play = origin.sets_play or any(PLAY_TEMPERATURE in layer for layer in layers)
    else:
        file, earlier = origin.file, list(origin.changes)
        if written_for != name:
            file = carry_over(file, find_algorithm(written_for, {}, True), new, origin.is_preset)
        earlier = [carry_over(layer, find_algorithm(was, {}, True), new) for layer in earlier]
        special = map(_leaves, settings_for(origin.special or {}, name))
        layers = [_leaves(new.defaults), file, *special, *earlier, *changes]
        config = _build(*layers)
        sets_play = any(PLAY_TEMPERATURE in layer for layer in layers)
    if is_saved:
        config._origin = Origin(sets_play=True)
        return config
    if new:
        refuse_unread(config, new)
    if new and new.is_stochastic and not sets_play:
        config = _playing_as_trained(config)
    config._origin = replace(
        origin, changes=(*origin.changes, *changes), result=_leaves_of(config), sets_play=sets_play
    )
    return config


def _playing_as_trained(config: Config) -> Config:
    """A stochastic policy is what it samples in training. Its greedy actions are another policy."""
    if config.exploration.strategy != "boltzmann":
        return config
    play = config.play.model_copy(update={"temperature": config.exploration.temperature.end})
    return config.model_copy(update={"play": play})


def origin_of(source: str | os.PathLike[str] | Config | Origin | None) -> Origin:
    """The layers of settings behind a source. `resolve` takes them in a file's place."""
    if isinstance(source, Origin):
        return source
    if isinstance(source, Config):  # which may have been built, saved or changed by other means
        origin = source._origin
        result = origin.result or _leaves_of(_defaults(find_algorithm(source.algorithm, {}, False)))
        since = {path: x for path, x in _leaves_of(source).items() if result.get(path, ...) != x}
        if origin.result is None:  # what it states here is given, even if it is the default
            since |= _leaves(source.model_dump(include={"network", "play"}, exclude_unset=True))
        return replace(origin, changes=(*origin.changes, since))
    if source is None:
        return Origin()
    written = dict(_read(path := _locate(source)))
    special = next((written.pop(key) for key in list(written) if plain_word(key) == SPECIAL), None)
    return Origin(_leaves(written), path in presets().values(), special)


def was_given(config: Config, *path: str) -> bool:
    """Whether its file or any change sets that key."""
    origin = origin_of(config)
    return any(path in layer for layer in (origin.file, *origin.changes))


def _algorithm_of(*layers: Leaves) -> Any:
    named = [layer[ALGORITHM] for layer in layers if ALGORITHM in layer]
    return named[-1] if named else Config.model_fields["algorithm"].default


def refuse_unread(config: Config, algorithm: Any) -> None:
    if algorithm.unread:
        defaults = _leaves(_defaults(algorithm).model_dump())
        for path, value in _leaves(config.model_dump()).items():
            if is_under(path, algorithm.unread) and value != defaults.get(path):
                key = ".".join(path)
                raise MarlError(f"'{key}' has no effect on {config.algorithm}; leave it out")


def _defaults(algorithm: Any) -> Config:
    return _build(_leaves(algorithm.defaults if algorithm else {}), {})


def _leaves_of(config: Config) -> Leaves:
    """An algorithm that was never named stays so, since training may then choose it."""
    return _leaves(config.model_dump(exclude={"algorithm"} - config.model_fields_set))


def _leaves(layer: Mapping[str, Any]) -> Leaves:
    leaves: Leaves = {}
    for path, value in assignments(layer, Config, ()):
        if path in leaves:
            raise MarlError(f"the key '{'.'.join(path)}' is given twice")
        leaves[path] = value
    return leaves


def _build(defaults: Leaves, source: Leaves, *changes: Leaves) -> Config:
    data: dict[str, Any] = {}
    for layer in (defaults, source, *changes):
        for path, value in layer.items():
            assign(data, path, value)
    changed = {path for layer in changes for path in layer}
    # Turning a pool or a league off takes with it the games that a preset or a saved run gave it.
    for switch, games in (("pool_size", "pool_games"), ("rivals", "rival_games")):
        is_off = isinstance(own := data.get("self_play"), dict) and not own.get(switch, True)
        if is_off and ("self_play", games) not in changed:
            data["self_play"].pop(games, None)
    try:
        config = Config.model_validate(data)
    except ValidationError as error:
        raise MarlError(_explain(error, data)) from None
    if config.reads("auction") and "steps" not in data:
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
    data = {known[plain_word(name)]: value for name, value in options.items()}
    try:
        return section.model_validate(data)
    except ValidationError as error:
        raise MarlError(f"{key}.{_explain(error, data)}") from None


def override_keys(override: str) -> list[str]:
    """The dotted keys that an override sets, as the schema spells them."""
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


def _explain(error: ValidationError, data: Any) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "model_type":
        message = "expected a group of settings"
    if first["type"] != "value_error":
        message = f"{message[0].lower()}{message[1:]}, got {first['input']!r:.60}"
    keys = []
    for key in first["loc"]:  # among which pydantic lists its own names for a union's members
        with suppress(LookupError, TypeError):
            data = data[key]
            keys.append(key)
    keys += first["loc"][-1:] * (first["type"] == "missing")
    return ": ".join(filter(None, [".".join(map(str, keys)), message]))
