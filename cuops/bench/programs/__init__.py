"""Whole programs for `jit`: calls of published packages, and a few loops of our own."""

from collections.abc import Sequence

from cuops.bench.programs import images, inverse_problems, learning, loops, solar
from cuops.bench.programs.program import WholeProgram
from cuops.bench.workload import check_names

PROGRAMS = {
    program.name: program for group in (images, solar, inverse_problems, learning, loops) for program in group.PROGRAMS
}


def select(names: Sequence[str]) -> list[WholeProgram]:
    """A name is a program's, or its part before the slash. No name selects them all."""
    families = {name: name.partition("/")[0] for name in PROGRAMS}
    check_names(names, dict.fromkeys([*families.values(), *PROGRAMS]), "there is no program")
    return [PROGRAMS[name] for name, family in families.items() if not names or name in names or family in names]
