"""The base class of a config's sections, the value types they use, and linear schedules."""

import os
import re
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from marl.errors import suggest


class Ambiguous(float):
    """A float that was written like 200.000, which may mean 200 or, in much of Europe, 200,000.

    The YAML reader gives such numbers this type, so that integer settings can refuse them.
    """

    FORM = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")

    @classmethod
    def refuse(cls, value: Any) -> Any:
        """Raise if `value` was written like 200.000, and otherwise return it.

        This is the validator of integer settings, where the dot was probably meant to separate
        thousands.
        """
        if isinstance(value, cls) or (isinstance(value, str) and cls.FORM.fullmatch(value.strip())):
            text = f"{float(value):.3f}"
            raise ValueError(
                f"write {text} with no separator of thousands, as {text.replace('.', '')}"
            )
        return value


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {str(value).lower()}")
    return value


def _as_list(value: Any) -> Any:
    """Read a setting as a list of names: split text at commas, and turn paths into strings."""
    if isinstance(value, str) and not os.path.exists(value):
        return [name.strip() for name in value.split(",") if name.strip()]
    names = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [os.fspath(name) if isinstance(name, os.PathLike) else name for name in names]


def _keep_ambiguity(given: Any, validate: Callable[[Any], Any]) -> Any:
    """Return `validate(given)` for a dict of options, but leave its `Ambiguous` values as they are.

    These are numbers written like 200.000, which validation would turn into plain floats. They must
    stay recognisable, so that the algorithm or estimator can refuse them for its integer options.
    """
    return validate(given) | {key: x for key, x in given.items() if isinstance(x, Ambiguous)}


Options = Annotated[dict[str, JsonValue], WrapValidator(_keep_ambiguity)]
AS_LIST = BeforeValidator(_as_list)
Whole = Annotated[
    int, BeforeValidator(_refuse_boolean), BeforeValidator(Ambiguous.refuse), Field(ge=0)
]
Count = Annotated[Whole, Field(ge=1)]
Number = Annotated[float, BeforeValidator(_refuse_boolean), Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(le=1)]
Layers = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(max_length=16)]


def plain_word(text: str) -> str:
    return text.strip().lower().replace("-", "_").replace(" ", "_")


def code_name(*built_ins: str) -> AfterValidator:
    """A pydantic validator for a setting that names code, such as an algorithm.

    It accepts one of the short names `built_ins`, or any "module:name", which it does not import.
    """

    def check(value: str) -> str:
        if ":" in value or plain_word(value) in built_ins:
            return value.strip() if ":" in value else plain_word(value)
        if not built_ins:
            raise ValueError(f"'{value}' names no code: write module:name")
        hint = suggest(plain_word(value), built_ins)
        raise ValueError(f"'{value}' is not a choice: {hint} (your own goes by module:name)")

    return AfterValidator(check)


def alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (Union, types.UnionType)
    return get_args(annotation) if is_union else (annotation,)


class Section(BaseModel):
    """The base class of a config and of each of its sections, such as `learner`.

    A section is immutable and refuses unknown keys. A choice among words may be spelt loosely:
    "Epsilon-Greedy" is read as "epsilon_greedy".
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, ser_json_inf_nan="constants"
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_words(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str | Ambiguous):
            return value
        options = alternatives(cls.model_fields[str(info.field_name)].annotation)
        if int in options and not {float, str}.intersection(options):  # as a user's option may be
            Ambiguous.refuse(value)
        if not isinstance(value, str):
            return float(value) if float in options else value
        word = plain_word(value)
        choices = [
            c for option in options if get_origin(option) is Literal for c in get_args(option)
        ]
        if word in choices:
            return word
        if word == "none" and type(None) in options:
            return None
        if choices:
            raise ValueError(f"'{value}' is not a choice: {suggest(word, choices)}")
        return value

    def refuse_unread(self, is_read: bool, condition: str, *keys: str) -> None:
        """Raise an error if the user has changed a setting that the run would ignore.

        `keys` names the settings to check against their defaults. If `is_read` is true, the run
        does use them, and nothing is checked. `condition` says when they are used, such as "encoder
        is conv", and completes the message "... has no effect unless".
        """
        if is_read:
            return
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].get_default():
                raise ValueError(f"'{key}' has no effect unless {condition}; leave it out")


class Schedule(Section):
    """A hyperparameter that changes linearly from `start` to `end`, and then stays at `end`.

    The change lasts `steps` training steps. If `steps` is None, it lasts the given `fraction` of
    the run. A plain number in a config gives a constant schedule.
    """

    start: Number
    end: Number
    fraction: Annotated[Share, Field(gt=0)] = 1.0  # of the run that the line takes
    steps: Count | None = None  # the same, in steps

    @model_validator(mode="before")
    @classmethod
    def _constant(cls, value: Any) -> Any:
        value = dict(value) if isinstance(value, Schedule) else value
        return value if isinstance(value, dict) else {"start": value, "end": value}

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        self.refuse_unread(self.steps is None, "'steps' is left out", "fraction")
        return self

    @classmethod
    def constant(cls, value: float) -> Self:
        return cls(start=value, end=value)

    def at(self, steps: int, total: int) -> float:
        """The schedule's value after `steps` steps of a run of `total` steps."""
        done = min(1.0, steps / (self.steps or self.fraction * total))
        return self.start + (self.end - self.start) * done


def explain(error: ValidationError, data: Any) -> str:
    """Describe the first problem in pydantic's `error`, as "key.path: what is wrong".

    `data` is the nested dict of settings that failed validation.
    """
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
    if first["type"] == "missing":
        keys += first["loc"][-1:]
    return ": ".join(filter(None, [".".join(map(str, keys)), message]))
