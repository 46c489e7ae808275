"""Reads and writes a config's YAML as plain Python data, with limits on size and nesting.

It accepts what editors may put in a file, such as byte-order marks and non-breaking spaces.
"""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from bs4.dammit import UnicodeDammit

from marl.config.section import Ambiguous
from marl.errors import MarlError

MAX_BYTES = 100_000
MAX_DEPTH = 20
MAX_WRITTEN_DEPTH = 200  # of a run's own config, which Python may have nested deeper
MAX_VALUES = 20_000  # with every alias written out

_CONSTANTS = {
    **dict.fromkeys(("", "~", "null")),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
# These two are spelt exactly as YAML 1.1 has them. A dumper quotes text that looks like them, so
# no text in a saved config can be taken for one.
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_OTHER_BASE = re.compile(r"[-+]?0(x[0-9a-fA-F][0-9a-fA-F_]{0,99}|b[01][01_]{0,99})")
_INTEGER = re.compile(r"[-+]?\d[\d_]{0,99}")
_FLOAT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?")
# What editors and web pages put in place of plain spaces and minus signs, or add unseen.
_LOOKALIKES = str.maketrans({"\xa0": " ", "\u2212": "-", "\u200b": None, "\ufeff": None})


def read_file(path: Path, is_ours: bool = False) -> Any:
    """Read a YAML file as plain data, detecting its encoding.

    `is_ours` marks a file that marl wrote, which may be of any size.
    """
    return read_text(read_users_text(path, None if is_ours else MAX_BYTES), str(path), is_ours)


def read_users_text(path: Path, most_bytes: int | None, kind: str = "a config") -> str:
    """Read a text file in whichever encoding it has, unless it is larger than `most_bytes`.

    `kind` says what the file is, for that error.
    """
    try:
        with path.open("rb") as file:
            data = file.read(-1 if most_bytes is None else most_bytes + 1)
    except OSError as error:
        raise MarlError(f"cannot read {path}: {error.strerror}") from error
    if most_bytes is not None and len(data) > most_bytes:
        raise MarlError(f"{path} is larger than the {most_bytes:,} bytes that {kind} may have")
    return UnicodeDammit(data, [json.detect_encoding(data), "cp1252"]).unicode_markup or ""


def read_text(text: str, source: str, is_ours: bool = False) -> Any:
    """Parse one YAML document as plain data. `source` names the text in error messages.

    `is_ours` marks text that marl wrote, which may be larger and nested deeper.
    """
    # Only aliases can make more values than there are characters.
    limits = (MAX_WRITTEN_DEPTH, MAX_VALUES + len(text)) if is_ours else (MAX_DEPTH, MAX_VALUES)
    try:
        composer: Any = partial(_Composer, max_depth=limits[0])
        documents = list(yaml.compose_all(_tidied(text), composer))
        built = (_Builder(*limits).build(node, 0) for node in documents)
        filled = [data for data in built if data is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "use spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        raise MarlError(f"{source}{line}: {problem}") from error
    except yaml.YAMLError as error:
        raise MarlError(f"{source} is not YAML text: {str(error).splitlines()[0]}") from error
    if len(filled) > 1:
        raise MarlError(f"{source} holds {len(filled)} YAML documents; a config is one")
    return filled[0] if filled else None


def write_text(data: Any) -> str:
    """`data` as YAML text that `read_text` turns back into the same data."""
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    is_safe = _tidied(text) == text.removesuffix("\n")
    return text if is_safe else yaml.dump(data, Dumper=_Dumper, sort_keys=False)  # with escapes


def _tidied(text: str) -> str:
    lines = text.translate(_LOOKALIKES).rstrip("\x1a").splitlines()
    return "\n".join(line.rstrip() for line in lines)


def _scalar(text: str) -> Any:
    """Parse an unquoted YAML scalar as None, a boolean, a number or text.

    This is used in place of YAML 1.1's rules, which read 1e-3 as text, 010 as eight and 1:30 as
    ninety.
    """
    word = "null" if text == "None" else text.lower()
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if _NOT_FINITE.fullmatch(text):
        return float(word.replace(".", ""))
    if _OTHER_BASE.fullmatch(text):
        return int(text.replace("_", ""), 0)
    if _INTEGER.fullmatch(word):
        return int(word.replace("_", ""))
    if Ambiguous.FORM.fullmatch(word):
        return Ambiguous(word)
    return float(word.replace("_", "")) if _FLOAT.fullmatch(word) else text


def _problem(message: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=mark)


class _Composer(yaml.BaseLoader):
    def __init__(self, stream: str, max_depth: int) -> None:
        super().__init__(stream)
        self._depth, self._max_depth = 0, max_depth

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None):
            raise _problem(f"tags such as {event.tag} are not allowed", event.start_mark)
        self._depth += 1
        if self._depth > self._max_depth:
            raise _problem(f"nested more than {self._max_depth} deep", event.start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Builder:
    def __init__(self, max_depth: int, max_values: int) -> None:
        self._values, self._max_depth, self._max_values = 0, max_depth, max_values

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if depth > self._max_depth or self._values > self._max_values:
            limit = f"{self._max_values:,} values or {self._max_depth} levels"
            raise _problem(f"more than {limit}, with aliases written out", node.start_mark)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(child, depth + 1) for child in node.value]
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _problem("a key must be a word", key.start_mark)
            if key.value in explicit:
                raise _problem(f"the key '{key.value}' is given twice", key.start_mark)
            value = self.build(child, depth + 1)
            if key.value != "<<" or key.style:
                explicit[key.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _problem("'<<' merges mappings only", key.start_mark)
                merged = base | merged
        return merged | explicit


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = None if _scalar(text) == text else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_inline(self, items: list[Any]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_inline)
