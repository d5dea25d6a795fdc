"""All workloads. A new kernel family adds its own here."""

import operator
from collections.abc import Sequence

from cuops.bench import (
    array_workloads,
    function_workloads,
    fused_workloads,
    map_workloads,
    recsys_workloads,
    row_workloads,
    serving_workloads,
    training_workloads,
)
from cuops.bench.workload import Workload, check_names

_FAMILIES = (
    map_workloads.workloads,
    function_workloads.workloads,
    row_workloads.workloads,
    array_workloads.workloads,
    fused_workloads.workloads,
    recsys_workloads.workloads,
    serving_workloads.workloads,
    training_workloads.workloads,
)


def select(
    ops: Sequence[str] | None = None,
    dtypes: Sequence[str] | None = None,
    layouts: Sequence[str] | None = None,
    max_bytes: int | None = None,
) -> list[Workload]:
    """The workloads with these names, cut down to `max_bytes`. Raises ValueError for an unknown name."""
    chosen = [workload for family in _FAMILIES for workload in family()]
    for kind, names, attribute in (("op", ops, "op"), ("dtype", dtypes, "dtype.name"), ("layout", layouts, "layout")):
        name_of = operator.attrgetter(attribute)
        check_names(names, dict.fromkeys(map(name_of, chosen)), f"no workload has the {kind}")
        chosen = [workload for workload in chosen if not names or name_of(workload) in names]
    return list({cut.name: cut for cut in (workload.at_most(max_bytes) for workload in chosen)}.values())
