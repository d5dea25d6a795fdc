"""Registering a cuops function as a PyTorch operator."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from cuops.runtime.foreign import mapped
from cuops.runtime.tensor_views import dtype_of

Tensor: TypeAlias = Any


def operator(
    name: str,
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Sequence[Tensor | None]] | None = None,
) -> Any:
    """`run` gets detached tensors, and `fake` makes empty results of the right shapes and dtypes.

    `backward` takes the gradient of each result, then the arguments. It returns those of the first few.
    """

    def detached(*arguments: Any) -> Any:
        results = run(*(own.detach() if isinstance(own, torch.Tensor) else own for own in arguments))
        return mapped(lambda result: result.contiguous(), results)

    registered = torch.library.custom_op(f"cuops::{name}", detached, mutates_args=(), schema=schema)
    registered.register_fake(fake)
    if backward:
        registered.register_autograd(lambda ctx, *grads: _gradients(backward, ctx, grads), setup_context=_save)
    return getattr(torch.ops.cuops, name).default


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*(own for own in inputs if isinstance(own, torch.Tensor)))
    ctx.others = {place: own for place, own in enumerate(inputs) if not isinstance(own, torch.Tensor)}


def _gradients(
    backward: Callable[..., Sequence[Tensor | None]], ctx: Any, grads: Sequence[Tensor]
) -> tuple[Tensor | None, ...]:
    tensors = iter(ctx.saved_tensors)
    inputs = [
        ctx.others[place] if place in ctx.others else next(tensors)
        for place in range(len(ctx.others) + len(ctx.saved_tensors))
    ]
    found = [*backward(*grads, *inputs), *[None] * len(inputs)]
    needs = zip(found, inputs, ctx.needs_input_grad, strict=False)
    return tuple(
        _fitted(gradient, own) if is_needed and gradient is not None else None for gradient, own, is_needed in needs
    )


def _fitted(gradient: Tensor, like: Tensor) -> Tensor:
    gradient = gradient.real if gradient.is_complex() and not like.is_complex() else gradient
    return gradient.sum_to_size(like.shape).to(like.dtype)


def result_dtype(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """What an elementwise function or a loss would return, from a call that has no elements."""
    samples = (np.empty(0, dtype_of(own.dtype)) if isinstance(own, torch.Tensor) else own for own in operands)
    return getattr(torch, function(*samples, **options).dtype.name)
