"""Whole programs for `jit`, written as scientists write them. Each takes NumPy or CuPy as `xp`."""

from collections.abc import Sequence

from cuops.bench.programs import fluids, images, learning, particles, stencils, unsuited
from cuops.bench.programs.program import WholeProgram
from cuops.bench.workload import check_names

PROGRAMS = {
    program.name: program
    for group in (stencils, fluids, particles, learning, images, unsuited)
    for program in vars(group).values()
    if isinstance(program, WholeProgram)
}


def select(names: Sequence[str]) -> list[WholeProgram]:
    """All of them, if no name is given."""
    check_names(names, PROGRAMS, "there is no program")
    return [PROGRAMS[name] for name in names or PROGRAMS]
