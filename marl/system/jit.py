"""The decorators for loops that numba compiles."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    def save_overload(self, *compiled: Any) -> None:
        with suppress(OSError):  # a full disk, a quota or `ulimit -f`
            super().save_overload(*compiled)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` with numba at its first call, and cache it on disk if that is possible.

    `options` go to `numba.njit`. The compiled function releases the GIL.
    """
    compiled = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # a read-only install, and no writable home directory
        compiled._cache = _OptionalCache(function)  # as `cache=True` does with numba's own
    return compiled


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile a small helper that numba inlines into compiled loops.

    The helper must allocate no array, since reference counting is turned off.
    """
    return jit(function, forceinline=True, _nrt=False)
