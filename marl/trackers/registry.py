"""Makes the tracker callbacks that a config's `trackers` setting names."""

import warnings
from collections.abc import Sequence

from marl.config.built_ins import TRACKERS
from marl.core.backends import is_installed
from marl.errors import MarlError, blaming
from marl.system.trust import UntrustedError, import_part, subclass_of
from marl.trackers.base import Tracker


def make_trackers(
    names: Sequence[str], passed: Sequence[object], is_resumed: bool
) -> list[Tracker]:
    """Make the experiment trackers in `names`, such as "mlflow" or a `module:Class`.

    A tracker is skipped if one of its class is already among `passed`, the user's own callbacks.
    Failing to make one is an error for a new run. For a resumed run it is only a warning, unless
    the code is untrusted, since a run must resume on any machine.
    """
    trackers = []
    for name in dict.fromkeys(names):
        try:
            trackers.append(_make(name))
        except MarlError as error:
            if not is_resumed or isinstance(error, UntrustedError):
                raise
            warnings.warn(f"{error}. Training goes on without it", stacklevel=1)
    return [tracker for tracker in trackers if type(tracker) not in map(type, passed)]


def _make(name: str) -> Tracker:
    found = import_part(TRACKERS.get(name, name), "trackers", subclass_of(Tracker))
    if not (isinstance(found, type) and issubclass(found, Tracker)):
        raise MarlError(f"the tracker {name} must be a subclass of marl.trackers.Tracker")
    if found.library and not is_installed(found.library):
        advice = ""
        if name in TRACKERS:
            advice = f'. In a checkout of this project, run: pip install ".[{name}]"'
        raise MarlError(f"the tracker {name} needs {found.library}, which is not installed{advice}")
    with blaming(f"the tracker {name}"):
        return found()
