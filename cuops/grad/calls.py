"""What a call or an operator does under `grad`: it takes a rule, gets hooks of its own, or runs as it is."""

import functools
import inspect
import itertools
import math
import operator
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, MethodType

import numpy as np

from cuops.grad import linear, moving, neural, reductions  # noqa: F401
from cuops.grad.fusing import settle
from cuops.grad.maps import SLOPES, mapped, where
from cuops.grad.memory import Value, is_array, is_inexact, is_sparse, library_of
from cuops.grad.rewriting import Hooks, rewritten
from cuops.grad.stores import as_array, item, store
from cuops.grad.table import RULES, name_of
from cuops.grad.tape import TAPE, Active, Function, is_active, plain, seen, unread
from cuops.jit.callees import member_of
from cuops.jit.decorator import Jitted
from cuops.jit.values import NUMBERS
from cuops.runtime import trees
from cuops.tracing.fused import Fused
from cuops.tracing.origins import is_library, is_library_or_standard

# Small changes of their arguments do not change these functions' results.
_STEPWISE = """
floor ceil trunc rint fix round around floor_divide floordiv signbit isfinite isinf isnan isposinf isneginf equal
not_equal less less_equal greater greater_equal eq ne lt le gt ge isclose allclose array_equal logical_and logical_or
logical_not logical_xor all any count_nonzero nonzero flatnonzero argwhere isin argmax argmin nanargmax nanargmin
argsort argpartition lexsort searchsorted digitize spacing array2string array_str array_repr
"""
# These read no element.
_DESCRIBING = """
zeros_like ones_like empty_like shape ndim size result_type can_cast common_type iscomplexobj isrealobj isscalar
iterable finfo may_share_memory shares_memory get_array_module
"""
DESCRIBING = set(_DESCRIBING.split())
FREE = DESCRIBING.union(_STEPWISE.split())
_FREE_BUILTINS = {print, math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite, math.isclose}
# These look at their caller's frame, or at an object's identity.
_LEFT_ALONE = {super, locals, globals, vars, dir, eval, exec, id, breakpoint, sys._getframe, warnings.warn}
_LEFT_ALONE |= {range, len, isinstance, hasattr, setattr}
# These call the functions that they are given, or go over the arrays.
_ITERATING = {map, filter, zip, enumerate, iter, reversed, sorted, sum, min, max, list, tuple, math.prod}
_ITERATING |= {functools.reduce, itertools.starmap, itertools.accumulate, itertools.product, itertools.chain}
# The standard modules whose functions wrap the user's.
_WRAPPING = {"functools", "contextlib", "copy"}
# These modules of cuops are programs like any other.
_OUR_PROGRAMS = ("cuops.bench.", "cuops.torch.functions")
# These leave the slopes of a map as they are.
_MAP_OPTIONS = {"dtype", "casting", "order", "subok", "nan", "posinf", "neginf"}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "fmax": "nanmax", "fmin": "nanmin"}
_CODES: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType]] = weakref.WeakKeyDictionary()


def resolved(callee: Value, is_installed: bool = False) -> Value:
    """Return what to call in place of a callee."""
    kind = type(callee)
    if not TAPE.get():
        return callee
    if kind is FunctionType:
        module = str(callee.__globals__.get("__name__"))
        if module.startswith(_OUR_PROGRAMS):
            return _hooked(callee)
        if module.startswith(("cuops.grad.", "cuops.runtime.trees")) or not is_library(module):
            is_entered = not is_library_or_standard(module) or module in _WRAPPING
            if is_entered:
                return _hooked(callee)
            settle()
            if module != "logging":
                return callee
        # A library's public functions are entered only for stand-ins, and once no rule is found.
        elif not (name_of(callee) or module.startswith(("cuops.", "scipy.sparse._", "cupyx.scipy.sparse._"))):
            return _hooked(callee)
    elif kind is MethodType:
        if issubclass(type(callee.__self__), Active):
            return callee
        if is_sparse(callee.__self__) and callee.__name__ == "dot":
            return functools.partial(operate, "matmul", callee.__self__)
        return MethodType(resolved(callee.__func__), callee.__self__)
    elif kind is Jitted or kind is Fused:
        return resolved(callee.__wrapped__ if kind is Jitted else callee.function)
    elif kind is functools.partial:
        return functools.partial(resolved(callee.func), *callee.args, **callee.keywords)
    elif kind is BuiltinFunctionType or kind is type:
        if kind is BuiltinFunctionType and type(callee.__self__) in (list, dict, set):
            return callee
        if callee in _LEFT_ALONE:
            return callee
        if callee is float and is_installed:
            # The user cannot take it out of an installed package.
            return lambda x=0.0: as_array(x).item() if is_active(x := seen(x)) else float(x)
    if issubclass(kind, type):
        is_plain = member_of(kind, "__call__") is vars(type)["__call__"] and not is_library_or_standard(
            callee.__module__
        )
        if is_plain and type(member_of(callee, "__init__")) is FunctionType:
            return functools.partial(_constructed, callee)
    elif type(method := member_of(kind, "__call__")) is FunctionType and not name_of(callee):
        return MethodType(resolved(method), callee)
    return functools.partial(call, callee)


