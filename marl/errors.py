"""The exceptions that users are meant to see."""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

# Library code, which calls or is called by the user's, and so is not where the mistake lies.
_LIBRARY = re.compile(r"[\\/](site|dist)-packages[\\/]|contextlib\.py$|^<|__autograph")


class MarlError(Exception):
    """A problem with the user's input or surroundings. The message names the cause."""


class WeightsError(MarlError):
    """Raised when weights do not have the names or shapes that a network expects."""


class UnsuitedError(MarlError):
    """Raised when the algorithm does not suit the game, for example its kind of action.

    `able` is the name of a built-in algorithm that does suit it.
    """

    def __init__(self, message: str, able: str) -> None:
        super().__init__(message)
        self.able = able


class ProcessLostError(MarlError):
    """Raised when another process of the run has died or hangs."""


class WorkerLostError(ProcessLostError):
    """Raised when another training replica dies, or gives no answer within `timeout` seconds."""

    def __init__(self, timeout: float, cause: Exception) -> None:
        super().__init__(
            f"another training process died or gave no answer within {timeout:g} seconds "
            f"({type(cause).__name__})"
        )


class Stopped(KeyboardInterrupt):
    """Raised once training has saved a checkpoint after `signal` asked it to stop."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def say(words: str, file: TextIO | None = None) -> None:
    """Print a line, by default to stderr. A failed write, as to a full disk, is ignored."""
    with suppress(OSError):
        print(words, file=file or sys.stderr, flush=True)


def suggest(name: str, valid: Iterable[str]) -> str:
    """A hint for a misspelt name: the nearest valid one, or else all of them."""
    choices = list(valid)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"


@contextmanager
def blaming(activity: str) -> Iterator[None]:
    """Turn an exception in a user's code into a MarlError that names `activity`, file and line."""
    try:
        yield
    except MarlError:
        raise
    except (Exception, SystemExit) as error:
        places = traceback.extract_tb(error.__traceback__)
        outside = [place for place in places if not _LIBRARY.search(place.filename)]
        place = (outside or places)[-1]
        raise MarlError(
            f"{activity} raised {type(error).__name__}: {error} ({place.filename}:{place.lineno})"
        ) from error
