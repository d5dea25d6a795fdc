"""The reduction that a fused function may end in: the reduce kernel applies the functor as it reads."""

from cuops import dtypes
from cuops.functions.fusion.reduced import Reduced
from cuops.functions.fusion.source import Expression
from cuops.ops.program import Program
from cuops.ops.program_op import Operation
from cuops.ops.reduce_layout import REDUCE_KERNELS, Elements
from cuops.runtime.arguments import Value


def closing_reduction(expression: Expression, reduced: Reduced) -> Operation:
    loop, reduction, (axis, dtype, keepdims, ddof) = expression.loop, reduced.reduction, reduced.options
    working = reduction.working_dtype(loop.outputs[0], dtype)

    def build(program: Program, *values: Value) -> None:
        inputs = [
            program.encoded(value, *loop.scalars[value.slot]) if value.slot in loop.scalars else value
            for value in values
        ]
        elements = Elements(loop.functor, inputs, loop.inputs, dtypes.computed(loop.outputs[0]))
        reduction.add_to(program, elements, working, axis, keepdims, ddof)

    return Operation(expression.name, tuple(expression.input_names), build, REDUCE_KERNELS, is_shared=False)
