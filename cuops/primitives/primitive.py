"""A primitive holds all that is known of one operation, and is the one way to call it."""

import dataclasses
import enum
import functools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Concatenate, Generic, NamedTuple, TypeAlias, TypeVar

from cuops.backends import Array, CallersArray, Device
from cuops.dtypes import Casting, DType
from cuops.graph.builder import Graph
from cuops.graph.nodes import Call, Node, Parameter, Result
from cuops.kernels import Kernel
from cuops.layout import Layout, memory_order
from cuops.problems.program import KernelMap, Program
from cuops.problems.roles import MAP_KERNELS
from cuops.runtime.arguments import Value, common_backend, describe, kept_for_graph
from cuops.runtime.calls import CallCache
from cuops.runtime.executable import Detours
from cuops.runtime.foreign import is_foreign, run_on_foreign
from cuops.runtime.options import errors_of
from cuops.runtime.overlap import Hazard
from cuops.runtime.planning import executable_for

Options = TypeVar("Options", bound=tuple[object, ...])
# For code that passes a primitive's options on without looking at them.
AnyPrimitive: TypeAlias = "Primitive[Any]"
NoOptions: TypeAlias = tuple[()]


class Checked(NamedTuple):
    """The options of a primitive that only asks whether to check its indices."""

    check: bool


class Kind(enum.Enum):
    """How a function's results depend on its operands' elements."""

    MAP = enum.auto()
    REDUCTION = enum.auto()
    # Along a row, with a result for each element: scans, sorts, softmax and the norms.
    ROWS = enum.auto()
    GATHER = enum.auto()
    VIEW = enum.auto()
    # Any other function whose twin answers just as its library does: in values, dtypes, memory order and aliasing.
    COMPOUND = enum.auto()
    # The same, for a function that is given no array. Its twin takes the trace first.
    MAKER = enum.auto()
    OTHER = enum.auto()


class StandIn:
    """An operand that takes over the primitives that it is passed to, as the values inside a fused function do."""

    # It is no `ABC`, for which `isinstance` takes several times as long.
    __slots__ = ()

    @abstractmethod
    def bind(self, primitive: "Primitive[Options]", options: Options, operands: Sequence[Array], out: Array) -> Array:
        """Return what the call gives. `out` may be None."""


def stand_in_among(arguments: Sequence[object]) -> StandIn | None:
    """No plan is ever kept for a stand-in, so a call that finds its plan need not look for one."""
    return next((argument for argument in arguments if isinstance(argument, StandIn)), None)


# Those that were declared on import, and that another process therefore has too.
_DECLARED: "weakref.WeakValueDictionary[Hashable, AnyPrimitive]" = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Primitive(ABC, Generic[Options]):
    """Its *operands* are arrays, and numbers that may change from call to call. Its *options* choose what it does."""

    # Whether options that are equal may still differ, as 1, 1.0 and True are not all valid in the same places.
    TELLS_OPTIONS_BY_TYPE: ClassVar[bool] = True

    name: str
    _: KW_ONLY
    kind: Kind = Kind.OTHER
    # Kernel classes by role. Those of the map family are always there too.
    kernels: KernelMap = field(default_factory=dict)
    optional: Collection[str] = ()  # the operands that may be None
    out_name: str = "out"
    out_casting: Casting = "same_kind"
    # How often NumPy and CuPy go over the elements for it, from which `jit` judges what fusing saves.
    library_passes: int = 1
    # An op class makes a copy of the `declared` primitive, which refuses arrays that the op was not built for.
    declared: "AnyPrimitive | None" = None
    check_operands: Callable[[Sequence[Value | None]], None] | None = None
    tunes: bool = False

    def __post_init__(self) -> None:
        _DECLARED.setdefault(self._identity, self)

    @property
    @abstractmethod
    def operand_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def lower(self, program: Program, options: Options, operands: Sequence[Value | None]) -> None:
        """Check a call, and add its kernels and results to the program."""

    def expand(self, graph: Graph, options: Options, operands: Sequence[Node | None], out: DType | None) -> list[Node]:
        """Add a call to a graph, and return its results. Unless a subclass knows better, it keeps its own kernels."""
        described = self.described_nodes(operands)
        sample = self.program_for(options, [*described, None])
        if sample.written:
            raise TypeError("it updates its arguments, and cannot be fused; call it outside")
        call = graph.add(Call(self, options, described, sample.results, [node for node in operands if node]))
        results = enumerate(sample.results)
        return [graph.add(Result(call, n, new.dtype, Layout(new.shape, new.strides or ()))) for n, new in results]

    @functools.cached_property
    def kernel_map(self) -> dict[str, type[Kernel]]:
        return {**MAP_KERNELS, **self.kernels}

    @functools.cached_property
    def call(self) -> Callable[Concatenate[Options, ...], CallersArray]:
        """It takes the options, each operand and perhaps `out`, and returns the result or a tuple of them."""
        return Dispatcher(self).call

    def program_for(self, options: Options, values: Sequence[Value | None]) -> Program:
        """`values` ends with `out`."""
        program = Program(self.name, self.kernel_map, values, values[-1])
        self.lower(program, options, values[:-1])
        program.finish()
        return program

    def described(
        self, arguments: Sequence[object], describe: Callable[[str, object, int], Value] = describe
    ) -> list[Value | None]:
        """`arguments` ends with `out`."""
        values = [
            None if self._is_left_out(name, argument) else describe(name, argument, slot)
            for slot, (name, argument) in enumerate(zip((*self.operand_names, self.out_name), arguments, strict=True))
        ]
        if self.check_operands:
            self.check_operands(values[:-1])
        return values

    def described_nodes(self, operands: Sequence[Node | None]) -> list[Value | None]:
        return [
            _described(name, node) if node else None for name, node in zip(self.operand_names, operands, strict=True)
        ]

    def sample_results(self, options: Options, operands: Sequence[object]) -> tuple[Value, ...]:
        """Check a call, and describe its results."""
        with errors_of(self.name):
            return self.program_for(options, self.described((*operands, None))).results

    def __reduce__(self) -> tuple[object, ...]:
        """Plans stay behind: the primitive is found, or built again."""
        if _DECLARED.get(self._identity) is self and not self.check_operands:
            return _declared, (self._identity,)
        return functools.partial(type(self), **{f.name: getattr(self, f.name) for f in dataclasses.fields(self)}), ()

    @property
    def _identity(self) -> Hashable:
        return self.name, self.operand_names

    def _is_left_out(self, name: str, argument: object) -> bool:
        return argument is None and (name == self.out_name or name in self.optional)


