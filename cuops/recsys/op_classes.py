"""The op classes of the recommender kernels: each is a function, built for fixed shapes and a dtype.

As all op classes, they take `kernel_map` and `tune`, and have `out_shape`, `N_total` and `kernel`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from cuops import dtypes, layout
from cuops.backends import Array
from cuops.dtypes import INT64
from cuops.kernels import Kernel
from cuops.ops.base import as_value_error, check_fixed
from cuops.ops.program_op import FixedProgramOp
from cuops.recsys import propagation, scoring
from cuops.recsys.arguments import checked_seed
from cuops.recsys.interactions import as_interactions
from cuops.recsys.programs.als import ALS_STEP
from cuops.recsys.programs.bpr import BPR_GRADIENT, BPR_STEP
from cuops.recsys.programs.factors import BEST_ITEMS, DOT_SCORE, factor_dtype
from cuops.recsys.programs.propagation import PROPAGATE
from cuops.recsys.programs.sampling import SAMPLE_NEGATIVES, SEEN
from cuops.recsys.sampling import seen_arguments
from cuops.recsys.steps import als_arguments, checked_rates, solved
from cuops.runtime import options
from cuops.runtime.arguments import Value, describe

KernelMap: TypeAlias = Mapping[str, type[Kernel]] | None


def _like(names: Sequence[str], arrays: Sequence[Any]) -> dict[str, tuple[Any, Any]]:
    return {name: (array.shape, array.dtype) for name, array in zip(names, arrays, strict=False) if array is not None}


class ALSStepOp(FixedProgramOp):
    """As `als_step`, for one matrix."""

    def __init__(
        self,
        interactions: Any,
        factors: int,
        dtype: Any,
        *,
        regularization: float,
        alpha: float = 40.0,
        solver: str = "cg",
        steps: int = 3,
        kernel_map: KernelMap = None,
        tune: bool = False,
    ) -> None:
        self.interactions = interactions = as_interactions(interactions)
        with as_value_error(self):
            self._inputs, chosen = als_arguments(
                interactions, options.whole_number(factors, "factors"), regularization, alpha, solver, steps
            )
        super().__init__(
            ALS_STEP,
            dtype,
            data={"item_factors": (interactions.shape[1], factors), "user_factors": (interactions.shape[0], factors)},
            others=_like(ALS_STEP.arguments[2:], self._inputs[:3]),
            numbers={"regularization": regularization, "alpha": alpha},
            options=chosen,
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, item_factors: Array, user_factors: Array | None = None) -> Array:
        results = self.run((item_factors, user_factors, *self._inputs), self._options)
        return solved(results, self.interactions, type(self).__name__)


class BPRGradientOp(FixedProgramOp):
    """As `bpr_gradient`, for three arrays of `shape`."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        regularization: float = 0.0,
        kernel_map: KernelMap = None,
        tune: bool = False,
    ) -> None:
        with as_value_error(self):
            self.regularization = options.non_negative(regularization, "regularization")
        data, numbers = dict.fromkeys(BPR_GRADIENT.arguments[:3], shape), {"regularization": regularization}
        super().__init__(BPR_GRADIENT, dtype, data=data, numbers=numbers, kernel_map=kernel_map, tune=tune)

    def forward(self, user: Array, positive: Array, negative: Array) -> Any:
        return self.run((user, positive, negative, self.regularization))


