"""The program that draws unseen items."""

from typing import NamedTuple

from cuops.dtypes import INT64, UINT64
from cuops.kernels.sampling import SampleNegativesKernel, SampleProblem, Seen
from cuops.primitives.primitive import Handwritten
from cuops.problems.indices import check_indices
from cuops.problems.program import Program, require_array
from cuops.problems.reduce import REDUCE_KERNELS
from cuops.runtime.arguments import Value

# The arguments that stand for a matrix to draw from. The last two are None unless draws go by popularity.
SEEN = ("interactions", "items", "mass_before_item", "mass_before_entry")


class SampleOptions(NamedTuple):
    seen: Seen
    per_user: int
    check: bool


def _build(program: Program, chosen: SampleOptions, *operands: Value) -> None:
    (*matrix, users, seed), (seen, per_user, check) = operands, chosen
    require_array(users, "iu", rank=1)
    program.results = (out,) = (program.new((users.size, per_user), INT64),)
    check_indices(program, check, (users, seen.users, "users"))
    if out.size:
        operands = (*(value or program.unused() for value in matrix), users, program.number(seed, UINT64), out)
        program.add("sample", SampleProblem(seen, users.view, per_user), *operands, main=True)


SAMPLE_NEGATIVES = Handwritten(
    "sample_negatives",
    (*SEEN, "users", "seed"),
    _build,
    kernels={"sample": SampleNegativesKernel, **REDUCE_KERNELS},
    optional=SEEN[2:],
)
