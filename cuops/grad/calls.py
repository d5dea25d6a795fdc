"""What a call or an operator does under `grad`: it takes a rule, gets hooks of its own, or runs as it is."""

import functools
import itertools
import math
import operator
import sys
import warnings
import weakref
from collections import deque
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)

import numpy as np

from cuops.functions.factory import PRIMITIVE_OF
from cuops.grad import algebra, moving, neural, products, reductions, signals  # noqa: F401
from cuops.grad.dispatch import DESCRIBING, FREE, OPERATORS, arithmetic, by_rule, in_place, is_operand, with_out_by_name
from cuops.grad.fusing import settle
from cuops.grad.maps import mapped
from cuops.grad.memory import is_array, is_inexact, is_sparse, library_of
from cuops.grad.refusals import GradientError
from cuops.grad.rewriting import Hooks, has_hooks, rewritten
from cuops.grad.stores import as_array, item, store
from cuops.grad.table import RULES, name_of
from cuops.grad.tape import TAPE, Active, Function, is_active, plain, seen, unread
from cuops.grad.watching import (
    before_unseen_code,
    before_writes,
    elements_of,
    holds_stand_ins,
    plain_within,
    read,
    seen_within,
    with_seen_arguments,
)
from cuops.jit.callees import member_of
from cuops.jit.decorator import Jitted
from cuops.jit.values import CATEGORIES, FOREIGN, NUMBERS
from cuops.runtime import trees
from cuops.tracing.fused import Fused
from cuops.tracing.origins import UsersObject, is_library, is_library_or_standard

_FREE_BUILTINS = {print, math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite, math.isclose}
# These look at their caller's frame, or at an object's identity.
_LEFT_ALONE = {super, locals, globals, vars, dir, id, sys._getframe, range, len, isinstance, hasattr}
_RUNNING_CODE = {eval, exec, breakpoint, warnings.warn}
# These compiled functions run no code but that of their arguments, and these methods of containers run none.
_PLAIN_MODULES = {"builtins", "math", "cmath", "itertools", "_operator", "_functools"}
_PLAIN_METHODS = {"append", "insert", "pop", "get", "setdefault", "items", "keys", "values", "copy", "clear"}
# An installed package's calls of these are followed, as the user cannot take them out.
_MATH_NAMES = "sin cos tan asin acos atan atan2 sinh cosh tanh exp expm1 log1p log2 log10 sqrt fabs radians degrees"
_MATH = {getattr(math, name): getattr(np, name) for name in _MATH_NAMES.split()}
# Without arguments, these methods of an array write to nothing.
_READING_METHODS = {"copy", "ravel", "sum", "mean", "max", "min", "conj", "any", "all"}
# These call the functions that they are given, or go over the arrays.
_ITERATING = {map, filter, zip, enumerate, iter, reversed, sorted, min, max, list, tuple, math.prod}
_ITERATING |= {functools.reduce, itertools.starmap, itertools.accumulate, itertools.product, itertools.chain}
# The standard modules whose functions wrap the user's.
_WRAPPING = {"functools", "contextlib", "copy"}
# These libraries' classes are written in array operations.
_ARRAY_CLASSES = ("scipy.integrate", "scipy.interpolate", "scipy.stats", "scipy.sparse.linalg", "numpy.polynomial")
# These modules of cuops are programs like any other.
_OUR_PROGRAMS = ("cuops.bench.", "cuops.torch.functions")
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "fmax": "nanmax", "fmin": "nanmin"}
_ASSOCIATIVE = {"maximum", "minimum", "fmax", "fmin", "logaddexp", "logaddexp2"}
_CODES: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType]] = weakref.WeakKeyDictionary()


