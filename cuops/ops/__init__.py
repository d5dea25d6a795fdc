"""Op classes: the dispatch layer that the functions sit on."""

from cuops.layout import coalesce_broadcast_dims
from cuops.ops.arithmetic import (
    AddFwdOp,
    DivFwdOp,
    FloorDivideFwdOp,
    LerpFwdOp,
    LerpTensorFwdOp,
    MaximumFwdOp,
    MinimumFwdOp,
    MulFwdOp,
    PowFwdOp,
    RemainderFwdOp,
    SubFwdOp,
)
from cuops.ops.map import MapOp, forget_plans
from cuops.ops.plan import Plan, explain
from cuops.ops.unary import UnaryFwdOp

__all__ = [
    "AddFwdOp",
    "DivFwdOp",
    "FloorDivideFwdOp",
    "LerpFwdOp",
    "LerpTensorFwdOp",
    "MapOp",
    "MaximumFwdOp",
    "MinimumFwdOp",
    "MulFwdOp",
    "Plan",
    "PowFwdOp",
    "RemainderFwdOp",
    "SubFwdOp",
    "UnaryFwdOp",
    "coalesce_broadcast_dims",
    "explain",
    "forget_plans",
]
