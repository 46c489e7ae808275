"""Keeps API keys, tokens and passwords in a config out of the run folder and experiment trackers.

Each is saved as the placeholder "<secret>" (`HIDDEN`). Code that needs the real value later gets it
from this process's memory, if the process had the original config, or from an environment variable.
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
    """Whether `name` suggests a credential, as `api_key`, `accessToken` and `DB_PASSWORD` do."""
    return bool(_NAME.search(_words(name)))


def is_secret(name: str, value: str) -> bool:
    """Whether a setting holds a credential, judging by its `name` and its `value`.

    It does if the name is like `api_key`, or if the value is a URL with a password or API key.
    """
    return is_secret_name(name) or bool(_IN_ADDRESS.match(value))


def hidden(settings: Any) -> Any:
    """A copy of nested config values, with each API key, token or password set to "<secret>"."""
    return _replaced(settings, (), lambda path, x: HIDDEN if _holds_secret(path, x) else x)


def variables_for(config: Mapping[str, Any]) -> dict[str, str]:
    """Map environment variable names to the API keys, tokens and passwords in `config`.

    A process with these variables set can restore the values, which saved configs leave out. For
    example, `env.kwargs.token` is read from MARL_SECRET_ENV_KWARGS_TOKEN.
    """
    variables: dict[str, str] = {}

    def note(path: _Path, value: Any) -> None:
        if _holds_secret(path, value) and value != HIDDEN:
            variables[_variable(path)] = value

    _replaced(config, (), note)
    return variables


def remember(config: Mapping[str, Any]) -> None:
    """Keep the API keys, tokens and passwords in `config` in memory.

    This process, and those that it starts, can then reopen the run, although its saved config has
    placeholders for those values.
    """
    _SEEN.update(variables_for(config))


def revealed(settings: Any, key: str = "") -> Any:
    """A copy of saved config values, with each "<secret>" placeholder replaced by the real value.

    `key` is the dotted path of `settings` in the config, such as "env.kwargs", or "" for the whole
    config. A value comes from an earlier call of `remember`, or else from its MARL_SECRET_*
    environment variable. A MarlError is raised if neither has it.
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
    """Return `text` with every known API key, token or password replaced by "<secret>".

    The known ones are those that this process has stored from configs, with `remember`.
    """
    for secret in _SEEN.values():
        text = text.replace(secret, HIDDEN)
    return text


def seen_variables() -> dict[str, str]:
    """Return the credentials stored from this process's configs, as environment variables.

    Child processes need them because a saved config leaves out API keys, tokens and passwords.
    """
    return dict(_SEEN)


def _holds_secret(path: _Path, value: Any) -> bool:
    """Whether `value`, which the keys in `path` lead to in a config, is a credential to hide.

    Only a string within a `kwargs` or `options` section can be. Such a string is a credential if
    any key in `path` is named like one, as in `credentials: {user: ...}`, or if the string is a URL
    with a password or API key.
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
