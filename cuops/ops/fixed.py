"""The base of op classes that are built for given shapes and a dtype."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from cuops import dtypes, layout
from cuops.kernels import MapKernel
from cuops.layout import Shape
from cuops.ops.base import as_value_error, check_fixed
from cuops.ops.map import MapOp
from cuops.primitives.elementwise import Elementwise
from cuops.problems.maps import lay_out
from cuops.runtime.arguments import Argument, describe


class FixedMapOp(MapOp):
    """A map that takes arrays of fixed shapes and one dtype, in any layout and on any device.

    Attributes: `out_shape`, its element count `N_total`, `dtype`, and `kernel`, the kernel that
    C-ordered operands get (None if there are no elements).
    """

    # The scalars that follow the arrays in every call.
    _numbers: tuple[Any, ...] = ()

    def __init__(
        self,
        declaration: Elementwise,
        shapes: Mapping[str, Shape],
        dtype: Any,
        *,
        kernel_map: Mapping[str, type[MapKernel]] | None,
        tune: bool,
    ) -> None:
        name = type(self).__name__
        operands = (*shapes, *declaration.operands[len(shapes) :])
        definition = dataclasses.replace(declaration, name=name, operands=operands)
        super().__init__(definition, kernel_map=kernel_map, tune=tune)
        self._shapes = dict(shapes)
        with as_value_error(self):
            self.dtype = dtypes.supported(dtype, "dtype")
            laid_out = lay_out(*self._sample_loop(definition), None, [None], "same_kind")
            for slot, (_, encode) in laid_out.loop.scalars.items():
                encode(self._numbers[slot - len(shapes)])
        self.out_shape = laid_out.shape
        self.N_total = math.prod(laid_out.shape)
        self.kernel = self.kernel_for(laid_out)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}={shape}" for name, shape in self._shapes.items())
        return f"<{type(self).__name__} {shapes}, dtype={self.dtype}>"

    def _sample_loop(self, definition: Elementwise) -> tuple[Any, list[Argument]]:
        size = self.dtype.itemsize
        inputs = [
            Argument(name, self.dtype, shape, layout.dense_strides(shape, size)) for name, shape in self._shapes.items()
        ]
        for name, number in zip(definition.input_names[len(inputs) :], self._numbers, strict=True):
            inputs.append(describe(name, number))
            if inputs[-1].is_array:
                raise TypeError(f"{name} must be a number, not an array")
        return definition.resolve(inputs, None, "same_kind"), inputs

    def _check_inputs(self, inputs: Sequence[Argument]) -> None:
        for given, shape in zip(inputs, self._shapes.values(), strict=False):
            check_fixed(given, shape, self.dtype)