def resolved(callee: UsersObject, is_installed: bool = False) -> UsersObject:
    """Return what to call in place of a callee."""
    kind, tape = type(callee), TAPE.get()
    if not tape:
        return callee
    if kind is FunctionType:
        module = str(callee.__globals__.get("__name__"))
        if module.startswith(_OUR_PROGRAMS):
            return _hooked(callee)
        if module.startswith(("cuops.grad.", "cuops.runtime.trees")) or not is_library(module):
            if not is_library_or_standard(module) or module in _WRAPPING:
                return _hooked(callee)
            before_unseen_code()
            if module != "logging":
                return functools.partial(with_seen_arguments, callee) if tape.adopted else callee
        # A library's public functions are entered only for stand-ins, and once no rule is found.
        elif not (name_of(callee) or module.startswith(("cuops.", "scipy.sparse._", "cupyx.scipy.sparse._"))):
            return _hooked(callee)
    elif kind is MethodType:
        if issubclass(type(callee.__self__), Active):
            return callee
        if isinstance(callee.__self__, np.random.Generator | np.random.RandomState) and is_library(callee.__module__):
            return functools.partial(call, callee)
        if is_sparse(callee.__self__) and callee.__name__ == "dot":
            return functools.partial(operate, "matmul", callee.__self__)
        return MethodType(resolved(callee.__func__), callee.__self__)
    elif kind is np.vectorize and callee.signature is None and not callee.excluded:
        return functools.partial(_vectorized, callee)
    elif kind is Jitted or kind is Fused:
        return resolved(callee.__wrapped__ if kind is Jitted else callee.function)
    elif kind is functools.partial:
        return functools.partial(resolved(callee.func), *callee.args, **callee.keywords)
    elif (kind is BuiltinFunctionType or kind is type) and (found := _of_builtin(callee, is_installed)):
        return found
    if issubclass(kind, type):
        module = str(callee.__module__)
        is_open = module in _WRAPPING or module.startswith(_ARRAY_CLASSES) or not is_library_or_standard(module)
        is_plain = is_open and member_of(kind, "__call__") is vars(type)["__call__"]
        if is_plain and type(member_of(callee, "__init__")) is FunctionType:
            return functools.partial(_constructed, callee)
    elif type(method := member_of(kind, "__call__")) is FunctionType and not name_of(callee):
        return MethodType(resolved(method), callee)
    return functools.partial(call, callee)


def _of_builtin(callee: UsersObject, is_installed: bool) -> UsersObject:
    """Return None for what `call` takes."""
    is_of_container = type(callee) is BuiltinFunctionType and type(callee.__self__) in (list, dict, set)
    if callee in _RUNNING_CODE or (is_of_container and callee.__name__ not in _PLAIN_METHODS):
        before_unseen_code()
        return callee
    if is_of_container or callee in _LEFT_ALONE:
        return callee
    if callee is setattr:
        return lambda owner, name, value: set_attribute(name, value, owner)
    if callee is abs:
        return functools.partial(unary, "abs")
    if callee is sum:
        return lambda items, /, start=0: _sum(items, start)
    if callee.__name__ == "_array_converter":
        return lambda *values: (
            moving.Converter(*values) if holds_stand_ins(seen_within(values, [])) else callee(*values)
        )
    if not is_installed:
        return None
    if callee is map:
        return lambda function, *items, **options: map(resolved(function, True), *map(iterated, items), **options)
    if callee is float:
        return lambda x=0.0: as_array(x).item() if is_active(x := seen(x)) else float(x)
    if callee in _MATH:
        return lambda *args: _MATH[callee](*args).item() if any(map(is_active, args)) else callee(*args)
    return None


def _vectorized(function: UsersObject, /, *args: object, **kwargs: object) -> UsersObject:
    """As `numpy.vectorize`, whose own loop is compiled. The function may find stand-ins anywhere."""
    arrays = np.broadcast_arrays(*map(as_array, (*args, *kwargs.values())))
    if not arrays or not arrays[0].size:
        return function(*args, **kwargs)
    each, results = resolved(function.pyfunc), []
    for index in np.ndindex(arrays[0].shape):
        given = [array.item(index) for array in arrays]
        results.append(each(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True))))
    columns = list(zip(*results, strict=True)) if type(results[0]) is tuple else [results]
    dtypes = function.otypes or [as_array(column[0]).dtype for column in columns]
    found = [as_array(part).astype(dtype).reshape(arrays[0].shape) for part, dtype in zip(columns, dtypes, strict=True)]
    return tuple(found) if type(results[0]) is tuple else found[0]


def _sum(items: object, start: UsersObject) -> UsersObject:
    """Python's own has a more exact sum of floats, which stays."""
    items = list(iterated(items))
    is_plain = NUMBERS.issuperset(map(type, items)) or isinstance(start, str | bytes)
    return sum(items, start) if is_plain else functools.reduce(functools.partial(operate, "add"), items, start)


