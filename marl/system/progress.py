"""Shows the progress of an evaluation: a bar on a terminal, and elsewhere occasional lines."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from marl.errors import say

SECONDS_BETWEEN_LINES = 5


class Progress:
    """Reports an evaluation's progress on stderr: a bar on a terminal, else occasional messages.

    It prints nothing if the constructor's `shown` argument is False.
    """

    def __init__(self, shown: bool) -> None:
        self._has_bar = shown and sys.stderr.isatty()
        self._prints = shown and not self._has_bar
        self._printed = time.monotonic()

    @contextmanager
    def counting(self, total: int, unit: str) -> Iterator[Callable[[int, str], None]]:
        """Show a progress bar, or occasional progress messages, while the `with` block runs.

        `total` is the amount of work, and `unit` is what it is counted in, such as "games". Yields
        a function `update(done, detail)`, to call with the count so far and a short status text.
        """
        hidden = not self._has_bar
        # Games end together, so the bar must also be redrawn while its count stands still.
        with tqdm(
            desc="scoring", total=total, unit=f" {unit}", miniters=0, leave=False, disable=hidden
        ) as bar:

            def move_to(done: int, detail: str) -> None:
                bar.set_postfix_str(detail, refresh=False)
                bar.update(done - bar.n)
                if self._prints and time.monotonic() - self._printed >= SECONDS_BETWEEN_LINES:
                    self._printed = time.monotonic()
                    parts = filter(None, [f"scoring: {done:,} of {total:,} {unit}", detail])
                    say(" | ".join(parts))

            yield move_to
