"""The exceptions that users are meant to see."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class MarlError(Exception):
    """A problem with the user's input or surroundings. The message names the cause."""


class WorkerLostError(MarlError):
    def __init__(self, timeout: float, cause: Exception) -> None:
        super().__init__(
            f"another training process died or gave no answer within {timeout:g} seconds. "
            f"`marl resume` carries on from the last checkpoint. ({type(cause).__name__})"
        )


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and has saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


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
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise MarlError(
            f"{activity} raised {type(error).__name__}: {error} ({place.filename}:{place.lineno})"
        ) from error