def _hooked(function: UsersObject) -> Function:
    code = function.__code__
    # Equal code may stem from two files.
    copies = _CODES.get(code) or _CODES.setdefault(code, {})
    if code.co_filename not in copies:
        copies[code.co_filename] = rewritten(code, _HOOKS)
    if not has_hooks(copies[code.co_filename]) and code.co_names:
        before_unseen_code()
    copy = FunctionType(
        copies[code.co_filename], function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _constructed(kind: UsersObject, /, *args: object, **kwargs: object) -> UsersObject:
    new = kind.__new__
    instance = new(kind) if new is object.__new__ else resolved(new)(kind, *args, **kwargs)
    if isinstance(instance, kind):
        resolved(instance.__init__)(*args, **kwargs)
    return instance


def _is_other_sequence(value: UsersObject) -> bool:
    """Whether it is such as a named tuple, with stand-ins in it."""
    kind = type(value)
    is_other = kind not in (tuple, list) and issubclass(kind, tuple | list | deque)
    return is_other and any(is_active(seen(part)) for part in value)


def _as_operand(value: UsersObject, name: str) -> UsersObject:
    """Return the list or the stand-in that a library's function would make of an object."""
    kind = type(value)
    if CATEGORIES[kind] is not FOREIGN or issubclass(kind, Active):
        return value
    if _is_other_sequence(value):
        return list(value)
    takes_over = not name.startswith(("as", "array")) and hasattr(kind, "__array_ufunc__")
    if name not in DESCRIBING and not takes_over and (method := _python_method(value, "array")):
        return array if is_active(array := seen(method(value))) else value
    return value


def call(function: UsersObject, /, *args: UsersObject, **kwargs: UsersObject) -> UsersObject:
    """Call what is a library's, or is compiled."""
    owner = getattr(function, "__self__", None)
    if is_array(owner):
        return _method_of_array(owner, function, args, kwargs)
    if type(function) is MethodDescriptorType and args and is_active(seen(args[0])):
        return getattr(seen(args[0]), function.__name__)(*args[1:], **kwargs)
    found: list[Active] = []
    if name := name_of(function):
        if name == "fromiter":
            count = (*args[2:], kwargs.get("count", -1))[0]
            args = list(itertools.islice(iterated(args[0]), None if count < 0 else count)), *args[1:]
        args = tuple([_as_operand(arg, name) for arg in args])
    elif function is getattr and len(args) == 2:
        return attribute(args[1], args[0])
    given, args = (*args, kwargs.get("out")), seen_within(args, found)
    kwargs = {key: seen_within(value, found) for key, value in kwargs.items()}
    if not name and type(function) in (BuiltinFunctionType, type):
        if function in _ITERATING:
            args = tuple(
                resolved(arg) if callable(arg) else iterated(arg, function not in (reversed, list, tuple))
                for arg in args
            )
        elif function is type and len(args) == 1 and found:
            return args[0].__class__
        elif function.__module__ == "_operator" and len(args) == 2 and function.__name__.strip("_") in OPERATORS:
            return operate(function.__name__.strip("_"), *given[:2])
    if not name and not hasattr(owner, "nin"):
        settle()
        is_random = found and isinstance(owner, np.random.Generator | np.random.RandomState)
        if is_random and (drawn := moving.drawn(function, *args, **kwargs)) is not NotImplemented:
            return drawn
        if found and type(owner).__name__ == "SuperLU" and function.__name__ == "solve":
            return algebra.solved_by_factors(owner, *args, **kwargs)
        if getattr(function, "__module__", None) not in _PLAIN_MODULES:
            before_unseen_code()
    is_primitive = bool(name) and function in PRIMITIVE_OF
    only_reads = name in DESCRIBING or (len(args) == getattr(function, "nin", -1) and not kwargs)
    if not (only_reads or (found and (name in RULES or is_primitive))):
        before_writes((*args, *kwargs.values()))
    if not found:
        # An array of zeros needs no checkpoint once it is stored into.
        if name in ("empty", "empty_like"):
            result = function(*args, **kwargs)
            if is_inexact(result):
                result.fill(0)
            return result
        return function(*args, **kwargs)
    is_shown = type(function) is FunctionType and function.__module__ == "logging"
    if name and not hasattr(function, "nin"):
        args, kwargs = with_out_by_name(function, args, kwargs)
    if name in FREE and kwargs.get("out") is None and len(args) <= getattr(function, "nin", len(args)):
        is_shown = True
    if is_shown or (type(function) is BuiltinFunctionType and function in _FREE_BUILTINS):
        args, kwargs = trees.mapped(unread if name in DESCRIBING else plain, (args, kwargs))  # type: ignore[misc]
        result = function(*args, **kwargs)
        return np.zeros_like(result) if name == "empty_like" else result
    if hasattr(owner, "nin"):
        return _method_of_ufunc(owner, function.__name__, args, kwargs)
    result = by_rule(name, function, args, kwargs) if name else NotImplemented
    if result is NotImplemented and is_primitive:
        # It hands its primitive to the stand-in.
        result = function(*args, **kwargs)
    if result is not NotImplemented:
        return next((old for old in given if is_array(old) and _is_home_of(result, old)), result)
    if name in RULES and hasattr(np.ndarray, name.replace("am", "m")):
        # Its source would only call the method, which leads here again.
        found[0]._ref.buffer.tape.refuse(f"cuops has no rule for the gradient of {name} with these arguments")
    if name == "poly1d":
        return _constructed(function, *args, **kwargs)
    source: UsersObject = getattr(function, "_implementation", function)
    if type(source) is FunctionType and not source.__module__.startswith("cuops"):
        # NumPy's source would make its new arrays on the host.
        if function is not source and (library := library_of(found[0])) is not np:
            return call(operator.attrgetter(name)(library), *args, **kwargs)
        return _hooked(source)(*args, **kwargs)
    if getattr(function, "nout", 0) == 1 and len(args) == function.nin and not kwargs:
        return mapped(name or function.__name__, function, args)
    if name or hasattr(function, "nin") or function is not source:
        found[0]._ref.buffer.tape.refuse(f"cuops has no rule for the gradient of {name or function.__name__}")
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        # Compiled code rejects the class of a stand-in in words of its own.
        is_plain = type(function) is FunctionType or getattr(function, "__module__", None) in _PLAIN_MODULES
        if is_plain or isinstance(error, GradientError):
            raise
        cause = f"{getattr(function, '__name__', 'the function')} is compiled code, which would lose the gradient"
        return found[0]._ref.buffer.tape.refuse(cause)


def _is_home_of(result: object, array: object) -> bool:
    """Whether a result stands for that very array, as that of a call with `out` does."""
    return is_active(result) and is_active(ours := seen(array)) and ours._ref == result._ref


def _method_of_ufunc(
    ufunc: object, method: str, args: tuple[UsersObject, ...], kwargs: dict[str, UsersObject]
) -> UsersObject:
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
    if method == "reduceat" and name == "add" and len(args) + len(kwargs) <= 3 and set(kwargs) <= {"axis"}:
        return reductions.summed_between(*args, **kwargs)
    is_along_one = set(options) == {"axis"} and isinstance(options["axis"], int)
    if method in ("reduce", "accumulate") and name in _ASSOCIATIVE and is_along_one and np.size(args[0]):
        running = reductions.folded(functools.partial(call, ufunc), as_array(args[0]), options["axis"])
        return running if method == "accumulate" else np.take(running, -1, options["axis"])
    if name in FREE and method != "at" and "out" not in options:
        return getattr(ufunc, method)(*plain_within(args), **plain_within(kwargs))
    found: list[Active] = []
    seen_within((args, tuple(kwargs.values())), found)
    return found[0]._ref.buffer.tape.refuse(f"cuops has no rule for the gradient of {name}.{method}")


def _method_of_array(
    owner: object, method: UsersObject, args: tuple[UsersObject, ...], kwargs: dict[str, UsersObject]
) -> UsersObject:
    found: list[Active] = []
    array, args = seen_within((owner, args), found)
    kwargs = {key: seen_within(value, found) for key, value in kwargs.items()}
    if not found:
        if method.__name__ not in _READING_METHODS or args or kwargs:
            before_writes((owner, *args, *kwargs.values()))
        return method(*args, **kwargs)
    if not is_active(array) and (ours := getattr(type(found[0]), method.__name__, None)):
        # A stand-in's methods take an ordinary array as well.
        return ours(array, *args, **kwargs)
    return getattr(array, method.__name__)(*args, **kwargs)


def operate(name: str, left: object, right: object) -> UsersObject:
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
                    products.sparse_product(left, right)
                    if matrix is left
                    else products.sparse_product(right.T, left.T).T
                )
    if type(left) is str:
        return function(left, plain_within(seen_within(right, [])))
    if base != name:
        before_writes((left,))
    if type(left) is type(right) or not isinstance(right, type(left)):
        methods = [(left, name, right), (left, base, right)][: 1 + (base != name)]
        methods += [(right, f"r{base}", left)] * (type(left) in NUMBERS or is_active(left))
        for owner, special, other in methods:
            if (method := _python_method(owner, special)) and (result := method(owner, other)) is not NotImplemented:
                return result
    return function(read(left), read(right))


