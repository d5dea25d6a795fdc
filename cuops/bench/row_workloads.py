"""The workloads of the reductions, softmax, top-k, embeddings and losses."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from cuops.backends import HostArray
from cuops.bench.peers import is_torch
from cuops.bench.workload import ArraySpec, Limits, Workload
from cuops.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, DType
from cuops.functions import embedding, losses, ranking, reductions

_STREAMING = Limits(instructions_per_byte=7, store_bits=None)
_MAPPING = Limits(instructions_per_byte=7)
_NO_STORES = Limits(store_bits=None)
_ONLY_TORCH = ("torch", "torch.compile")
_CHECKED_ROWS = 64


def normal(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    """The values sum to 0, so that a long sum of them stays within float16."""
    half = rng.standard_normal(500_001)
    return np.concatenate([half, [0], -half])


def ids_below(limit: int) -> Callable[[ArraySpec, np.random.Generator], HostArray]:
    return lambda spec, rng: rng.integers(0, limit, spec.shape)


def _signs(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    return rng.choice([-1, 1], 65_537)


def assert_near(result: HostArray, expected: HostArray, scale: Any = None) -> None:
    """Loose enough for a peer that sums in another order, or in 16 bits."""
    tolerance = max(8 * float(ml_dtypes.finfo(result.dtype).eps), 1e-3)
    size = np.abs(expected).mean() if scale is None else scale
    allowed = tolerance * (np.abs(expected) + size) + float(ml_dtypes.finfo(result.dtype).smallest_subnormal)
    if not (np.abs(result.astype(np.float64) - expected) <= allowed).all():
        raise AssertionError("its result differs from NumPy's in double precision")


def checked_rows(count: int) -> HostArray:
    return np.unique(np.linspace(0, count - 1, _CHECKED_ROWS).astype(int))


def _row_by_row(workload: Workload, arguments: Sequence[Any], result: HostArray) -> None:
    rows = checked_rows(len(result))
    assert_near(result[rows], workload.spelled(np, arguments[0][rows].astype(np.float64), out=None))


def _reduction(
    op: str, layout: str, dtype: DType, rows: int, shape: Callable[[int], tuple[int, int]], axis: int, **more: Any
) -> Workload:
    def specs(rows: int, dtype: DType) -> list[Any]:
        return [ArraySpec(shape(rows), dtype, values=normal), ArraySpec((shape(rows)[1 - axis],), dtype)]

    def spelled(xp: Any, x: Any, out: Any) -> Any:
        return xp.var(x, axis, correction=0) if op == "var" and is_torch(xp) else getattr(xp, op)(x, axis, out=out)

    def check(workload: Workload, arguments: Sequence[Any], result: HostArray) -> None:
        places = checked_rows(len(result))
        expected = getattr(np, op)(arguments[0].take(places, 1 - axis), axis, dtype=np.float64)
        assert_near(result[places], expected, math.sqrt(arguments[0].shape[axis]) if op == "sum" else 1)

    return Workload(
        op, layout, dtype, rows, specs, functools.partial(getattr(reductions, op), axis=axis), spelled, check, **more
    )


def _softmax(dtype: DType, length: int, **more: Any) -> Workload:
    def spelled(xp: Any, x: Any, out: Any) -> Any:
        if is_torch(xp):
            return xp.softmax(x, 1)
        terms = xp.exp(x - x.max(1, keepdims=True))
        return xp.divide(terms, terms.sum(1, keepdims=True), out=out)

    def specs(rows: int, dtype: DType) -> list[Any]:
        return [ArraySpec((rows, length), dtype, values=normal)] * 2

    return Workload(
        "softmax", f"row-{length}", dtype, 2**27 // length, specs, ranking.softmax, spelled, _row_by_row, **more
    )


def _selection(op: str, dtype: DType, rows: int, length: int, k: int, **more: Any) -> Workload:
    def spelled(xp: Any, x: Any, out: Any) -> Any:
        if is_torch(xp):
            return xp.topk(xp.softmax(x, 1) if op == "softmax_topk" else x, k)[0]
        if op == "softmax_topk":
            x = xp.exp(x - x.max(1, keepdims=True))
            x /= x.sum(1, keepdims=True)
        # With a negative kth, CuPy would sort the whole row.
        return -xp.sort(-xp.take_along_axis(x, xp.argpartition(-x, k - 1, axis=1)[:, :k], 1), axis=1)

    def specs(rows: int, dtype: DType) -> list[Any]:
        return [ArraySpec((rows, length), dtype, values=normal), ArraySpec((rows, k), dtype)]

    def function(x: Any, out: Any) -> Any:
        return getattr(ranking, op)(x, k)[0]

    return Workload(op, f"k-{k}", dtype, rows, specs, function, spelled, _row_by_row, is_capturable=False, **more)


def _embeddings(dtype: DType, columns: int) -> Iterator[Workload]:
    """The table has as many rows as there are ids, so that it is far larger than the cache."""
    per_bag = 16

    def lookup_specs(rows: int, dtype: DType) -> list[Any]:
        table = ArraySpec((rows, columns), dtype, values=normal)
        return [table, ArraySpec((rows,), INT64, values=ids_below(rows)), table]

    def bag_specs(rows: int, dtype: DType) -> list[Any]:
        bags = max(rows // per_bag, 1)
        offsets = ArraySpec((bags,), INT64, values=lambda spec, rng: per_bag * np.arange(bags))
        return [*lookup_specs(rows, dtype)[:2], offsets, ArraySpec((bags, columns), dtype)]

    def backward_specs(rows: int, dtype: DType) -> list[Any]:
        skewed = ArraySpec((rows,), INT64, values=lambda spec, rng: (rng.zipf(1.1, rows) - 1) % (rows // per_bag + 1))
        return [lookup_specs(rows, dtype)[0], skewed, ArraySpec((rows // per_bag + 1, columns), dtype)]

    def lookup(xp: Any, table: Any, ids: Any, out: Any) -> Any:
        return xp.index_select(table, 0, ids, out=out) if is_torch(xp) else xp.take(table, ids, axis=0)

    def bag(xp: Any, table: Any, ids: Any, offsets: Any, out: Any) -> Any:
        return xp.nn.functional.embedding_bag(ids, table, offsets, mode="sum")

    def backward(xp: Any, dy: Any, ids: Any, out: Any) -> Any:
        return xp.ops.aten.embedding_dense_backward(dy, ids, len(ids) // per_bag + 1, -1, False)

    def check(workload: Workload, arguments: Sequence[Any], result: HostArray) -> None:
        table, ids, *offsets = arguments
        for row in checked_rows(len(result)):
            if workload.op == "embedding_backward":
                terms = table[ids == row]
            else:
                bounds = [*offsets[0][row : row + 2], len(ids)][:2] if offsets else (row, row + 1)
                terms = table[ids[slice(*bounds)]]
            assert_near(result[row], terms.sum(0, dtype=np.float64), math.sqrt(len(terms)))

    def gradient(dy: Any, ids: Any, **options: Any) -> Any:
        return embedding.embedding_backward(dy, ids, len(ids) // per_bag + 1, **options)

    layout, rows = f"row-{columns * dtype.itemsize}-bytes", 2**28 // (columns * dtype.itemsize)

    def workload(op: str, specs: Any, function: Any, spelled: Any, **more: Any) -> Workload:
        return Workload(
            op, layout, dtype, rows, specs, functools.partial(function, check=False), spelled, check, **more
        )

    yield workload(
        "embedding_lookup", lookup_specs, embedding.embedding_lookup, lookup, share_of_copy=0.8, limits=_MAPPING
    )
    yield workload("embedding_bag", bag_specs, embedding.embedding_bag, bag, peers=("torch",), is_capturable=False)
    yield workload("embedding_backward", backward_specs, gradient, backward, peers=("torch",), is_capturable=False)


def _loss(op: str, dtype: DType, classes: int = 0, **more: Any) -> Workload:
    """Forward and backward. The result is the first gradient, of a sum, as a mean's would underflow in 16 bits."""
    scores = 2 if op == "margin_ranking_loss" else 1

    def specs(rows: int, dtype: DType) -> list[Any]:
        score = ArraySpec((rows, classes) if classes else (rows,), dtype, values=normal)
        labels = (
            ArraySpec((rows,), INT64, values=ids_below(classes))
            if classes
            else ArraySpec((rows,), dtype, values=_signs)
        )
        return [*[score] * scores, labels, score]

    def function(*arguments: Any, out: Any) -> Any:
        options = {"check": False} if classes else {}
        _, gradient = getattr(losses, f"{op}_and_grad")(*arguments, margin=1.0, reduction="sum", **options)
        return gradient[0] if scores == 2 else gradient

    def spelled(xp: Any, *arguments: Any, out: Any) -> Any:
        leaves = [score.detach().requires_grad_() for score in arguments[:-1]]
        loss = getattr(xp.nn.functional, op)(*leaves, arguments[-1], margin=1.0, reduction="sum")
        return xp.autograd.grad(loss, leaves)[0]

    def check(workload: Workload, arguments: Sequence[Any], result: HostArray) -> None:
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

    def traffic(specs: Sequence[Any]) -> int:
        return int(2 * scores * specs[0].buffer_bytes + specs[-2].buffer_bytes)

    layout, rows = (f"classes-{classes}", 2**27 // classes) if classes else ("pairs", 2**26)
    usual = {
        "speedups": {"torch": 3},
        "peers": ("torch",),
        "traffic": traffic,
        "is_capturable": False,
        "limits": _MAPPING,
    }
    return Workload(op, layout, dtype, rows, specs, function, spelled, check, **{**usual, **more})


def workloads() -> Iterator[Workload]:
    for dtype in (FLOAT32, FLOAT16):
        for layout, axis in (("rows", 1), ("columns", 0)):
            yield _reduction(
                "sum", layout, dtype, 32_768, lambda n: (n, 4096), axis, limits=_STREAMING, share_of_copy=0.9
            )
        for length in (1024, 4096, 32_768):
            yield _softmax(dtype, length, limits=_MAPPING, share_of_copy=0.95)
        yield from _embeddings(dtype, 256 // dtype.itemsize)
        yield _loss("margin_ranking_loss", dtype)
        yield _loss("hinge_embedding_loss", dtype)
        yield _loss("multi_margin_loss", dtype, 1000)
    narrow = Limits(instructions_per_byte=7, load_bits=None, store_bits=None)
    yield _reduction("sum", "tall-narrow", FLOAT32, 22_500_000, lambda n: (n, 3), 0, limits=narrow)
    yield _reduction("sum", "short-wide", FLOAT32, 2**24, lambda n: (4, n), 0, limits=_STREAMING)
    yield _reduction("sum", "long-rows", FLOAT32, 2**24, lambda n: (4, n), 1, limits=_STREAMING)
    yield _reduction("sum", "short-rows", FLOAT32, 22_500_000, lambda n: (n, 3), 1)
    yield _reduction("var", "rows", FLOAT32, 16_384, lambda n: (n, 4096), 1, limits=_STREAMING)
    yield _softmax(BFLOAT16, 4096, limits=_MAPPING, share_of_copy=0.95)
    yield _softmax(FLOAT16, 50_257, limits=_NO_STORES)
    yield _selection("topk", FLOAT32, 256, 262_144, 256, speedups={"torch": 5}, limits=_STREAMING)
    yield _selection("topk", FLOAT32, 256, 262_144, 4096, limits=_NO_STORES)
    yield _selection("topk", FLOAT32, 2**20, 64, 4, limits=Limits())
    yield _softmax(FLOAT32, 10, limits=Limits())
    yield _selection("softmax_topk", FLOAT16, 2560, 50_257, 50, peers=_ONLY_TORCH, limits=_NO_STORES)
    yield _loss("multi_margin_loss", FLOAT32, 50_257)
    yield _loss("multi_margin_loss", FLOAT32, 10, limits=Limits())
