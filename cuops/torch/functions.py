"""Any function of NumPy or CuPy arrays as a differentiable function of tensors."""

import functools

import numpy as np
import torch

from cuops.grad import vjp
from cuops.runtime import tensor_views, trees
from cuops.torch.operator import Argument, Tensor, TorchFunction


def function(f: TorchFunction) -> TorchFunction:
    """Return `f`, which is written for NumPy or CuPy, as a function of tensors that autograd differentiates.

    Arguments and results may be tuples, lists and dicts. `f` gets copies, so its writes do not reach the tensors.
    """

    def of_tensors(*args: Argument, **kwargs: Argument) -> Argument:
        leaves: list[Argument] = []
        structure = trees.flatten((args, kwargs), leaves, _unless_tensor)
        structures = []

        def flat(*arrays: Argument) -> tuple[Argument, ...]:
            given: Argument = trees.rebuilt(structure, iter(arrays))
            results: list[Argument] = []
            structures.append(trees.flatten(f(*given[0], **given[1]), results, _unless_numeric))
            return tuple(results)

        tensors = _applied(flat, leaves)
        return trees.rebuilt(structures[0], iter(tensors))

    return functools.wraps(f, updated=())(torch.compiler.disable(of_tensors))


def _unless_tensor(value: object) -> trees.Constant | None:
    return None if isinstance(value, torch.Tensor) else trees.Constant(value, None)


def _unless_numeric(value: object) -> trees.Constant | None:
    if value is None or isinstance(value, str | int):
        return trees.Constant(value, None)
    if not (hasattr(value, "dtype") or isinstance(value, float | complex)):
        raise TypeError(f"cuops.torch.function: results must be arrays or numbers, not {type(value).__name__}")
    return None


def _applied(flat: TorchFunction, tensors: list[Tensor]) -> Argument:
    return _Node.apply(flat, [torch.is_grad_enabled() and tensor.requires_grad for tensor in tensors], *tensors)


def _as_array(tensor: Tensor) -> Argument:
    return tensor_views.view_of(tensor.detach().resolve_conj().resolve_neg().clone())


def _as_tensor(array: Argument) -> Tensor:
    is_array = getattr(array, "ndim", 0) or hasattr(array, "get")
    return tensor_views.as_tensor(array.copy() if is_array else np.array(array))


def _pulled_back(flat: TorchFunction, needs: list[bool], arrays: Argument) -> Argument:
    def of_needed(*needed: Argument) -> Argument:
        given = iter(needed)
        return flat(*[next(given) if need else array.copy() for array, need in zip(arrays, needs, strict=True)])

    return vjp(of_needed, *[array.copy() for array, need in zip(arrays, needs, strict=True) if need])


def _backward(ctx: Argument, *grads: Tensor) -> tuple[Tensor | None, ...]:
    flat, needs, count = ctx.flat, ctx.needs, len(grads)
    if torch.is_grad_enabled():
        # The gradient needs a gradient in turn, so the function runs again, inside another differentiated call.
        tensors = [*grads, *ctx.saved_tensors]
        found = iter(_applied(lambda *x: _pulled_back(flat, needs, x[count:])[1](x[:count]), tensors))
    else:
        with tensor_views.working_like(grads):
            found = iter([_as_tensor(gradient) for gradient in ctx.pullback(tuple(map(_as_array, grads)))])
    return None, None, *(next(found) if need else None for need in needs)


def _forward(ctx: Argument, flat: TorchFunction, needs: list[bool], *tensors: Tensor) -> tuple[Tensor, ...]:
    ctx.flat, ctx.needs = flat, needs
    ctx.save_for_backward(*tensors)
    with tensor_views.working_like(tensors):
        arrays = list(map(_as_array, tensors))
        results, ctx.pullback = _pulled_back(flat, needs, arrays) if any(needs) else (flat(*arrays), None)
        return tuple(map(_as_tensor, results))


_Node: Argument = type(
    "cuops_function_",
    (torch.autograd.Function,),
    {"forward": staticmethod(_forward), "backward": staticmethod(_backward)},
)