def unary(name: str, value: object) -> UsersObject:
    method = _python_method(value, name)
    return method(value) if method else getattr(operator, name)(read(value))


def _python_method(owner: object, name: str) -> UsersObject:
    method = member_of(type(owner), f"__{name}__")
    return resolved(method) if type(method) is FunctionType and not issubclass(type(owner), Active) else None


def get_item(owner: UsersObject, index: object) -> UsersObject:
    if type(owner) in (list, tuple, dict):
        return owner[index]
    if is_active(owner := seen(owner)):
        return item(owner, index)
    return method(owner, index) if (method := _python_method(owner, "getitem")) else read(owner)[index]


def set_item(value: object, owner: UsersObject, index: UsersObject) -> None:
    if is_array(owner):
        found: list[Active] = []
        seen_within((owner, value), found)
        if found and owner.dtype.kind != "O":
            store(owner, index, value)
            return
        before_writes((owner,))
    if method := _python_method(owner, "setitem"):
        method(owner, index, value)
    elif type(owner) is np.flatiter and is_active(value := seen(value)):
        call(np.put, owner.base, np.arange(owner.base.size)[index], value)
    else:
        read(owner)[index] = value


def attribute(name: str, owner: object) -> UsersObject:
    kind = type(owner)
    if is_array(owner):
        # Views and methods of an adopted array are found out when they are used.
        return getattr(seen(owner) if name in ("flat", "data", "ctypes") or name.startswith("__") else owner, name)
    if kind is ModuleType or issubclass(kind, Active | type):
        return getattr(owner, name)
    try:
        if method := _python_method(owner, "getattribute"):
            return method(owner, name)
        member = member_of(kind, name)
        if type(member) is property and member.fget:
            return resolved(member.fget)(owner)
        method = _python_method(member, "get")
        if method and (hasattr(type(member), "__set__") or name not in _members_of(owner)):
            return method(member, owner, kind)
        return member_of(kind, "__getattribute__")(owner, name)
    except AttributeError:
        if not (method := _python_method(owner, "getattr")):
            raise
    return method(owner, name)


