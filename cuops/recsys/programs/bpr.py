"""The programs of BPR: gradients of given rows, and steps on given or drawn triples."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from cuops import dtypes, scalars
from cuops.dtypes import INT64, UINT64
from cuops.kernels.bpr import BprKernel, BprProblem, Drawn, Gradients
from cuops.kernels.reducer import MEAN_OF
from cuops.kernels.view import View
from cuops.primitives.primitive import Handwritten, NoOptions
from cuops.problems import roles
from cuops.problems.gather_sum import add_gather_sum
from cuops.problems.indices import check_indices
from cuops.problems.program import Program, require_array
from cuops.problems.reduce import Elements, add_reduction
from cuops.problems.roles import ID_KERNELS, REDUCE_KERNELS, Slots, kernels_of, role
from cuops.problems.sorted_ids import add_sorted_ids
from cuops.recsys.programs.factors import factor_dtype
from cuops.recsys.programs.sampling import SEEN
from cuops.runtime import options
from cuops.runtime.arguments import Value

# What is done with drawn triples: their gradients are returned, or a step of either kind applies them.
Action: TypeAlias = Literal["gradients", "repeatable", "racing"]


class StepOptions(NamedTuple):
    deterministic: bool
    check: bool


class DrawnOptions(NamedTuple):
    drawn: Drawn
    triples: int
    action: Action


@role("bpr", BprKernel)
def _bpr(
    *,
    tables: Sequence[Value],
    regularization: Value,
    losses: Value,
    rate: Value | None = None,
    gradients: Slots = (None,) * 3,
    rows: Value | None = None,
    triples: Slots = (),
) -> Slots:
    """`tables` and `gradients` have those of users, positives and negatives. `triples` is what their source reads."""
    return *tables, regularization, rate, losses, *gradients, rows, *triples


class _TripleLaunches:
    """Triples over dense tables of users and items, and the launches that go through them."""

    def __init__(
        self,
        program: Program,
        tables: tuple[Value, Value],
        regularization: Value,
        count: int,
        source: tuple[View, ...] | Drawn,
        operands: Slots,
    ) -> None:
        self._program, self._tables, self._count = program, tables, count
        self._source, self._operands, self._dtype = source, operands, tables[0].dtype
        self._regularization = program.number(regularization, self._dtype)
        self._losses = program.new((count,), self._dtype)

    def mean_loss(self) -> Value:
        """The mean of the losses that the last launch left."""
        mean, elements = self._program.new((), self._dtype), Elements.of(self._losses, self._dtype)
        add_reduction(self._program, elements, (0,), MEAN_OF.of(self._dtype), mean, divisor=self._count)
        return mean

    def add_losses(self) -> None:
        self._add("None")

    def add_racing_step(self, rate: Value) -> None:
        self._add("Applied", self._program.number(rate, self._dtype))

    def add_gradients(self) -> tuple[Value, Value]:
        """Return a gradient for each user, positive and negative, and the row of each, with items after users."""
        program, count = self._program, self._count
        gradients = program.new((3 * count, self._tables[0].shape[1]), self._dtype)
        rows = program.new((3 * count,), INT64)
        self._add("Written", None, [gradients.rows(first, first + count) for first in (0, count, 2 * count)], rows)
        return gradients, rows

    def add_repeatable_step(self, rate: Value) -> None:
        """Sort the gradients by row, and sum each row's in that order."""
        program, count, (users, items) = self._program, self._count, self._tables
        gradients, rows = self.add_gradients()
        limit, second = users.shape[0] + items.shape[0], users.shape[0]
        positions, starts, targets = add_sorted_ids(program, rows, limit, is_by_row=False, second=second)
        encode = scalars.encoder(self._dtype, rate.name)
        scale = program.encoded(rate, self._dtype, lambda number: encode(-number))
        # The users sort first.
        for table, first, end in ((users, 0, count), (items, count, 3 * count)):
            operands = gradients, positions.rows(0, end), starts.rows(first, end), table
            add_gather_sum(
                program, *operands, segments=end - first, into="Update", other=targets.rows(first, end), scale=scale
            )

    def _add(
        self, use: Gradients, rate: Value | None = None, gradients: Slots = (None,) * 3, rows: Value | None = None
    ) -> None:
        users, items = self._tables
        problem = BprProblem(users.view, items.view, self._count, self._source, use)
        call = _bpr(
            problem,
            tables=(users, items, items),
            regularization=self._regularization,
            losses=self._losses,
            rate=rate,
            gradients=gradients,
            rows=rows,
            triples=self._operands,
        )
        self._program.add(call, main=use != "None")


