"""The op classes of the recommender kernels: each is a function, built for fixed shapes and a dtype.

As all op classes, they take `kernel_map` and `tune`, and have `out_shape`, `N_total` and `kernel`.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY

from numpy.typing import DTypeLike

from cuops import dtypes, layout
from cuops.backends import Array, CallersArray
from cuops.dtypes import INT64
from cuops.ops.base import CheckingOp, Extents, Op, Other, Scalar, as_value_error, check_fixed, op_class
from cuops.primitives.primitive import Checked
from cuops.recsys import propagation, scoring
from cuops.recsys.arguments import checked_seed
from cuops.recsys.interactions import Matrix, as_interactions
from cuops.recsys.programs.als import ALS_STEP
from cuops.recsys.programs.bpr import BPR_GRADIENT, BPR_STEP, StepOptions
from cuops.recsys.programs.factors import BEST_ITEMS, DOT_SCORE, BestOptions, factor_dtype
from cuops.recsys.programs.propagation import PROPAGATE
from cuops.recsys.programs.sampling import SAMPLE_NEGATIVES, SEEN, SampleOptions
from cuops.recsys.sampling import seen_arguments
from cuops.recsys.steps import als_arguments, checked_rates, solved
from cuops.runtime import options
from cuops.runtime.arguments import Value, describe


def _like(names: Sequence[str], arrays: Sequence[Array | None]) -> dict[str, Other]:
    return {
        name: Other(array.shape, array.dtype) for name, array in zip(names, arrays, strict=False) if array is not None
    }


@op_class
class ALSStepOp(Op):
    """As `als_step`, for one matrix."""

    interactions: Matrix
    factors: int
    dtype: DTypeLike
    _: KW_ONLY
    regularization: float
    alpha: float = 40.0
    solver: str = "cg"
    steps: int = 3

    def __post_init__(self) -> None:
        self.interactions = matrix = as_interactions(self.interactions)
        with as_value_error(self):
            factors = options.whole_number(self.factors, "factors")
            settings = self.regularization, self.alpha, self.solver, self.steps
            self._rest, chosen = als_arguments(matrix, factors, *settings)
        self._fix(
            ALS_STEP,
            chosen,
            item_factors=(matrix.shape[1], factors),
            user_factors=(matrix.shape[0], factors),
            **_like(ALS_STEP.operands[2:5], self._rest),
            regularization=Scalar(self.regularization),
            alpha=Scalar(self.alpha),
        )

    def forward(self, item_factors: Array, user_factors: Array | None = None) -> CallersArray:
        return solved(self._call(item_factors, user_factors, *self._rest), self.interactions, self.name)


@op_class
class BPRGradientOp(Op):
    """As `bpr_gradient`, for three arrays of `shape`."""

    shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    regularization: float = 0.0

    def __post_init__(self) -> None:
        with as_value_error(self):
            self.regularization = options.non_negative(self.regularization, "regularization")
        shapes = dict.fromkeys(BPR_GRADIENT.operands[:3], self.shape)
        self._fix(BPR_GRADIENT, (), **shapes, regularization=Scalar(self.regularization))

    def forward(self, user: Array, positive: Array, negative: Array) -> CallersArray:
        return self._call(user, positive, negative, self.regularization)


@op_class
class BPRStepOp(CheckingOp):
    """As `bpr_step`, for `batch_size` triples."""

    user_shape: Extents
    item_shape: Extents
    batch_size: int
    dtype: DTypeLike
    _: KW_ONLY
    learning_rate: float
    regularization: float = 0.0
    deterministic: bool = False

    def __post_init__(self) -> None:
        with as_value_error(self):
            self._rates = checked_rates(self.name, self.learning_rate, self.regularization)
        self._fix(
            BPR_STEP,
            StepOptions(self.deterministic, self.check),
            user_factors=self.user_shape,
            item_factors=self.item_shape,
            **dict.fromkeys(("users", "positives", "negatives"), Other(self.batch_size)),
            learning_rate=Scalar(self.learning_rate),
            regularization=Scalar(self.regularization),
        )

    def forward(
        self, user_factors: Array, item_factors: Array, users: Array, positives: Array, negatives: Array
    ) -> CallersArray:
        return self._call(user_factors, item_factors, users, positives, negatives, *self._rates)


@op_class
class DotScoreOp(CheckingOp):
    """As `dot_score`: for pairs, if the shapes of the ids are given."""

    user_shape: Extents
    item_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    users: Extents | None = None
    items: Extents | None = None

    def __post_init__(self) -> None:
        shapes = {"users": self.users, "items": self.items}
        ids = {name: Other(shape) for name, shape in shapes.items() if shape is not None}
        self._fix(DOT_SCORE, Checked(self.check), user_factors=self.user_shape, item_factors=self.item_shape, **ids)

    def forward(
        self, user_factors: Array, item_factors: Array, users: Array | None = None, items: Array | None = None
    ) -> CallersArray:
        return self._call(user_factors, item_factors, users, items)


@op_class
class SampleNegativesOp(CheckingOp):
    """As `sample_negatives`, for one matrix and `count` users at a time."""

    interactions: Matrix
    count: int
    n: int = 1
    _: KW_ONLY
    distribution: str = "uniform"

    def __post_init__(self) -> None:
        with as_value_error(self):
            self._matrix, seen = seen_arguments(as_interactions(self.interactions), self.distribution)
            self.dtype, chosen = INT64, SampleOptions(seen, options.at_least(self.n, 0, "n"), self.check)
        self._fix(SAMPLE_NEGATIVES, chosen, **_like(SEEN, self._matrix), users=Other(self.count), seed=Scalar(0))

    def forward(self, users: Array, *, seed: int) -> CallersArray:
        return self._call(*self._matrix, users, checked_seed(seed))


class _RepeatedOp(Op):
    """It runs its primitive on parts of its tables, which differ in shape, so it checks the tables itself."""

    def _check_tables_itself(self, *shapes: Extents) -> None:
        self._table_shapes, self._primitive = shapes, dataclasses.replace(self._primitive, check_operands=None)

    def _check_tables(self, **tables: Array) -> None:
        with as_value_error(self):
            for (name, table), shape in zip(tables.items(), self._table_shapes, strict=True):
                check_fixed(describe(name, table), tuple(shape), dtypes.supported(self.dtype, "dtype"))


@op_class
class RecommendOp(_RepeatedOp):
    """As `recommend`."""

    user_shape: Extents
    item_shape: Extents
    dtype: DTypeLike
    _: KW_ONLY
    k: int
    workspace: int = scoring.DEFAULT_WORKSPACE

    def __post_init__(self) -> None:
        with as_value_error(self):
            self.k, self.workspace = options.at_least(self.k, 0, "k"), options.at_least(self.workspace, 1, "workspace")
            users = layout.as_shape(self.user_shape, "user_shape")
            items = layout.as_shape(self.item_shape, "item_shape")
        self._fix(BEST_ITEMS, BestOptions(min((self.k, *items[:1]))), user_factors=users, item_factors=items)
        self._check_tables_itself(users, items)
        self.out_shape, self.N_total = (users[0], self.k), users[0] * self.k

    def forward(
        self, user_factors: Array, item_factors: Array, exclude: Matrix | None = None
    ) -> tuple[CallersArray, CallersArray]:
        self._check_tables(user_factors=user_factors, item_factors=item_factors)
        return scoring.best_items(self._primitive, user_factors, item_factors, self.k, exclude, self.workspace)


@op_class
class LightGCNPropagateOp(_RepeatedOp):
    """As `lightgcn_propagate`, for one matrix. `out_shape` and `kernel` are those of the users' side."""

    interactions: Matrix
    factors: int
    dtype: DTypeLike

    def __post_init__(self) -> None:
        self.interactions = matrix = as_interactions(self.interactions)
        with as_value_error(self):
            users, items = ((count, options.whole_number(self.factors, "factors")) for count in matrix.shape)
            self.dtype = factor_dtype(Value(dtypes.supported(self.dtype, "dtype"), users, (0, 0), name="the embedding"))
        arrays, chosen = propagation.edge_arguments(matrix, self.dtype)
        self._fix(PROPAGATE, chosen, embeddings=items, **_like(PROPAGATE.operands[1:], arrays), scale=Scalar(1.0))
        self._check_tables_itself(users, items)

    def forward(self, user_emb: Array, item_emb: Array) -> tuple[CallersArray, CallersArray]:
        self._check_tables(user_emb=user_emb, item_emb=item_emb)
        return propagation.layer(self.interactions, (user_emb, item_emb), user_emb.dtype, primitive=self._primitive)
