"""Checksums of the user's source code, such as an environment or network, to detect edits.

The checksum of a class or function covers its definition and, recursively, the definitions of the
names that it uses, in all of the user's modules. Comments, docstrings, layout and unrelated code do
not count.
"""

import ast
import importlib.util
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from marl.system.fingerprints import globals_read
from marl.system.imports import is_users, module_path, name_of
from marl.system.variables import shared_variables

EVERYTHING = "*"


class _Statement(NamedTuple):
    """One top-level statement of a module, and the names that it binds, reads and imports."""

    text: str
    binds: frozenset[str]
    reads: frozenset[str]
    imports: tuple[tuple[str, str, str], ...]  # the name that it binds, a module, and a name there


def source_checksum(code: Any) -> str:
    """A checksum of the source of `code`: a class, a function, or a "module:name" string.

    It also covers the user's own code that `code` depends on, but no library's. The result is an
    empty string if none of the source is the user's.
    """
    if isinstance(code, str):
        module, _, attribute = code.partition(":")
        return _checksum(_texts([(module, attribute.partition(".")[0] or EVERYTHING)], module))
    if isinstance(code, partial):  # an argument may be code too, such as a game to be wrapped
        given = [
            x
            for x in (*code.args, *code.keywords.values())
            if isinstance(x, type | FunctionType | partial)
        ]
        found = [checksum for x in (code.func, *given) if (checksum := source_checksum(x))]
        return found[0] if len(found) == 1 else _checksum(found)
    code = getattr(code, "__func__", code)
    code = code if isinstance(code, type | FunctionType) else type(code)
    code_module = code.__module__ or ""  # code that was given to `exec` may have none
    has_file = bool(code_module) and module_path(code_module) is not None
    if has_file and "<" not in name_of(code):
        return source_checksum(name_of(code))
    # A lambda, a local class or a notebook's code stands for what it leads to.
    variables = shared_variables(code)
    # The function in which a local class was made is not that class's source.
    names = (name.partition(":") for name in variables if "<locals>" not in name)
    texts = _texts([(module, name.partition(".")[0]) for module, _, name in names], code_module)
    if not has_file:
        functions = (x.__code__ for x in variables.values() if isinstance(x, FunctionType))
        for compiled in functions:
            constants = [x for x in compiled.co_consts if isinstance(x, int | float)]
            texts.add(repr((compiled.co_code, compiled.co_names, constants)))
    return _checksum(texts)


def is_same_source(ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
    """Whether two runs used the same user code, judged by checksums of its source.

    Each dict maps a config key, such as "env.id", to a checksum of the code that the key names. A
    key that only one of them has is ignored.
    """
    return all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys())


def file_checksum(path: Path) -> str:
    """A checksum of a whole Python file's code, without its comments, docstrings and layout."""
    return _checksum(statement.text for statement in _statements(path, ""))


def _checksum(texts: Iterable[str]) -> str:
    joined = "\n".join(sorted(texts))
    return f"{zlib.crc32(joined.encode()):08x}" if joined else ""


def _texts(waiting: list[tuple[str, str]], named: str) -> set[str]:
    """Collect the source text of some definitions, and of all the user's code that they depend on.

    `waiting` lists the definitions as (module, name) pairs, and is emptied. Libraries are skipped,
    with one exception: the package of the module `named` is read even if it is installed.
    """
    texts, seen = set[str](), set[tuple[str, str]]()
    while waiting:
        module, name = wanted = waiting.pop()
        if wanted in seen or not is_users(module, named) or not (path := module_path(module)):
            continue
        seen.add(wanted)
        if name != EVERYTHING and module_path(f"{module}.{name}") != path:  # it names a module
            waiting.append((f"{module}.{name}", EVERYTHING))
        for statement in _statements(path, module):
            for bound, source, inner in statement.imports:
                if name in (bound, EVERYTHING) or bound == EVERYTHING:
                    waiting.append((source, name if bound == EVERYTHING else inner))
            if statement.text and (name == EVERYTHING or name in statement.binds):
                texts.add(statement.text)
                waiting += [(module, read) for read in statement.reads]
    return texts


def _statements(path: Path, module: str) -> tuple[_Statement, ...]:
    if path.suffix != ".py" or not path.is_file():
        return ()
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    return _parse(path.read_bytes(), package)


@lru_cache(maxsize=256)
def _parse(source: bytes, package: str) -> tuple[_Statement, ...]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # importing it reports that
        return ()
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            node.body = node.body[1:] or [ast.Pass()]
    is_script = (ast.unparse(node).startswith("if __name__ ==") for node in tree.body)
    kept = (node for node, skipped in zip(tree.body, is_script, strict=True) if not skipped)
    return tuple(_describe(node, package) for node in kept)


def _describe(node: ast.stmt, package: str) -> _Statement:
    text = "" if isinstance(node, ast.Import | ast.ImportFrom) else ast.unparse(node)
    imports = tuple(_imports(node, package))
    reads = {*globals_read(compile(text, "", "exec"))}
    if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        binds, reads = {node.name}, reads | {bound for bound, _, _ in imports}
    else:  # it binds `TABLE` in `TABLE["key"] = 1` too
        stored = (x for x in ast.walk(node) if isinstance(getattr(x, "ctx", None), ast.Store))
        binds = {ast.unparse(x).partition("[")[0].partition(".")[0] for x in stored}
        binds |= {x.name for x in ast.walk(node) if isinstance(x, ast.ClassDef | ast.FunctionDef)}
    return _Statement(text, frozenset(binds), frozenset(reads), imports)


def _imports(statement: ast.stmt, package: str) -> Iterator[tuple[str, str, str]]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name.partition(".")[0], alias.name, EVERYTHING
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that leads out of its package
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from ((a.asname or a.name, module, a.name) for a in node.names)
