"""The supported dtypes, and NumPy 2's promotion and casting rules extended to bfloat16."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, cast, get_args

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

DType: TypeAlias = np.dtype[Any]
# Python's int, float and complex stand for weak scalars, which take the other operands' precision.
OperandType: TypeAlias = DType | type
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
# From the operands' types and a `dtype` argument to the dtype each operand is cast to, then the result's.
TypeRule: TypeAlias = Callable[[Sequence[OperandType], DType | None], tuple[DType, ...]]

BOOL = np.dtype(np.bool_)
INT8 = np.dtype(np.int8)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT8 = np.dtype(np.uint8)
UINT64 = np.dtype(np.uint64)
FLOAT16 = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
COMPLEX64 = np.dtype(np.complex64)
COMPLEX128 = np.dtype(np.complex128)

INTEGERS: tuple[DType, ...] = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
FLOATS: tuple[DType, ...] = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
REALS: tuple[DType, ...] = (BOOL, *INTEGERS, *FLOATS)
COMPLEXES: tuple[DType, ...] = (COMPLEX64, COMPLEX128)

# Their names in cuda_src/platform/types.cuh.
C_NAMES: dict[DType, str] = {
    BOOL: "boolean",
    **{dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in INTEGERS},
    FLOAT16: "float16",
    BFLOAT16: "bfloat16",
    FLOAT32: "float",
    FLOAT64: "double",
    COMPLEX64: "complex64",
    COMPLEX128: "complex128",
}

_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def supported(dtype: object, argument: str) -> DType:
    """Return `dtype` as a NumPy dtype, or raise TypeError naming the argument."""
    try:
        # NumPy reads None as float64.
        if dtype is None:
            raise TypeError
        if type(dtype).__module__ == "torch":
            dtype = str(dtype).removeprefix("torch.")
        found: DType = BFLOAT16 if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(cast(DTypeLike, dtype))
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must be a dtype, not {dtype!r}") from None
    if found not in C_NAMES:
        names = ", ".join(known.name for known in C_NAMES)
        raise TypeError(f"{argument} has the unsupported dtype {found}; cuops takes {names}, in native byte order")
    return found


def check_casting(casting: object) -> None:
    if not isinstance(casting, str) or casting not in get_args(Casting):
        raise ValueError(f"casting must be one of {', '.join(map(repr, get_args(Casting)))}, not {casting!r}")


def is_weak(operand: OperandType) -> bool:
    return isinstance(operand, type)


def kind_of(operand: OperandType) -> str:
    """NumPy's kind letter, with "f" for bfloat16."""
    dtype = np.dtype(operand)
    return "f" if dtype == BFLOAT16 else dtype.kind


def type_name(operand: OperandType) -> str:
    return f"Python {operand.__name__}" if isinstance(operand, type) else operand.name


def computed(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is carried out in."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def widened(dtype: DType) -> DType:
    """The dtype that NumPy sums `dtype` in, which for bools and integers has 64 bits."""
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


def real_part(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts. Any other is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def can_cast(source: OperandType, target: DType, casting: Casting) -> bool:
    if isinstance(source, type):
        return casting == "unsafe" or _KIND_RANKS[kind_of(source)] <= _KIND_RANKS[kind_of(target)]
    if {source, target} == {FLOAT16, BFLOAT16}:
        return casting in ("same_kind", "unsafe")
    return bool(np.can_cast(_stand_in(source), _stand_in(target), casting))


def _stand_in(dtype: DType) -> DType:
    return FLOAT16 if dtype == BFLOAT16 else dtype


def _with_bfloat16(rule: TypeRule) -> TypeRule:
    """Extend a rule of NumPy's: bfloat16 promotes as float16 does, and the two together give float32."""

    def extended(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
        halves = {half for half in (FLOAT16, BFLOAT16) if any(not is_weak(t) and t == half for t in operands)}
        stand_in = FLOAT32 if len(halves) == 2 else FLOAT16
        resolved = rule(
            [stand_in if not is_weak(t) and t in halves else t for t in operands],
            None if dtype is None else _stand_in(dtype),
        )
        if dtype is not None and dtype in (FLOAT16, BFLOAT16):
            halves = {dtype}
        return tuple(BFLOAT16 if t == FLOAT16 and halves == {BFLOAT16} else t for t in resolved)

    return extended


def like(ufunc: np.ufunc) -> TypeRule:
    """The rule by which a NumPy ufunc picks its loop."""

    def rule(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
        resolve: Any = ufunc.resolve_dtypes
        signature = (None,) * ufunc.nin + (dtype,)
        try:
            return tuple(resolve((*operands, None), signature=signature))
        except TypeError:
            if dtype is None:
                raise
            return tuple(resolve((*operands, None), signature=signature, casting="unsafe"))

    return _with_bfloat16(rule)


@_with_bfloat16
def common(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    """The rule that brings every operand, and the result, to their promoted dtype."""
    if dtype is None:
        dtype = np.result_type(*(t() if isinstance(t, type) else t for t in operands))
    return (dtype,) * (len(operands) + 1)


def to_real(rule: TypeRule) -> TypeRule:
    """The rule with a real result in place of a complex one."""

    def with_real_result(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
        *loop, result = rule(operands, dtype)
        return (*loop, real_part(result))

    return with_real_result
