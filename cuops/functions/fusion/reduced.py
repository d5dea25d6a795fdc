"""The symbol for the result of a reduction."""

from typing import TYPE_CHECKING, Any, NoReturn

from cuops.dtypes import DType
from cuops.functions.fusion.graph import Leaf, Node
from cuops.functions.fusion.symbols import InMemory, Symbol
from cuops.functions.fusion.twins import Untraceable
from cuops.layout import Shape
from cuops.ops.map_layout import check_out
from cuops.ops.reduce_layout import reduced_shape
from cuops.ops.reductions import Reduction
from cuops.runtime.options import flag, some_axes

if TYPE_CHECKING:
    from cuops.functions.fusion.trace import Trace

ENDS_FUSION = "the result of a reduction can only be returned from a fused function; use it in a second one"


class Reduced(Symbol):
    """A reduction of an array. All that a function can do with it is return it."""

    def __init__(self, trace: "Trace", node: Node, reduction: Reduction, options: tuple[Any, ...]) -> None:
        super().__init__(trace)
        self.node, self.reduction, self.options = node, reduction, options
        self.out: Leaf | None = None
        axis, dtype, keepdims, _ = options
        self._axes, self._keepdims = some_axes(axis, len(node.shape)), flag(keepdims, "keepdims")
        self._dtype = reduction.result_dtype(reduction.working_dtype(node.dtype, dtype))

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> Shape:
        return reduced_shape(self.node.shape, self._axes, self._keepdims)

    def into(self, out: Any) -> "Reduced":
        """It is written to `out` when all else is done."""
        if not isinstance(self.trace.checked(out, "out"), InMemory):
            raise TypeError("the out of a reduction must be an argument of the fused function")
        check_out(out.leaf.description, self.shape, self.dtype, "unsafe")
        self.out = out.leaf
        self.trace.memory.reserve(out.leaf)
        self.trace.reduced_into.append(self)
        return self

    def read_only_view(self, index: tuple[Any, ...]) -> NoReturn:
        raise TypeError(ENDS_FUSION)

    __getitem__ = read_only_view

    def __getattr__(self, name: str) -> NoReturn:
        raise Untraceable(ENDS_FUSION)
