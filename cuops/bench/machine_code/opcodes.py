"""What the instructions compute that addresses and branches depend on. The others give unknown results.

NVIDIA does not document them, so tests compare the accesses that follow from these with the arrays' true layouts.
A value is an array with an entry for each thread. An instruction on uniform registers means the same as on others.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Lanes: TypeAlias = NDArray[np.int64]
# A meaning takes modifiers and sources, and returns the results: a register or a pair of them, and then predicates.
Meaning: TypeAlias = Callable[[Sequence[str], Sequence[Lanes]], Sequence[Lanes]]

WORD = 0xFFFFFFFF
WARP = 32
_COMPARISONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_LOGIC: dict[str, np.ufunc] = {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}


def _typed(modifiers: Sequence[str], word: Lanes) -> Lanes:
    return word & WORD if "U32" in modifiers else word.astype(np.int32).astype(np.int64)


def _as_float(word: Lanes) -> NDArray[np.float32]:
    return word.astype(np.uint32).view(np.float32)


def _bits(number: NDArray[np.floating]) -> Lanes:
    return number.astype(np.float32).view(np.uint32).astype(np.int64)


def _add(modifiers: Sequence[str], terms: Sequence[Lanes]) -> Sequence[Lanes]:
    total = sum(terms[1:], terms[0])
    return total, np.minimum(total >> 32, 1), total >> 33


def _multiply_add(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    a, b, *terms = sources
    if "WIDE" not in modifiers and "HI" not in modifiers:
        return (sum(terms, a * b),)
    product = _typed(modifiers, a) * _typed(modifiers, b)
    total = sum(terms[2:], product + (terms[0] | terms[1] << 32))
    carry = (total.view(np.uint64) < product.view(np.uint64)).astype(np.int64)
    return (total, total >> 32, carry) if "WIDE" in modifiers else (total >> 32, carry)


def _shift_add(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    low, addend, *rest = sources
    if "HI" not in modifiers:
        return _add((), [low << rest[0] & WORD, addend, *rest[1:]])
    high, shift, *carry = (-(low >> 31 & 1), *rest) if "SX32" in modifiers else rest
    return _add((), [(high << 32 | low & WORD) << shift >> 32 & WORD, addend, *carry])


def _funnel_shift(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    low, shift, high = sources
    width = 64 if "U64" in modifiers or "S64" in modifiers else 32
    shift, pair = shift % width if "W" in modifiers else np.minimum(shift, width), high << 32 | low
    if "L" in modifiers:
        pair = pair << shift
    elif "S32" in modifiers or "S64" in modifiers:
        pair = pair >> shift
    else:
        pair = (pair.view(np.uint64) >> shift.view(np.uint64)).view(np.int64)
    return (pair >> 32 if "HI" in modifiers else pair,)


def _by_table(sources: Sequence[Lanes], table: Lanes) -> Lanes:
    a, b, c = sources[:3]
    rows = (row for row in range(8) if table[0] >> row & 1)
    return sum(((a if r & 4 else ~a) & (b if r & 2 else ~b) & (c if r & 1 else ~c) for r in rows), a & 0)


def _logic(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    word = _by_table(sources, sources[3]) & WORD
    return word, np.minimum(word, 1) | sources[4]


def _compare(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    a, b = (_typed(modifiers, word) for word in sources[:2])
    holds = _COMPARISONS[modifiers[0]](a, b)
    holds = np.where(a == b, sources[3], holds) if "EX" in modifiers else holds
    return _combined(modifiers, holds.astype(np.int64), sources[2])


def _compare_floats(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    a, b = map(_as_float, sources[:2])
    is_unordered, test = np.isnan(a) | np.isnan(b), modifiers[0]
    holds = _COMPARISONS[test[:2]](a, b) if test[:2] in _COMPARISONS else test == "NUM"
    return _combined(modifiers, np.where(is_unordered, test in ("NAN", f"{test[:2]}U"), holds) * 1, sources[2])


def _combined(modifiers: Sequence[str], holds: Lanes, other: Lanes) -> Sequence[Lanes]:
    combine = next(_LOGIC[modifier] for modifier in modifiers if modifier in _LOGIC)
    return combine(holds, other), combine(1 - holds, other)


def _extreme(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    *terms, other, wants_least = sources
    a, b = _typed(modifiers, sum(terms[1:], terms[0])), _typed(modifiers, other)
    return (np.where(wants_least, np.minimum(a, b), np.maximum(a, b)),)


def _extreme_float(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    least, most = (np.minimum, np.maximum) if "NAN" in modifiers else (np.fmin, np.fmax)
    a, b = map(_as_float, sources[:2])
    return (_bits(np.where(sources[2], least(a, b), most(a, b))),)


def _permute(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    low, selectors, high = sources
    word = low & 0
    for position in range(4):
        byte = (high << 32 | low) >> 8 * (selectors >> 4 * position & 7) & 255
        word |= np.where(selectors >> 4 * position & 8, 255 * (byte >> 7), byte) << 8 * position
    return (word,)


def _highest_bit(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    position = np.frexp(sources[0])[1].astype(np.int64) - 1
    return (np.where(position < 0, WORD, 31 - position if "SH" in modifiers else position),)


def _from_half(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    return [_bits(sources[1].astype(np.uint16).view(np.float16))] if "F32" in modifiers else ()


def _pair_of_halves(modifiers: Sequence[str], sources: Sequence[Lanes]) -> Sequence[Lanes]:
    """The compiler sets a register to a constant with 0 * 0 + (high, low)."""
    if len(sources) != 4 or (sources[1] != 0).any():
        return ()
    high, low = (_as_float(word).astype(np.float16).view(np.uint16).astype(np.int64) for word in sources[2:])
    return (high << 16 | low,)


_COPIES = ("MOV", "S2R", "S2UR", "CS2R", "R2UR", "LDC")
MEANINGS: dict[str, Meaning] = {
    **dict.fromkeys(_COPIES, lambda modifiers, sources: sources),
    **dict.fromkeys(("IADD3", "VIADD", "IADD"), _add),
    **dict.fromkeys(("IMNMX", "VIMNMX", "VIADDMNMX"), _extreme),
    "IMAD": _multiply_add,
    "LEA": _shift_add,
    "SHF": _funnel_shift,
    "LOP3": _logic,
    "PLOP3": lambda modifiers, sources: [_by_table(sources, table) & 1 for table in sources[3:]],
    "ISETP": _compare,
    "FSETP": _compare_floats,
    "FMNMX": _extreme_float,
    "FRND": lambda modifiers, sources: [_bits(np.trunc(_as_float(sources[0])))] if "TRUNC" in modifiers else (),
    "PRMT": _permute,
    "POPC": lambda modifiers, sources: (np.bitwise_count(sources[0]).astype(np.int64),),
    "FLO": _highest_bit,
    "BREV": lambda modifiers, sources: (
        sum(((sources[0] >> k & 1) << 31 - k for k in range(1, 32)), sources[0] << 31),
    ),
    "HADD2": _from_half,
    "HFMA2": _pair_of_halves,
}
