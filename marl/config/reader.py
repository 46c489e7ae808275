"""YAML as people save and type it, read as plain data within stated limits."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

from marl.errors import MarlError

MAX_BYTES = 100_000
MAX_DEPTH = 20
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
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# What editors and web pages put in place of plain spaces and minus signs, or add unseen.
_LOOKALIKES = str.maketrans({"\xa0": " ", "\u2212": "-", "\u200b": None, "\ufeff": None})


def read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise MarlError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise MarlError(f"{path} is larger than the {MAX_BYTES:,} bytes that a config may have")
    return read_text(_decode(data), str(path))


def _decode(data: bytes) -> str:
    encoding = next((name for bom, name in _BOMS.items() if data.startswith(bom)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def read_text(text: str, source: str) -> Any:
    text = text.translate(_LOOKALIKES).rstrip("\x1a")
    text = "\n".join(line.rstrip() for line in text.splitlines())
    try:
        documents = list(yaml.compose_all(text, _Composer))
        filled = [data for node in documents if (data := _Builder().build(node, 0)) is not None]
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
    """YAML that `read_text` turns back into the same data."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _scalar(text: str) -> Any:
    """YAML 1.1 would read 1e-3 as text, 010 as eight and 1:30 as ninety."""
    word = "null" if text == "None" else text.lower()
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if _NOT_FINITE.fullmatch(text):
        return float(word.replace(".", ""))
    if _OTHER_BASE.fullmatch(text):
        return int(text.replace("_", ""), 0)
    if _INTEGER.fullmatch(word):
        return int(word.replace("_", ""))
    return float(word.replace("_", "")) if _FLOAT.fullmatch(word) else text


def _problem(message: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=mark)


class _Composer(yaml.BaseLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None):
            raise _problem(f"tags such as {event.tag} are not allowed", event.start_mark)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _problem(f"nested more than {MAX_DEPTH} deep", event.start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Builder:
    def __init__(self) -> None:
        self._values = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            limit = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise _problem(f"more than {limit}, with aliases written out", node.start_mark)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(child, depth + 1) for child in node.value]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _problem("a key must be a word", key.start_mark)
            if key.value in own:
                raise _problem(f"the key '{key.value}' is given twice", key.start_mark)
            value = self.build(child, depth + 1)
            if key.value != "<<":
                own[key.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _problem("'<<' merges mappings only", key.start_mark)
                merged = base | merged
        return merged | own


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
