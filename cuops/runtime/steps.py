"""What a planned call consists of: numbered slots that hold arrays and numbers, and the steps that use them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from cuops.backends import Array, Backend
from cuops.dtypes import DType
from cuops.kernels import Kernel
from cuops.layout import Shape
from cuops.runtime.arguments import Value
from cuops.scalars import Encoder


@dataclass(frozen=True)
class NewArray:
    shape: Shape
    dtype: DType
    order: tuple[int, ...]


@dataclass(frozen=True)
class Encoded:
    """The number in another slot, rounded anew for each call."""

    slot: int
    encode: Encoder


Extra: TypeAlias = NewArray | Encoded | bytes


@dataclass(frozen=True)
class KernelStep:
    kernel: Kernel
    operands: tuple[Value, ...]
    is_main: bool


@dataclass(frozen=True)
class HostStep:
    """Calls ``run(backend, *arrays)`` on the whole contents of some slots, as for a matrix product."""

    run: Callable[..., None]
    slots: tuple[int, ...]


@dataclass
class Steps:
    """The slots hold the call's arguments, and then `extras`."""

    arguments: Sequence[Value | None]
    extras: list[Extra] = field(default_factory=list)
    steps: list[KernelStep | HostStep] = field(default_factory=list)
    results: tuple[Value, ...] = ()
    # Arguments that are written to, and whether an input may be the very same view.
    written: dict[int, bool] = field(default_factory=dict)

    @property
    def kernel_steps(self) -> list[KernelStep]:
        return [step for step in self.steps if isinstance(step, KernelStep)]

    @property
    def main_step(self) -> KernelStep | None:
        return max(self.kernel_steps, key=lambda step: step.is_main, default=None)


def multiply(transposed: tuple[bool, bool], backend: Backend, left: Array, right: Array, out: Array) -> None:
    backend.matmul(left.T if transposed[0] else left, right.T if transposed[1] else right, out)
