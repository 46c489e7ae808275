"""Keeps keys, tokens and passwords among a run's settings out of its folder and its trackers.

Where a secret stood, `HIDDEN` is saved. Whatever needs the value later takes it from an environment
variable, or from this process if it has seen the value.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from marl.errors import MarlError

HIDDEN = "<secret>"
_WORDS = "token|secret|password|passwd|passphrase|credentials?|auth|authorization|cookie"
_KEYS = "(api|access|secret|private|licen[cs]e|auth|client|subscription)_?keys?"
_NAME = re.compile(rf"(^|_)({_WORDS}|{_KEYS})(_id|s)?$")
_IN_ADDRESS = re.compile(rf"^[\w+]+://([^/\s]*:[^/\s]*@|\S*[?&]\w*({_WORDS}|key)=)", re.I)
_FREE_FORM = {"kwargs", "options"}  # the sections of a config whose keys are the user's own
_SEEN: dict[str, str] = {}  # by variable
_Path = tuple[str, ...]  # the keys that lead to a value


def is_secret_name(name: str) -> bool:
    """Whether a setting's name is like `api_key`, `accessToken` or `DB_PASSWORD`."""
    return bool(_NAME.search(_words(name)))


def is_secret(name: str, value: str) -> bool:
    """Whether `value` is a secret, by its `name` or as a URL that holds a password or key."""
    return is_secret_name(name) or bool(_IN_ADDRESS.match(value))


def hidden(settings: Any) -> Any:
    """A copy of nested settings, with `HIDDEN` for each secret."""
    return _replaced(settings, (), lambda path, x: HIDDEN if _holds_secret(path, x) else x)


def variables_for(config: Mapping[str, Any]) -> dict[str, str]:
    """The environment variables from which another process would get a config's secrets."""
    variables: dict[str, str] = {}

    def note(path: _Path, value: Any) -> None:
        if _holds_secret(path, value) and value != HIDDEN:
            variables[_variable(path)] = value

    _replaced(config, (), note)
    return variables


def remember(config: Mapping[str, Any]) -> None:
    """Keep `config`'s secrets in memory, for this process and those that it starts.

    They can then open the run, although its saved config has the secrets hidden.
    """
    _SEEN.update(variables_for(config))


def revealed(settings: Any, key: str = "") -> Any:
    """A copy of `settings` with each `HIDDEN` placeholder replaced by its secret.

    `key` is the dotted path of `settings` in the config. A secret comes from `remember` or from its
    environment variable, and a MarlError is raised if neither has it.
    """

    def find(path: _Path, value: Any) -> Any:
        if not (isinstance(value, str) and value == HIDDEN):
            return value
        if secret := _SEEN.get(variable := _variable(path), os.environ.get(variable)):
            return secret
        raise MarlError(
            f"the run's {'.'.join(path)} looked like a secret, and was not saved: "
            f"put it in the environment variable {variable}"
        )

    return _replaced(settings, tuple(filter(None, key.split("."))), find)


def without_seen(text: str) -> str:
    """Replace with `HIDDEN` each secret in `text` that this process has seen."""
    for secret in _SEEN.values():
        text = text.replace(secret, HIDDEN)
    return text


def seen_variables() -> dict[str, str]:
    """The secrets that this process has seen, as environment variables for its child processes."""
    return dict(_SEEN)


def _holds_secret(path: _Path, value: Any) -> bool:
    """Whether the config's `value` at `path` is a secret. Only text in kwargs or options can be.

    It is one if any key on its path is named like a secret, as in `credentials: {user: ...}`, or if
    it is a URL with a password or key.
    """
    if not (isinstance(value, str) and value and _FREE_FORM.intersection(path)):
        return False
    return any(is_secret(name, value) for name in path)


def _variable(path: _Path) -> str:
    # The prefix keeps a stranger's run from asking for any other variable.
    return f"MARL_SECRET_{_words('.'.join(path)).upper()}"


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()


def _replaced(node: Any, path: _Path, change: Callable[[_Path, Any], Any]) -> Any:
    if isinstance(node, Mapping):
        return {key: _replaced(child, (*path, str(key)), change) for key, child in node.items()}
    if isinstance(node, list):
        return [_replaced(child, (*path, str(n)), change) for n, child in enumerate(node)]
    return change(path, node)
