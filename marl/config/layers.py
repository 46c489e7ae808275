"""Builds a Config by merging sets of settings, called layers, of which the later ones win.

The order is the algorithm's defaults, then a preset or YAML file, then each override. If an
override picks another algorithm, the settings that were specific to the first are dropped.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache, lru_cache
from types import MappingProxyType
from typing import Any, Protocol, get_args, get_origin

from pydantic import BaseModel, ValidationError

from marl.config.built_ins import ALL_ALGORITHMS
from marl.config.reader import MAX_DEPTH
from marl.config.schema import Config, KeyPath, Leaves, MeanActionConfig, Origin, TeamConfig
from marl.config.section import Schedule, Section, explain, plain_word
from marl.errors import MarlError, suggest
from marl.system.imports import import_named

ALGORITHM, PLAY_TEMPERATURE = ("algorithm",), ("play", "temperature")
TEMPERATURE = ("exploration", "temperature")
# What a preset has tuned for its own algorithm. Its discount belongs to its game.
_TUNED, _KEPT = ("learner", "exploration", "replay", "inertia", "options"), ("learner", "gamma")
SPECIAL = "for_algorithm"
_DEFAULTS = Config()
_SCALARS = (int, float, bool, str, type(None))


def resolve(
    source: Config | Origin,
    *settings: Mapping[str, Any],
    algorithms: Mapping[str, Any] = MappingProxyType({}),
    is_saved: bool = False,
) -> Config:
    """Build a validated Config by applying overrides to a starting set of settings.

    `source` is the starting point: a Config, or the parsed contents of a preset or YAML file. Each
    of `settings` is a dict of overrides, and later ones win. Whatever is still unset takes the
    algorithm's default.

    `algorithms` holds the user's own algorithm classes, by name. `is_saved` says that `source` is a
    run's saved config. That states every setting, so its algorithm need not be imported for
    defaults.
    """
    changes = list(map(leaves_of, settings))
    stated = _stated(source) if isinstance(source, Config) else source.file
    origin = _origin_of(source, stated) if isinstance(source, Config) else source
    written_for, was, name = (
        _algorithm_of(origin.file, *later)
        for later in ((), origin.changes, (*origin.changes, *changes))
    )
    is_whole = was == name and (is_saved or isinstance(source, Config))
    new = find_algorithm(name, algorithms, may_import=not is_whole)
    if is_whole or not new:
        config = _build({}, stated, *changes)
        layers = [*origin.changes, *changes]
        sets_play = origin.sets_play or any(PLAY_TEMPERATURE in layer for layer in layers)
    else:
        file, earlier = origin.file, list(origin.changes)
        if written_for != name:
            file = carry_over(file, find_algorithm(written_for, {}, True), new, origin.is_preset)
        earlier = [carry_over(layer, find_algorithm(was, {}, True), new) for layer in earlier]
        special = map(leaves_of, settings_for(origin.special or {}, name))
        layers = [leaves_of(new.defaults), file, *special, *earlier, *changes]
        config = _build(*layers)
        sets_play = any(PLAY_TEMPERATURE in layer for layer in layers)
    if is_saved:
        config._origin = Origin(sets_play=True)
        return config
    result = _stated(config)
    if new:
        _refuse_unread(config, result, new)
    if new and new.is_stochastic and not sets_play:
        config = _playing_as_trained(config)
        result[PLAY_TEMPERATURE] = config.play.temperature
    config._origin = replace(
        origin, changes=(*origin.changes, *changes), result=result, sets_play=sets_play
    )
    return config


class NamedParts(Protocol):
    """An interface for looking up a run's algorithm and mean-field estimator by name.

    It is used to validate their options while a config is built, and `marl.registry.Parts`
    implements it. The attribute `settings` holds the config entries for any components that the
    user passed in Python, such as {"algorithm": "my_module:MyAlgorithm"}.
    """

    settings: Mapping[str, Any]

    @property
    def algorithm_classes(self) -> Mapping[str, Any]: ...

    def algorithm(self, name: str, options: Mapping[str, Any]) -> Section: ...

    def mean_field(self, settings: MeanActionConfig) -> Section: ...


def with_parts(config: Config, parts: NamedParts) -> Config:
    """Return a copy of `config` that records the components that the user passed in Python.

    For example, a custom loss function is recorded by its name, "my_module:my_loss". `parts` holds
    the components, which may be a network, loss, mean-field estimator or algorithm. The options of
    the algorithm and the estimator are also validated, and their defaults filled in.
    """
    config = resolve(config, parts.settings, algorithms=parts.algorithm_classes)
    if not config.reads("options"):
        return config
    if config.network.options and not config.network.factory:
        raise MarlError("'network.options' has no effect without network.factory; leave it out")
    algorithm = parts.algorithm(config.algorithm, config.options)
    _refuse_unread(config, _stated(config), type(algorithm))
    estimator = parts.mean_field(config.mean_action).model_dump(mode="json")
    mean_action = config.mean_action.model_copy(update={"options": estimator})
    options = algorithm.model_dump(mode="json")
    config = config.model_copy(update={"options": options, "mean_action": mean_action})
    config._origin = replace(config._origin, result=_stated(config))  # those were not given
    return config


def _playing_as_trained(config: Config) -> Config:
    """Return a config whose trained policy keeps the softmax temperature that training ends at.

    This sets `play.temperature`, which applies outside training. It is for algorithms that learn a
    stochastic policy, where acting greedily would be a different policy from the one learned. If
    exploration is not Boltzmann, `config` is returned unchanged.
    """
    if config.exploration.strategy != "boltzmann":
        return config
    play = config.play.model_copy(update={"temperature": config.exploration.temperature.end})
    return config.model_copy(update={"play": play})


def _origin_of(config: Config, stated: Leaves) -> Origin:
    """The file contents and the sequence of overrides from which `config` was made.

    `stated` has its settings. Those that were set in another way, as by constructing or copying a
    Config, are added as one last set of overrides.
    """
    origin = config._origin
    result = origin.result or _defaults(find_algorithm(config.algorithm, {}, False))
    since = {path: x for path, x in stated.items() if result.get(path, ...) != x}
    if origin.result is None:  # built directly: these count as given, even at their defaults
        since |= leaves_of(config.model_dump(include={"network", "play"}, exclude_unset=True))
        origin = replace(origin, named=leaves_of(config.model_dump(exclude_unset=True)))
    return replace(origin, changes=(*origin.changes, since))


def was_given(config: Config, *path: str, in_file: bool = True) -> bool:
    """Whether a setting was given explicitly, in `config`'s file or an override, and not defaulted.

    `path` is the setting's key in pieces, such as "network", "head_layers". One end of a schedule
    counts for the whole. If `in_file` is False, only overrides count.
    """
    origin = _origin_of(config, _stated(config))
    special = map(leaves_of, settings_for(origin.special or {}, config.algorithm))
    layers = (origin.file, origin.named, *special) if in_file else ()
    return any(key[: len(path)] == path for layer in (*layers, *origin.changes) for key in layer)


def _algorithm_of(*layers: Leaves) -> Any:
    named = [layer[ALGORITHM] for layer in layers if ALGORITHM in layer]
    return named[-1] if named else Config.model_fields["algorithm"].default


def _refuse_unread(config: Config, stated: Leaves, algorithm: Any) -> None:
    """Raise if `config`, whose settings are `stated`, changes one that `algorithm` ignores."""
    if algorithm.unread:
        defaults = _defaults(algorithm)
        for path, value in stated.items():
            if value != defaults.get(path) and is_under(path, algorithm.unread):
                key = ".".join(path)
                raise MarlError(f"'{key}' has no effect on {config.algorithm}; leave it out")


@lru_cache(32)
def _defaults(algorithm: Any) -> Leaves:
    """Every setting's default under the class `algorithm`, as a flat dict that callers share."""
    return _stated(_build(leaves_of(algorithm.defaults if algorithm else {}), {}))


