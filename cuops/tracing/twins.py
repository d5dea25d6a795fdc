"""A twin is what a trace calls in place of a function of NumPy, SciPy or CuPy. It is found by that very function."""

import dataclasses
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.functions import (
    FUNCTIONS,
    arithmetic,
    copies,
    parts,
    ranking,
    reductions,
    selection,
)
from cuops.functions.factory import PRIMITIVE_OF
from cuops.primitives.elementwise import Elementwise
from cuops.primitives.primitive import Kind
from cuops.tracing import compounds, conversions, formulas, makers, reducing, subscripts
from cuops.tracing.arrays import Traced, as_scalar
from cuops.tracing.choices import CHOICES
from cuops.tracing.joining import JOINING
from cuops.tracing.origins import UsersObject
from cuops.tracing.products import PRODUCTS
from cuops.tracing.searches import SEARCHES
from cuops.tracing.symbols import Symbol, TracedNumber
from cuops.tracing.trace import Trace

Function: TypeAlias = Callable[..., CallersArray]


@dataclass(frozen=True, eq=False)
class Twin:
    """All that `fuse` and `jit` know of a function. `function` takes its arguments, with stand-ins among them."""

    name: str  # the same for all of a function's names
    function: Function
    kind: Kind = Kind.OTHER
    # The leading arguments, and the keywords, that are arrays or numbers. The others are options.
    operands: int = 1
    operand_keywords: tuple[str, ...] = ()
    library_passes: int = 1
    # Whether an `out` that follows the operands is only assigned the result, as a ufunc's is.
    takes_out: bool = False
    # The function that a library has for real arrays. Without one, `function` takes those too.
    original: Function | None = None

    @classmethod
    def of(cls, function: Function) -> "Twin":
        """Return the twin that is one of cuops' functions, with what its primitive says of it."""
        if (primitive := PRIMITIVE_OF.get(function)) is None:
            return cls(function.__name__, function)
        if isinstance(primitive, Elementwise):
            return cls(function.__name__, function, Kind.MAP, len(primitive.operands), (), primitive.library_passes)
        parameters = inspect.signature(function).parameters.values()
        operands = [parameter for parameter in parameters if parameter.name in primitive.operand_names]
        count = max(sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in operands), 1)
        keywords = tuple(p.name for p in operands if p.default is not p.empty)
        return cls(function.__name__, function, primitive.kind, count, keywords, primitive.library_passes)

    def calling(self, function: Function) -> "Twin":
        return dataclasses.replace(self, function=function)

    def standing_for(self, original: Function) -> "Twin":
        is_ufunc = hasattr(original, "nin") and self.kind is Kind.MAP
        return dataclasses.replace(self, original=original, takes_out=self.takes_out or is_ufunc)


def _giving_scalars(function: Function) -> Function:
    """In NumPy, a result with no axes is a number, unless it is `out`."""

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> CallersArray:
        result = function(*args, **kwargs)
        if getattr(result, "ndim", 1) or any(result is given for given in (*args, *kwargs.values())):
            return result
        return result if type(kwargs.get("out")) is tuple else as_scalar(result)

    return call


def _angle(z: object, deg: bool = False) -> CallersArray:
    return arithmetic.multiply(parts.angle(z), 180 / np.pi) if deg else parts.angle(z)


def _clip(
    a: object, a_min: object = None, a_max: object = None, out: Traced | None = None, **options: UsersObject
) -> CallersArray:
    return selection.clip(a, options.pop("min", a_min), options.pop("max", a_max), out, **options)


def _nan_to_num(
    x: object, copy: bool = True, nan: object = 0.0, posinf: object = None, neginf: object = None
) -> CallersArray:
    return selection.nan_to_num(x, None if copy else x, nan=nan, posinf=posinf, neginf=neginf)


def _with_cupys_dtype(function: Function) -> Function:
    """CuPy's argmax and argmin take the result's dtype."""

    def call(
        a: object,
        axis: object = None,
        dtype: DTypeLike | None = None,
        out: Traced | None = None,
        keepdims: bool = False,
    ) -> CallersArray:
        result = function(a, axis, out, keepdims=keepdims)
        return result if dtype is None else copies.astype(result, dtype, copy=False)

    return call


