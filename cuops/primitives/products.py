"""Matrix products in a fused function. They are the array library's own, between kernels."""

import functools
from collections.abc import Callable

from cuops import dtypes, layout
from cuops.backends import Array, Backend
from cuops.layout import Shape
from cuops.primitives.primitive import Handwritten, NoOptions
from cuops.problems.program import Program, require_array
from cuops.runtime.arguments import Value
from cuops.runtime.steps import HostStep


def _matmul_shape(a: Shape, b: Shape) -> Shape:
    return (*layout.broadcast_shapes([("a", a[:-2]), ("b", b[:-2])]), *a[-2:-1], *b[1:][-1:])


def _dot_shape(a: Shape, b: Shape) -> Shape:
    return (*a[:-1], *b[:-2], *b[1:][-1:])


def _lower(
    name: str, shape_of: Callable[[Shape, Shape], Shape], program: Program, _: NoOptions, a: Value, b: Value
) -> None:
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
    product = program.new(shape_of(a.shape, b.shape), working)
    if a.size and b.size:
        program.steps.append(
            HostStep(f"the array library's {name}", functools.partial(_multiply, name), (a, b, product))
        )
    else:
        program.fill(product, 0)
    program.results = (program.dense(product, dtype),)


def _multiply(name: str, backend: Backend, a: Array, b: Array, out: Array) -> None:
    getattr(backend.library, name)(a, b, out=out)


MATMUL = Handwritten[NoOptions]("matmul", ("a", "b"), functools.partial(_lower, "matmul", _matmul_shape))
DOT = Handwritten[NoOptions]("dot", ("a", "b"), functools.partial(_lower, "dot", _dot_shape))
