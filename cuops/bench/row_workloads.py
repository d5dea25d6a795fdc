"""The workloads of the reductions, softmax, top-k, embeddings and losses."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cuops.backends import CallersArray, HostArray
from cuops.bench import spellings
from cuops.bench.checks import assert_near, checked_rows, row_sums
from cuops.bench.inputs import PATTERN_LENGTH, ArraySpec, Specs, ids_below, normal, skewed_ids_below
from cuops.bench.spellings import ONLY_TORCH, ArrayFunction, Library, is_torch
from cuops.bench.workload import ANY_STORES, MAPPING, STREAMING, Limits, Workload
from cuops.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, DType
from cuops.functions import embedding, losses, ranking, reductions
from cuops.layout import Shape

_IDS_PER_BAG = 16


def _signs(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    return rng.choice([-1, 1], PATTERN_LENGTH)


def _reduction(op: str, layout: str, dtype: DType, rows: int, shape: Callable[[int], Shape], axis: int) -> Workload:
    def specs(rows: int, dtype: DType) -> Specs:
        return [ArraySpec(shape(rows), dtype, values=normal), ArraySpec((shape(rows)[1 - axis],), dtype)]

    def check(spelled: ArrayFunction, arguments: Sequence[HostArray], result: HostArray) -> None:
        indices = checked_rows(len(result))
        expected = getattr(np, op)(arguments[0].take(indices, 1 - axis), axis, dtype=np.float64)
        assert_near(result[indices], expected, math.sqrt(arguments[0].shape[axis]) if op == "sum" else 1)

    function = functools.partial(getattr(reductions, op), axis=axis)
    return Workload(op, layout, dtype, rows, specs, function, spellings.reduction(op, axis), check, STREAMING)


def _softmax(dtype: DType, length: int) -> Workload:
    def specs(rows: int, dtype: DType) -> Specs:
        return [ArraySpec((rows, length), dtype, values=normal)] * 2

    return Workload("softmax", f"row-{length}", dtype, 2**27 // length, specs, ranking.softmax, spellings.softmax)


def _selection(op: str, dtype: DType, rows: int, length: int, k: int, limits: Limits) -> Workload:
    def spelled(xp: Library, x: CallersArray, out: CallersArray) -> CallersArray:
        if is_torch(xp):
            return xp.topk(xp.softmax(x, 1) if op == "softmax_topk" else x, k)[0]
        if op == "softmax_topk":
            x = xp.exp(x - x.max(1, keepdims=True))
            x /= x.sum(1, keepdims=True)
        # With a negative kth, CuPy would sort the whole row.
        return -xp.sort(-xp.take_along_axis(x, xp.argpartition(-x, k - 1, axis=1)[:, :k], 1), axis=1)

    def specs(rows: int, dtype: DType) -> Specs:
        return [ArraySpec((rows, length), dtype, values=normal), ArraySpec((rows, k), dtype)]

    def function(x: CallersArray, out: CallersArray) -> CallersArray:
        return getattr(ranking, op)(x, k)[0]

    return Workload(op, f"k-{k}", dtype, rows, specs, function, spelled, limits=limits, is_capturable=False)


def _embeddings(dtype: DType, columns: int) -> Iterator[Workload]:
    """The table has as many rows as there are ids, so that it is far larger than the cache."""

    def lookup_specs(rows: int, dtype: DType) -> Specs:
        table = ArraySpec((rows, columns), dtype, values=normal)
        return [table, ArraySpec((rows,), INT64, values=ids_below(rows)), table]

    def bag_specs(rows: int, dtype: DType) -> Specs:
        bags = max(rows // _IDS_PER_BAG, 1)
        offsets = ArraySpec((bags,), INT64, values=lambda spec, rng: _IDS_PER_BAG * np.arange(bags))
        return [*lookup_specs(rows, dtype)[:2], offsets, ArraySpec((bags, columns), dtype)]

    def backward_specs(rows: int, dtype: DType) -> Specs:
        sums = ArraySpec((rows // _IDS_PER_BAG + 1, columns), dtype)
        return [lookup_specs(rows, dtype)[0], ArraySpec((rows,), INT64, values=skewed_ids_below(sums.shape[0])), sums]

    layout, rows = f"row-{columns * dtype.itemsize}-bytes", 2**28 // (columns * dtype.itemsize)
    workload = functools.partial(Workload, layout=layout, dtype=dtype, rows=rows)
    yield workload(
        "embedding_lookup",
        specs=lookup_specs,
        function=functools.partial(embedding.embedding_lookup, check=False),
        spelled=spellings.lookup,
        check=row_sums(lambda row, table, ids: table[ids[row : row + 1]]),
        limits=MAPPING,
        share_of_copy=0.8,
    )
    beside_torch = functools.partial(workload, peers=("torch",), is_capturable=False)
    yield beside_torch(
        "embedding_bag",
        specs=bag_specs,
        function=functools.partial(embedding.embedding_bag, check=False),
        spelled=lambda xp, table, ids, offsets, out: xp.nn.functional.embedding_bag(ids, table, offsets, mode="sum"),
        check=row_sums(lambda row, table, ids, offsets: table[ids[slice(*[*offsets[row : row + 2], len(ids)][:2])]]),
    )
    yield beside_torch(
        "embedding_backward",
        specs=backward_specs,
        function=lambda dy, ids, out: embedding.embedding_backward(
            dy, ids, len(ids) // _IDS_PER_BAG + 1, check=False, out=out
        ),
        spelled=lambda xp, dy, ids, out: spellings.lookup_backward(xp, dy, ids, out, len(ids) // _IDS_PER_BAG + 1),
        check=row_sums(lambda row, dy, ids: dy[ids == row]),
    )


def _loss(op: str, dtype: DType, classes: int = 0) -> Workload:
    """Both passes run. The result is the first gradient, of a sum, as a mean's would underflow in 16 bits."""
    scores = 2 if op == "margin_ranking_loss" else 1

    def specs(rows: int, dtype: DType) -> list[ArraySpec]:
        score = ArraySpec((rows, classes) if classes else (rows,), dtype, values=normal)
        labels = ArraySpec((rows,), INT64 if classes else dtype, values=ids_below(classes) if classes else _signs)
        return [*[score] * scores, labels, score]

    def function(*arguments: CallersArray, out: CallersArray) -> CallersArray:
        options = {"check": False} if classes else {}
        _, gradient = getattr(losses, f"{op}_and_grad")(*arguments, margin=1.0, reduction="sum", **options)
        return gradient[0] if scores == 2 else gradient

    def spelled(xp: Library, *arguments: CallersArray, out: CallersArray) -> CallersArray:
        leaves = [score.detach().requires_grad_() for score in arguments[:-1]]
        loss = getattr(xp.nn.functional, op)(*leaves, arguments[-1], margin=1.0, reduction="sum")
        return xp.autograd.grad(loss, leaves)[0]

    def check(spelled: ArrayFunction, arguments: Sequence[HostArray], result: HostArray) -> None:
        rows = checked_rows(len(result))
        x, *others, y = (argument[rows].astype(np.float64) for argument in arguments)
        if classes:
            is_target = np.arange(classes) == y[:, None]
            hinge = np.where(is_target, 0, 1 - x[is_target][:, None] + x)
            expected = ((hinge > 0) - is_target * (hinge > 0).sum(1, keepdims=True)) / classes
        else:
            hinge = 1 - y * (x - others[0]) if others else 1 - x
            expected = -y * (hinge > 0) if others else np.where(y > 0, 1, -1.0 * (hinge > 0))
        # Near a hinge, rounding decides the slope.
        is_clear = np.abs(hinge) > 0.05
        assert_near(result[rows][is_clear], expected[is_clear])

    def traffic(rows: int) -> int:
        *_, labels, score = specs(rows, dtype)
        return 2 * scores * score.buffer_bytes + labels.buffer_bytes

    layout, rows = (f"classes-{classes}", 2**27 // classes) if classes else ("pairs", 2**26)
    workload = Workload(op, layout, dtype, rows, specs, function, spelled, check, MAPPING, traffic=traffic)
    return replace(workload, speedups={"torch": 3}, peers=("torch",), is_capturable=False)


def workloads() -> Iterator[Workload]:
    for dtype in (FLOAT32, FLOAT16):
        for layout, axis in (("rows", 1), ("columns", 0)):
            yield replace(_reduction("sum", layout, dtype, 32_768, lambda n: (n, 4096), axis), share_of_copy=0.9)
        for length in (1024, 4096, 32_768):
            yield replace(_softmax(dtype, length), limits=MAPPING, share_of_copy=0.95)
        yield from _embeddings(dtype, 256 // dtype.itemsize)
        yield _loss("margin_ranking_loss", dtype)
        yield _loss("hinge_embedding_loss", dtype)
        yield _loss("multi_margin_loss", dtype, 1000)
    narrow = replace(STREAMING, load_bits=None)
    yield replace(_reduction("sum", "tall-narrow", FLOAT32, 22_500_000, lambda n: (n, 3), 0), limits=narrow)
    yield _reduction("sum", "short-wide", FLOAT32, 2**24, lambda n: (4, n), 0)
    yield _reduction("sum", "long-rows", FLOAT32, 2**24, lambda n: (4, n), 1)
    yield replace(_reduction("sum", "short-rows", FLOAT32, 22_500_000, lambda n: (n, 3), 1), limits=Limits())
    yield _reduction("var", "rows", FLOAT32, 16_384, lambda n: (n, 4096), 1)
    yield replace(_softmax(BFLOAT16, 4096), limits=MAPPING, share_of_copy=0.95)
    yield replace(_softmax(FLOAT16, 50_257), limits=ANY_STORES)
    yield replace(_selection("topk", FLOAT32, 256, 262_144, 256, STREAMING), speedups={"torch": 5})
    yield _selection("topk", FLOAT32, 256, 262_144, 4096, ANY_STORES)
    yield _selection("topk", FLOAT32, 2**20, 64, 4, Limits())
    yield _softmax(FLOAT32, 10)
    yield replace(_selection("softmax_topk", FLOAT16, 2560, 50_257, 50, ANY_STORES), peers=ONLY_TORCH)
    yield _loss("multi_margin_loss", FLOAT32, 50_257)
    yield replace(_loss("multi_margin_loss", FLOAT32, 10), limits=Limits())
