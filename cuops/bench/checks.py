"""Checking a contender's result, on a sample of it, against NumPy in double precision."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import ml_dtypes
import numpy as np

from cuops import dtypes
from cuops.backends import HostArray
from cuops.bench.spellings import ArrayFunction

# It takes the peers' spelling, the arguments on the host and a result, and raises AssertionError if that is wrong.
Check: TypeAlias = Callable[[ArrayFunction, Sequence[HostArray], HostArray], None]

DIFFERS = "its result differs from NumPy's in double precision"
_CHECKED_ROWS = 64


def assert_near(result: HostArray, expected: HostArray, scale: float | None = None) -> None:
    """The tolerance allows for a peer that sums in another order, or in 16 bits."""
    tolerance = max(8 * float(ml_dtypes.finfo(result.dtype).eps), 1e-3)
    size = np.abs(expected).mean() if scale is None else scale
    allowed = tolerance * (np.abs(expected) + size) + float(ml_dtypes.finfo(result.dtype).smallest_subnormal)
    if not (np.abs(result.astype(np.float64) - expected) <= allowed).all():
        raise AssertionError(DIFFERS)


def checked_rows(count: int) -> HostArray:
    return np.unique(np.linspace(0, count - 1, _CHECKED_ROWS).astype(int))


def widened(argument: HostArray) -> HostArray:
    """Numbers and indices stay as they are."""
    return argument if np.isscalar(argument) or argument.dtype.kind == "i" else argument.astype(np.float64)


def check_rows(spelled: ArrayFunction, arguments: Sequence[HostArray], result: HostArray) -> None:
    """Check a call that takes each row of its matrices by itself."""
    rows = checked_rows(len(result))
    wide = (widened(argument[rows] if argument.ndim == 2 else argument) for argument in arguments)
    assert_near(result[rows], spelled(np, *wide, out=None))


def row_sums(terms_of: Callable[..., HostArray]) -> Check:
    """The check of a call that sums rows. `terms_of` takes the number of a row of the result, and the arguments."""

    def check(spelled: ArrayFunction, arguments: Sequence[HostArray], result: HostArray) -> None:
        for row in checked_rows(len(result)):
            terms = terms_of(row, *arguments)
            assert_near(result[row], terms.sum(0, dtype=np.float64), math.sqrt(len(terms)))

    return check


def check_elementwise(spelled: ArrayFunction, arguments: Sequence[HostArray], result: HostArray) -> None:
    """Compare both ends, and 100,000 seeded elements."""
    ends = np.arange(min(result.size, 4096))
    flat = np.concatenate([ends, result.size - 1 - ends, np.random.default_rng(0).integers(0, result.size, 100_000)])
    indices = np.unravel_index(flat, result.shape)
    double = np.complex128 if result.dtype.kind == "c" else np.float64
    wide = [
        np.broadcast_to(argument, result.shape)[indices].astype(double) if np.ndim(argument) else argument
        for argument in arguments
    ]
    # Peers may round each step of an expression.
    tolerance = 8 * float(ml_dtypes.finfo(result.dtype).eps) if dtypes.kind_of(result.dtype) in "fc" else 0
    if not np.allclose(result[indices].astype(double), spelled(np, *wide, out=None), rtol=tolerance, atol=0):
        raise AssertionError(DIFFERS)