def _stated(config: Config) -> Leaves:
    """`config`'s settings as a flat dict, such as {("learner", "gamma"): 0.9, ...}.

    `algorithm` is left out if it was never set, since training may then choose one to suit the
    game.
    """
    return leaves_of(config.model_dump(exclude={"algorithm"} - config.model_fields_set))


def leaves_of(layer: Mapping[str, Any]) -> Leaves:
    """Flatten the nested settings `layer` into a dict from key path to value.

    {"learner": {"gamma": 0.9}} becomes {("learner", "gamma"): 0.9}. Raises if a key is given twice.
    """
    leaves: Leaves = {}
    for path, value in assignments(layer, Config, ()):
        if path in leaves:
            raise MarlError(f"the key '{'.'.join(path)}' is given twice")
        leaves[path] = value
    return leaves


def _build(defaults: Leaves, source: Leaves, *changes: Leaves) -> Config:
    """Merge `defaults`, `source` and `changes` into a validated Config. Later values win.

    Each is a flat dict such as {("learner", "gamma"): 0.9}. They hold the algorithm's defaults, the
    settings of a file or an existing config, and the overrides.
    """
    data: dict[str, Any] = {}
    layers, relative = (defaults, source, *changes), (*TEMPERATURE, "relative")
    for layer in layers:
        for path, value in layer.items():
            # Like a whole temperature, an end that replaces the default's is in units of reward.
            is_end = path[:2] == TEMPERATURE and path[2:] in (("start",), ("end",))
            if is_end and _has_default_ends(data) and not any(relative in x for x in layers):
                assign(data, relative, False)
            assign(data, path, value)
    changed = {path for layer in changes for path in layer}
    # Turning the pool or the rivals off also drops the game count from a preset or a saved run.
    for switch, games in (("pool_size", "pool_games"), ("rivals", "rival_games")):
        is_off = isinstance(self_play := data.get("self_play"), dict) and not self_play.get(
            switch, True
        )
        if is_off and ("self_play", games) not in changed:
            data["self_play"].pop(games, None)
    try:
        config = Config.model_validate(data)
    except ValidationError as error:
        raise MarlError(explain(error, data)) from None
    if config.reads("auction") and "steps" not in data:
        steps = config.auction.iterations * config.auction.iteration_steps
        return config.model_copy(update={"steps": steps})
    return config


