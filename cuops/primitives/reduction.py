"""Declaring a reduction, and cuops' own."""

import functools
import math
import numbers
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cuops import dtypes, scalars
from cuops.dtypes import INT64, DType
from cuops.graph.builder import Graph
from cuops.graph.nodes import Node, Reduce
from cuops.kernels import reducer as reducers
from cuops.kernels.reducer import Reducer
from cuops.layout import Shape
from cuops.primitives.operation import Operation
from cuops.problems.program import Program, float_for
from cuops.problems.reduce import REDUCE_KERNELS, Elements, add_reduction
from cuops.runtime import options
from cuops.runtime.arguments import Value


class Settled(NamedTuple):
    """A call's options, checked."""

    axes: tuple[int, ...]
    keepdims: bool
    working: DType
    result: DType
    divisor: float


@dataclass(frozen=True, eq=False)
class Reduction:
    """All that `fuse`, `explain` and Dask need to know of a reduction."""

    name: str
    reducer: Reducer
    # NumPy's kind letters of the dtypes that it may work in.
    kinds: str
    # The dtype that it works in unless told: the array's own, integers widened to 64 bits, a float, or bool.
    default_dtype: Literal["own", "widened", "float", "truth"] = "own"
    needs_elements: bool = False

    @functools.cached_property
    def operation(self) -> "ReduceOperation":
        """Its options are ``(axis, dtype, keepdims, ddof)``."""
        return ReduceOperation(
            self.name, ("a",), self._lower, REDUCE_KERNELS, (), self._expand, False, "unsafe", reduction=self
        )

    def settle(
        self, own: DType, shape: Shape, axis: object, dtype: object, keepdims: object, ddof: object, out: DType | None
    ) -> Settled:
        working, axes = self._working_dtype(own, dtype, out), options.some_axes(axis, len(shape))
        count = math.prod(shape[axis] for axis in axes)
        if self.needs_elements and count == 0:
            raise ValueError(f"there are no elements to choose from along axis {axes} of shape {shape}")
        if not isinstance(ddof, numbers.Real):
            raise TypeError(f"ddof must be a number, not {ddof!r}")
        result = INT64 if self.reducer.finds_place else working
        return Settled(axes, options.flag(keepdims, "keepdims"), working, result, max(count - float(ddof), 0))

    def _working_dtype(self, own: DType, dtype: object, out: DType | None) -> DType:
        if dtype is not None:
            working = dtypes.supported(dtype, "dtype")
        elif self.default_dtype in ("own", "truth"):
            working = own if self.default_dtype == "own" else dtypes.BOOL
        else:
            widened = {"b": INT64, "i": INT64, "u": dtypes.UINT64}.get(own.kind, own)
            working = float_for(own) if self.default_dtype == "float" else widened
            if out is not None and dtypes.kind_of(out) in "fc":
                working = dtypes.common([working, out], None)[-1]
        if dtypes.kind_of(working) not in self.kinds or (own.kind == "c" and working.kind not in "bc"):
            raise TypeError(f"not defined for a of {own}" + (f" with dtype={working}" if working != own else ""))
        return working

    def _lower(self, program: Program, a: Value, axis: object, dtype: object, keepdims: object, ddof: object) -> None:
        call = self.settle(a.dtype, a.shape, axis, dtype, keepdims, ddof, program.out.dtype if program.out else None)
        add_own_reduction(program, a, self.reducer.of(dtypes.computed(call.working)), call)

    def _expand(
        self, graph: Graph, a: Node, axis: object, dtype: object, keepdims: object, ddof: object, out: DType | None
    ) -> tuple[Node]:
        call = self.settle(a.dtype, a.shape, axis, dtype, keepdims, ddof, out)
        reducer = self.reducer.of(dtypes.computed(call.working))
        kept = graph.add(Reduce(a, reducer, call.axes, call.result, divisor=call.divisor))
        return (kept if call.keepdims else graph.without_axes(kept, call.axes),)


def add_own_reduction(program: Program, a: Value, reducer: Reducer, call: Settled) -> None:
    """Of an array's own elements, as the program's result."""
    if not a.is_array:
        a = program.encoded(a, a.dtype, scalars.encoder(a.dtype, f"{program.name}: a"))
    elements = Elements.of(a, reducer.dtype)
    shape, order = elements.result_layout(call.axes, call.keepdims)
    result = program.destination(shape, call.result, order, "unsafe")
    add_reduction(program, elements, call.axes, reducer, result, divisor=call.divisor, main=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReduceOperation(Operation):
    reduction: Reduction


SUM = Reduction("sum", reducers.SUM_OF, "biufc", "widened")
MEAN = Reduction("mean", reducers.MEAN_OF, "iufc", "float")
VAR = Reduction("var", reducers.VARIANCE_OF, "f", "float")
STD = Reduction("std", reducers.DEVIATION_OF, "f", "float")
MAX = Reduction("max", reducers.MAXIMUM_OF, "biuf", needs_elements=True)
MIN = Reduction("min", reducers.MINIMUM_OF, "biuf", needs_elements=True)
ARGMAX = Reduction("argmax", reducers.PLACE_OF_MAXIMUM, "biuf", needs_elements=True)
ARGMIN = Reduction("argmin", reducers.PLACE_OF_MINIMUM, "biuf", needs_elements=True)
LOGSUMEXP = Reduction("logsumexp", reducers.LOG_SUM_EXP_OF, "f", "float")
PROD = Reduction("prod", reducers.PRODUCT_OF, "biufc", "widened")
ANY = Reduction("any", reducers.MAXIMUM_OF, "b", "truth")
ALL = Reduction("all", reducers.MINIMUM_OF, "b", "truth")
NANSUM = Reduction("nansum", reducers.SUM_OF_NUMBERS, "biufc", "widened")
NANPROD = Reduction("nanprod", reducers.PRODUCT_OF_NUMBERS, "biufc", "widened")
NANMEAN = Reduction("nanmean", reducers.MEAN_OF_NUMBERS, "fc", "float")
NANMAX = Reduction("nanmax", reducers.LARGEST_NUMBER_OF, "biuf", needs_elements=True)
NANMIN = Reduction("nanmin", reducers.SMALLEST_NUMBER_OF, "biuf", needs_elements=True)
