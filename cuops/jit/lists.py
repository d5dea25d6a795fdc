"""Where NumPy takes a list or a tuple for an array. CuPy raises an error there."""

import numpy as np

from cuops.jit.library import module_of
from cuops.jit.pending import known_type
from cuops.jit.values import NUMBERS
from cuops.primitives.primitive import Kind
from cuops.tracing.origins import UsersObject
from cuops.tracing.twins import Twin

# The twins of `any` and `all` join a list of masks in a cheaper way, and `nan_to_num` may refuse to copy one.
_NOT_STACKING = ("any", "all", "nan_to_num")
_PRODUCTS = ("dot", "matmul", "inner", "outer", "cross")


def stacks_its_first(twin: Twin, callee: object) -> bool:
    """Whether the function makes one array of a list of arrays, as in ``np.max([a, b], axis=0)``."""
    takes_one_array = twin.kind in (Kind.MAP, Kind.REDUCTION) or twin.name == "norm"
    return takes_one_array and twin.name not in _NOT_STACKING and module_of(callee).startswith("numpy")


def converts_its_second(twin: Twin, callee: object) -> bool:
    """Whether the function's second argument is an array, as in ``np.dot(image, [0.3, 0.6, 0.1])``."""
    takes_two_arrays = twin.name in _PRODUCTS or (twin.kind is Kind.MAP and twin.operands == 2)
    return takes_two_arrays and module_of(callee).startswith("numpy")


def convert_numbers(operands: list[UsersObject], position: int) -> None:
    """If one of two operands is a list of numbers, and the other a large NumPy array, make an array of the list."""
    numbers, like = operands[position], known_type(operands[1 - position])
    is_plain = type(numbers) in (tuple, list) and NUMBERS.issuperset(map(type, numbers))
    if is_plain and like and like.gpu is None and like.is_worth_recording:
        operands[position] = np.array(numbers)
