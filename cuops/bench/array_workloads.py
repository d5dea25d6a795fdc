"""The workloads of the norms, cross-entropy, scans, sorting, and taking and adding by index."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cuops.backends import Array, CallersArray, HostArray
from cuops.bench import spellings
from cuops.bench.checks import assert_near, checked_rows, row_sums
from cuops.bench.inputs import PATTERN_LENGTH, ArraySpec, Specs, ids_below, normal, skewed_ids_below
from cuops.bench.spellings import EAGER_PEERS, ONLY_TORCH, ArrayFunction, Library, is_torch
from cuops.bench.workload import ANY_STORES, MAPPING, STREAMING, Workload
from cuops.dtypes import BFLOAT16, FLOAT32, INT64, DType
from cuops.functions import indexing, losses, norms, ranking, scans

_ELEMENTS = 2**27


def _norm(op: str, dtype: DType, length: int) -> Workload:
    name, is_backward = op.removesuffix("_backward"), op.endswith("_backward")

    def specs(rows: int, dtype: DType) -> Specs:
        x = ArraySpec((rows, length), dtype, values=normal)
        dy = ArraySpec((rows, length), dtype)
        return [*[dy] * is_backward, x, ArraySpec((length,), dtype), x]

    def function(*arguments: Array, out: Array) -> Array:
        return getattr(norms, op)(*arguments)[0] if is_backward else getattr(norms, op)(*arguments, out=out)

    def spelled(xp: Library, *arguments: CallersArray, out: CallersArray) -> CallersArray:
        *dy, x, weight = arguments
        if is_torch(xp):
            leaves = [array.detach().requires_grad_(is_backward) for array in (x, weight)]
            y = getattr(xp.nn.functional, name)(leaves[0], (length,), leaves[1], eps=1e-5)
            return xp.autograd.grad(y, leaves, dy)[0] if is_backward else y

        def centred(values: Array) -> Array:
            return values - values.mean(-1, keepdims=True) if name == "layer_norm" else values

        gaps = centred(x)
        scale = 1 / xp.sqrt((gaps * gaps).mean(-1, keepdims=True) + 1e-5)
        if not is_backward:
            return gaps * scale * weight
        slope, y = dy[0] * weight, gaps * scale
        return (centred(slope) - y * (slope * y).mean(-1, keepdims=True)) * scale

    return Workload(
        op,
        f"row-{length}",
        dtype,
        _ELEMENTS // length,
        specs,
        function,
        spelled,
        limits=MAPPING,
        share_of_copy=0.8 if is_backward else 0.95,
        is_capturable=not is_backward,
        peers=("torch",) if is_backward else ONLY_TORCH,
    )


def _cross_entropy(dtype: DType, classes: int, *, with_gradient: bool) -> Workload:
    """The gradient is of a sum, as a mean's would underflow in 16 bits."""

    def specs(rows: int, dtype: DType) -> Specs:
        logits = ArraySpec((rows, classes), dtype, values=normal)
        result = logits if with_gradient else ArraySpec((rows,), dtype)
        return [logits, ArraySpec((rows,), INT64, values=ids_below(classes)), result]

    def function(logits: Array, target: Array, out: Array) -> Array:
        if with_gradient:
            return losses.cross_entropy_and_grad(logits, target, reduction="sum", check=False)[1]
        return losses.cross_entropy(logits, target, reduction="none", check=False)

    def spelled(xp: Library, logits: CallersArray, target: CallersArray, out: CallersArray) -> CallersArray:
        leaf = logits.detach().requires_grad_(with_gradient)
        loss = xp.nn.functional.cross_entropy(leaf, target, reduction="sum" if with_gradient else "none")
        return xp.autograd.grad(loss, leaf)[0] if with_gradient else loss

    def check(spelled: ArrayFunction, arguments: Sequence[HostArray], result: HostArray) -> None:
        rows = checked_rows(len(result))
        terms, is_target = np.exp(arguments[0][rows].astype(np.float64)), np.arange(classes) == arguments[1][rows, None]
        shares = terms / terms.sum(1, keepdims=True)
        assert_near(result[rows], shares - is_target if with_gradient else -np.log(shares[is_target]))

    return Workload(
        "cross_entropy_and_grad" if with_gradient else "cross_entropy",
        f"classes-{classes}",
        dtype,
        _ELEMENTS // classes,
        specs,
        function,
        spelled,
        check,
        limits=STREAMING,
        share_of_copy=0.8 if with_gradient else 0.95,
        is_capturable=not with_gradient,
        peers=("torch",),
    )


