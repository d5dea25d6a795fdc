"""Gradients of NumPy and CuPy programs, as they were written.

What depends on a differentiated argument is a stand-in, which hands its elements to no code but the rules here. Each
operation on it adds a step to a tape, and the backward pass goes over that tape in reverse. The function runs as a copy
with hooks, for what a stand-in cannot take over by itself, such as `asarray` or a store into an ordinary array.
"""

from cuops.grad.refusals import GradientError
from cuops.grad.transforms import custom_vjp, grad, stop_gradient, value_and_grad, vjp

__all__ = ["GradientError", "custom_vjp", "grad", "stop_gradient", "value_and_grad", "vjp"]
