"""All workloads. A new kernel family adds its own here."""

import importlib
import operator
from collections.abc import Sequence

from cuops.bench.workload import Workload, check_names

# They are imported when needed, as some import SciPy. That reads its settings once, and a user's script may make them.
_FAMILIES = ("map", "function", "row", "array", "fused", "recsys", "serving", "training")


def select(
    ops: Sequence[str] | None = None,
    dtypes: Sequence[str] | None = None,
    layouts: Sequence[str] | None = None,
    max_bytes: int | None = None,
) -> list[Workload]:
    """The workloads with these names, cut down to `max_bytes`. Raises ValueError for an unknown name."""
    modules = [importlib.import_module(f"cuops.bench.{family}_workloads") for family in _FAMILIES]
    chosen: list[Workload] = [workload for module in modules for workload in module.workloads()]
    for kind, names, attribute in (("op", ops, "op"), ("dtype", dtypes, "dtype.name"), ("layout", layouts, "layout")):
        name_of = operator.attrgetter(attribute)
        check_names(names, dict.fromkeys(map(name_of, chosen)), f"no workload has the {kind}")
        chosen = [workload for workload in chosen if not names or name_of(workload) in names]
    return list({cut.name: cut for cut in (workload.at_most(max_bytes) for workload in chosen)}.values())
