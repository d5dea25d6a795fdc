"""The state of one run of a function on symbols: its graph, its numbers, and what it was refused."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import NoReturn

import numpy as np

from cuops.backends import Array, CallersArray
from cuops.dtypes import DType
from cuops.graph.builder import Graph
from cuops.graph.nodes import Literal, Node, Passed
from cuops.primitives.primitive import Options, Primitive
from cuops.problems.program import Program
from cuops.problems.roles import GRAPH_KERNELS
from cuops.runtime.arguments import Value
from cuops.runtime.steps import Derived, outcome_of
from cuops.tracing.origins import users_line, users_source_line


class RefusalError(TypeError):
    """A fused function does something that a replay would not."""


class UnfusableError(Exception):
    """Its message says why `jit` leaves a call to the array library."""


class Trace(ABC):
    """The methods that stand-ins call are abstract, as the code behind them makes stand-ins itself."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[Value],
        array_class: type,
        earlier_constants: Sequence[bytes | None] = (),
    ) -> None:
        self.name, self.array_class = name, array_class
        self.graph = Graph(name)
        self.program = Program(name, GRAPH_KERNELS, arguments)
        self.is_open, self.is_a_replay = True, False
        # The body may catch a refusal, and would then go on as it does not unfused.
        self.refusal: RefusalError | None = None
        self.has_shown_a_shape = False
        # A twin sets this for `jit` if the library takes longer on its arguments than `Twin.library_passes` says.
        self.library_passes = 1
        # Whether arguments were used only whole, and none was read once one was written.
        self.reads_then_writes = True
        # The bytes of each constant operand so far, or None for one that has differed between traces.
        self.constants: list[bytes | None] = []
        self._earlier_constants = earlier_constants
        # What each slot of a number holds in the call that is being traced.
        self.numbers: dict[int, object] = {}
        self._slots: dict[Hashable, int] = {}

    @abstractmethod
    def record(self, primitive: Primitive[Options], options: Options, operands: Sequence[Array], out: Array) -> Array:
        """Add a call to the graph, and return stand-ins for its results."""

    @abstractmethod
    def twin_of(self, original: object) -> Callable[..., Array]:
        """What to call in place of a function of NumPy, SciPy or CuPy."""

    @abstractmethod
    def twin_named(self, name: str) -> Callable[..., CallersArray]:
        """What to call for an array's method or operator, by the name of NumPy's function that does the same."""

    @property
    def has_scalars(self) -> bool:
        """Whether an element is a number, as in NumPy, and not a view, as in CuPy."""
        return self.array_class is np.ndarray

    @property
    def library(self) -> ModuleType:
        return np if self.has_scalars else sys.modules["cupy"]

    def note_line(self) -> None:
        """Give the next nodes the user's line that is running, unless this trace replays lines that ran earlier."""
        if not self.is_a_replay:
            self.graph.line = users_source_line()

    def refuse(self, problem: str, advice: str) -> NoReturn:
        message = f"{problem}; {advice}{users_line()}"
        # The error that is raised leads to all the running frames, so keeping it would keep their arrays in a cycle.
        self.refusal = self.refusal or RefusalError(message)
        raise RefusalError(message)

    def leave_to_library(self, reason: str) -> None:
        """Under `jit`, the array library makes this call. `fuse` has no such way out, so there the twin goes on."""
        if self.is_a_replay:
            raise UnfusableError(reason)

    def name_of(self, slot: int) -> str:
        """What a printed graph calls the number in a slot."""
        argument = self.program.arguments[slot] if slot < len(self.program.arguments) else None
        return argument.name if argument else f"number_{slot}"

    def constant_operand(self, stored: bytes, dtype: DType) -> Node:
        """A constant that changes between traces is passed to the kernel, so that its next value compiles nothing."""
        position = len(self.constants)
        has_changed = position < len(self._earlier_constants) and self._earlier_constants[position] != stored
        self.constants.append(None if has_changed else stored)
        return self.graph.add(Passed(stored, dtype) if has_changed else Literal(stored, dtype))

    def constant(self, number: object) -> int:
        """Return a slot that holds the number."""
        # A number is known by its bits, as 0.0 equals -0.0.
        bits = np.asarray(number).tobytes() if isinstance(number, float | complex | np.generic) else number
        return self.derived(lambda: number, key=(type(number), bits))

    def derived(self, function: Callable[..., object], *slots: int, key: Hashable = None) -> int:
        """Call `function` on the numbers in these slots, now and before each replay. Return the result's slot.

        `key` stands for a function that is made anew each time.
        """
        key = (key or function, slots)
        if key not in self._slots:
            outcome = outcome_of(function, *(self.numbers[slot] for slot in slots))
            self._slots[key] = slot = self.program.add_extra(Derived(function, slots, type(outcome)))
            self.numbers[slot] = outcome
            self.graph.count_step()
        if isinstance(outcome := self.numbers[self._slots[key]], Exception):
            raise outcome
        return self._slots[key]
