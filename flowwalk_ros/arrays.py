"""Array types, and the compiler for the loops that NumPy cannot express quickly."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Every fast-math licence except the two that would let NaN, our "unknown", be optimised away.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def compiled(function: _Function) -> _Function:
    """Compile to machine code at the first call, and keep the result on disk for later runs."""
    compiler = numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")
    return cast(_Function, compiler(function))


def inlined(function: _Function) -> _Function:
    """A small helper of compiled loops, pasted into its callers."""
    return cast(_Function, numba.njit(inline="always")(function))
