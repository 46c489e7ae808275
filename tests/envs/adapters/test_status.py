"""The one rule for who is alive."""

import numpy as np
import pytest

from marl.envs.adapters.status import ACTING, DEAD, STOPPED, WAITING, update_status


@pytest.mark.parametrize(
    ("before", "flags", "after", "outcome"),
    [
        (WAITING, "terminated truncated", WAITING, ""),
        (WAITING, "listed", ACTING, "involved"),
        (ACTING, "listed", ACTING, "involved"),
        (ACTING, "", DEAD, "involved terminated"),
        (ACTING, "truncated", STOPPED, "involved truncated"),
        (ACTING, "listed terminated truncated", DEAD, "involved terminated"),
        (ACTING, "listed over", STOPPED, "involved terminated"),
        (ACTING, "listed truncated over", STOPPED, "involved truncated"),
        (DEAD, "truncated", DEAD, ""),
        (DEAD, "listed", ACTING, "involved"),
    ],
)
def test_each_case(before, flags, after, outcome):
    masks = (np.array([name in flags]) for name in ("listed", "terminated", "truncated"))
    change = update_status(np.array([before], np.int8), *masks, "over" in flags)
    assert change.status.tolist() == [after]
    assert [name for name in change._fields[1:] if getattr(change, name)] == outcome.split()
