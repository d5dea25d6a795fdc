"""The kind of primitive that takes an array through a reducer."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from numpy.typing import DTypeLike

from cuops import dtypes, scalars
from cuops.dtypes import INT64, Casting, DType
from cuops.graph.builder import Graph
from cuops.graph.nodes import Node, Reduce
from cuops.kernels.reducer import Reducer
from cuops.layout import Shape
from cuops.primitives.primitive import Kind, Primitive
from cuops.problems.program import KernelMap, Program, float_for
from cuops.problems.reduce import Elements, add_reduction
from cuops.problems.roles import REDUCE_KERNELS
from cuops.runtime.arguments import Value
from cuops.runtime.options import Axes, flag, some_axes

# The dtype that a reduction works in unless told: the array's own, integers widened to 64 bits, a float, or bool.
DefaultDType: TypeAlias = Literal["same", "widened", "float", "truth"]


class ReduceOptions(NamedTuple):
    axis: Axes = None
    dtype: DTypeLike | None = None
    keepdims: bool = False
    ddof: float = 0


class Settled(NamedTuple):
    """A call's options, checked."""

    axes: tuple[int, ...]
    keepdims: bool
    working: DType
    result: DType
    divisor: float


@dataclass(frozen=True, eq=False)
class Reduction(Primitive[ReduceOptions]):
    """From this, a reduction works directly, in `fuse` and `jit`, on Dask and as an op class."""

    reducer: Reducer
    # NumPy's kind letters of the dtypes that it may work in.
    kinds: str
    default_dtype: DefaultDType = "same"
    needs_elements: bool = False
    _: KW_ONLY
    kind: Kind = Kind.REDUCTION
    kernels: KernelMap = field(default_factory=REDUCE_KERNELS.copy)
    out_casting: Casting = "unsafe"

    @property
    def operand_names(self) -> tuple[str, ...]:
        return ("a",)

    def settle(self, given: DType, shape: Shape, options: ReduceOptions, out: DType | None = None) -> Settled:
        axis, dtype, keepdims, ddof = options
        working = working_dtype(given, dtype, out, self.kinds, self.default_dtype)
        axes = some_axes(axis, len(shape))
        count = math.prod(shape[axis] for axis in axes)
        if self.needs_elements and count == 0:
            raise ValueError(f"there are no elements to choose from along axis {axes} of shape {shape}")
        if not isinstance(ddof, numbers.Real):
            raise TypeError(f"ddof must be a number, not {ddof!r}")
        result = INT64 if self.reducer.finds_position else working
        return Settled(axes, flag(keepdims, "keepdims"), working, result, max(count - float(ddof), 0))

    def lower(self, program: Program, options: ReduceOptions, operands: Sequence[Value | None]) -> None:
        (a,) = filter(None, operands)
        call = self.settle(a.dtype, a.shape, options, program.out.dtype if program.out else None)
        add_array_reduction(program, a, self.reducer.of(dtypes.computed(call.working)), call)

    def expand(
        self, graph: Graph, options: ReduceOptions, operands: Sequence[Node | None], out: DType | None
    ) -> list[Node]:
        (a,) = filter(None, operands)
        call = self.settle(a.dtype, a.shape, options, out)
        reducer = self.reducer.of(dtypes.computed(call.working))
        kept = graph.add(Reduce(a, reducer, call.axes, call.result, divisor=call.divisor))
        return [kept if call.keepdims else graph.without_axes(kept, call.axes)]


def working_dtype(given: DType, dtype: object, out: DType | None, kinds: str, default: DefaultDType) -> DType:
    if dtype is not None:
        working = dtypes.supported(dtype, "dtype")
    elif default in ("same", "truth"):
        working = given if default == "same" else dtypes.BOOL
    else:
        working = float_for(given) if default == "float" else dtypes.widened(given)
        if out is not None and dtypes.kind_of(out) in "fc":
            working = dtypes.common([working, out], None)[-1]
    if dtypes.kind_of(working) not in kinds or (given.kind == "c" and working.kind not in "bc"):
        raise TypeError(f"not defined for a of {given}" + (f" with dtype={working}" if working != given else ""))
    return working


def add_array_reduction(program: Program, a: Value, reducer: Reducer, call: Settled) -> None:
    """Reduce an array's own elements, as the program's result."""
    if not a.is_array:
        a = program.encoded(a, a.dtype, scalars.encoder(a.dtype, f"{program.name}: a"))
    elements = Elements.of(a, reducer.dtype)
    shape, order = elements.result_layout(call.axes, call.keepdims)
    result = program.destination(shape, call.result, order, "unsafe")
    add_reduction(program, elements, call.axes, reducer, result, divisor=call.divisor, main=True)
