"""What NumPy or CuPy takes for an operation, in the unit of `costs`. Mathematics that a kernel does too is left out."""

from types import FunctionType

from cuops.autotune.rates import rates_of
from cuops.dtypes import FLOAT64
from cuops.jit import costs
from cuops.jit.overloads import Overload, lie_alike
from cuops.jit.values import InternedType, axis_order
from cuops.primitives.primitive import Kind
from cuops.schedule.terms import INSTRUCTIONS

# A lone operation repays compiling its kernel only on so many elements.
_LEAST_ALONE = 1 << 15
# Memory is read in lines of this size, however little of one is used.
_CACHE_LINE = 64
# NumPy and SciPy call the C library for each element of these, as for a float64 sine.
_LIKE_SINE = {"hypot", "remainder", "fmod", "logaddexp", "erf", "erfc", "ndtr", "xlogy"}
# NumPy takes these from a vector library, which it has only for AVX-512.
_LIKE_TANGENT = {"tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "power", "cbrt"}


def of_operation(overload: Overload) -> float:
    if overload.is_view:
        # It is a call without the choice of a loop, or the allocation.
        return _of_python(overload) + costs.of_library_call(0, overload.backend) / 3
    return _of_python(overload) + overload.library_passes * _of_a_pass(overload) + _besides_moving(overload)


def gains_alone(overload: Overload) -> bool:
    """Whether NumPy spends most of its time on what a kernel is spared, so that one pays with nothing to fuse."""
    is_large = overload.backend.gpu is None and overload.largest >= _LEAST_ALONE
    return is_large and not overload.writes and _besides_moving(overload) > 2 * _of_a_pass(overload)


def _of_python(overload: Overload) -> int:
    """An instruction takes about 6 bytes of code. A library's function runs as many again in its helpers."""
    function = getattr(overload.twin.original, "__wrapped__", overload.twin.original)
    return len(function.__code__.co_code) // 3 if type(function) is FunctionType else 0


def _of_a_pass(overload: Overload) -> float:
    return costs.of_library_call(overload.bytes_moved + sum(map(_gaps_read, overload.arrays)), overload.backend)


def _gaps_read(array: InternedType) -> int:
    """The bytes between an array's elements that are fetched with them."""
    step = min((abs(stride) for stride in array.layout.squeezed().strides if stride), default=0)
    return array.size * max(min(step, _CACHE_LINE) - array.itemsize, 0)


def _besides_moving(overload: Overload) -> float:
    """Mathematics without SIMD, and the inner loops. To start one of those takes about half the time of a sine."""
    rates, name, dtype = rates_of(overload.backend.device), overload.twin.name, overload.type.dtype
    if name in _LIKE_TANGENT and overload.instructions >= INSTRUCTIONS["heavy"]:
        maths = rates.library_tangent
    elif name in _LIKE_SINE or (name in ("sin", "cos") and dtype == FLOAT64):
        maths = rates.library_sine
    else:
        maths = overload.instructions * rates.of_instruction(dtype, in_library=True)
    slower = max(maths - overload.instructions * rates.of_instruction(dtype), 0)
    seconds = overload.largest * slower + _inner_loops(overload) * rates.library_sine / 2
    return costs.of_seconds(seconds, overload.backend)


def _inner_loops(overload: Overload) -> int:
    """NumPy calls one for each row, unless all the arrays lie alike. A reduction's costs as much as three."""
    arrays = [array for array in (overload.type, *overload.arrays) if array.size > 1]
    if overload.backend.gpu is None and overload.twin.name.endswith("under a mask"):
        # A mask over all axes takes a loop for each run of elements. Any other is turned into indices, in each pass.
        whole, mask = overload.arrays[:2]
        return mask.size // 4 if mask.ndim == whole.ndim else mask.size * overload.library_passes
    if overload.backend.gpu is not None or overload.gives_a_scalar or not arrays:
        return 0
    largest = max(arrays, key=lambda array: array.size)
    if all(array.size == largest.size and lie_alike(array.layout, largest.layout) for array in arrays):
        return 0
    *_, row = (largest.shape[axis] for axis in axis_order(largest.layout) if largest.shape[axis] > 1)
    return overload.largest // row * (3 if overload.twin.kind is Kind.REDUCTION else 1)
