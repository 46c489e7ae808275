"""The exceptions that users are meant to see."""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

# Code that a user's own calls or is called by, and so not the place to look for her mistake.
_LIBRARY = re.compile(r"[\\/](site|dist)-packages[\\/]|contextlib\.py$|^<|__autograph")


class MarlError(Exception):
    """A problem with the user's input or surroundings. The message names the cause."""


class WeightsError(MarlError):
    """Weights of other names or shapes than a network has."""


class UnsuitedError(MarlError):
    """The algorithm does not suit the game, as with other actions, and the built-in `able` does."""

    def __init__(self, message: str, able: str) -> None:
        super().__init__(message)
        self.able = able


class ProcessLostError(MarlError):
    """Another process of the run has died or hangs."""


class WorkerLostError(ProcessLostError):
    def __init__(self, timeout: float, cause: Exception) -> None:
        super().__init__(
            f"another training process died or gave no answer within {timeout:g} seconds "
            f"({type(cause).__name__})"
        )


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and has saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def say(words: str, file: TextIO | None = None) -> None:
    """Print a line, by default to stderr. A log that cannot take it is no reason to stop."""
    with suppress(OSError):
        print(words, file=file or sys.stderr, flush=True)


def suggest(name: str, valid: Iterable[str]) -> str:
    """A hint for a misspelt name: the nearest valid one, or else all of them."""
    choices = list(valid)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"


@contextmanager
def blaming(activity: str) -> Iterator[None]:
    """Turn a failure in the user's own code into one line that says what and where."""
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