def _has_default_ends(data: dict[str, Any]) -> bool:
    """Whether the nested settings `data` leave the temperature's start and end at their default."""
    default = _DEFAULTS.exploration.temperature
    given: Any = data
    for name in TEMPERATURE:
        given = given.get(name, {}) if isinstance(given, dict) else None
    ends = {"start": default.start, "end": default.end}
    return isinstance(given, dict) and all(given.get(end, x) == x for end, x in ends.items())


def find_algorithm(name: Any, given: Mapping[str, Any], may_import: bool) -> Any:
    """The algorithm class called `name`, or None if there is no such class.

    It is looked up in `given`, the caller's own classes by name, and then among the built-ins. A
    name of the form "module:name" is imported only if `may_import`. A bad name raises no error
    here.
    """
    if not isinstance(name, str):
        return None
    found = given.get(name)
    with suppress(MarlError):
        if path := ALL_ALGORITHMS.get(plain_word(name), name if may_import and ":" in name else ""):
            found = found or import_named(path, "algorithm")
    return found if hasattr(found, "unread") and hasattr(found, "model_fields") else None


def is_under(path: KeyPath, keys: tuple[str, ...]) -> bool:
    return any(f"{'.'.join(path)}.".startswith(f"{key}.") for key in keys)


def carry_over(layer: Leaves, old: Any, new: Any, is_preset: bool = False) -> Leaves:
    """The settings in `layer` that still apply when the algorithm changes from `old` to `new`.

    `layer` is a flat dict such as {("learner", "gamma"): 0.9}. Options that only `old` has are
    dropped. So are the hyperparameters tuned for `old`, if `is_preset` says that `layer` comes from
    a built-in preset. Settings that `new` ignores are dropped, with a warning if they are a user's.
    """
    is_alike = old is not None and (old.defaults, old.unread) == (new.defaults, new.unread)
    foreign = getattr(old, "model_fields", {}).keys() - new.model_fields.keys()
    replaces_play = new.is_stochastic and not (is_alike and old.is_stochastic)
    kept, lost, defaults = {}, [], leaves_of(new.defaults)
    for path, value in layer.items():
        is_foreign = path[0] == "options" and path[1:] and plain_word(path[1]) in foreign
        is_tuning = is_preset and not is_alike and path[0] in _TUNED and path != _KEPT
        is_play = path == ("play", "temperature") or (path[0] == "play" and not is_alike)
        if is_foreign or is_tuning or (is_preset and replaces_play and is_play):
            continue
        if not is_alike and is_under(path, new.unread) and value != defaults.get(path, ...):
            lost.append(".".join(path))
        else:
            kept[path] = value
    if lost and not is_preset:
        warnings.warn(f"{new.__name__} does not read {', '.join(lost)}", stacklevel=1)
    return kept