@dataclass(frozen=True, eq=False)
class Handwritten(Primitive[Options]):
    """It chooses its kernels itself. `rule` takes a program, the options, and a value for each operand."""

    operands: tuple[str, ...]
    rule: Callable[Concatenate[Program, Options, ...], None]

    @property
    def operand_names(self) -> tuple[str, ...]:
        return self.operands

    def lower(self, program: Program, options: Options, operands: Sequence[Value | None]) -> None:
        self.rule(program, options, *operands)


class WithOptions(Generic[Options]):
    """A primitive as a function of its operands and `out`. Dask looks inside it, and runs it on each chunk."""

    def __init__(self, primitive: Primitive[Options], options: Options) -> None:
        self.primitive, self.options, self.__name__ = primitive, options, primitive.name

    def __call__(self, *arguments: Array) -> CallersArray:
        return self.primitive.call(self.options, *arguments)


class Dispatcher(Generic[Options]):
    """The executables of one primitive, by the signature of the call."""

    def __init__(self, primitive: Primitive[Options]) -> None:
        self._primitive, self._tuned_on = primitive, set[Device]()
        self._labels = (*primitive.operand_names, primitive.out_name)
        self._calls = CallCache(tells_options_by_type=primitive.TELLS_OPTIONS_BY_TYPE)
        self.call = self._calls.entry(len(self._labels), self._plan_and_run)

    def _plan_and_run(self, options: Options, *arguments: Array) -> Array:
        primitive, name, (*operands, out) = self._primitive, self._primitive.name, arguments
        if type(out) is tuple:
            if len(out) != 1:
                raise ValueError(f"{name}: out must hold 1 array(s), not {len(out)}")
            return self.call(options, *operands, *out)
        if (stand_in := stand_in_among(arguments)) is not None:
            return stand_in.bind(primitive, options, operands, out)
        if is_foreign(arguments):
            return run_on_foreign(name, self._labels, WithOptions(primitive, options), arguments)
        with errors_of(name):
            values = primitive.described(arguments)
            backend = common_backend([value for value in values if value])
            program = primitive.program_for(options, values)
        detours = Detours(functools.partial(self._run_on_copies, options, program.written))
        is_tuning = primitive.tunes and backend.device not in self._tuned_on
        built = executable_for(name, program, backend, detours, tune=is_tuning)
        if is_tuning and program.kernel_steps:
            self._tuned_on.add(backend.device)
        return built(*self._calls.add(options, arguments, built))

    def _run_on_copies(
        self,
        options: Options,
        written: Collection[int],
        arguments: Sequence[Array],
        overlaps: Sequence[tuple[Hazard, int]],
    ) -> Array:
        slots = {hazard.slot for hazard, _ in overlaps}
        if clashing := [self._labels[slot] for slot in written if slot in slots]:
            raise ValueError(f"{self._primitive.name}: {' and '.join(clashing)} overlap, and both are written")
        copies = {slot: kept_for_graph(_TEMPORARY_COPY.call((), arguments[slot])) for slot in slots}
        return self.call(options, *(copies.get(slot, argument) for slot, argument in enumerate(arguments)))


def _copy(program: Program, options: NoOptions, x: Value) -> None:
    order = memory_order([x.spread(len(x.shape))], len(x.shape))
    program.results = (program.copy(x, program.new(x.shape, x.dtype, order)),)


_TEMPORARY_COPY = Handwritten("a temporary copy", ("x",), _copy)


def _declared(identity: Hashable) -> AnyPrimitive:
    return _DECLARED[identity]


def _described(name: str, node: Node) -> Value:
    if isinstance(node, Parameter):
        return dataclasses.replace(node.value, name=name)
    return Value(node.dtype, node.shape, node.layout.strides, name=name)
