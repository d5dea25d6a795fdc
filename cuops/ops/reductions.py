"""The reductions: their declarations, and op classes for a fixed shape and dtype."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cuops import dtypes, scalars
from cuops.backends import Array
from cuops.dtypes import INT64, DType
from cuops.kernels import Kernel
from cuops.kernels.reducer import Reducer
from cuops.ops.program import Program, float_for
from cuops.ops.program_op import FixedProgramOp, Operation
from cuops.ops.reduce_layout import REDUCE_KERNELS, Elements, add_reduction
from cuops.runtime import options
from cuops.runtime.arguments import Value


@dataclass(frozen=True)
class Reduction:
    name: str
    reducer: str
    # NumPy's kind letters of the dtypes that it may work in.
    kinds: str
    # The dtype it works in unless told: "own", "widened" for integers of 64 bits, or "float".
    default_dtype: str = "own"
    needs_elements: bool = False

    @property
    def operation(self) -> Operation:
        return Operation(self.name, ("a",), self._build, REDUCE_KERNELS)

    def working_dtype(self, own: DType, dtype: Any = None, out: Value | None = None) -> DType:
        if dtype is not None:
            working = dtypes.supported(dtype, "dtype")
        elif self.default_dtype == "own":
            working = own
        else:
            widened = {"b": INT64, "i": INT64, "u": dtypes.UINT64}.get(own.kind, own)
            working = float_for(own) if self.default_dtype == "float" else widened
            if out and dtypes.kind_of(out.type) in "fc":
                working = dtypes.common([working, out.dtype], None)[-1]
        if dtypes.kind_of(working) not in self.kinds or (own.kind == "c" and working.kind != "c"):
            raise TypeError(f"not defined for a of {own}" + (f" with dtype={working}" if working != own else ""))
        return working

    def result_dtype(self, working: DType) -> DType:
        return INT64 if Reducer(self.reducer, working).finds_place else working

    def add_to(
        self, program: Program, elements: Elements, working: DType, axis: Any, keepdims: Any, ddof: Any = 0
    ) -> None:
        """Make the reduction of `elements` the program's result."""
        axes = options.some_axes(axis, len(elements.shape))
        count = math.prod(elements.shape[axis] for axis in axes)
        if self.needs_elements and count == 0:
            raise ValueError(f"there are no elements to choose from along axis {axes} of shape {elements.shape}")
        if not isinstance(ddof, numbers.Real):
            raise TypeError(f"ddof must be a number, not {ddof!r}")
        reducer = Reducer(self.reducer, dtypes.computed(working))
        shape, order = elements.result_layout(axes, options.flag(keepdims, "keepdims"))
        result = program.destination(shape, self.result_dtype(working), order, "unsafe")
        add_reduction(program, elements, axes, reducer, result, divisor=max(count - float(ddof), 0), main=True)

    def _build(self, program: Program, a: Value, axis: Any, dtype: Any, keepdims: Any, ddof: Any) -> None:
        working = self.working_dtype(a.dtype, dtype, program.out)
        if not a.is_array:
            a = program.encoded(a, a.dtype, scalars.encoder(a.dtype, f"{self.name}: a"))
        self.add_to(program, Elements.of(a, dtypes.computed(working)), working, axis, keepdims, ddof)


SUM = Reduction("sum", "SumOf", "biufc", "widened")
MEAN = Reduction("mean", "MeanOf", "iufc", "float")
VAR = Reduction("var", "VarianceOf", "f", "float")
STD = Reduction("std", "DeviationOf", "f", "float")
MAX = Reduction("max", "MaximumOf", "biuf", needs_elements=True)
MIN = Reduction("min", "MinimumOf", "biuf", needs_elements=True)
ARGMAX = Reduction("argmax", "PlaceOfMaximum", "biuf", needs_elements=True)
ARGMIN = Reduction("argmin", "PlaceOfMinimum", "biuf", needs_elements=True)
LOGSUMEXP = Reduction("logsumexp", "LogSumExpOf", "f", "float")
REDUCTIONS = {own.name: own for own in (SUM, MEAN, VAR, STD, MAX, MIN, ARGMAX, ARGMIN, LOGSUMEXP)}


class _ReduceFwdOp(FixedProgramOp):
    _reduction: ClassVar[Reduction]
    ddof: float = 0

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        axis: int | tuple[int, ...] | None = None,
        keepdims: bool = False,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.axis, self.keepdims = axis, keepdims
        chosen = (axis, None, keepdims, self.ddof)
        super().__init__(
            self._reduction.operation, dtype, data={"a": shape}, options=chosen, kernel_map=kernel_map, tune=tune
        )

    def forward(self, a: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((a,), self._options, out)


class _SpreadFwdOp(_ReduceFwdOp):
    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        *,
        axis: int | tuple[int, ...] | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        kernel_map: Mapping[str, type[Kernel]] | None = None,
        tune: bool = False,
    ) -> None:
        self.ddof = ddof
        super().__init__(shape, dtype, axis=axis, keepdims=keepdims, kernel_map=kernel_map, tune=tune)


class SumFwdOp(_ReduceFwdOp):
    """As `cuops.sum`."""

    _reduction = SUM


class MeanFwdOp(_ReduceFwdOp):
    """As `cuops.mean`."""

    _reduction = MEAN


class VarFwdOp(_SpreadFwdOp):
    """As `cuops.var`."""

    _reduction = VAR


class StdFwdOp(_SpreadFwdOp):
    """As `cuops.std`."""

    _reduction = STD


class MaxFwdOp(_ReduceFwdOp):
    """As `cuops.max`."""

    _reduction = MAX


class MinFwdOp(_ReduceFwdOp):
    """As `cuops.min`."""

    _reduction = MIN


class ArgmaxFwdOp(_ReduceFwdOp):
    """As `cuops.argmax`."""

    _reduction = ARGMAX


class ArgminFwdOp(_ReduceFwdOp):
    """As `cuops.argmin`."""

    _reduction = ARGMIN


class LogSumExpFwdOp(_ReduceFwdOp):
    """As `cuops.logsumexp`."""

    _reduction = LOGSUMEXP
