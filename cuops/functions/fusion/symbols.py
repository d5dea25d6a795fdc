"""What a function is given while it is traced, in place of its arrays and numbers."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from cuops.dtypes import DType, real_part
from cuops.functions import copies, parts, reductions, rounding, selection
from cuops.functions.fusion.graph import Leaf, Node
from cuops.functions.fusion.operators import add_operators
from cuops.functions.fusion.twins import Untraceable, cupy_twin, twin
from cuops.layout import Shape
from cuops.ops.base import StandIn
from cuops.ops.map import MapOp
from cuops.ops.program_op import ProgramOp
from cuops.runtime.arguments import describe

if TYPE_CHECKING:
    from cuops.functions.fusion.trace import Trace


class Symbol(StandIn):
    """A value that is not known until the call."""

    def __init__(self, trace: "Trace") -> None:
        self._trace = trace

    @property
    @abstractmethod
    def dtype(self) -> DType: ...

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return copies.astype(self, dtype, copy=copy)

    def belongs_to(self, trace: "Trace") -> bool:
        return self._trace is trace

    @property
    def trace(self) -> "Trace":
        if not self._trace.is_open:
            raise TypeError(f"a value from inside the fused function {self._trace.name} is used after it returned")
        return self._trace

    def run_map(
        self, op: MapOp, inputs: tuple[Any, ...], outs: Sequence[Any], where: Any, dtype: Any, casting: Any
    ) -> Any:
        return self.trace.record(op, inputs, outs, where, dtype, casting)

    def run_program(self, op: ProgramOp, inputs: tuple[Any, ...], options: tuple[Any, ...], out: Any) -> Any:
        return self.trace.record_reduction(op, inputs, options, out)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return twin(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")(*inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return twin(function.__name__)(*args, **kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        return cupy_twin(kernel)(*args, **kwargs)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self._trace.name}: a fused function cannot branch on an array or a number, as it is traced only once; "
            "choose with cuops.where, or pass a bool"
        )

    def _refuse_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{self._trace.name}: the value of an array or a number is not known while a function is fused; "
            "use cuops' functions (cuops.where to choose, astype to convert), or compute it outside"
        )

    __float__ = __int__ = __index__ = __complex__ = __round__ = __trunc__ = _refuse_value
    __array__ = __iter__ = __hash__ = _refuse_value

    def __getattr__(self, name: str) -> NoReturn:
        raise Untraceable(f"{name!r} cannot be used in a fused function, which holds only elementwise operations")

    def __repr__(self) -> str:
        return f"<traced {self.dtype} of shape {self.shape}>"


class Number(Symbol):
    """A number among the arguments. Operators between numbers run on the host, as they would unfused."""

    def __init__(self, trace: "Trace", cell: int) -> None:
        super().__init__(trace)
        self.cell = cell

    @property
    def dtype(self) -> DType:
        return np.dtype(describe("a number", self.trace.graph.values[self.cell]).type)

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def real(self) -> Any:
        return self.through(operator.attrgetter("real"))

    @property
    def imag(self) -> Any:
        return self.through(operator.attrgetter("imag"))

    def conjugate(self) -> Any:
        return self.through(operator.methodcaller("conjugate"))

    conj = conjugate

    def through(self, function: Callable[..., Any], *others: Any) -> Any:
        """``function(self, *others)``, evaluated before each launch."""
        trace = self.trace
        if not all(isinstance(other, Number | int | float | complex | np.generic) for other in others):
            return NotImplemented
        return Number(trace, trace.graph.host_step(function, self.cell, *map(trace.cell_of, others)))

    def read_only_view(self, index: tuple[Any, ...]) -> NoReturn:
        raise TypeError("a number cannot be indexed")


class Traced(Symbol):
    """An array."""

    @abstractmethod
    def read(self) -> Node: ...

    @abstractmethod
    def write(self, node: Node) -> None:
        """The node has this array's dtype, and broadcasts to its shape."""

    @property
    def real(self) -> Any:
        return Part(self, "real") if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return Part(self, "imag")

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def conjugate(self) -> Any:
        return parts.conj(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def copy(self) -> Any:
        return copies.copy(self)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return selection.clip(self, min, max, out)

    def round(self, decimals: int = 0, out: Any = None) -> Any:
        return rounding.round(self, decimals, out)

    def fill(self, value: Any) -> None:
        copies.fill(self, value)

    sum, mean, var, std = reductions.sum, reductions.mean, reductions.var, reductions.std
    max, min, argmax, argmin = reductions.max, reductions.min, reductions.argmax, reductions.argmin

    def read_only_view(self, index: tuple[Any, ...]) -> "Traced":
        return Temporary(self.trace, self.trace.memory.viewed(self.read(), index))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Traced":
        index = _basic(index)
        whole = [part for part in index if part is not ... and part == slice(None)]
        if len(whole) + 1 == len(index) and len(whole) <= self.ndim:
            return self
        return self._view(index)

    def _view(self, index: tuple[Any, ...]) -> "Traced":
        raise TypeError("a fused function can index only its arguments; index them first, and then compute")

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self[index]
        # ``x[i] += y`` ends by assigning the view to itself.
        if target is not value:
            copies.copyto(target, value, "unsafe")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name not in ("real", "imag"):
            raise Untraceable(f"{name!r} of an array cannot be set in a fused function")
        super().__setattr__(name, value)


class Temporary(Traced):
    """An array that the function made. It exists in memory only if it is returned."""

    def __init__(self, trace: "Trace", node: Node) -> None:
        super().__init__(trace)
        self._node = node

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def shape(self) -> Shape:
        return self._node.shape

    def read(self) -> Node:
        return self._node

    def write(self, node: Node) -> None:
        self._node = self.trace.memory.spread(node, like=self._node)


class InMemory(Traced):
    """An argument, or a view of one."""

    def __init__(self, trace: "Trace", leaf: Leaf) -> None:
        super().__init__(trace)
        self._leaf = leaf

    @property
    def leaf(self) -> Leaf:
        return self._leaf

    @property
    def dtype(self) -> DType:
        return np.dtype(self._leaf.description.type)

    @property
    def shape(self) -> Shape:
        return self._leaf.description.shape

    def read(self) -> Node:
        return self.trace.memory.read(self._leaf)

    def write(self, node: Node) -> None:
        self.trace.memory.write(self._leaf, node)

    def _view(self, index: tuple[Any, ...]) -> Traced:
        return self.trace.array_at(self.trace.memory.view(self._leaf, operator.itemgetter(index)))


class Part(Traced):
    """The real or imaginary part of an array. It is a view, as in NumPy and CuPy."""

    def __init__(self, whole: Traced, name: str) -> None:
        super().__init__(whole.trace)
        self._whole, self._name = whole, name

    @property
    def dtype(self) -> DType:
        return real_part(self._whole.dtype)

    @property
    def shape(self) -> Shape:
        return self._whole.shape

    def read(self) -> Node:
        part: Traced = getattr(parts, self._name)(self._whole)
        return part.read()

    def write(self, node: Node) -> None:
        if self._whole.dtype.kind != "c":
            raise TypeError(f"an array of {self._whole.dtype} has no imaginary part to set")
        kept = Part(self._whole, "imag" if self._name == "real" else "real").read()
        real, imag = (node, kept) if self._name == "real" else (kept, node)
        self._whole.write(self.trace.memory.from_parts(real, imag, self._whole.dtype, self.shape))

    def _view(self, index: tuple[Any, ...]) -> Traced:
        return Part(self._whole[index], self._name)


def _basic(index: Any) -> tuple[Any, ...]:
    """The index as a tuple with an ellipsis, so that it gives a view and never a scalar."""
    index = index if isinstance(index, tuple) else (index,)
    for part in index:
        if isinstance(part, slice):
            # A traced number refuses this.
            part.indices(0)
        elif not (part is None or part is ... or (isinstance(part, int | np.integer) and not isinstance(part, bool))):
            raise TypeError(
                "a fused function can index only with constant integers, slices, None and ...; "
                "choose elements with cuops.where"
            )
    return index if ... in index else (*index, ...)


add_operators(Symbol, Number, Traced)