def settings_for(special: Any, name: Any) -> list[Mapping[str, Any]]:
    """The extra settings that a config file gives for the algorithm `name`, one dict per match.

    `special` is the file's `for_algorithm` section. Its keys are comma-separated lists of
    algorithms, as in {"mfq, iql": {"learner": {"gamma": 0.9}}}.
    """
    entries = special.items() if isinstance(special, dict) else [("", None)]
    found: list[Mapping[str, Any]] = []
    for key, settings in entries:
        if not isinstance(settings, dict):
            raise MarlError(f"{SPECIAL} must give a group of settings under each algorithm's name")
        names = [word.strip() if ":" in word else plain_word(word) for word in key.split(",")]
        if unknown := [word for word in names if ":" not in word and word not in ALL_ALGORITHMS]:
            raise MarlError(
                f"{SPECIAL}: '{unknown[0]}' is no algorithm: {suggest(unknown[0], ALL_ALGORITHMS)}"
            )
        if name in names or plain_word(str(name)) in names:
            found.append(settings)
    return found


def assignments(value: Any, schema: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """Flatten nested settings, yielding a (key path, value) pair for each setting.

    For example, if `value` is {"learner.gamma": 0.9}, this yields (("learner", "gamma"), 0.9).
    `path` is a prefix for every key path.

    `schema` is the class that the settings belong to, such as `Config`. It is used to split dotted
    keys, normalise their spelling and refuse unknown ones. If it is None, keys stay as given.
    """
    if len(path) > MAX_DEPTH:
        raise MarlError(f"'{'.'.join(path[:3])}...' is nested more than {MAX_DEPTH} deep")
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if schema is TeamConfig and isinstance(value, str | list | tuple):
        value = {"play" if isinstance(value, str) else "agents": value}
    if _is_group(schema) and value in (None, {}):  # a heading with nothing under it
        return
    if not isinstance(value, Mapping) or not value:
        yield path, value
        return
    if _is_schedule(schema) and {"start", "end"} <= {plain_word(str(key)) for key in value}:
        yield path, {_known_key(str(key), schema, path): child for key, child in value.items()}
        return
    if not all(isinstance(key, str) for key in value):
        yield path, value  # for the schema to refuse, since a config's keys are text
        return
    fields, is_dict = _fields(schema) if _is_section(schema) else {}, get_origin(schema) is dict
    for key, child in value.items():
        name, dot, rest = str(key).partition(".") if fields or is_dict else (str(key), "", "")
        if fields and name not in fields:
            name = _known_key(name, schema, path)
        inner = get_args(schema)[1] if is_dict else fields.get(name)
        if fields and inner is None and not dot and type(child) in _SCALARS:
            yield (*path, name), child  # as the call below would, only sooner
        else:
            yield from assignments({rest: child} if dot else child, inner, (*path, name))


@cache
def _fields(section: type[Section]) -> dict[str, Any]:
    """Map each field of the settings class `section` to its type, or to None for a plain value.

    Only fields that hold further keys keep their type: nested sections, dicts and schedules.
    """
    kinds: dict[str, Any] = {name: field.annotation for name, field in section.model_fields.items()}
    return {name: x if _is_group(x) or _is_schedule(x) else None for name, x in kinds.items()}


@cache
def _is_group(schema: Any) -> bool:
    return get_origin(schema) is dict or (_is_section(schema) and not _is_schedule(schema))


@cache
def _is_schedule(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, Schedule)


@cache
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
    """Yield the dotted key, such as "learner.gamma", of every setting in the class `section`.

    Nested sections are included, and `prefix` is put before every key.
    """
    for name, field in section.model_fields.items():
        inner: Any = field.annotation
        if _is_section(inner) and not _is_schedule(inner):
            yield from all_keys(inner, f"{prefix}{name}.")
        else:
            yield prefix + name


def assign(data: dict[str, Any], path: KeyPath, value: Any) -> None:
    """Set the key at `path` in the nested settings `data` to `value`, in place."""
    current: Any = _DEFAULTS
    for name in path[:-1]:
        current = getattr(current, name, None) if isinstance(current, Section) else None
        if not isinstance(data.get(name), dict):
            # Setting one end of a schedule keeps the other.
            ends = dict.fromkeys(("start", "end"), data[name]) if name in data else None
            data[name] = (ends or current.model_dump()) if isinstance(current, Schedule) else {}
        data = data[name]
    if isinstance(current, Schedule) and path[-1] in ("fraction", "steps") and value is not None:
        data.pop("fraction" if path[-1] == "steps" else "steps", None)  # the newer length counts
    # A later change must not reach back into its layer.
    data[path[-1]] = value if type(value) in _SCALARS else deepcopy(value)