def _sorting(function: Function) -> Function:
    """Every kind of sort may be stable."""

    def call(a: object, axis: object = -1, kind: object = None, *, stable: object = None) -> CallersArray:
        return function(a, axis)

    return call


def _along_the_first_axis(twin: Twin) -> Twin:
    """A ufunc's `reduce` and `accumulate` go along the first axis by default."""
    return twin.calling(lambda x, axis=0, *args, **kwargs: twin.function(x, axis, *args, **kwargs))


def _size(a: Symbol, axis: int | None = None) -> int:
    return a.size if axis is None else a.shape[axis]


def _result_type(*values: UsersObject) -> dtypes.DType:
    """A Python number keeps its class, by which NumPy lets an array's dtype win."""
    values = tuple(value.trace.numbers[value.slot] if isinstance(value, TracedNumber) else value for value in values)
    return np.result_type(*(value.dtype if isinstance(value, Symbol) else value for value in values))


# Where cuops' function takes other arguments than NumPy's of its name, or NumPy gives a 0-d array and not a number.
_ADAPTED: dict[str, Function] = {
    "sort": _sorting(ranking.sort),
    "argsort": _sorting(ranking.argsort),
    "angle": _giving_scalars(_angle),
    "clip": _giving_scalars(_clip),
    "nan_to_num": _giving_scalars(_nan_to_num),
    **{name: FUNCTIONS[name] for name in ("where", "bincount")},
    **{name: _giving_scalars(reducing.taking_where(name)) for name in reducing.MASKED_REDUCTIONS},
    **{f"a{name}": _giving_scalars(reducing.taking_where(name)) for name in ("max", "min")},
}
# These look only at an array's shape and dtype.
DESCRIPTIONS: dict[str, Function] = {
    "ndim": lambda a: a.ndim,
    "shape": lambda a: a.shape,
    "size": _size,
    "iscomplexobj": lambda x: x.dtype.kind == "c",
    "isrealobj": lambda x: x.dtype.kind != "c",
    "result_type": _result_type,
}
_OTHERS: dict[str, Function] = {
    **DESCRIPTIONS,
    "getitem": subscripts.get_item,
    "setitem": subscripts.set_item,
}

# By the name that the original has in `numpy`, `cupy` or their `linalg`. A function of cuops' is the twin of its name.
ARRAY_TWINS: dict[str, Twin] = {
    **{
        name: Twin.of(function).calling(_ADAPTED.get(name) or _giving_scalars(function))
        for name, function in {**FUNCTIONS, "amax": FUNCTIONS["max"], "amin": FUNCTIONS["min"]}.items()
        if name != "arange"
    },
    **{
        name: Twin(name, function, kind)
        for kind, table in (
            (Kind.VIEW, conversions.VIEWS),
            (Kind.COMPOUND, conversions.CONVERSIONS | makers.MAKERS_FROM_ARRAYS),
            (Kind.OTHER, _OTHERS),
        )
        for name, function in table.items()
    },
    **{name: Twin(name, function, Kind.MAKER, operands=0) for name, function in makers.MAKERS.items()},
}
ARRAY_TWINS |= {
    name: Twin(name, function, Kind.COMPOUND, operands, library_passes=passes)
    for table in (CHOICES, SEARCHES, formulas.FORMULAS, compounds.COMPOUNDS, PRODUCTS, JOINING)
    for name, (function, operands, passes) in table.items()
}
ARRAY_TWINS["full_like"] = dataclasses.replace(ARRAY_TWINS["full_like"], operands=2, operand_keywords=("fill_value",))
ARRAY_TWINS["clip"] = dataclasses.replace(
    ARRAY_TWINS["clip"], operand_keywords=("a_min", "a_max", "min", "max"), takes_out=True
)
_OF_CUPY: dict[str, Function] = {
    "argmax": _with_cupys_dtype(reductions.argmax),
    "argmin": _with_cupys_dtype(reductions.argmin),
}
CUPY_TWINS = ARRAY_TWINS | {name: ARRAY_TWINS[name].calling(function) for name, function in _OF_CUPY.items()}
# These twins' originals are in a library's submodules, or there too.
SUBMODULES = {
    **dict.fromkeys(("norm", "vector_norm", "vecdot"), "linalg"),
    **dict.fromkeys(("fftshift", "ifftshift"), "fft"),
    "sliding_window_view": "lib.stride_tricks",
}
# NumPy makes a new object for each use of a ufunc's method, so these are found by equality.
_UFUNC_METHODS: dict[object, Twin] = {
    np.add.at: Twin("add.at", subscripts.add_at, Kind.COMPOUND, library_passes=4, original=np.add.at),
    **{
        method: _along_the_first_axis(twin).standing_for(method)
        for method, twin in {
            **{getattr(np, name).reduce: ARRAY_TWINS[reduction] for name, reduction in reducing.OF_UFUNCS.items()},
            **{ufunc.accumulate: Twin(name, scan, Kind.ROWS) for ufunc, (name, scan) in reducing.SCANS.items()},
        }.items()
    },
}


