"""Whole programs for `jit`, written as scientists write them. Each takes NumPy or CuPy as `xp`."""

from collections.abc import Sequence

from cuops.bench.programs import fluids, images, learning, particles, stencils, unsuited
from cuops.bench.programs.program import WholeProgram

PROGRAMS = {
    program.name: program
    for group in (stencils, fluids, particles, learning, images, unsuited)
    for program in group.PROGRAMS
}


def select(names: Sequence[str]) -> list[WholeProgram]:
    """All of them, if no name is given."""
    for name in names:
        if name not in PROGRAMS:
            raise ValueError(f"there is no program {name!r}; choose from {', '.join(PROGRAMS)}")
    return [PROGRAMS[name] for name in names or PROGRAMS]