def _rows_or_one(length: int | None) -> tuple[str, int, Callable[[int, DType], Specs]]:
    """The layout's name, the extent that changes with the size, and the specs. None is one long row."""

    def specs(count: int, dtype: DType) -> Specs:
        return [ArraySpec((count, length) if length else (1, count), dtype, values=normal)] * 2

    return f"row-{length}" if length else "one-row", _ELEMENTS // 2 // (length or 1), specs


def _scan(dtype: DType, length: int | None) -> Workload:
    layout, rows, specs = _rows_or_one(length)
    return Workload(
        "cumsum",
        layout,
        dtype,
        rows,
        specs,
        lambda x, out: scans.cumsum(x, 1, out=out),
        lambda xp, x, out: xp.cumsum(x, 1, out=out),
        limits=MAPPING if length else ANY_STORES,
        share_of_copy=0.9 if length else None,
        # NumPy keeps a running sum in 16 bits.
        peers=None if dtype == FLOAT32 else ("torch",),
    )


def _sort(length: int | None) -> Workload:
    layout, rows, specs = _rows_or_one(length)
    return Workload(
        "sort",
        layout,
        FLOAT32,
        rows,
        specs,
        lambda x, out: ranking.sort(x),
        spellings.sort,
        is_capturable=False,
        speedups={"cupy": 3 if length else 1},
        peers=EAGER_PEERS,
    )


def _take_along_axis(length: int) -> Workload:
    def specs(rows: int, dtype: DType) -> Specs:
        x = ArraySpec((rows, length), dtype, values=normal)
        indices = ArraySpec((rows, length), INT64, values=lambda spec, rng: rng.integers(0, length, PATTERN_LENGTH))
        return [x, indices, x]

    return Workload(
        "take_along_axis",
        f"row-{length}",
        FLOAT32,
        _ELEMENTS // 4 // length,
        specs,
        lambda x, indices, out: indexing.take_along_axis(x, indices, check=False),
        lambda xp, x, indices, out: xp.gather(x, 1, indices) if is_torch(xp) else xp.take_along_axis(x, indices, 1),
        is_capturable=False,
    )


def _index_add(layout: str, columns: int) -> Workload:
    """The sums have a sixteenth as many rows as are added."""

    def specs(rows: int, dtype: DType) -> Specs:
        sums = ArraySpec((rows // 16 + 1, columns), dtype, values=lambda spec, rng: np.zeros(1))
        id_pattern = skewed_ids_below if layout == "skewed" else ids_below
        ids = ArraySpec((rows,), INT64, values=id_pattern(sums.shape[0]))
        return [ids, ArraySpec((rows, columns), dtype, values=normal), sums]

    def spelled(xp: Library, indices: CallersArray, values: CallersArray, out: CallersArray) -> CallersArray:
        if is_torch(xp):
            return out.index_add_(0, indices, values)
        xp.add.at(out, indices, values)
        return out

    return Workload(
        "index_add",
        layout,
        FLOAT32,
        _ELEMENTS // 2 // columns,
        specs,
        lambda indices, values, out: indexing.index_add(out, indices, values, check=False),
        spelled,
        row_sums(lambda row, indices, values: values[indices == row]),
        limits=ANY_STORES,
        is_capturable=False,
        speedups={"cupy": 2},
        peers=EAGER_PEERS,
    )


def workloads() -> Iterator[Workload]:
    for dtype in (FLOAT32, BFLOAT16):
        yield from (_norm(op, dtype, 4096) for op in ("layer_norm", "rms_norm", "layer_norm_backward"))
        yield from (_cross_entropy(dtype, 32_768, with_gradient=wanted) for wanted in (False, True))
        yield _scan(dtype, 4096)
    yield _norm("layer_norm", FLOAT32, 128)
    yield _norm("rms_norm_backward", FLOAT32, 4096)
    yield _scan(FLOAT32, None)
    yield from map(_sort, (128, None))
    yield _take_along_axis(1024)
    yield from (_index_add(layout, 64) for layout in ("uniform", "skewed"))
