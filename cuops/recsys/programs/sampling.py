"""The program that draws unseen items."""

from typing import NamedTuple

from cuops.dtypes import INT64, UINT64
from cuops.kernels.sampling import SampleNegativesKernel, SampleProblem, Seen
from cuops.primitives.primitive import Handwritten
from cuops.problems.indices import check_indices
from cuops.problems.program import Program, require_array
from cuops.problems.roles import REDUCE_KERNELS, Slots, kernels_of, role
from cuops.runtime.arguments import Value

# The arguments that stand for a matrix to draw from. The last two are None unless draws go by popularity.
SEEN = ("interactions", "items", "mass_before_item", "mass_before_entry")


class SampleOptions(NamedTuple):
    seen: Seen
    per_user: int
    check: bool


@role("sample", SampleNegativesKernel)
def _sample(*, matrix: Slots, users: Value, seed: Value, out: Value) -> Slots:
    return *matrix, users, seed, out


def _build(program: Program, chosen: SampleOptions, *operands: Value) -> None:
    (*matrix, users, seed), (seen, per_user, check) = operands, chosen
    require_array(users, "iu", rank=1)
    program.results = (out,) = (program.new((users.size, per_user), INT64),)
    check_indices(program, check, (users, seen.users, "users"))
    if out.size:
        problem, seed = SampleProblem(seen, users.view, per_user), program.number(seed, UINT64)
        program.add(_sample(problem, matrix=matrix, users=users, seed=seed, out=out), main=True)


SAMPLE_NEGATIVES = Handwritten(
    "sample_negatives",
    (*SEEN, "users", "seed"),
    _build,
    kernels=kernels_of(_sample) | REDUCE_KERNELS,
    optional=SEEN[2:],
)
