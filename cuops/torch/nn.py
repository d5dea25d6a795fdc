"""Modules to use in place of PyTorch's. Each is a subclass of its namesake, with the same arguments and ``state_dict``.

With an option or an input that cuops has no kernel for, a module runs PyTorch's own forward pass.
"""

import torch

from cuops.torch import embedding, losses, rows
from cuops.torch.operator import Tensor

__all__ = [
    "CrossEntropyLoss",
    "Embedding",
    "EmbeddingBag",
    "HingeEmbeddingLoss",
    "LayerNorm",
    "MarginRankingLoss",
    "MultiMarginLoss",
    "RMSNorm",
]


class _ChecksIndices:
    # Without the check, a call does not wait for the GPU, and can be captured in a graph.
    check = True


def _fits(x: Tensor, shape: tuple[int, ...]) -> bool:
    return x.is_floating_point() and not x.is_nested and len(shape) > 0 and tuple(x.shape[-len(shape) :]) == shape


def _flat(parameter: Tensor | None) -> Tensor | None:
    return None if parameter is None else parameter.flatten()


class LayerNorm(torch.nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        if not _fits(input, self.normalized_shape):
            return super().forward(input)
        x = input.flatten(-len(self.normalized_shape))
        return rows.layer_norm(x, _flat(self.weight), _flat(self.bias), eps=self.eps).reshape(input.shape)


class RMSNorm(torch.nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        if not _fits(x, self.normalized_shape):
            return super().forward(x)
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if self.eps is None else self.eps
        return rows.rms_norm(x.flatten(-len(self.normalized_shape)), _flat(self.weight), eps=eps).reshape(x.shape)


class Embedding(_ChecksIndices, torch.nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        if self.max_norm is not None or self.scale_grad_by_freq or self.sparse or input.is_nested:
            return super().forward(input)
        found = embedding.embedding_lookup(self.weight, input, check=self.check)
        if self.padding_idx is None:
            return found
        return torch.where((input == self.padding_idx).unsqueeze(-1), found.detach(), found)


class EmbeddingBag(_ChecksIndices, torch.nn.EmbeddingBag):
    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        weights = per_sample_weights
        is_plain = self.max_norm is None and self.padding_idx is None and not (self.scale_grad_by_freq or self.sparse)
        has_bags = not input.is_nested and input.dim() == (2 if offsets is None else 1)
        takes_weights = weights is None or (self.mode == "sum" and weights.shape == input.shape)
        if not (is_plain and has_bags and takes_weights and self.mode in ("sum", "mean")):
            return super().forward(input, offsets, weights)
        starts = torch.arange(input.shape[0], device=input.device) * input.shape[1] if offsets is None else offsets
        bags = embedding.embedding_bag(
            self.weight, input.flatten(), starts, mode=self.mode, weights=_flat(weights), check=self.check
        )
        return bags[:-1] if self.include_last_offset and offsets is not None else bags


class CrossEntropyLoss(_ChecksIndices, torch.nn.CrossEntropyLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if input.dim() > 2:
            # PyTorch has the classes on axis 1.
            input, target = input.movedim(1, -1), target.movedim(1, -1) if target.is_floating_point() else target
        elif input.dim() == 1 and not target.is_floating_point():
            target = target.squeeze()
        return losses.cross_entropy(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            reduction=self.reduction,
            check=self.check,
        )


class MarginRankingLoss(torch.nn.MarginRankingLoss):
    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return losses.margin_ranking_loss(input1, input2, target, margin=self.margin, reduction=self.reduction)


class HingeEmbeddingLoss(torch.nn.HingeEmbeddingLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return losses.hinge_embedding_loss(input, target, margin=self.margin, reduction=self.reduction)


class MultiMarginLoss(_ChecksIndices, torch.nn.MultiMarginLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if input.dim() != 2:
            return super().forward(input, target)
        return losses.multi_margin_loss(
            input, target, p=self.p, margin=self.margin, weight=self.weight, reduction=self.reduction, check=self.check
        )
