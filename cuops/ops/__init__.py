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
from cuops.ops.embedding import EmbeddingBagFwdOp, EmbeddingBwdOp, EmbeddingLookupFwdOp
from cuops.ops.losses import (
    HingeEmbeddingLossAndGradOp,
    HingeEmbeddingLossBwdOp,
    HingeEmbeddingLossFwdOp,
    MarginRankingLossAndGradOp,
    MarginRankingLossBwdOp,
    MarginRankingLossFwdOp,
    MultiMarginLossAndGradOp,
    MultiMarginLossBwdOp,
    MultiMarginLossFwdOp,
)
from cuops.ops.map import MapOp
from cuops.ops.reductions import (
    ArgmaxFwdOp,
    ArgminFwdOp,
    LogSumExpFwdOp,
    MaxFwdOp,
    MeanFwdOp,
    MinFwdOp,
    StdFwdOp,
    SumFwdOp,
    VarFwdOp,
)
from cuops.ops.softmax import LogSoftmaxFwdOp, SoftmaxFwdOp
from cuops.ops.topk import SoftmaxTopKFwdOp, TopKFwdOp
from cuops.ops.unary import UnaryFwdOp
from cuops.runtime.calls import forget_plans
from cuops.runtime.plan import Plan, explain

__all__ = [
    "AddFwdOp",
    "ArgmaxFwdOp",
    "ArgminFwdOp",
    "DivFwdOp",
    "EmbeddingBagFwdOp",
    "EmbeddingBwdOp",
    "EmbeddingLookupFwdOp",
    "FloorDivideFwdOp",
    "HingeEmbeddingLossAndGradOp",
    "HingeEmbeddingLossBwdOp",
    "HingeEmbeddingLossFwdOp",
    "LerpFwdOp",
    "LerpTensorFwdOp",
    "LogSoftmaxFwdOp",
    "LogSumExpFwdOp",
    "MapOp",
    "MarginRankingLossAndGradOp",
    "MarginRankingLossBwdOp",
    "MarginRankingLossFwdOp",
    "MaxFwdOp",
    "MaximumFwdOp",
    "MeanFwdOp",
    "MinFwdOp",
    "MinimumFwdOp",
    "MulFwdOp",
    "MultiMarginLossAndGradOp",
    "MultiMarginLossBwdOp",
    "MultiMarginLossFwdOp",
    "Plan",
    "PowFwdOp",
    "RemainderFwdOp",
    "SoftmaxFwdOp",
    "SoftmaxTopKFwdOp",
    "StdFwdOp",
    "SubFwdOp",
    "SumFwdOp",
    "TopKFwdOp",
    "UnaryFwdOp",
    "VarFwdOp",
    "coalesce_broadcast_dims",
    "explain",
    "forget_plans",
]
