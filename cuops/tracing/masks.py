"""``x[mask]``, whose length is not known. Its work is done on all the elements, and the mask is applied last."""

import functools
from collections.abc import Sequence
from typing import NoReturn

from numpy.lib.array_utils import normalize_axis_tuple

from cuops.backends import Array, CallersArray
from cuops.dtypes import DType
from cuops.functions import reductions
from cuops.graph.nodes import Node
from cuops.primitives.elementwise import Elementwise
from cuops.primitives.indexing import record_check
from cuops.primitives.primitive import AnyPrimitive
from cuops.runtime.options import Axes
from cuops.tracing.arrays import Traced, as_scalar
from cuops.tracing.origins import UsersObject
from cuops.tracing.reducing import EXTREMES, MASKED_REDUCTIONS, reduce_where
from cuops.tracing.symbols import OPERATOR_FUNCTIONS, Symbol, checked
from cuops.tracing.trace import Trace

_METHODS = {*MASKED_REDUCTIONS, "clip", "round", "conj", "conjugate"}


class Masked(Symbol):
    """What stands in for ``whole[mask]``. Both are private copies, and `origin` is the node that the mask copies."""

    def __init__(self, whole: Traced, mask: Traced, origin: Node) -> None:
        super().__init__(whole.trace)
        self._whole, self._mask, self._origin = whole, mask, origin

    @classmethod
    def of(cls, array: Traced, mask: Traced) -> "Masked":
        return cls(array.copied(), mask.copied(), mask.read())

    def _with(self, whole: Traced) -> "Masked":
        return Masked(whole, self._mask, self._origin)

    @property
    def dtype(self) -> DType:
        return self._whole.dtype

    @property
    def ndim(self) -> int:
        return self._whole.ndim - self._mask.ndim + 1

    @property
    def _class(self) -> type:
        return self._trace.array_class

    @property
    def real(self) -> "Masked":
        return self._with(self._whole.real)

    @property
    def imag(self) -> "Masked":
        return self._with(self._whole.imag)

    def astype(self, dtype: object, *, copy: bool = True) -> "Masked":
        return self if not copy and dtype == self.dtype else self._with(self._whole.astype(dtype))

    def copy(self) -> "Masked":
        return self._with(self._whole.copied())

    def operate(self, name: str, *operands: object, in_place: bool = False) -> Array:
        return self.trace.twin_named(OPERATOR_FUNCTIONS[name])(*operands, *[self] * in_place)

    def __getitem__(self, index: object) -> "Masked":
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        is_whole = isinstance(first, slice) and first == slice(None)
        if not is_whole or not all(part is None or type(part) in (int, slice) for part in rest):
            self.refuse_use()
        return self._with(self._whole[(*[first] * self._mask.ndim, *rest)])

    def __getattr__(self, name: str) -> UsersObject:
        if name in _METHODS and hasattr(self._class, name):
            return functools.partial(self.trace.twin_named(name), self)
        if hasattr(Traced, name) and not name.startswith("__"):
            self.refuse_use()
        return super().__getattr__(name)

    def refuse_use(self, *args: object) -> NoReturn:
        self.trace.refuse(
            "the length of x[mask] is not known while a function is fused",
            "apply elementwise functions to it, reduce it, or store it under the same mask; count with count_nonzero",
        )

    __len__ = __iter__ = __setitem__ = refuse_use
    _shape = _layout = property(refuse_use)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} under a mask of shape {self._mask._shape}>"


def spread(trace: Trace, value: object, origin: Node, rank: int) -> UsersObject:
    """`value` meets `rank` axes that the mask `origin` selected. Return it over all the elements, selected or not."""
    value = checked(trace, value)
    if isinstance(value, Masked):
        fits = value._origin is origin and value.ndim == rank
    else:
        fits = not isinstance(value, Traced) or value.ndim < rank or (value.ndim == rank and value._shape[0] == 1)
    if not fits:
        trace.refuse(
            "the length of x[mask] is not known while a function is fused, so it meets only numbers, single rows, and "
            "arrays of as many axes under the same mask",
            "choose elements with cuops.where",
        )
    return value._whole if isinstance(value, Masked) else value


def record_masked(
    trace: Trace, primitive: AnyPrimitive, options: UsersObject, operands: Sequence[Array], out: Array
) -> CallersArray:
    """Add a call that has a selection among its arguments."""
    selected = next(checked(trace, value) for value in (*operands, out) if isinstance(value, Masked))
    if isinstance(primitive, Elementwise) and (out is None or isinstance(out, Masked)):
        *wholes, target = (spread(trace, value, selected._origin, selected.ndim) for value in (*operands, out))
        result = trace.record(primitive, options, wholes, target)
        return selected._with(result) if out is None else out
    if primitive.name not in MASKED_REDUCTIONS or out is not None:
        selected.refuse_use()
    whole, mask, axes = selected._whole, selected._mask, _axes_of(selected._whole, selected._mask, options.axis)
    if 0 not in axes:
        return selected._with(trace.record(primitive, options._replace(axis=axes), [whole], None))
    if primitive.name in EXTREMES:
        is_empty = ~reductions.any(mask)
        record_check(is_empty.expression(), f"{primitive.name} has no elements to choose from under the mask")
    given = {name: value for name, value in options._asdict().items() if value or name == "axis"}
    return reduce_under_mask(primitive.name, whole, mask, **given)


def _axes_of(whole: Traced, mask: Traced, axis: Axes) -> tuple[int, ...]:
    """The axes of `whole` that make up these of ``whole[mask]``."""
    rank = whole.ndim - mask.ndim + 1
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank)
    return tuple(other for one in axes for other in ([one + mask.ndim - 1] if one else range(mask.ndim)))


def reduce_under_mask(
    name: str, whole: Traced, mask: Traced, axis: Axes = None, *args: object, **kwargs: object
) -> Traced:
    """Return the reduction `name` of ``whole[mask]``, or with "size" the number of its elements, as int64.

    The mask covers the leading axes, and `axis` must include theirs, which is 0. Where the library would raise or warn
    that too few are selected, an extreme is arbitrary and an average is NaN or infinite.
    """
    axes, trace = _axes_of(whole, mask, axis), whole.trace
    if not mask.ndim or mask._shape != whole._shape[: mask.ndim] or 0 not in axes:
        raise IndexError(f"{name} does not reduce a mask of shape {mask._shape} over an array of shape {whole._shape}")
    if name == "size":
        return as_scalar(reductions.count_nonzero(mask) * (whole.size // max(mask.size, 1)))  # type: ignore[no-any-return]
    if name not in MASKED_REDUCTIONS:
        trace.refuse(f"{name} of x[mask] cannot be fused", "call it outside")
    result = reduce_where(name, whole, mask[(..., *[None] * (whole.ndim - mask.ndim))], axes, *args, **kwargs)
    if result.ndim == whole.ndim:
        result = result[(*[0] * (mask.ndim - 1), ...)]
    return as_scalar(result if trace.has_scalars else result.copied(in_c_order=True))  # type: ignore[no-any-return]
