"""The `marl` command."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

from marl.cli.arguments import parse
from marl.cli.commands import COMMANDS
from marl.errors import MarlError, Stopped, say
from marl.process import guarded_output, own_process


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `marl` command with the arguments `argv`, and return its exit status."""
    own_process()
    arguments = parse(argv)
    # These commands carry on if their output cannot be written, since their work matters more.
    is_long = arguments.command in ("train", "solve", "resume", "sweep")
    try:
        with warnings.catch_warnings(), guarded_output(is_forgiving=is_long):
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            COMMANDS[arguments.command](arguments)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader left, as `head` does
        return 1
    except MarlError as error:
        _say(f"error: {error}")
        return 2
    except Stopped as stop:
        if str(stop):
            _say(str(stop))
        return 128 + stop.signal
    except KeyboardInterrupt:
        _say("interrupted")
        return 128 + signal.SIGINT
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again at exit, and change the status
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return 0


def _say(message: str) -> None:
    say(f"marl: {message}")
