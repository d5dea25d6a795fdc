"""How the peers spell the calls that several workloads make. Each takes the peer's module first, as `xp`."""

from collections.abc import Callable
from typing import Any, TypeAlias

from cuops.backends import CallersArray

# The module `numpy`, `cupy` or `torch`, or an object of another peer's.
Library: TypeAlias = Any
ArrayFunction: TypeAlias = Callable[..., CallersArray]

EAGER_PEERS, ONLY_TORCH = ("numpy", "cupy", "torch"), ("torch", "torch.compile")
ALL_BUT_FUSE = (*EAGER_PEERS, "torch.compile")


def is_torch(xp: Library) -> bool:
    return bool(xp.__name__ == "torch")


def by_name(name: str) -> ArrayFunction:
    """Spell an elementwise function. PyTorch has no `power`, and NumPy and CuPy have both names."""
    name = "pow" if name == "power" else name
    return lambda xp, *operands, out: getattr(xp, name)(*operands, out=out)


def reduction(name: str, axis: int) -> ArrayFunction:
    def spelled(xp: Library, x: CallersArray, out: CallersArray) -> CallersArray:
        if name == "var" and is_torch(xp):
            return xp.var(x, axis, correction=0)
        return getattr(xp, "amax" if name == "max" else name)(x, axis, out=out)

    return spelled


def softmax(xp: Library, x: CallersArray, out: CallersArray, axis: int = 1, is_log: bool = False) -> CallersArray:
    if is_torch(xp):
        return (xp.log_softmax if is_log else xp.softmax)(x, axis)
    if is_log:
        gaps = x - x.max(axis, keepdims=True)
        return gaps - xp.log(xp.exp(gaps).sum(axis, keepdims=True))
    terms = xp.exp(x - x.max(axis, keepdims=True))
    return xp.divide(terms, terms.sum(axis, keepdims=True), out=out)


def sort(xp: Library, x: CallersArray, out: CallersArray) -> CallersArray:
    return xp.sort(x, stable=True)[0] if is_torch(xp) else xp.sort(x)


def lookup(xp: Library, table: CallersArray, ids: CallersArray, out: CallersArray) -> CallersArray:
    return xp.index_select(table, 0, ids, out=out) if is_torch(xp) else xp.take(table, ids, axis=0)


def lookup_backward(xp: Library, dy: CallersArray, ids: CallersArray, out: CallersArray, rows: int) -> CallersArray:
    if is_torch(xp):
        return xp.ops.aten.embedding_dense_backward(dy, ids, rows, -1, False)
    xp.add.at(sums := xp.zeros((rows, dy.shape[1]), dy.dtype), ids, dy)
    return sums
