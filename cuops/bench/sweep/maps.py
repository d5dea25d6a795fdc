"""Everyday maps: arithmetic, mathematics, transposes and stencils."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from cuops import layout
from cuops.backends import Array, CallersArray, HostArray
from cuops.bench.checks import DIFFERS
from cuops.bench.inputs import ArraySpec
from cuops.bench.spellings import EAGER_PEERS, ArrayFunction, Library, by_name, is_torch
from cuops.bench.sweep.draw import Draw
from cuops.bench.workload import Limits, Workload
from cuops.dtypes import FLOAT64
from cuops.functions import ELEMENTWISE, arithmetic, copies
from cuops.tracing import fuse

_LIMITS = Limits(instructions_per_byte=7, load_bits=None, store_bits=None, launches=1)
# The mathematics alone may take more instructions.
_COSTLY = Limits(load_bits=None, store_bits=None, launches=1)


def _arithmetic(draw: Draw) -> Workload:
    name, kind = draw.named("add", "multiply", "divide", "maximum"), draw.named("", "row", "column", "channel")
    shape = draw.images() if kind == "channel" else draw.rows()
    other = {"": shape, "column": (shape[0], 1)}.get(kind, shape[-1:])
    arguments = [draw.view(ArraySpec(shape, draw.dtype)), ArraySpec(other, draw.dtype)]
    return draw.call(arguments, ArraySpec(shape, draw.dtype), ELEMENTWISE[name], by_name(name), _LIMITS)


def _mathematics(draw: Draw) -> Workload:
    name = draw.named("exp", "log", "log1p", "sin", "atan", "tanh", "sqrt", "erf")
    x = ArraySpec(draw.rows(), draw.dtype)

    def spelled(xp: Library, x: CallersArray, out: None) -> CallersArray:
        return np.vectorize(math.erf)(x) if name == "erf" and xp is np else getattr(xp, name)(x)

    def check(spelled: ArrayFunction, arguments: Sequence[HostArray], result: HostArray) -> None:
        expected = spelled(np, arguments[0].flat[::1009].astype(np.float64), out=None)
        if not np.allclose(result.flat[::1009].astype(np.float64), expected, rtol=2e-2, atol=1e-4):
            raise AssertionError(DIFFERS)

    limits = _LIMITS if name in ("exp", "tanh", "sqrt") and draw.dtype != FLOAT64 else _COSTLY
    peers = ("torch",) if name == "erf" else EAGER_PEERS
    return draw.call([draw.view(x)], x, ELEMENTWISE[name], spelled, limits, peers=peers, check=check)


def _power(draw: Draw) -> Workload:
    exponent, x = float(draw.named("2", "3", "4", "0.5", "-1")), ArraySpec(draw.rows(), draw.dtype)
    return draw.call([x, exponent], x, arithmetic.power, by_name("power"), _LIMITS)


def _transpose(draw: Draw) -> Workload:
    kind = draw.named("matrix", "channels-first", "channels-last")
    stored = draw.rows(draw.extent(16, 16_384)) if kind == "matrix" else draw.images()
    stored = (stored[0], stored[3], *stored[1:3]) if kind == "channels-last" else stored
    axes = {"matrix": (1, 0), "channels-first": (0, 3, 1, 2), "channels-last": (0, 2, 3, 1)}[kind]
    shape, steps = (tuple(by_axis[axis] for axis in axes) for by_axis in (stored, layout.dense_strides(stored, 1)))

    def function(x: Array) -> Array:
        out = np.empty_like(x, order="C")
        copies.copyto(out, x)
        return out

    def spelled(xp: Library, x: CallersArray, out: None) -> CallersArray:
        return x.clone(memory_format=xp.contiguous_format) if is_torch(xp) else x.copy(order="C")

    return draw.call([ArraySpec(shape, draw.dtype, steps)], ArraySpec(shape, draw.dtype), function, spelled, _LIMITS)


def _neighbours_mean(is_box: bool, u: Array) -> Array:
    shifts = [shift for shift in itertools.product(range(3), repeat=u.ndim) if is_box or shift.count(1) >= u.ndim - 1]
    views = [u[tuple(slice(first, first - 2 or None) for first in shift)] for shift in shifts]
    return sum(views[1:], views[0]) * (1 / len(views))


def _stencil(draw: Draw) -> Workload:
    rank = draw.one_of([1, 2, 2, 2, 3])
    body = functools.partial(_neighbours_mean, rank == 2 and draw.named("star", "box") == "box")
    side = draw.elements ** (1 / rank)
    inner = [max(draw.extent(round(side / 2), round(side * 2)), 3) for _ in range(rank - 1)]
    shape = (max(draw.elements // math.prod(inner), 3), *inner)
    result = ArraySpec(tuple(extent - 2 for extent in shape), draw.dtype)
    function = fuse(body, kernel_name="stencil")
    return draw.call([ArraySpec(shape, draw.dtype)], result, function, lambda xp, u, out: body(u), _LIMITS)


CALLS: dict[str, Callable[[Draw], Workload]] = {
    "arithmetic": _arithmetic,
    "mathematics": _mathematics,
    "power": _power,
    "transpose": _transpose,
    "stencil": _stencil,
}
