"""Who interacted with what: a sparse matrix of users by items, on one device."""

import functools
import secrets
import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import numpy as np
import scipy.sparse

from cuops.backends import Array, Backend, HostArray, SparseMatrix, backend_at, get_backend
from cuops.recsys import splitting
from cuops.recsys.ids import numbered
from cuops.recsys.weighting import SCHEMES, Weighting, Weights, marked
from cuops.runtime import options
from cuops.runtime.arguments import describe, host_array, is_array

# Items are numbered in 32 bits on the device.
MAX_EXTENT = 2**31 - 1

_Derived = TypeVar("_Derived")
_BY_HANDLE: "weakref.WeakValueDictionary[int, Interactions]" = weakref.WeakValueDictionary()


class Interactions:
    """A SciPy or ``cupyx.scipy`` sparse matrix of users by items, in the form that the kernels need.

    Duplicates are summed and stored zeros dropped, in a copy. Every entry counts as seen, as an edge
    and toward popularity; only a value above 0 is a positive. It lives where the matrix did.

    Attributes: `shape`, `nnz`, `T`, `device`, and after `from_pairs` the sorted `user_ids` and `item_ids`.
    """

    user_ids: HostArray | None = None
    item_ids: HostArray | None = None
    # For each entry, a number that is higher if it happened later.
    times: HostArray | None = None
    # If the values are weights: how they were made, and each entry's count. That is 0 or None if it came as a weight.
    weighting: Weighting | None = None
    counts: HostArray | None = None

    def __init__(self, matrix: "Matrix") -> None:
        gpu, cupyx_sparse = None, sys.modules.get("cupyx.scipy.sparse")
        self.weighting = matrix.weighting if isinstance(matrix, Weights) else None
        if isinstance(matrix, Interactions):
            self.user_ids, self.item_ids, self.times = matrix.user_ids, matrix.item_ids, matrix.times
            self.weighting, self.counts = matrix.weighting, matrix.counts
            gpu, matrix = matrix.gpu, matrix.host
        elif cupyx_sparse and cupyx_sparse.issparse(matrix):
            gpu, matrix = matrix.data.data.device_id, matrix.get()
        with options.errors_of("Interactions"):
            self._set_up(_canonical(matrix), gpu)
        if self.weighting and self.weighting.column_statistics.size != self.shape[1]:
            # Some columns were cut out, and nothing says which.
            self.weighting = self.weighting.with_columns(np.zeros(self.shape[1])).completed(self.host.indices, None)

    @classmethod
    def from_pairs(cls, users: object, items: object, values: object = None, times: object = None) -> "Interactions":
        """From arrays or data-frame columns of any ids that can be sorted. Values default to 1.

        `times` are numbers or dates, for `split`. A repeated pair has the sum of its values, and its latest time.
        """
        with options.errors_of("from_pairs"):
            (user_ids, rows), (item_ids, columns) = numbered(users, "users"), numbered(items, "items")
            data = np.ones(rows.size, np.float32) if values is None else finite_values(values)
            if not rows.shape == columns.shape == data.shape:
                raise ValueError(
                    f"users, items and values differ in shape: {rows.shape}, {columns.shape} and {data.shape}"
                )
            matrix = _canonical(scipy.sparse.coo_matrix((data, (rows, columns)), (user_ids.size, item_ids.size)))
            if times is not None:
                if (times := splitting.comparable_times(times)).shape != rows.shape:
                    raise ValueError(f"there are {rows.size} pairs, but {times.size} times")
                times = splitting.latest_of_entries(matrix, rows, columns, times)
        gpu = describe("users", users).gpu if is_array(users) and not isinstance(users, np.ndarray) else None
        return cls.wrapping(matrix, gpu, user_ids, item_ids, times)

    @classmethod
    def wrapping(
        cls,
        host: SparseMatrix,
        gpu: int | None,
        user_ids: HostArray | None = None,
        item_ids: HostArray | None = None,
        times: HostArray | None = None,
        weighting: Weighting | None = None,
        counts: HostArray | None = None,
    ) -> "Interactions":
        """Wrap a SciPy CSR matrix that is already sorted and clean, and that nobody will change."""
        made = cls.__new__(cls)
        made.user_ids, made.item_ids, made.times = user_ids, item_ids, times
        made.weighting, made.counts = weighting, counts
        made._set_up(host, gpu)
        return made

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.host.shape[0]), int(self.host.shape[1])

    @property
    def nnz(self) -> int:
        return int(self.host.nnz)

    @property
    def device(self) -> str:
        """The kind of device, which is "cpu" or "cuda"."""
        return "cpu" if self.gpu is None else "cuda"

    @property
    def backend(self) -> Backend:
        return backend_at(self.gpu)

    @property
    def T(self) -> "Interactions":
        """Items by users. It is made once."""

        def transposed() -> Interactions:
            host, weighting = self.host.T.tocsr(), self.weighting
            order = functools.cache(lambda: np.argsort(self.host.indices, kind="stable"))
            times, counts = (None if each is None else each[order()] for each in (self.times, self.counts))
            weighting = weighting and weighting.transposed(host.indices, counts, host.shape[1])
            return self.wrapping(host, self.gpu, self.item_ids, self.user_ids, times, weighting, counts)

        return self.derived("T", transposed)

    def tocsr(self) -> SparseMatrix:
        """Return a new CSR matrix: SciPy's on the CPU, and that of ``cupyx.scipy`` on a GPU."""
        matrix = self.backend.sparse_to_device(self.host)
        return marked(matrix, self.weighting) if self.weighting else matrix

    def to(self, device: str) -> "Interactions":
        """Return the same interactions on "cpu", or on "cuda", the current GPU."""
        gpu = get_backend(options.choice(device, ("cpu", "cuda"), "to: device")).gpu
        if gpu == self.gpu:
            return self
        return self.wrapping(self.host, gpu, self.user_ids, self.item_ids, self.times, self.weighting, self.counts)

    def split(
        self, test_fraction: float, seed: int | np.random.Generator | None = None, *, by: str = "random"
    ) -> tuple["Interactions", "Interactions"]:
        """Return ``(train, test)``, of this shape and these ids, with that share of the pairs held out, rounded down.

        They are a "random" share of each user's, the "last" of each user's, or by "time" the latest of all.
        """
        if options.non_negative(test_fraction, "split: test_fraction") > 1:
            raise ValueError(f"split: test_fraction must be from 0 to 1, not {test_fraction}")
        by = options.choice(by, splitting.SPLITS, "split: by")
        keys = -np.random.default_rng(seed).random(self.nnz) if by == "random" else self.times
        if keys is None:
            raise ValueError(f"split: by={by!r} needs the time of each pair; give times to Interactions.from_pairs")
        groups = np.zeros(self.nnz, np.int32) if by == "time" else self.entry_rows()
        is_test = splitting.highest_share(keys, groups, float(test_fraction))
        return self.subset(~is_test), self.subset(is_test)

    def weighted(self, scheme: str) -> "Interactions":
        """Return the same pairs with "binary", "linear", "log", "bm25" or "tfidf" weights, whose mean size is 1.

        They replace any earlier weights. A model that is fitted on them weights new counts in the same way.
        """
        host, scheme = self.host, options.choice(scheme, SCHEMES, "weighted: scheme")
        counts = host.data if self.counts is None else np.where(self.counts == 0, host.data, self.counts)
        entries = self.entry_rows(), host.indices, counts
        weighting = Weighting.of(scheme, *entries, self.shape[1])
        matrix = scipy.sparse.csr_matrix((weighting.weights(*entries), host.indices, host.indptr), host.shape)
        return self.wrapping(matrix, self.gpu, self.user_ids, self.item_ids, self.times, weighting, counts)

    def subset(self, is_kept: HostArray) -> "Interactions":
        """Return the same interactions with only the entries that `is_kept` flags."""
        host, before = self.host, np.append(0, np.cumsum(is_kept))
        kept = scipy.sparse.csr_matrix((host.data[is_kept], host.indices[is_kept], before[host.indptr]), host.shape)
        times, counts = (None if each is None else each[is_kept] for each in (self.times, self.counts))
        return self.wrapping(kept, self.gpu, self.user_ids, self.item_ids, times, self.weighting, counts)

    def entry_rows(self) -> HostArray:
        """The user of each entry."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.host.indptr))

    def derived(self, key: Hashable, make: Callable[[], _Derived]) -> _Derived:
        """Something that follows from the matrix alone, such as a kernel's plan, made once."""
        if key not in self._derived:
            self._derived[key] = make()
        found: _Derived = self._derived[key]
        return found

    def on_device(self, key: Hashable, make: Callable[[], HostArray]) -> Array:
        return self.derived(key, lambda: self.uploaded(make()))

    def uploaded(self, host: HostArray) -> Array:
        """It is complete on return, as later calls may use it on any stream."""
        array = self.backend.to_device(host)
        self.backend.wait_for_stream()
        return array

    @property
    def starts(self) -> Array:
        return self.on_device("starts", lambda: self.host.indptr.astype(np.int64))

    @property
    def items(self) -> Array:
        return self.on_device("items", lambda: self.host.indices.astype(np.int32, copy=False))

    @property
    def values(self) -> Array:
        return self.on_device("values", lambda: self.host.data)

    def __repr__(self) -> str:
        users, items = self.shape
        return f"<Interactions of {users} users with {items} items, {self.nnz} entries, on {self.device}>"

    def __reduce__(self) -> tuple[object, ...]:
        """What was derived stays behind, and "cuda" means the GPU of whoever unpickles it."""
        entries = self.times, self.weighting, self.counts
        return _unpickled, (self.host, self.user_ids, self.item_ids, self.device, *entries)

    def _set_up(self, host: SparseMatrix, gpu: int | None) -> None:
        self.host, self.gpu = host, gpu
        # Random, so that a graph that was exported from one process finds no other matrix in the next.
        self.handle = secrets.randbits(52)
        _BY_HANDLE[self.handle] = self
        self._derived: dict[Hashable, Any] = {}


