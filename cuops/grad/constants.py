"""The ordinary arrays that a tape reads, as they were when it read them."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from cuops.backends import Array
from cuops.backends.base import SparseMatrix
from cuops.grad.fusing import is_large, settle
from cuops.grad.memory import Region, are_equal, is_array, is_dense, is_sparse, region_in, root_of
from cuops.jit.values import address_of, type_of
from cuops.recent import remember
from cuops.tracing.origins import UsersObject

# So many copies are remembered, and so many arrays may be borrowed, as each write is checked against them all.
_MOST_ARRAYS = 256
# Copying fewer elements takes less time than looking for an earlier copy.
_FEW_ELEMENTS = 256


class Kept:
    """A value as it was when it was read. It is copied only once its memory is about to be written.

    Inside another differentiated call it is a stand-in, so that the backward pass is recorded too.
    """

    __slots__ = ("__weakref__", "is_counted", "value")

    def __init__(self, value: Array) -> None:
        self.value, self.is_counted = value, False


class _Loan(NamedTuple):
    root: Array
    addresses: range
    parts: dict[Region | None, Kept]
    # These put copies in place of differentiated arguments.
    on_end: list[Callable[[], None]]


class Constants:
    """Large arrays are *borrowed* for as long as the hooks see every write. From then on, all arrays are copied."""

    def __init__(self, *, may_borrow: bool) -> None:
        self.may_borrow = may_borrow
        self._loans: dict[int, _Loan] = {}
        self._copies: dict[Hashable, UsersObject] = {}

    def of(self, value: Array) -> Array:
        """Return a copy, or a `Kept`."""
        if not (self.may_borrow and is_large(value)) or (loan := self._loan_of(value)) is None:
            return self.copy_of(value)
        region = region_in(root_of(value), value)
        return loan.parts.get(region) or loan.parts.setdefault(region, Kept(value))

    def borrow(self, argument: Array, on_end: Callable[[], None]) -> bool:
        """Return whether an array can do without a copy, until `on_end` is called."""
        is_worth_it = self.may_borrow and is_large(argument) and is_dense(argument)
        if loan := is_worth_it and self._loan_of(argument):
            loan.on_end.append(on_end)
        return bool(loan)

    def before_write(self, array: Array) -> None:
        if self._loans:
            written = _addresses_of(array)
            for key, loan in list(self._loans.items()):
                if written.start < loan.addresses.stop and loan.addresses.start < written.stop:
                    self._end_loan(key)

    def before_unseen_code(self) -> None:
        if self.may_borrow:
            self.may_borrow = False
            for key in list(self._loans):
                self._end_loan(key)

    def close(self) -> None:
        """The function has returned, and only the backward pass will run."""
        self._loans.clear()
        self._copies.clear()

    def copy_of(self, value: UsersObject) -> Array:
        """One copy serves for as long as it equals the original."""
        if type(value) in (tuple, list):
            return type(value)(map(self.copy_of, value))
        if type(value) is dict:
            return {name: self.copy_of(item) for name, item in value.items()}
        if not is_array(value):
            return self._copy_of_matrix(value) if is_sparse(value) else value
        if type(value) is np.ndarray and value.size < _FEW_ELEMENTS:
            return value.copy("K")
        if 0 in value.strides and value.size:
            distinct = value[tuple(slice(None if stride else 1) for stride in value.strides)]
            if distinct.size < value.size:
                return np.broadcast_to(self.copy_of(distinct), value.shape)
        key = id(root := root_of(value)), region_in(root, value)
        known = self._copies.get(key)
        if type(known) is not type(value) or not are_equal(known, value):
            remember(self._copies, key, known := value.copy("K"), _MOST_ARRAYS)
        return known

    def _copy_of_matrix(self, value: SparseMatrix) -> SparseMatrix:
        matrix, known = value.tocsr(), self._copies.get(id(value))
        parts = ("data", "indices", "indptr")
        is_known = known is not None and type(known) is type(matrix) and known.shape == matrix.shape
        if not (is_known and all(are_equal(getattr(known, part), getattr(matrix, part)) for part in parts)):
            remember(self._copies, id(value), known := matrix.copy(), _MOST_ARRAYS)
        return known

    def _loan_of(self, array: Array) -> _Loan | None:
        root = root_of(array)
        if id(root) not in self._loans:
            # A file may be mapped at two addresses.
            if root.base is not None or region_in(root, array) is None or len(self._loans) == _MOST_ARRAYS:
                return None
            self._loans[id(root)] = _Loan(root, _addresses_of(root), {}, [])
        return self._loans[id(root)]

    def _end_loan(self, key: int) -> None:
        settle()
        loan = self._loans.pop(key)
        for kept in loan.parts.values():
            kept.value = self.copy_of(kept.value)
        for on_end in loan.on_end:
            on_end()


def _addresses_of(array: Array) -> range:
    reach, start = type_of(array).reach, address_of(array)
    return range(start + reach.start, start + reach.stop)