def _gradient(
    program: Program, _: NoOptions, user: Value, positive: Value, negative: Value, regularization: Value
) -> None:
    for rows in (user, positive, negative):
        require_array(rows)
        if rows.shape != user.shape or not rows.shape:
            raise ValueError(
                f"all three must be rows of one shape, but {rows.name} has {rows.shape} and user {user.shape}"
            )
    flat = [rows.viewed((math.prod(user.shape[:-1]), user.shape[-1]), (0, 0)) for rows in (user, positive, negative)]
    dtype = factor_dtype(*flat, takes_halves=True)
    program.results = results = (program.new(user.shape[:-1], dtype), *(program.new(user.shape, dtype) for _ in flat))
    regularization = program.number(regularization, dtypes.computed(dtype))
    if user.size:
        view = View.dense(dtype, *flat[0].shape)
        tables = [program.dense(rows, dtype) for rows in (user, positive, negative)]
        problem = BprProblem(view, view, view.shape[0], None, "Written")
        call = _bpr(problem, tables=tables, regularization=regularization, losses=results[0], gradients=results[1:])
        program.add(call, main=True)


def _step(program: Program, chosen: StepOptions, user_factors: Value, item_factors: Value, *rest: Value) -> None:
    (*ids, rate, regularization), (deterministic, check) = rest, chosen
    factors, dtype = (user_factors, item_factors), factor_dtype(user_factors, item_factors)
    if not user_factors.dtype == item_factors.dtype == dtype:
        raise TypeError(
            f"both tables must be of float32, or both of float64, not {user_factors.dtype} and {item_factors.dtype}"
        )
    for table in factors:
        if table.overlaps_itself():
            raise ValueError(f"{table.name} overlaps itself, as a broadcast view does, and cannot be updated")
        program.written[table.slot] = False
    for column in ids:
        require_array(column, "iu", rank=1)
        if column.shape != ids[0].shape:
            raise ValueError(f"users has {ids[0].size} ids, but {column.name} has {column.size}")
    is_repeatable, counts = options.flag(deterministic, "deterministic"), (user_factors.shape[0], item_factors.shape[0])
    check_indices(program, check, (ids[0], counts[0], "users"), *((column, counts[1], "items") for column in ids[1:]))
    if 0 in (ids[0].size, *counts):
        program.results = (program.fill(program.new((), dtype), math.nan),)
        return

    tables = program.dense(user_factors), program.dense(item_factors)
    triples = _TripleLaunches(program, tables, regularization, ids[0].size, tuple(column.view for column in ids), ids)
    if is_repeatable:
        triples.add_repeatable_step(rate)
        program.results = (triples.mean_loss(),)
    else:
        # A racing step's own losses have seen some of its updates.
        triples.add_losses()
        program.results = (triples.mean_loss(),)
        triples.add_racing_step(rate)
    for table, given in zip(tables, factors, strict=True):
        if table is not given:
            program.copy(table, given)


def _drawn(
    program: Program,
    chosen: DrawnOptions,
    user_factors: Value,
    item_factors: Value,
    rate: Value,
    regularization: Value,
    *rest: Value,
) -> None:
    """A step on drawn triples. Only the models call it, and their tables are dense."""
    (*arrays, seed, first), (drawn, count, action) = rest, chosen
    operands = [*arrays, program.number(seed, UINT64), first]
    tables = program.dense(user_factors), program.dense(item_factors)
    triples = _TripleLaunches(program, tables, regularization, count, drawn, operands)
    gradients = triples.add_gradients() if action == "gradients" else ()
    if action == "repeatable":
        triples.add_repeatable_step(rate)
    elif action == "racing":
        triples.add_racing_step(rate)
    program.results = (triples.mean_loss(), *gradients)


_KERNELS = kernels_of(_bpr) | ID_KERNELS | kernels_of(roles.gather_sum) | REDUCE_KERNELS
_TABLES, _RATES = ("user_factors", "item_factors"), ("learning_rate", "regularization")

BPR_GRADIENT = Handwritten(
    "bpr_gradient", ("user", "positive", "negative", "regularization"), _gradient, kernels=kernels_of(_bpr)
)
BPR_STEP = Handwritten("bpr_step", (*_TABLES, "users", "positives", "negatives", *_RATES), _step, kernels=_KERNELS)
BPR_DRAWN = Handwritten(
    "bpr_step",
    (*_TABLES, *_RATES, *SEEN, "pair_users", "pair_items", "run_starts", "seed", "first"),
    _drawn,
    kernels=_KERNELS,
    optional=(*SEEN[2:], "run_starts"),
)
