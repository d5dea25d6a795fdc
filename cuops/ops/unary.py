"""The op class that all functions of one array share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from cuops import dtypes, layout
from cuops.backends import Array
from cuops.kernels import MapKernel
from cuops.ops.base import StandIn
from cuops.ops.fixed import FixedMapOp
from cuops.ops.map import MapOp
from cuops.primitives.elementwise import Elementwise


class _Probe(StandIn):
    """Finds out which declaration a function picks for its options, and the numbers that it passes."""

    def __init__(self, shape: layout.Shape, dtype: Any) -> None:
        self.shape = shape
        self.dtype = dtypes.supported(dtype, "dtype")

    def run_map(self, op: MapOp, inputs: tuple[Any, ...], out: Any, where: Any, dtype: Any, casting: Any) -> Any:
        if out is not None or where is not True or dtype is not None:
            raise TypeError("out, where and dtype are not options of the op")
        return op.definition, inputs[1:]

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError("its result has another shape than its input")


class UnaryFwdOp(FixedMapOp):
    """``function(input, **options)``, for a function of one array such as `cuops.exp` or `cuops.gelu`."""

    def __init__(
        self,
        function: Callable[..., Any],
        shape: Sequence[int],
        dtype: Any,
        *,
        kernel_map: Mapping[str, type[MapKernel]] | None = None,
        tune: bool = False,
        **options: Any,
    ) -> None:
        name = type(self).__name__
        self.function, self.shape = function, layout.as_shape(shape, f"{name}: shape")
        try:
            declaration, self._numbers = function(_Probe(self.shape, dtype), **options)
            if not isinstance(declaration, Elementwise):
                raise TypeError("it is not a cuops function")
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: cannot run {getattr(function, '__name__', function)!r}: {error}") from None
        super().__init__(declaration, {"input": self.shape}, dtype, kernel_map=kernel_map, tune=tune)

    def forward(self, input: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((input, *self._numbers), out)

    def __call__(self, input: Array, out: Array | None = None) -> Array:
        return self.forward(input, out)