class BPRStepOp(FixedProgramOp):
    """As `bpr_step`, for `batch_size` triples."""

    def __init__(
        self,
        user_shape: Sequence[int],
        item_shape: Sequence[int],
        batch_size: int,
        dtype: Any,
        *,
        learning_rate: float,
        regularization: float = 0.0,
        deterministic: bool = False,
        check: bool = True,
        kernel_map: KernelMap = None,
        tune: bool = False,
    ) -> None:
        with as_value_error(self):
            self._rates = checked_rates(type(self).__name__, learning_rate, regularization)
        super().__init__(
            BPR_STEP,
            dtype,
            data={"user_factors": user_shape, "item_factors": item_shape},
            others=dict.fromkeys(("users", "positives", "negatives"), (batch_size, INT64)),
            numbers={"learning_rate": learning_rate, "regularization": regularization},
            options=(deterministic, check),
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(
        self, user_factors: Array, item_factors: Array, users: Array, positives: Array, negatives: Array
    ) -> Array:
        return self.run((user_factors, item_factors, users, positives, negatives, *self._rates), self._options)


class DotScoreOp(FixedProgramOp):
    """As `dot_score`: for pairs, if the shapes of the ids are given."""

    def __init__(
        self,
        user_shape: Sequence[int],
        item_shape: Sequence[int],
        dtype: Any,
        *,
        users: Sequence[int] | None = None,
        items: Sequence[int] | None = None,
        check: bool = True,
        kernel_map: KernelMap = None,
        tune: bool = False,
    ) -> None:
        data = {"user_factors": user_shape, "item_factors": item_shape}
        others = {name: (shape, INT64) for name, shape in (("users", users), ("items", items)) if shape is not None}
        super().__init__(DOT_SCORE, dtype, data=data, others=others, options=(check,), kernel_map=kernel_map, tune=tune)

    def forward(
        self, user_factors: Array, item_factors: Array, users: Array | None = None, items: Array | None = None
    ) -> Array:
        return self.run((user_factors, item_factors, users, items), self._options)


class SampleNegativesOp(FixedProgramOp):
    """As `sample_negatives`, for one matrix and `count` users at a time."""

    def __init__(
        self,
        interactions: Any,
        count: int,
        n: int = 1,
        *,
        distribution: str = "uniform",
        check: bool = True,
        kernel_map: KernelMap = None,
        tune: bool = False,
    ) -> None:
        with as_value_error(self):
            self._inputs, seen = seen_arguments(as_interactions(interactions), distribution)
            chosen = (seen, options.at_least(n, 0, "n"), check)
        others = {**_like(SEEN, self._inputs), "users": (count, INT64)}
        super().__init__(
            SAMPLE_NEGATIVES,
            INT64,
            data={},
            others=others,
            numbers={"seed": 0},
            options=chosen,
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, users: Array, *, seed: int) -> Array:
        return self.run((*self._inputs, users, checked_seed(seed)), self._options)


class _RepeatedOp(FixedProgramOp):
    """Runs its operation on parts of its arrays, so it checks their shapes itself."""

    _table_shapes: tuple[tuple[int, ...], ...]

    def _check_tables(self, **tables: Array) -> None:
        for (name, table), shape in zip(tables.items(), self._table_shapes, strict=True):
            with as_value_error(self):
                check_fixed(describe(name, table), shape, self.dtype)

    def _check_inputs(self, values: Sequence[Any]) -> None:
        """The parts differ in shape."""


class RecommendOp(_RepeatedOp):
    """As `recommend`."""

    def __init__(
        self,
        user_shape: Sequence[int],
        item_shape: Sequence[int],
        dtype: Any,
        *,
        k: int,
        workspace: int = scoring.DEFAULT_WORKSPACE,
        kernel_map: KernelMap = None,
        tune: bool = False,
    ) -> None:
        with as_value_error(self):
            self.k, self.workspace = options.at_least(k, 0, "k"), options.at_least(workspace, 1, "workspace")
            self._table_shapes = layout.as_shape(user_shape, "user_shape"), layout.as_shape(item_shape, "item_shape")
        data, chosen = (
            {"user_factors": user_shape, "item_factors": item_shape},
            (min((k, *self._table_shapes[1][:1])), 0),
        )
        super().__init__(BEST_ITEMS, dtype, data=data, options=chosen, kernel_map=kernel_map, tune=tune)
        self.out_shape = (self.out_shape[0], self.k)
        self.N_total = self.out_shape[0] * self.k

    def forward(self, user_factors: Array, item_factors: Array, exclude: Any = None) -> tuple[Array, Array]:
        self._check_tables(user_factors=user_factors, item_factors=item_factors)
        return scoring.best_items(self, user_factors, item_factors, self.k, exclude, self.workspace)


class LightGCNPropagateOp(_RepeatedOp):
    """As `lightgcn_propagate`, for one matrix. `out_shape` and `kernel` are those of the users' side."""

    def __init__(
        self, interactions: Any, factors: int, dtype: Any, *, kernel_map: KernelMap = None, tune: bool = False
    ) -> None:
        self.interactions = interactions = as_interactions(interactions)
        with as_value_error(self):
            self._table_shapes = tuple(
                (count, options.whole_number(factors, "factors")) for count in interactions.shape
            )
            own = dtypes.supported(dtype, "dtype")
            own = factor_dtype(Value("the embedding", own, self._table_shapes[0], (0, 0)))
        arrays, chosen = propagation.edge_arguments(interactions, own)
        data, others = {"embeddings": self._table_shapes[1]}, _like(PROPAGATE.arguments[1:], arrays)
        super().__init__(
            PROPAGATE,
            own,
            data=data,
            others=others,
            numbers={"scale": 1.0},
            options=chosen,
            kernel_map=kernel_map,
            tune=tune,
        )

    def forward(self, user_emb: Array, item_emb: Array) -> tuple[Array, Array]:
        self._check_tables(user_emb=user_emb, item_emb=item_emb)
        return propagation.layer(self.interactions, (user_emb, item_emb), self.dtype, op=self)
