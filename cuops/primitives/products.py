"""Large matrix products in a fused function. They are the array library's own, between kernels."""

import numpy as np

from cuops import dtypes, layout
from cuops.backends import Array, Backend
from cuops.primitives.primitive import Handwritten, NoOptions
from cuops.problems.program import Program, require_array
from cuops.runtime.arguments import Value
from cuops.runtime.steps import HostStep


def _lower(program: Program, _: NoOptions, a: Value, b: Value) -> None:
    for operand in (a, b):
        require_array(operand, "biufc")
        if not operand.shape:
            raise ValueError(f"{operand.name} must have an axis")
    if a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not match in the axis that is summed")
    dtype = dtypes.common([a.dtype, b.dtype], None)[0]
    # Neither library multiplies in bfloat16.
    working = dtypes.FLOAT32 if dtype == dtypes.BFLOAT16 else dtype
    a, b = (x if x.dtype == working else program.dense(x, working) for x in (a, b))
    stack = layout.broadcast_shapes([("a", a.shape[:-2]), ("b", b.shape[:-2])])
    product = program.new((*stack, *a.shape[-2:-1], *b.shape[1:][-1:]), working)
    if a.size and b.size:
        program.steps.append(HostStep("the array library's matmul", _multiply, (a, b, product)))
    else:
        program.fill(product, 0)
    program.results = (program.dense(product, dtype),)


def _multiply(backend: Backend, a: Array, b: Array, out: Array) -> None:
    # A warning that was turned into an error would end the call between two of its kernels.
    with np.errstate(all="ignore"):
        backend.library.matmul(a, b, out=out)


MATMUL = Handwritten[NoOptions]("matmul", ("a", "b"), _lower)