def _members_of(owner: object) -> UsersObject:
    return object.__getattribute__(owner, "__dict__") if type(owner).__dictoffset__ else ()


def set_attribute(name: str, value: object, owner: UsersObject) -> None:
    if is_array(unread(owner)) and name in ("real", "imag", "flat") and (name != "imag" or owner.dtype.kind == "c"):
        if name == "flat":
            call(np.put, owner, np.arange(owner.size), value)
        else:
            set_item(value, getattr(owner, name), ...)
    elif method := _python_method(owner, "setattr"):
        method(owner, name, value)
    elif type(member := member_of(type(owner), name)) is property and member.fset:
        resolved(member.fset)(owner, value)
    elif method := _python_method(member, "set"):
        method(member, owner, value)
    else:
        before_writes((owner,))
        setattr(owner, name, value)


class _Managed:
    """A context manager whose methods get hooks."""

    def __init__(self, manager: object) -> None:
        self._manager = manager

    def __enter__(self) -> UsersObject:
        return _python_method(self._manager, "enter")(self._manager)

    def __exit__(self, *error: object) -> UsersObject:
        return _python_method(self._manager, "exit")(self._manager, *error)


def managed(manager: object) -> UsersObject:
    _end_round(None)
    if is_library(type(manager).__module__) or not TAPE.get():
        return manager
    is_python = all(type(member_of(type(manager), name)) is FunctionType for name in ("__enter__", "__exit__"))
    if is_python and not hasattr(type(manager), "__aenter__"):
        return _Managed(manager)
    return read(manager)


def iterated(items: object, is_lazy: bool = True) -> UsersObject:
    """An array may be adopted while a loop goes over its elements."""
    if is_lazy and type(items) is np.ndarray and items.ndim == 1 and is_inexact(items):
        return elements_of(items)
    if is_lazy and not issubclass(type(items), tuple | list | dict) and (method := _python_method(items, "iter")):
        return read(method(items))
    return read(items)


def _end_round(_: None) -> None:
    if tape := TAPE.get():
        tape.end_round()


_HOOKS = Hooks(
    resolved, operate, get_item, set_item, attribute, set_attribute, unary, iterated, managed, read, _end_round
)