def _hooked(function: Value) -> Function:
    code = function.__code__
    # Equal code may stem from two files.
    copies = _CODES.get(code) or _CODES.setdefault(code, {})
    if code.co_filename not in copies:
        copies[code.co_filename] = rewritten(code, _HOOKS)
    copy = FunctionType(
        copies[code.co_filename], function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _constructed(kind: Value, /, *args: Value, **kwargs: Value) -> Value:
    instance = resolved(kind.__new__)(kind, *args, **kwargs)
    if isinstance(instance, kind):
        resolved(instance.__init__)(*args, **kwargs)
    return instance


def _seen_within(value: Value, found: list[Value], depth: int = 0) -> Value:
    """Put stand-ins in place of adopted arrays, and collect all stand-ins. A container is copied only if it changes."""
    if type(value) in (tuple, list):
        if depth > trees.MAX_DEPTH or NUMBERS.issuperset(map(type, value)):
            return value
        items = [_seen_within(part, found, depth + 1) for part in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    if is_active(value := seen(value)):
        found.append(value)
        return value
    return plain(value)


def _is_other_sequence(value: Value) -> bool:
    """Whether it is such as a named tuple, with stand-ins in it."""
    kind = type(value)
    is_other = kind not in (tuple, list) and issubclass(kind, tuple | list | deque)
    return is_other and any(is_active(seen(part)) for part in value)


def call(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Call what is a library's, or is compiled."""
    owner = getattr(function, "__self__", None)
    if is_array(owner):
        return _method_of_array(owner, function, args, kwargs)
    if type(function) is MethodDescriptorType and args and is_active(seen(args[0])):
        return getattr(seen(args[0]), function.__name__)(*args[1:], **kwargs)
    found: list[Value] = []
    if name := name_of(function):
        args = tuple([list(arg) if _is_other_sequence(arg) else arg for arg in args])
    given, args = (*args, kwargs.get("out")), _seen_within(args, found)
    kwargs = {key: _seen_within(value, found) for key, value in kwargs.items()}
    if not name and type(function) in (BuiltinFunctionType, type):
        if function in _ITERATING:
            args = tuple(resolved(arg) if callable(arg) else iterated(arg, function is not reversed) for arg in args)
        elif function is getattr and len(args) == 2:
            return attribute(args[1], given[0])
        elif function is type and len(args) == 1 and found:
            return args[0].__class__
        elif function.__module__ == "_operator" and len(args) == 2 and function.__name__.strip("_") in OPERATORS:
            return operate(function.__name__.strip("_"), *given[:2])
    if not name:
        # It may change the stream or the device, or hand work to another thread.
        settle()
    if not found:
        # An array of zeros needs no checkpoint once it is stored into.
        if name in ("empty", "empty_like"):
            result = function(*args, **kwargs)
            if is_inexact(result):
                result.fill(0)
            return result
        return function(*args, **kwargs)
    is_shown = type(function) is FunctionType and function.__module__ == "logging"
    if name in FREE and "out" not in kwargs and len(args) <= getattr(function, "nin", len(args)):
        is_shown = True
    if is_shown or (type(function) is BuiltinFunctionType and function in _FREE_BUILTINS):
        args, kwargs = trees.mapped(unread if name in DESCRIBING else plain, (args, kwargs))  # type: ignore[misc]
        result = function(*args, **kwargs)
        return np.zeros_like(result) if name == "empty_like" else result
    if hasattr(owner, "nin"):
        return _method_of_ufunc(owner, function.__name__, args, kwargs)
    if name and (result := _by_rule(name, function, args, kwargs)) is not NotImplemented:
        return next((old for old, new in zip(given, (*args, kwargs.get("out")), strict=True) if new is result), result)
    if name in RULES and hasattr(np.ndarray, name.replace("am", "m")):
        # Its source would only call the method, which leads here again.
        found[0]._ref.buffer.tape.refuse(f"cuops has no rule for the gradient of {name} with these arguments")
    source = getattr(function, "_implementation", function)
    if type(source) is FunctionType and not source.__module__.startswith("cuops"):
        # NumPy's source would make its new arrays on the host.
        if function is not source and (library := library_of(found[0])) is not np:
            return call(operator.attrgetter(name)(library), *args, **kwargs)
        return _hooked(source)(*args, **kwargs)
    if getattr(function, "nout", 0) == 1 and len(args) == function.nin and not kwargs:
        return mapped(name or function.__name__, function, args)
    if name or hasattr(function, "nin") or function is not source:
        found[0]._ref.buffer.tape.refuse(f"cuops has no rule for the gradient of {name or function.__name__}")
    return function(*args, **kwargs)


def _constants(values: Value) -> Value:
    return trees.mapped(plain, values)


def _by_rule(name: str, function: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    options = {key: value for key, value in kwargs.items() if value is not np._NoValue}
    out, short_name = options.pop("out", None), name.removeprefix("special.")
    is_map = name not in RULES and (short_name in SLOPES or name in FREE)
    count = getattr(function, "nin", None)
    if type(function) is FunctionType and list(_signature(function).parameters)[len(args) - 1 :][:1] == ["out"]:
        args, out = args[:-1], args[-1]
    if count and len(args) > count:
        args, out = args[:count], args[count:]
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    mask = options.pop("where", True) if count or is_map else True
    if name == "nan_to_num" and not options.pop("copy", (*args, True)[1]):
        out = args[0]
    if name == "nan_to_num":
        args, options = args[:1], dict(zip(("nan", "posinf", "neginf"), args[2:], strict=False)) | options
    if name in FREE:
        result = function(*_constants(args), **_constants(options))
    elif is_map:
        if "alpha" in options:
            args = args[0], arithmetic("mul", args[1], options.pop("alpha"))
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
        if bound.arguments.get("out") is not None:
            out, bound.arguments["out"] = bound.arguments["out"], None
        result = RULES[name](*bound.args, **bound.kwargs)
    if out is ... and result is not NotImplemented:
        result, out = as_array(result), None
    if result is NotImplemented or out is None:
        return result if mask is True or result is NotImplemented else where(mask, result, 0)
    moving.copied_to(function, out, result, options.get("casting", "same_kind"), plain(mask))
    return out


_signature = functools.cache(inspect.signature)


def _method_of_ufunc(ufunc: Value, method: str, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    name = name_of(ufunc)
    if method == "__call__":
        return call(ufunc, *args, **kwargs)
    if method == "at" and name in ("add", "subtract"):
        return store(args[0], args[1], args[2] if name == "add" else np.negative(args[2]), adds=True)
    if method == "outer":
        first, second = map(as_array, args)
        return call(ufunc, first[..., *[None] * second.ndim], second, **kwargs)
    options = {"axis": 0, **dict(zip(("axis", "dtype", "out", "keepdims"), args[1:], strict=False)), **kwargs}
    options = {key: value for key, value in options.items() if value is not None or key == "axis"}
    if method == "reduce" and name in _REDUCTIONS:
        return call(getattr(np, _REDUCTIONS[name]), args[0], **options)
    if method == "accumulate" and name in ("add", "multiply"):
        return call(getattr(np, f"cum{_REDUCTIONS[name]}"), args[0], **options)
    if name in FREE and method != "at" and "out" not in options:
        return getattr(ufunc, method)(*_constants(args), **_constants(kwargs))
    found: list[Value] = []
    _seen_within((args, tuple(kwargs.values())), found)
    return found[0]._ref.buffer.tape.refuse(f"cuops has no rule for the gradient of {name}.{method}")


def _method_of_array(owner: Value, method: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    found: list[Value] = []
    array, args = _seen_within((owner, args), found)
    kwargs = {key: _seen_within(value, found) for key, value in kwargs.items()}
    if not found:
        return method(*args, **kwargs)
    if not is_active(array) and (ours := getattr(type(found[0]), method.__name__, None)):
        # A stand-in's methods take an ordinary array as well.
        return ours(array, *args, **kwargs)
    return getattr(array, method.__name__)(*args, **kwargs)


OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge")


def is_operand(value: Value) -> bool:
    return type(value) in NUMBERS or is_array(value) or type(value) in (list, tuple) or issubclass(type(value), Active)


def arithmetic(name: str, left: Value, right: Value) -> Value:
    """Apply an operator to numbers, arrays and stand-ins."""
    function = getattr(operator, name)
    if name in FREE:
        return function(_constants(seen(left)), _constants(seen(right)))
    return linear.matmul(function, left, right) if name == "matmul" else mapped(name, function, (left, right))


def in_place(name: str, target: Value, value: Value) -> None:
    value = as_array(value) if type(value) in (tuple, list) else value
    if name in ("add", "sub") and np.can_cast(np.result_type(unread(value), target.dtype), target.dtype, "same_kind"):
        store(target, ..., value if name == "add" else -value, adds=True)
    else:
        moving.copied_to(np.copyto, target, arithmetic(name, target, value))


def operate(name: str, left: Value, right: Value) -> Value:
    """`name` is that of a function in `operator`."""
    function, base = getattr(operator, f"__{name}__"), name.removeprefix("i")
    if type(left) in NUMBERS and type(right) in NUMBERS:
        return function(left, right)
    given, left, right = left, seen(left), seen(right)
    if is_active(left) or is_active(right):
        if is_operand(left) and is_operand(right) and base in OPERATORS:
            if base == name or not is_array(unread(left)):
                return arithmetic(base, left, right)
            in_place(base, left, right)
            return given
        for matrix in filter(is_sparse, (left, right)):
            if base == "matmul" or (
                base == "mul" and "matrix" in type(matrix).__name__ and np.ndim(left) + np.ndim(right) > 2
            ):
                return (
                    linear.sparse_product(left, right) if matrix is left else linear.sparse_product(right.T, left.T).T
                )
    if type(left) is str:
        return function(left, _constants(right))
    if type(left) is type(right) or not isinstance(right, type(left)):
        methods = [(left, name, right), (left, base, right)][: 1 + (base != name)]
        methods += [(right, f"r{base}", left)] * (type(left) in NUMBERS or is_active(left))
        for owner, special, other in methods:
            if (method := _python_method(owner, special)) and (result := method(owner, other)) is not NotImplemented:
                return result
    return function(left, right)


def _python_method(owner: Value, name: str) -> Value:
    method = member_of(type(owner), f"__{name}__")
    return resolved(method) if type(method) is FunctionType and not issubclass(type(owner), Active) else None


def get_item(owner: Value, index: Value) -> Value:
    if type(owner) in (list, tuple, dict):
        return owner[index]
    if is_active(owner := seen(owner)):
        return item(owner, index)
    return method(owner, index) if (method := _python_method(owner, "getitem")) else owner[index]


def set_item(value: Value, owner: Value, index: Value) -> None:
    if is_array(owner):
        found: list[Value] = []
        _seen_within((owner, value), found)
        if found and owner.dtype.kind != "O":
            store(owner, index, value)
            return
    (_python_method(owner, "setitem") or operator.setitem)(owner, index, value)


def attribute(name: str, owner: Value) -> Value:
    if is_array(owner):
        # Views and methods of an adopted array are found out when they are used.
        return getattr(seen(owner) if name in ("flat", "data", "ctypes") or name.startswith("__") else owner, name)
    member = (
        getattr(type(owner), name, None)
        if member_of(type(owner), "__getattribute__") is vars(object)["__getattribute__"]
        else None
    )
    if type(member) is property and type(member.fget) is FunctionType and not hasattr(type(owner), "__getattr__"):
        return resolved(member.fget)(owner)
    return getattr(owner, name)


def iterated(items: Value, is_lazy: bool = True) -> Value:
    """An array may be adopted while a loop goes over its elements."""
    if is_lazy and type(items) is np.ndarray and items.ndim == 1 and is_inexact(items):
        return _elements(items)
    return seen(items)


def _elements(array: Value) -> Iterator[Value]:
    for position in range(len(array)):
        yield seen(array)[position]


def _end_round(_: None) -> None:
    if tape := TAPE.get():
        tape.end_round()


_HOOKS = Hooks(resolved, operate, get_item, set_item, attribute, iterated, seen, _end_round)
