"""The decorators for loops that numba compiles."""

from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile at the first call, and keep the machine code on disk if there is a place for it."""
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # a read-only install, and no home to write in
        return numba.njit(function, nogil=True, **options)


def jit_inline(function: Callable[..., Any]) -> Any:
    """For a helper of compiled loops that is too small to be worth a call."""
    return jit(function, inline="always")