# What users may pass as interactions.
Matrix: TypeAlias = Interactions | SparseMatrix


def _unpickled(
    host: SparseMatrix, user_ids: HostArray | None, item_ids: HostArray | None, device: str, *rest: Any
) -> Interactions:
    return Interactions.wrapping(host, None, user_ids, item_ids, *rest).to(device)


def by_handle(handle: int) -> Interactions:
    if handle not in _BY_HANDLE:
        raise RuntimeError(
            "the Interactions of this operator do not exist: hold on to them until after the backward pass, and do not "
            "load an exported graph that uses them in another process"
        )
    return _BY_HANDLE[handle]


def as_interactions(matrix: Matrix) -> Interactions:
    return matrix if isinstance(matrix, Interactions) else Interactions(matrix)


def finite_values(given: object) -> HostArray:
    values = _numbers(host_array(given))
    for position in np.flatnonzero(~np.isfinite(values))[:1]:
        raise ValueError(f"the value at position {position} is {values.flat[position]}")
    return values


def _numbers(values: HostArray) -> HostArray:
    if values.dtype.kind not in "biufO":
        raise TypeError(f"values must be real numbers, not of {values.dtype}")
    return values.astype(np.float64)


def _canonical(matrix: SparseMatrix) -> SparseMatrix:
    """A sorted CSR copy with no duplicates or zeros: of float32, unless that would round a value."""
    if not scipy.sparse.issparse(matrix) or matrix.ndim != 2:
        raise TypeError(
            f"the matrix must be a sparse one with two axes, from SciPy or cupyx.scipy, not {type(matrix).__name__}"
        )
    if max(matrix.shape) > MAX_EXTENT:
        raise ValueError(f"there may be at most {MAX_EXTENT} users and items, but the shape is {matrix.shape}")
    pairs = matrix.tocoo()
    # Widened first, so that duplicates of a bool or a byte add up.
    host = scipy.sparse.csr_matrix((_numbers(pairs.data), (pairs.row, pairs.col)), matrix.shape)
    host.sum_duplicates()
    host.eliminate_zeros()
    for entry in np.flatnonzero(~np.isfinite(host.data))[:1]:
        row = np.searchsorted(host.indptr, entry, "right") - 1
        raise ValueError(f"the value at row {row}, column {host.indices[entry]} is {host.data[entry]}")
    with np.errstate(over="ignore"):
        narrow = host.data.astype(np.float32)
    if np.array_equal(narrow, host.data):
        host.data = narrow
    return host
