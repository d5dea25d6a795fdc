"""Views, indexing and stores."""

import math
import operator
from types import ModuleType
from typing import cast

import numpy as np

from cuops.backends import Array
from cuops.grad.fusing import run
from cuops.grad.memory import for_sums, is_array, is_inexact, library_of, region_in, repeats_elements
from cuops.grad.tape import (
    TAPE,
    Active,
    Function,
    Ref,
    apply,
    assign,
    copied,
    is_active,
    plain,
    seen,
    unchanged,
    unread,
)
from cuops.layout import Shape
from cuops.tracing.origins import UsersObject


def as_array(value: Array) -> Array:
    """Return a stand-in or an array for a number, or for nested lists that may hold stand-ins."""
    if is_array(unread(value := seen(value))):
        return value
    if type(value) not in (tuple, list):
        return copied(value)
    items = [as_array(item) if type(item) in (tuple, list) else seen(item) for item in value]
    if not any(map(is_active, items)):
        return np.array(items)
    library = next((library_of(item) for item in items if library_of(item) is not np), np)
    slopes = [part_at(position) for position in range(len(items))]
    return apply(lambda *parts: library.stack(list(map(library.asarray, parts))), items, *slopes)


def part_at(index: object) -> Function:
    return lambda g: g[index]


def moved(value: Array, library: ModuleType) -> Array:
    """Return a value on the host or on the GPU."""
    if (source := library_of(value)) is library:
        return value
    return apply(source.asnumpy if library is np else library.asarray, (value,), lambda g: moved(g, source))


def view(function: Function, value: Array) -> Active | None:
    """Return ``function(value)`` of a stand-in if it is a view, which needs no step, or else None."""
    base = cast(Active, as_array(value))
    data = run(function, base._elements)
    region = region_in(base._memory, data) if type(data) is type(base._elements) else None
    if region is None:
        return None
    if data.dtype != base.dtype and data.dtype.char.lower() != base.dtype.char.lower():
        base._ref.buffer.tape.refuse(f"the bytes of a differentiated array are viewed as {data.dtype}")
    return base if data is base._elements else type(base)(data, base._memory, Ref(base._ref.buffer, region))


def _is_basic(index: object) -> bool:
    parts = index if type(index) is tuple else (index,)
    return all(
        part is None or part is ... or type(part) in (slice, int) or isinstance(part, np.integer) for part in parts
    )


def item(base: Array, index: object) -> Array:
    base = as_array(base)
    if not _is_basic(index):
        shape = base.shape
        return apply(operator.getitem, (base, index), lambda g, y: scattered(g, y, shape))
    if (found := view(lambda x: x[index], base)) is not None:
        return found
    return apply(lambda x: x[()], (view(lambda x: x[*np.index_exp[index], ...], base),), unchanged)


def scattered(values: Array, index: UsersObject, shape: Shape) -> Array:
    """Return zeros with the values added at an index."""

    def forward(values: Array, index: UsersObject) -> Array:
        result = library_of(values).zeros(shape, for_sums(values.dtype))
        if is_array(index) and index.dtype == bool:
            result[index] = values
        else:
            _add_at(result, index, values)
        return result if result.dtype == values.dtype else result.astype(values.dtype)

    return apply(forward, (values, index), lambda g, y: g[y])


def _add_to(target: Array, index: UsersObject, values: Array) -> None:
    target[index] += values


def _add_at(target: Array, index: object, values: Array) -> None:
    library = library_of(target)
    if library is not np and target.dtype.kind == "c":
        _add_at(target.real, index, values.real)
        _add_at(target.imag, index, values.imag)
    else:
        library.add.at(target, index, values)


def store(target: UsersObject, index: UsersObject, value: Array, *, adds: bool = False) -> None:
    """``target[index] = value``, or with `adds`, ``add.at(target, index, value)``."""
    target, value = seen(target), as_array(value) if type(value) in (tuple, list) else seen(value)
    forward = (_add_to if _is_basic(index) else _add_at) if adds else assign
    if not is_active(target):
        if not (is_active(value) and is_inexact(target)):
            if tape := TAPE.get():
                tape.constants.before_write(plain(target))
            # Integers have no gradient. Any other kind of array asks the stand-in itself.
            forward(plain(target), index, plain(value) if target.dtype.kind in "biu" else value)
            return
        target = value._ref.buffer.tape.adopt(plain(target))
    buffer, region = target._ref
    if not is_array(target._elements):
        raise TypeError(f"'{target.__class__.__name__}' object does not support item assignment")
    if repeats_elements(*region[1:]) and getattr(target.flags, "writeable", True):
        buffer.tape.refuse("an array that repeats its elements is written to", "Write to a copy.")
    if _is_basic(index):
        # ``x[i] += y`` ends by storing a view in itself.
        if is_active(value) and value._ref.buffer is buffer and not adds:
            part = view(lambda x: x[index], target)
            if part is not None and part._ref == value._ref:
                return
    elif is_active(value) and not adds and not (is_array(index) and index.dtype == bool):
        value = _winning(target, index, value)
    constants = buffer.tape.constants
    value = value if is_active(value) else constants.of(unread(value))
    buffer.tape.write(forward, target, constants.copy_of(index), value, adds)


def _winning(target: Array, index: object, value: Array) -> Array:
    """Where an index repeats, one value wins. Return that one in each place, with the gradient in only one of them."""
    library = library_of(target)
    winners = library.empty(target.shape, np.intp)
    shape = winners[index].shape
    order = library.arange(math.prod(shape)).reshape(shape)
    winners[index] = order
    if value.ndim > len(shape):
        value = value.reshape(value.shape[value.ndim - len(shape) :])
    return apply(
        lambda x, winner, _: library.broadcast_to(library.asarray(x), shape).ravel()[winner],
        (value, winners[index], winners[index] == order),
        lambda g, z: np.where(z, g, 0),
    )
