"""From small maps to the boxes of a larger one's launch. No device is involved."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cuops.kernels import MapKernel, MapOperand, MapProblem
from cuops.kernels.several_maps import SeveralMapsProblem
from cuops.problems import roles
from cuops.problems.maps import MapLayout
from cuops.problems.program import Program
from cuops.runtime.arguments import Value
from cuops.runtime.steps import KernelStep


class LaidOutMap(NamedTuple):
    layout: MapLayout
    operands: Sequence[Value]  # the inputs, and then the outputs


def add_maps(program: Program, maps: Sequence[LaidOutMap]) -> None:
    """Add maps that may run side by side, of which all but the first are small. One launch takes all that fit."""
    while maps:
        (first, *maps), count = maps, len(maps) - 1
        program.add_map(*first, main=True)
        main = program.steps[-1]
        while count and isinstance(main, KernelStep) and isinstance(main.kernel, MapKernel):
            problem, slots = _with_boxes(program, main.kernel, maps[:count])
            if problem.fits_record:
                program.steps.pop()
                program.add(roles.several_maps(problem, of_boxes=slots, of_main=main.operands), main=True)
                maps = maps[count:]
                break
            count = count * 3 // 4


def _with_boxes(
    program: Program, main: MapKernel, maps: Sequence[LaidOutMap]
) -> tuple[SeveralMapsProblem, list[Value]]:
    """Views of one array share a slot, but for inputs and outputs, which the tuner tells apart."""
    slots: dict[Hashable, Value] = {}
    keyed: list[tuple[MapProblem, list[tuple[MapOperand, Hashable, int]]]] = []
    for laid_out, values in maps:
        problem = laid_out.problem
        assert problem
        keyed.append((problem, []))
        for number, (operand, value, shift) in enumerate(zip(problem.operands, values, laid_out.shifts, strict=True)):
            extra = (
                program.extras[value.slot - len(program.arguments)] if value.slot >= len(program.arguments) else None
            )
            key = (extra if isinstance(extra, bytes) else value.slot, value.dtype, number < len(problem.inputs))
            keyed[-1][1].append((operand, key, value.offset + shift - slots.setdefault(key, value).offset))
    numbers = {key: number for number, key in enumerate(sorted(slots, key=lambda key: not slots[key].is_array))}
    boxes = []
    for problem, uses in keyed:
        operands = tuple(dataclasses.replace(operand, array=numbers[key], offset=at) for operand, key, at in uses)
        count = len(problem.inputs)
        boxes.append(dataclasses.replace(problem, inputs=operands[:count], outputs=operands[count:]))
    return SeveralMapsProblem(main, tuple(boxes)), [slots[key] for key in numbers]
