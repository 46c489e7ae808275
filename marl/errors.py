"""The exceptions that marl reports to users, and helpers that word and print their messages."""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any, TextIO

# Library code, which calls or is called by the user's, and so is not where the mistake lies.
_LIBRARY = re.compile(r"[\\/](site|dist)-packages[\\/]|contextlib\.py$|^<|__autograph")


class MarlError(Exception):
    """An error that the user can fix, such as a bad setting or a missing file or package.

    The message names the cause.
    """


class WeightsError(MarlError):
    """Raised when weights do not have the names or shapes that a network expects."""


class UnsuitedError(MarlError):
    """Raised when a setting does not suit the game, as with Q-learning and continuous actions.

    The attribute `settings` has values that do suit it, by config key. A new run starts again with
    those, unless the user chose the ones that it has.
    """

    def __init__(self, message: str, settings: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.settings = settings


class ProcessLostError(MarlError):
    """Raised when another process of the run, such as an environment worker, dies or hangs."""


class WorkerLostError(ProcessLostError):
    """Raised in distributed training when a process that shares the gradients dies or hangs.

    The constructor's `timeout` is the seconds allowed for an answer, and `cause` the framework's
    error.
    """

    def __init__(self, timeout: float, cause: Exception) -> None:
        super().__init__(
            f"another training process died or gave no answer within {timeout:g} seconds "
            f"({type(cause).__name__})"
        )


class Stopped(KeyboardInterrupt):
    """Raised after a signal, such as Ctrl-C's, has made training save a checkpoint and stop.

    The attribute `signal` is the signal's number.
    """

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def say(words: str, file: TextIO | None = None) -> None:
    """Print a line, by default to stderr. A failed write, as to a full disk, is ignored."""
    with suppress(OSError):
        print(words, file=file or sys.stderr, flush=True)


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a hint for a misspelt `name`, such as "did you mean 'reward'?".

    The hint offers the closest of the `valid` names, or lists them all if none is close.
    """
    choices = list(valid)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"


class blaming:  # a class, since a generator's context takes several times as long at every step
    """A context that turns an exception from a user's code into a MarlError with its file and line.

    `activity` begins the message and says what was running, such as "the algorithm".
    """

    def __init__(self, activity: str) -> None:
        self._activity = activity

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, MarlError) or not isinstance(error, Exception | SystemExit):
            return
        places = traceback.extract_tb(trace)
        outside = [place for place in places if not _LIBRARY.search(place.filename)]
        place = (outside or places)[-1]
        raise MarlError(
            f"{self._activity} raised {type(error).__name__}: {error} "
            f"({place.filename}:{place.lineno})"
        ) from error
