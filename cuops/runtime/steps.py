"""What a planned call consists of: numbered slots that hold arrays and numbers, and the steps that use them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from cuops.backends import Array, Backend
from cuops.dtypes import DType
from cuops.kernels import Kernel
from cuops.layout import ArrayType, Shape, dense_strides
from cuops.runtime.arguments import Value
from cuops.scalars import Encoder


@dataclass(frozen=True, kw_only=True)
class NewArray(ArrayType):
    order: tuple[int, ...]  # of its axes, slowest first

    @classmethod
    def in_order(cls, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> "NewArray":
        order = tuple(range(len(shape)) if order is None else order)
        return cls(dtype, shape, dense_strides(shape, dtype.itemsize, order), order=order)


@dataclass(frozen=True)
class Encoded:
    """The number in another slot, rounded anew for each call."""

    slot: int
    encode: Encoder


@dataclass(frozen=True)
class Derived:
    """A number that Python works out from those in other slots, as for ``1 - beta**step``."""

    function: Callable[..., object]
    slots: tuple[int, ...]
    # The steps are right only if it returns, or raises, this type: 2 ** n is a float for a negative n.
    outcome: type


Extra: TypeAlias = NewArray | Encoded | Derived | bytes


@dataclass(frozen=True)
class KernelStep:
    kernel: Kernel
    operands: tuple[Value, ...]
    is_main: bool


@dataclass(frozen=True)
class HostStep:
    """Calls ``run(backend, *operands)`` between kernels, with arrays and numbers. Running it twice must do no harm."""

    description: str
    run: Callable[..., None]
    operands: tuple[Value, ...]


@dataclass
class Steps:
    """The slots hold the call's arguments, and then `extras`."""

    arguments: Sequence[Value | None]
    extras: list[Extra] = field(default_factory=list)
    steps: list[KernelStep | HostStep] = field(default_factory=list)
    results: tuple[Value, ...] = ()
    # Takes the results, and makes what the call returns. By default that is the one result, or a tuple.
    pack: Callable[..., object] | None = None
    # Arguments that are written to, and whether an input may be the very same view.
    written: dict[int, bool] = field(default_factory=dict)
    # Gives the printed graph and schedule, if the steps were made from those.
    describe_graph: Callable[[], tuple[str, str]] | None = None
    # The source lines of a fused function, each with the elements that it computes.
    lines: Counter[tuple[str, int]] = field(default_factory=Counter)

    @property
    def kernel_steps(self) -> list[KernelStep]:
        return [step for step in self.steps if isinstance(step, KernelStep)]

    @property
    def temporaries(self) -> list[NewArray]:
        returned = {result.slot for result in self.results}
        extras = enumerate(self.extras, len(self.arguments))
        return [extra for slot, extra in extras if isinstance(extra, NewArray) and slot not in returned]

    @property
    def main_step(self) -> KernelStep | None:
        return max(
            self.kernel_steps, key=lambda step: (step.is_main, step.is_main and step.kernel.bytes_moved), default=None
        )


def multiply(transposed: tuple[bool, bool], backend: Backend, left: Array, right: Array, out: Array) -> None:
    backend.matmul(left.T if transposed[0] else left, right.T if transposed[1] else right, out)


def outcome_of(function: Callable[..., object], *operands: object) -> object:
    """What it returns, or else what it raises."""
    try:
        return function(*operands)
    except Exception as error:
        return error