def _originals_in(module: ModuleType) -> Iterator[tuple[Function, Twin]]:
    """Yield each of a library's functions that has a twin, with that twin."""
    if module.__name__.endswith("special"):
        for name, function in formulas.SPECIAL.items():
            if name in vars(module):
                # With SCIPY_ARRAY_API set, SciPy wraps its ufuncs in functions that choose a library.
                ufunc = inspect.unwrap(vars(module)[name])
                typed = _giving_scalars(formulas.in_its_own_dtype(ufunc, function))
                yield ufunc, Twin(name, typed, Kind.MAP, ufunc.nin)
        return
    for name, twin in (CUPY_TWINS if module.__name__ == "cupy" else ARRAY_TWINS).items():
        namespaces = (module, operator.attrgetter(SUBMODULES[name])(module)) if name in SUBMODULES else (module,)
        yield from ((vars(namespace)[name], twin) for namespace in namespaces if name in vars(namespace))


@functools.cache
def _twins_in(module: ModuleType) -> dict[int, Twin]:
    """Return a library's twins by the identities of their originals, which they keep alive."""
    return {id(original): twin.standing_for(original) for original, twin in _originals_in(module)}


@functools.cache
def _outer_of(twin: Twin) -> Twin:
    ufunc: UsersObject = twin.original
    function = functools.partial(compounds.outer_by, twin.function)
    return Twin(f"{twin.name}.outer", function, Kind.MAP, 2, library_passes=twin.library_passes, original=ufunc.outer)


def find_twin(original: object) -> Twin | None:
    # Whoever holds such a function has imported its module.
    for name in ("numpy", "cupy", "scipy.special", "cupyx.scipy.special"):
        if (module := sys.modules.get(name)) and (found := _twins_in(module).get(id(original))):
            return found
    if type(original) in (BuiltinFunctionType, MethodType) and getattr(original, "__name__", "") == "outer":
        twin = find_twin(ufunc := getattr(original, "__self__", None))
        return _outer_of(twin) if twin and twin.kind is Kind.MAP and getattr(ufunc, "nin", 0) == 2 else None
    return _UFUNC_METHODS.get(original) if type(original) is BuiltinFunctionType else None


def function_for(original: object, trace: Trace) -> Function | None:
    """Return what takes the original's own arguments."""
    if not (twin := find_twin(original)):
        return None
    return functools.partial(twin.function, trace) if twin.kind is Kind.MAKER else twin.function


def refuse_function(trace: Trace, original: object) -> NoReturn:
    owner = getattr(original, "__self__", None)
    name = getattr(original, "__name__", None) or getattr(original, "name", original)
    name = f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name
    trace.refuse(
        f"{name} cannot be fused, as cuops has no twin of that function",
        "write it with cuops' functions, or call it outside",
    )
