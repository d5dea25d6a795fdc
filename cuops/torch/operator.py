"""Making a PyTorch operator of a cuops function and its backward.

All that PyTorch's modes need is registered with its dispatcher, so that a compiled or exported graph has it too.
``custom_op`` and ``register_autograd`` will not do: ``torch.func.grad`` refuses their node, and ``jvp`` gives zeros.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.autograd import forward_ad

from cuops.runtime import torch_internals
from cuops.runtime.foreign import mapped_in_tuples
from cuops.runtime.tensor_views import dtype_of

Tensor: TypeAlias = torch.Tensor
# An operator's argument or result, whose type only its schema tells.
Argument: TypeAlias = Any
TorchFunction: TypeAlias = Callable[..., Argument]
_Context: TypeAlias = torch.autograd.function.FunctionCtx
# A function is called only if its gradient is needed. None says that there is none.
Gradient: TypeAlias = Tensor | Callable[[], Tensor] | None

_LIBRARY = torch.library.Library("cuops", "DEF")


class Unsaved(NamedTuple):
    """What a backward is told of a tensor whose values it does not need."""

    shape: Sequence[int]
    dtype: torch.dtype


class TorchOperator:
    """``torch.ops.cuops.<name>``, which calls `function` with its `arguments`, a schema's, by their names.

    `like` takes the arguments, and makes empty results. `backward` takes the gradient of each result, the arguments,
    and with `saves_result` that too. It returns the gradients of the first few arguments. Under autocast, the operator
    has the dtype that PyTorch's operator `autocast_like` has.
    """

    def __init__(
        self,
        function: TorchFunction,
        arguments: str,
        like: TorchFunction,
        backward: Callable[..., Sequence[Gradient]] | None = None,
        *,
        name: str = "",
        results: int = 1,
        unsaved: Collection[str] = (),
        saves_result: bool = False,
        autocast_like: str = "",
        is_elementwise: bool = False,
    ) -> None:
        self.name, self._names = name or function.__name__, [argument.split()[-1] for argument in arguments.split(",")]
        self._function, self._like, self._backward = function, like, backward
        self._unsaved, self._saves_result, self._is_elementwise = unsaved, saves_result, is_elementwise
        kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
        self._positional = kinds.count(inspect.Parameter.POSITIONAL_ONLY)

        _LIBRARY.define(
            f"{self.name}({arguments}) -> ({', '.join(['Tensor'] * results)})", tags=torch.Tag.pt2_compliant_tag
        )
        self._op, self._node = getattr(torch.ops.cuops, self.name).default, _autograd_node(self)
        _LIBRARY.impl(self.name, torch.compiler.disable(self._run), "CompositeExplicitAutograd")
        _LIBRARY.impl(self.name, self._recorded, "Autograd")
        torch.library.register_fake(self._op, like, lib=_LIBRARY)
        torch.library.register_vmap(self._op, self._batched, lib=_LIBRARY)
        for device in ("cpu", "cuda") if autocast_like else ():
            if torch_internals.is_autocast(autocast_like, key := f"Autocast{device.upper()}"):
                _LIBRARY.impl(self.name, functools.partial(self._cast, device, autocast_like == "prelu"), key)

    def __call__(self, *arguments: Argument) -> Argument:
        # The transforms of torch.func must meet the node before the dispatcher does.
        if not torch.compiler.is_compiling() and torch_internals.are_transforms_active():
            return self._node.apply(*arguments)
        return self._op(*arguments)

    def below_autograd(self, *arguments: Argument) -> Argument:
        with torch_internals.below_autograd():
            return self._op(*arguments)

    def save(self, ctx: _Context, arguments: Sequence[Argument], result: Argument) -> None:
        known = [
            Unsaved(value.shape, value.dtype) if name in self._unsaved and value is not None else value
            for name, value in zip(self._names, arguments, strict=True)
        ] + [result] * self._saves_result
        ctx.save_for_backward(*(value if isinstance(value, torch.Tensor) else None for value in known))
        ctx.others = [None if isinstance(value, torch.Tensor) else value for value in known]

    def gradients(self, ctx: _Context, grads: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
        if not self._backward:
            raise NotImplementedError(f"cuops.torch.{self.name.removesuffix('_backward')} has no second derivative")
        # A checkpoint lets each saved tensor be unpacked only once.
        known = [other if saved is None else saved for saved, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
        found, needs = self._backward(*grads, *known), ctx.needs_input_grad
        if any(needs[len(found) :]):
            name = self._names[needs.index(True, len(found))]
            raise NotImplementedError(f"cuops.torch.{self.name} has no gradient for {name}; detach it")
        return tuple(
            _fitted(found[index], known[index]) if is_needed else None for index, is_needed in enumerate(needs)
        )

    def _run(self, *arguments: Argument) -> Argument:
        given = [
            value.detach().resolve_conj().resolve_neg() if isinstance(value, torch.Tensor) else value
            for value in arguments
        ]
        named = dict(zip(self._names[self._positional :], given[self._positional :], strict=True))
        return mapped_in_tuples(lambda result: result.contiguous(), self._function(*given[: self._positional], **named))

    def _recorded(self, *arguments: Argument) -> Argument:
        """The node is also what refuses a tangent, which would otherwise be dropped."""
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        needs_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        if torch_internals.are_transforms_active():
            if needs_grad or any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
                raise NotImplementedError(
                    f"torch.func cannot differentiate cuops.torch.{self.name} inside a compiled or exported graph"
                )
        elif needs_grad or torch_internals.is_forward_mode_active():
            return self._node.apply(*arguments)
        return self.below_autograd(*arguments)

    def _cast(self, device: str, is_lowered: bool, *arguments: Argument) -> Argument:
        dtype = torch.get_autocast_dtype(device) if is_lowered else torch.float32

        def cast(value: Argument) -> Argument:
            is_cast = isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64
            return value.to(dtype) if is_cast else value

        with torch.autocast(device, enabled=False):
            return self._op(*map(cast, arguments))

    def _batched(self, info: Argument, axes: Sequence[int | None], *arguments: Argument) -> tuple[Argument, Argument]:
        pairs = [*zip(arguments, axes, strict=True)]
        if self._is_elementwise:
            rank = max(value.dim() - (axis is not None) for value, axis in pairs if isinstance(value, torch.Tensor))
            moved = (
                value if axis is None else value.movedim(axis, 0)[:, *[None] * (rank + 1 - value.dim())]
                for value, axis in pairs
            )
            return self._op(*moved), 0
        each = [
            self._op(*(value if axis is None else value.select(axis, index) for value, axis in pairs))
            for index in range(info.batch_size)
        ]
        if isinstance(each[0], torch.Tensor):
            return torch.stack(each), 0
        return tuple(map(torch.stack, zip(*each, strict=True))), (0,) * len(each[0])


def _autograd_node(operator: TorchOperator) -> type[torch.autograd.Function]:
    def refuse_tangents(ctx: _Context, *tangents: Tensor) -> None:
        raise NotImplementedError(f"cuops.torch.{operator.name} has no forward mode; use reverse mode, such as jacrev")

    methods: dict[str, TorchFunction] = {
        "forward": lambda *arguments: operator.below_autograd(*arguments),
        "setup_context": operator.save,
        "backward": lambda ctx, *grads: operator.gradients(ctx, grads),
        "jvp": refuse_tangents,
    }
    members = {"generate_vmap_rule": True, **{name: staticmethod(method) for name, method in methods.items()}}
    return type(f"cuops_{operator.name}_", (torch.autograd.Function,), members)


def _fitted(gradient: Gradient, like: Tensor | Unsaved) -> Tensor | None:
    found = gradient() if callable(gradient) else gradient
    if found is None:
        return None
    found = found.real if found.is_complex() and not like.dtype.is_complex else found
    return found.sum_to_size(like.shape).to(like.dtype)


def slopes_of(formula: TorchFunction, results: int = 1) -> Callable[..., Sequence[Gradient]]:
    """Return the `backward` of an operator whose tuple of results PyTorch's own operations give as `formula`."""

    def backward(*given: Argument) -> Sequence[Gradient]:
        grads, arguments = given[:results], dict(enumerate(given[results:]))
        floats = {at: x for at, x in arguments.items() if isinstance(x, torch.Tensor) and x.is_floating_point()}
        found, pullback = torch.func.vjp(lambda floats: tuple(formula(*(arguments | floats).values())), floats)
        (gradients,) = pullback(tuple(grad.to(result.dtype) for grad, result in zip(grads, found, strict=True)))
        return [gradients.get(at) for at in arguments]

    return backward


def result_dtype(function: TorchFunction, *operands: Argument, **options: object) -> torch.dtype:
    """What an elementwise function would return, from a call that has no elements."""
    samples = (
        np.empty(0, dtype_of(operand.dtype)) if isinstance(operand, torch.Tensor) else operand for operand in operands
    )
    return getattr(torch, function(*samples, **options).dtype.name)


def floats_like(x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """An empty result of a function that makes float64 of integers."""
    return x.new_empty(x.shape if shape is None else shape, dtype=x.dtype if x.is_floating_point() else torch.float64)
