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

_OF_ARRAYS = map_workloads, function_workloads, row_workloads, array_workloads, fused_workloads
_OF_MODELS = recsys_workloads, serving_workloads, training_workloads


def select(
    ops: Sequence[str] | None = None,
    dtypes: Sequence[str] | None = None,
    layouts: Sequence[str] | None = None,
    max_bytes: int | None = None,
) -> list[Workload]:
    """The workloads with these names, cut down to `max_bytes`. Raises ValueError for an unknown name."""
    chosen: list[Workload] = [workload for module in (*_OF_ARRAYS, *_OF_MODELS) for workload in module.workloads()]
    for kind, names, attribute in (("op", ops, "op"), ("dtype", dtypes, "dtype.name"), ("layout", layouts, "layout")):
        name_of = operator.attrgetter(attribute)
        check_names(names, dict.fromkeys(map(name_of, chosen)), f"no workload has the {kind}")
        chosen = [workload for workload in chosen if not names or name_of(workload) in names]
    return list({cut.name: cut for cut in (workload.at_most(max_bytes) for workload in chosen)}.values())
