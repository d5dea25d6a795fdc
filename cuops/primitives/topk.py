"""Top-k selection."""

import functools
from typing import NamedTuple

from cuops.dtypes import INT64
from cuops.kernels.key_jobs import Emitted
from cuops.kernels.select import Order
from cuops.primitives.primitive import Handwritten
from cuops.problems.program import Program, float_for, require_array
from cuops.problems.roles import REDUCE_KERNELS, SELECT_KERNELS
from cuops.problems.selection import add_selection
from cuops.runtime import options
from cuops.runtime.arguments import Value


class TopKOptions(NamedTuple):
    k: int
    axis: int = -1
    largest: bool = True


def _build(program: Program, chosen: TopKOptions, x: Value, what: Emitted = "Values") -> None:
    k, axis, largest = chosen
    require_array(x)
    if not x.shape:
        raise ValueError(f"{x.name} must have an axis to select along, but is 0-d")
    axis = options.one_axis(axis, len(x.shape))
    order: Order = "Largest" if options.flag(largest, "largest") else "Smallest"
    if not 0 <= options.whole_number(k, "k") <= x.shape[axis]:
        raise ValueError(f"k must be from 0 to {x.shape[axis]}, the length of the axis, not {k}")
    axes = [*(other for other in range(len(x.shape)) if other != axis), axis]
    shape = (*x.shape[:axis], int(k), *x.shape[axis + 1 :])
    dtype = float_for(x.dtype) if what == "Probabilities" else x.dtype
    program.results = results = program.new(shape, dtype, axes), program.new(shape, INT64, axes)
    if results[0].size:
        rows = program.merged(x.transposed(axes), len(axes) - 1, 1, contiguous=True)
        add_selection(program, rows, int(k), results, order=order, what=what)


TOPK = Handwritten("topk", ("x",), _build, kernels=SELECT_KERNELS)
SOFTMAX_TOPK = Handwritten[TopKOptions](
    "softmax_topk",
    ("logits",),
    functools.partial(_build, what="Probabilities"),
    kernels={**SELECT_KERNELS, **REDUCE_KERNELS},
)
