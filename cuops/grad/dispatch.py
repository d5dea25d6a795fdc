"""Applying the rule of a library's function or of an operator, with the options that all rules share."""

import functools
import inspect
import operator

import numpy as np

from cuops.backends import Array
from cuops.functions.factory import ELEMENTWISE
from cuops.grad import moving, products
from cuops.grad.maps import SLOPES, mapped, where
from cuops.grad.memory import is_array
from cuops.grad.stores import as_array, store
from cuops.grad.table import RULES
from cuops.grad.tape import Active, Function, is_active, plain, seen, unread
from cuops.grad.watching import (
    holds_stand_ins,
    plain_within,
)
from cuops.jit.values import NUMBERS
from cuops.tracing.origins import UsersObject

# Small changes of their arguments do not change these functions' results.
_STEPWISE = """
floor ceil trunc rint fix round around floor_divide floordiv signbit isfinite isinf isnan isposinf isneginf equal
not_equal less less_equal greater greater_equal eq ne lt le gt ge isclose allclose array_equal logical_and logical_or
logical_not logical_xor all any count_nonzero nonzero flatnonzero argwhere isin argmax argmin nanargmax nanargmin
argsort argpartition lexsort searchsorted digitize spacing array2string array_str array_repr linalg.matrix_rank
"""
# These read no element.
_DESCRIBING = """
zeros_like ones_like empty_like shape ndim size result_type can_cast common_type iscomplexobj isrealobj isscalar
iterable finfo may_share_memory shares_memory get_array_module
"""
DESCRIBING = set(_DESCRIBING.split())
FREE = DESCRIBING.union(_STEPWISE.split())
# These take a list of arrays that need not have one shape.
_JOINING = {"concatenate", "concat", "stack", "block", "choose", "scipy.linalg.cho_solve"}
# These leave the slopes of a map as they are.
_MAP_OPTIONS = {"dtype", "casting", "order", "subok", "nan", "posinf", "neginf"}


def with_out_by_name(function: Function, args: tuple[Array, ...], kwargs: dict[str, object]) -> Array:
    """Pass the first argument by position, and `out` and all that follow it by name."""
    names = _parameters_of(function)
    if not args and names and names[0] in kwargs:
        return (kwargs.pop(names[0]),), kwargs
    at = names.index("out") if "out" in names else len(args)
    if len(args) > len(names):
        return args, kwargs
    return args[:at], dict(zip(names[at:], args[at:], strict=False)) | kwargs


@functools.cache
def _parameters_of(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def by_rule(name: str, function: Function, args: tuple[Array, ...], kwargs: dict[str, UsersObject]) -> Array:
    options = {key: value for key, value in kwargs.items() if value is not np._NoValue}
    out, short_name = options.pop("out", None), name.removeprefix("special.")
    is_map = name not in RULES and (short_name in SLOPES or name in FREE)
    count = getattr(function, "nin", None)
    if name in RULES and name not in _JOINING:
        args = tuple([as_array(arg) if holds_stand_ins(arg) else arg for arg in args])
    if count and len(args) > count:
        args, out = args[:count], args[count:]
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    is_elementwise = count or is_map or name == "clip" or ELEMENTWISE.get(name) is function
    mask = options.pop("where", True) if is_elementwise else True
    if name == "nan_to_num" and not options.pop("copy", (*args, True)[1]):
        out = args[0]
    if name == "nan_to_num":
        args, options = args[:1], dict(zip(("nan", "posinf", "neginf"), args[2:], strict=False)) | options
    if name in FREE:
        result = function(*plain_within(args), **plain_within(options))
    elif is_map:
        if any(map(is_active, options.values())):
            return NotImplemented
        if len(args) != len(SLOPES[short_name]) or not _MAP_OPTIONS.issuperset(options):
            return NotImplemented
        result = mapped(short_name, functools.partial(function, **options) if options else function, args)
    elif name not in RULES:
        return NotImplemented
    else:
        try:
            bound = _signature(RULES[name]).bind(function, *args, **options)
        except TypeError:
            return NotImplemented
        result = RULES[name](*bound.args, **bound.kwargs)
    if out is ... and result is not NotImplemented:
        result, out = as_array(result), None
    return delivered(result, out, mask, options.get("casting", "same_kind"))


def delivered(result: Array, out: Array, mask: Array = True, casting: str = "same_kind") -> Array:
    """Return a result as a function with `out` and `where` gives it. NotImplemented stays as it is."""
    if result is NotImplemented:
        return result
    if out is None:
        return result if mask is True else where(mask, result, 0)
    moving.copied_to(np.copyto, out, result, casting, plain(mask))
    return out


_signature = functools.cache(inspect.signature)


OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge")


def is_operand(value: Array) -> bool:
    return type(value) in NUMBERS or is_array(value) or type(value) in (list, tuple) or issubclass(type(value), Active)


def arithmetic(name: str, left: Array, right: Array) -> Array:
    """Apply an operator to numbers, arrays and stand-ins."""
    function = getattr(operator, name)
    if name in FREE:
        return function(plain_within(seen(left)), plain_within(seen(right)))
    return products.matmul(function, left, right) if name == "matmul" else mapped(name, function, (left, right))


def in_place(name: str, target: Array, value: Array) -> None:
    value = as_array(value) if type(value) in (tuple, list) else value
    if name in ("add", "sub") and np.can_cast(np.result_type(unread(value), target.dtype), target.dtype, "same_kind"):
        store(target, ..., value if name == "add" else -value, adds=True)
    else:
        moving.copied_to(np.copyto, target, arithmetic(name, target, value))
