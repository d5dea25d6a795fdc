"""Everyday calls along an axis or by index."""

import dataclasses
import functools
from collections.abc import Callable

from cuops import dtypes
from cuops.backends import Array
from cuops.bench import spellings
from cuops.bench.inputs import ArraySpec, ids_below, normal, skewed_ids_below
from cuops.bench.spellings import Library, is_torch
from cuops.bench.sweep.draw import Draw
from cuops.bench.workload import Limits, Workload
from cuops.dtypes import FLOAT64, INT64
from cuops.functions import embedding, losses, norms, ranking, reductions, scans
from cuops.integers import ceil_divide
from cuops.kernels.row_program import fits_on_chip
from cuops.layout import Shape

_LIMITS = Limits(instructions_per_byte=7, load_bits=None, store_bits=None, launches=2)


def _limits(draw: Draw, shape: Shape, axis: int, *, is_costly: bool = False, launches: int = 2) -> Limits:
    """The limits of a call that writes as much as it reads, and so must read a long row twice."""
    is_along = all(extent == 1 for extent in shape[axis + 1 :])
    fits = fits_on_chip(shape[axis], dtypes.computed(draw.dtype), is_along=is_along)
    most = None if is_costly and draw.dtype == FLOAT64 else _LIMITS.instructions_per_byte
    return dataclasses.replace(_LIMITS, instructions_per_byte=most, traffic=1.25 if fits else 1.6, launches=launches)


def _in_passes(passes: int) -> Limits:
    """The limits hold for each pass of a radix sort or selection, which counts, sums and moves."""
    return dataclasses.replace(_LIMITS, instructions_per_byte=7 * passes, traffic=1.6 * passes, launches=3 * passes)


def _reduction(name: str, draw: Draw) -> Workload:
    shape, axis = draw.shape_and_axis()
    result = ArraySpec((*shape[:axis], *shape[axis + 1 :]), INT64 if name == "argmax" else draw.dtype)
    function = functools.partial(getattr(reductions, name), axis=axis)
    return draw.call([draw.view(draw.data(shape))], result, function, spellings.reduction(name, axis), _LIMITS)


def _softmax(draw: Draw) -> Workload:
    name, (shape, axis) = draw.named("", "", "log"), draw.shape_and_axis()
    spelled = functools.partial(spellings.softmax, axis=axis, is_log=bool(name))
    function = functools.partial(ranking.log_softmax if name else ranking.softmax, axis=axis)
    x = draw.data(shape)
    return draw.call([draw.view(x)], x, function, spelled, _limits(draw, shape, axis, is_costly=True))


def _norm(draw: Draw) -> Workload:
    name, shape = draw.named("layer_norm", "rms_norm"), draw.rows(draw.extent(8, 32_768))

    def spelled(xp: Library, x: Array, weight: Array, out: None) -> Array:
        if is_torch(xp):
            return getattr(xp.nn.functional, name)(x, shape[1:], weight, eps=1e-5)
        gaps = x - x.mean(1, keepdims=True) if name == "layer_norm" else x
        return gaps / xp.sqrt((gaps * gaps).mean(1, keepdims=True) + 1e-5) * weight

    x, function = ArraySpec(shape, draw.dtype, values=normal), functools.partial(getattr(norms, name), eps=1e-5)
    return draw.call([draw.view(x), ArraySpec(shape[1:], draw.dtype)], x, function, spelled, _limits(draw, shape, 1))


def _loss(draw: Draw) -> Workload:
    name, shape = draw.named("cross_entropy", "cross_entropy", "multi_margin_loss"), draw.rows()

    def spelled(xp: Library, x: Array, target: Array, out: None) -> Array:
        if is_torch(xp):
            return getattr(xp.nn.functional, name)(x, target, reduction="none")
        gaps = x - xp.take_along_axis(x, target[:, None], 1)
        if name == "cross_entropy":
            return xp.log(xp.exp(gaps).sum(1))
        return (xp.maximum(1 + gaps, 0).sum(1) - 1) / shape[1]

    arguments = [draw.data(shape), ArraySpec(shape[:1], INT64, values=ids_below(shape[1]))]
    function = functools.partial(getattr(losses, name), reduction="none", check=False)
    limits = dataclasses.replace(_limits(draw, shape, 1, is_costly=name == "cross_entropy"), traffic=_LIMITS.traffic)
    return draw.call(arguments, ArraySpec(shape[:1], draw.dtype), function, spelled, limits, peers=("torch",))


def _scan(draw: Draw) -> Workload:
    shape, axis = draw.shape_and_axis()
    x, function = ArraySpec(shape, draw.dtype, values=normal), functools.partial(scans.cumsum, axis=axis)
    limits = _limits(draw, shape, axis, launches=3)
    return draw.call([draw.view(x)], x, function, lambda xp, x, out: xp.cumsum(x, axis), limits)


def _topk(draw: Draw) -> Workload:
    rows, length = draw.rows()
    k = draw.extent(1, min(max(length // 4, 1), draw.one_of([16, 16, 256, 4096])))
    draw.words.append(f"k-{k}")

    def spelled(xp: Library, x: Array, out: None) -> Array:
        return xp.topk(x, k)[0] if is_torch(xp) else -xp.sort(xp.partition(-x, k - 1, axis=1)[:, :k], axis=1)

    x, result = draw.data((rows, length)), ArraySpec((rows, k), draw.dtype)
    needed = x.buffer_bytes + result.buffer_bytes + rows * k * INT64.itemsize
    limits = _in_passes(draw.dtype.itemsize)
    return draw.call([x], result, lambda x: ranking.topk(x, k)[0], spelled, limits, needed_bytes=needed)


def _sort(draw: Draw) -> Workload:
    x = draw.data(draw.rows())
    return draw.call([x], x, ranking.sort, spellings.sort, _in_passes(draw.dtype.itemsize))


def _embedding(draw: Draw) -> Workload:
    is_backward = draw.named("lookup", "backward") == "backward"
    count, width = draw.rows(draw.extent(4, 1024))
    rows = draw.extent(count // 64 + 1, count)
    ids = ArraySpec((count,), INT64, values=(skewed_ids_below if draw.named("", "skewed") else ids_below)(rows))
    table, taken = (ArraySpec((extent, width), draw.dtype, values=normal) for extent in (rows, count))
    if not is_backward:
        lookup, needed = functools.partial(embedding.embedding_lookup, check=False), 2 * taken.buffer_bytes + 8 * count
        return draw.call([table, ids], taken, lookup, spellings.lookup, _LIMITS, needed_bytes=needed)
    gradient = functools.partial(embedding.embedding_backward, num_rows=rows, check=False)
    # The rows move in a pass of their own, after those over the ids.
    limits = _in_passes(ceil_divide(rows.bit_length(), 8) + 1)
    return draw.call([taken, ids], table, gradient, functools.partial(spellings.lookup_backward, rows=rows), limits)


CALLS: dict[str, Callable[[Draw], Workload]] = {
    **{name: functools.partial(_reduction, name) for name in ("sum", "max", "argmax", "var")},
    "softmax": _softmax,
    "norm": _norm,
    "loss": _loss,
    "cumsum": _scan,
    "topk": _topk,
    "sort": _sort,
    "embedding": _embedding,
}
