"""Recommenders for implicit feedback: models, the kernels under them, and evaluation."""

from cuops.recsys.als import ALS
from cuops.recsys.bpr import BPR
from cuops.recsys.evaluation import evaluate
from cuops.recsys.interactions import Interactions
from cuops.recsys.lightgcn import LightGCN
from cuops.recsys.op_classes import (
    ALSStepOp,
    BPRGradientOp,
    BPRStepOp,
    DotScoreOp,
    LightGCNPropagateOp,
    RecommendOp,
    SampleNegativesOp,
)
from cuops.recsys.propagation import lightgcn_embed, lightgcn_propagate
from cuops.recsys.sampling import sample_negatives
from cuops.recsys.scoring import dot_score, recommend
from cuops.recsys.steps import als_step, bpr_gradient, bpr_step

__all__ = [
    "ALS",
    "BPR",
    "ALSStepOp",
    "BPRGradientOp",
    "BPRStepOp",
    "DotScoreOp",
    "Interactions",
    "LightGCN",
    "LightGCNPropagateOp",
    "RecommendOp",
    "SampleNegativesOp",
    "als_step",
    "bpr_gradient",
    "bpr_step",
    "dot_score",
    "evaluate",
    "lightgcn_embed",
    "lightgcn_propagate",
    "recommend",
    "sample_negatives",
]
