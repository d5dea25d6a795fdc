"""Op classes: cuops' functions, each built ahead for given shapes and a dtype."""

# ruff: noqa: F403
from cuops.layout import coalesce_broadcast_dims as coalesce_broadcast_dims
from cuops.ops.indexing import *
from cuops.ops.losses import *
from cuops.ops.maps import *
from cuops.ops.reductions import *
from cuops.ops.rows import *
from cuops.runtime.calls import forget_plans as forget_plans
from cuops.runtime.plan import Plan as Plan
from cuops.runtime.plan import explain as explain

globals()["__all__"] = ["Plan", "coalesce_broadcast_dims", "explain", "forget_plans"] + [
    name for name in dir() if name.endswith("Op") and name not in ("Op", "CheckingOp")
]
