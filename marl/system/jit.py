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
    """Compile at the first call, and keep the machine code on disk if there is room for it."""
    compiled = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # a read-only install, and no home to write in
        compiled._cache = _OptionalCache(function)  # as `cache=True` does with numba's own
    return compiled


def jit_inline(function: Callable[..., Any]) -> Any:
    """For a small helper of compiled loops. It makes no array, so it need not count references."""
    return jit(function, forceinline=True, _nrt=False)
