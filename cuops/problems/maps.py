"""From a map's arguments to the problem that a kernel sees. No device is involved."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cuops import dtypes, layout
from cuops.dtypes import Casting, DType
from cuops.kernels import Functor, MapOperand, MapProblem
from cuops.kernels.access import ADDRESS
from cuops.kernels.map_banded import bands_of
from cuops.kernels.map_tiled import transposed_axis
from cuops.layout import PHASES, Shape, Strides
from cuops.problems import roles
from cuops.problems.roles import KernelCall
from cuops.runtime.arguments import Value
from cuops.scalars import Encoder


@dataclass(frozen=True)
class Loop:
    """A functor, with the dtypes that it takes and returns."""

    functor: Functor
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    # For each input that is a scalar: the dtype it travels in, and its encoder. Any other travels in its own dtype.
    scalars: Mapping[int, tuple[DType, Encoder]] = field(default_factory=dict)


@dataclass(frozen=True)
class MapLayout:
    shape: Shape
    order: list[int]  # of a new array's axes, slowest first
    problem: MapProblem | None  # None if there are no elements
    # For each operand, the bytes from its first element to the one that the kernel starts at.
    shifts: tuple[int, ...] = ()


def map_call(problem: MapProblem, inputs: Sequence[Value], outs: Sequence[Value]) -> KernelCall:
    """Choose the path. `inputs` ends with the mask, if there is one."""
    problem = _with_shared_arrays(problem, inputs[: len(problem.inputs)])
    if len(problem.shape) == 1:
        role = roles.contiguous_map
    elif bands_of(problem):
        role = roles.banded_map
    else:
        role = roles.strided_map if transposed_axis(problem) is None else roles.tiled_map
    return role(problem, inputs=inputs, outs=outs)


def _with_shared_arrays(problem: MapProblem, inputs: Sequence[Value]) -> MapProblem:
    """Mark the inputs that are views of one array."""
    pairs = list(zip(problem.inputs, inputs, strict=True))
    views = Counter(value.slot for operand, value in pairs if operand.is_pointer and operand.dtype != ADDRESS)
    if max(views.values(), default=0) < 2:
        return problem
    marked = (
        replace(operand, array=value.slot, offset=value.offset)
        if views[value.slot] > 1 and operand.dtype != ADDRESS
        else operand
        for operand, value in pairs
    )
    return replace(problem, inputs=tuple(marked))


def lay_out(
    loop: Loop, inputs: Sequence[Value], mask: Value | None, outs: Sequence[Value | None], casting: Casting
) -> MapLayout:
    sources = (*inputs, mask) if mask else tuple(inputs)
    given = [out for out in outs if out]
    shape = layout.broadcast_shapes([(argument.name, argument.shape) for argument in (*sources, *given)])
    if mask:
        check_mask(mask)
    for out, result in zip(outs, loop.outputs, strict=True):
        if out:
            check_out(out, shape, result, casting)

    order = layout.memory_order([argument.spread(len(shape)) for argument in (*sources, *given)], len(shape))
    if 0 in shape:
        return MapLayout(shape, order, None)

    results = [
        out or Value(dtype, shape, layout.dense_strides(shape, dtype.itemsize, order), name="out")
        for out, dtype in zip(outs, loop.outputs, strict=True)
    ]
    arguments = (*sources, *results)
    extents, strides, shifts = _in_output_order(
        shape, [argument.spread(len(shape)) for argument in arguments], len(sources)
    )
    loop_dtypes = (*loop.inputs, *([dtypes.BOOL] if mask else []), *loop.outputs)
    operands = [
        MapOperand(argument.dtype, extents, strides[slot], (argument.phase + shifts[slot]) % PHASES, loop_dtype=dtype)
        if argument.is_array
        else MapOperand(loop.scalars.get(slot, (argument.dtype,))[0], extents, loop_dtype=dtype)
        for slot, (argument, dtype) in enumerate(zip(arguments, loop_dtypes, strict=True))
    ]
    problem = MapProblem(
        loop.functor,
        extents,
        inputs=tuple(operands[: len(inputs)]),
        outputs=tuple(operands[len(sources) :]),
        mask=operands[len(inputs)] if mask else None,
    )
    return MapLayout(shape, order, problem, shifts)


def check_mask(mask: Value) -> None:
    if dtypes.is_weak(mask.type) or mask.type != dtypes.BOOL:
        raise TypeError(f"where must be of bool, not {dtypes.type_name(mask.type)}")


def check_out(out: Value, shape: Shape, result: DType, casting: Casting) -> None:
    if not out.is_array:
        raise TypeError(f"{out.name} must be an array, not a scalar")
    if out.shape != shape:
        raise ValueError(f"{out.name} has shape {out.shape}, but the result has shape {shape}")
    if not dtypes.can_cast(result, out.dtype, casting):
        raise TypeError(f"cannot cast the result from {result} to {out.name} of {out.type} with casting={casting!r}")
    if out.overlaps_itself():
        raise ValueError(
            f"{out.name} overlaps itself (shape {out.shape}, strides {out.strides}), as a broadcast view does"
        )


def _in_output_order(
    shape: Shape, operands: Sequence[Strides], output: int
) -> tuple[Shape, list[Strides], tuple[int, ...]]:
    """Sort, flip and merge the axes so that the output is walked forward through memory."""
    axes = sorted(range(len(shape)), key=lambda axis: -abs(operands[output][axis]))
    extents = tuple(shape[axis] for axis in axes)
    strides = [[steps[axis] for axis in axes] for steps in operands]
    shifts = [0] * len(operands)
    inner = max((axis for axis, extent in enumerate(extents) if extent > 1), default=0)
    for axis, extent in enumerate(extents):
        # A transposed input is tiled only if read forward, so along its fastest axis it decides.
        turned = (steps for steps in strides[:output] if axis != inner and 0 < abs(steps[axis]) < abs(steps[inner]))
        if next(turned, strides[output])[axis] < 0:
            for slot, steps in enumerate(strides):
                shifts[slot] += (extent - 1) * steps[axis]
                steps[axis] = -steps[axis]
    return *layout.coalesce(extents, [tuple(steps) for steps in strides]), tuple(shifts)
