"""A twin is what a trace calls in place of a function of NumPy, SciPy or CuPy. It is found by that very function."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from cuops import dtypes, functions
from cuops.functions import (
    arithmetic,
    copies,
    creation,
    elementary,
    indexing,
    neural,
    parts,
    ranking,
    reductions,
    rounding,
    selection,
)
from cuops.tracing import array_functions as arrays
from cuops.tracing.arrays import as_scalar
from cuops.tracing.symbols import Symbol
from cuops.tracing.trace import Trace

Twin = Callable[..., Any]


def giving_scalars(function: Twin) -> Twin:
    """As NumPy has it: a result with no axes is a number, unless it is `out`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if getattr(result, "ndim", 1) or any(result is own for own in (*args, *kwargs.values())):
            return result
        return result if type(kwargs.get("out")) is tuple else as_scalar(result)

    return call


def _angle(z: Any, deg: bool = False) -> Any:
    return arithmetic.multiply(parts.angle(z), 180 / np.pi) if deg else parts.angle(z)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **options: Any) -> Any:
    return selection.clip(a, options.pop("min", a_min), options.pop("max", a_max), out, **options)


def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return selection.nan_to_num(x, None if copy else x, nan=nan, posinf=posinf, neginf=neginf)


def with_cupys_dtype(function: Twin) -> Twin:
    """CuPy's argmax and argmin take the result's dtype."""

    def call(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        result = function(a, axis, out, keepdims=keepdims)
        return result if dtype is None else copies.astype(result, dtype, copy=False)

    return call


def _sorting(function: Twin) -> Twin:
    """Every kind of sort may be stable."""

    def call(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        return function(a, axis)

    return call


def _cupys_take(a: Any, indices: Any, axis: Any = None, out: Any = None) -> Any:
    return indexing.take(a, indices, axis, out, "wrap", check=False)


def _cupys_take_along_axis(a: Any, indices: Any, axis: Any) -> Any:
    return indexing.take_along_axis(a, indices, axis, mode="wrap", check=False)


def _add_at(a: Any, indices: Any, b: Any) -> None:
    indexing.ADD_BY_INDEX.run((a, indices, b), (0, *(("raise", True) if a.trace.has_scalars else ("wrap", False))))


_MAPS = (arithmetic, functions.comparison, elementary, functions.logic, parts, rounding, selection, functions.special)

# By the name that the original has in `numpy`, and in `cupy`.
ARRAY_TWINS: dict[str, Twin] = {
    **{name: giving_scalars(getattr(group, name)) for group in (*_MAPS, reductions) for name in group.__all__},
    **{name: getattr(functions.scans, name) for name in functions.scans.__all__},
    "sort": _sorting(ranking.sort),
    "argsort": _sorting(ranking.argsort),
    "take": giving_scalars(indexing.take),
    "take_along_axis": indexing.take_along_axis,
    "bincount": indexing.bincount,
    "amax": giving_scalars(reductions.max),
    "amin": giving_scalars(reductions.min),
    "angle": giving_scalars(_angle),
    "clip": giving_scalars(_clip),
    "fix": giving_scalars(rounding.trunc),
    "nan_to_num": giving_scalars(_nan_to_num),
    "where": selection.where,
    "astype": copies.astype,
    "copyto": copies.copyto,
    "copy": lambda a, order="K": arrays.asarray(a).copy(order),
    "real": lambda val: val.real,
    "imag": lambda val: val.imag,
    "ndim": lambda a: a.ndim,
    "shape": lambda a: a.shape,
    "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
    "iscomplexobj": lambda x: x.dtype.kind == "c",
    "isrealobj": lambda x: x.dtype.kind != "c",
    **{name: arrays.as_the_method(name) for name in ("diagonal", "ravel", "squeeze", "swapaxes")},
    **{
        name: arrays.as_a_view(getattr(np, name))
        for name in ("broadcast_to", "expand_dims", "fliplr", "flipud", "matrix_transpose", "moveaxis", "rollaxis")
    },
    **{
        function.__name__: function
        for function in (
            *(arrays.transpose, arrays.reshape, arrays.flip, arrays.asarray, arrays.empty_like, arrays.full_like),
            *(arrays.concatenate, arrays.stack, arrays.hstack, arrays.vstack, arrays.roll, arrays.outer),
        )
    },
    "zeros_like": arrays.filled_like(False),
    "ones_like": arrays.filled_like(True),
    "matmul": giving_scalars(arrays.matmul),
    "dot": giving_scalars(arrays.dot),
}
CUPY_TWINS: dict[str, Twin] = {
    **ARRAY_TWINS,
    "argmax": with_cupys_dtype(reductions.argmax),
    "argmin": with_cupys_dtype(reductions.argmin),
    "take": _cupys_take,
    "take_along_axis": _cupys_take_along_axis,
}
# NumPy's that take ``like=``. These get that first.
_MAKERS: dict[object, Twin] = {
    np.arange: lambda like, *args, **kwargs: creation.arange(*args, **kwargs, like=like),
    np.empty: arrays.filled(0.0),
    np.zeros: arrays.filled(0.0),
    np.ones: arrays.filled(1.0),
    np.full: arrays.full,
}
# NumPy makes a new object for each use of a ufunc's method, so these are found by equality.
_UFUNC_METHODS: dict[object, Twin] = {np.add.at: _add_at}
_SPECIAL: dict[str, Twin] = {
    **{name: getattr(elementary, name) for name in ("cbrt", "erf", "erfc", "exp2", "expm1", "log1p")},
    "expit": neural.sigmoid,
}


def _in_its_own_dtype(ufunc: Any, function: Twin) -> Twin:
    """A special function has few loops, and so gives wider results than cuops' own."""

    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        own = x.dtype if isinstance(x, Symbol) else np.result_type(x)
        own = dtypes.FLOAT32 if own == dtypes.BFLOAT16 else own
        if isinstance(ufunc, np.ufunc):
            loop = ufunc.resolve_dtypes((own, None))[-1]
        else:
            loop = next((np.dtype(kinds[-1]) for kinds in ufunc.types if np.can_cast(own, kinds[0])), own)
        return function(x, *args, **{"dtype": loop, **kwargs})

    return giving_scalars(call)


def _pairs(module_name: str, module: ModuleType) -> Iterator[tuple[object, Twin]]:
    is_special = module_name.endswith("special")
    for name, twin in (_SPECIAL if is_special else CUPY_TWINS if module_name == "cupy" else ARRAY_TWINS).items():
        if (original := vars(module).get(name)) is not None:
            yield original, _in_its_own_dtype(original, twin) if is_special else twin
    for name in () if is_special else ("vector_norm", "vecdot"):
        if (original := vars(module.linalg).get(name)) is not None:
            yield original, ARRAY_TWINS[name]


@functools.cache
def _twins_in(module_name: str, module: ModuleType) -> dict[int, tuple[object, Twin]]:
    """By identity, and with the original, which keeps that from being reused."""
    return {id(original): (original, twin) for original, twin in _pairs(module_name, module)}


def find_twin(original: object) -> Twin | None:
    # Whoever holds such a function has imported its module.
    for name in ("numpy", "cupy", "scipy.special", "cupyx.scipy.special"):
        if (module := sys.modules.get(name)) and (found := _twins_in(name, module).get(id(original))):
            return found[1]
    return None


def twin_of(asker: Symbol, original: object) -> Twin:
    if twin := find_twin(original) or next((own for key, own in _UFUNC_METHODS.items() if key == original), None):
        return twin
    maker = next((own for function, own in _MAKERS.items() if function is original), None)
    if maker is None:
        refuse_function(asker.trace, original)
    return functools.partial(maker, asker)


def refuse_function(trace: Trace, original: object) -> NoReturn:
    owner = getattr(original, "__self__", None)
    name = getattr(original, "__name__", None) or getattr(original, "name", original)
    name = f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name
    trace.refuse(
        f"{name} cannot be fused, as cuops has no twin of that function",
        "write it with cuops' functions, or call it outside",
    )


Symbol.twin_of = twin_of
