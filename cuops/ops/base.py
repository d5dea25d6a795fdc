"""What all ops share: a bounded cache of planned calls, kernel classes by role, tuning and pickling."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

from cuops import dtypes
from cuops.backends import Device
from cuops.dtypes import DType
from cuops.kernels import Kernel, MapKernel
from cuops.layout import Shape
from cuops.problems.maps import MAP_KERNELS
from cuops.runtime.arguments import Argument, common_backend
from cuops.runtime.calls import CallCache
from cuops.runtime.executable import Detours
from cuops.runtime.foreign import is_foreign, run_on_foreign, takes_foreign_arrays
from cuops.runtime.options import errors_of
from cuops.runtime.overlap import Hazard
from cuops.runtime.planning import executable_for
from cuops.runtime.steps import Steps

# The ops under the functions. They are made on import, so another process has the same ones.
_SHARED_OPS: dict[Hashable, "Op"] = {}


class StandIn(ABC):
    """An operand that takes over the ops it is passed to, as the values inside a fused function do."""

    @abstractmethod
    def run_map(self, op: Any, inputs: tuple[Any, ...], out: Any, where: Any, dtype: Any, casting: Any) -> Any:
        """Called in place of `MapOp.run`."""

    def run_program(self, op: Any, inputs: tuple[Any, ...], options: tuple[Any, ...], out: Any) -> Any:
        """Called in place of `ProgramOp.run`."""
        raise TypeError(f"{op.name} is not an elementwise function")


def stand_in_among(arguments: Sequence[Any]) -> StandIn | None:
    """No plan is ever kept for a stand-in, so a call that finds its plan need not look for one."""
    return next((argument for argument in arguments if isinstance(argument, StandIn)), None)


class Op:
    """`kernel_map` replaces kernel classes by role. With `tune`, the first call on each device
    searches for the best config, on scratch buffers, and saves it in the user's cache.
    """

    _built_from: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls) -> None:
        if "forward" in vars(cls):
            cls.forward = takes_foreign_arrays(vars(cls)["forward"])  # type: ignore[attr-defined]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        op = super().__new__(cls)
        op._built_from = arguments, options
        return op

    def __init__(
        self,
        name: str,
        labels: Sequence[str],
        kernel_map: Mapping[str, type[Kernel]] | None,
        tune: bool,
        identity: Hashable = None,
    ) -> None:
        """`labels` names the arguments.

        `identity` tells the op from the others of its name, if it may be one of those under the functions.
        """
        self.name, self.labels, self.tune = name, labels, tune
        self.kernel_map = self._merged_kernel_map({} if kernel_map is None else kernel_map)
        self._calls = CallCache()
        # Takes a tuple of options, and then the arguments.
        self.call: Callable[..., Any] = self._calls.entry(len(labels), self._plan_and_run)
        self._tuned_on: set[Device] = set()
        self._identity = (name, identity)
        if identity is not None and not (kernel_map or tune or hasattr(self, "forward")):
            _SHARED_OPS.setdefault(self._identity, self)

    def __reduce__(self) -> Any:
        """Plans stay behind: the op is found or built again."""
        if _SHARED_OPS.get(self._identity) is self:
            return _shared_op, (self._identity,)
        arguments, options = self._built_from
        return functools.partial(type(self), **options), arguments

    @property
    def default_kernel_map(self) -> dict[str, type[Kernel]]:
        return dict(MAP_KERNELS)

    def _steps(self, options: tuple[Any, ...], arguments: Sequence[Any]) -> Steps:
        raise NotImplementedError

    def _hand_over(self, stand_in: StandIn, options: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        raise NotImplementedError

    def _plan_and_run(self, options: tuple[Any, ...], *arguments: Any) -> Any:
        if type(arguments[-1]) is tuple:
            if len(arguments[-1]) != 1:
                raise ValueError(f"{self.name}: out must hold 1 array(s), not {len(arguments[-1])}")
            return self.call(options, *arguments[:-1], *arguments[-1])
        if (stand_in := stand_in_among(arguments)) is not None:
            return self._hand_over(stand_in, options, arguments)
        if is_foreign(arguments):
            return run_on_foreign(self.name, self.labels, functools.partial(self.call, options), arguments)
        with errors_of(self.name):
            steps = self._steps(options, arguments)
            backend = common_backend([value for value in steps.arguments if value])
        detours = Detours(functools.partial(self._run_on_copies, options, steps.written))
        is_tuning = self.tune and backend.device not in self._tuned_on
        built = executable_for(self.name, steps, backend, detours, tune=is_tuning)
        if is_tuning and steps.kernel_steps:
            self._tuned_on.add(backend.device)
        return self._calls.add_and_run(options, arguments, built)

    def _run_on_copies(
        self,
        options: tuple[Any, ...],
        written: Collection[int],
        arguments: Sequence[Any],
        overlaps: Sequence[tuple[Hazard, int]],
    ) -> Any:
        # Imported here, as the copy is an op itself.
        from cuops.ops.map import temporary_copy

        slots = {hazard.slot for hazard, _ in overlaps}
        if clashing := [self.labels[slot] for slot in written if slot in slots]:
            raise ValueError(f"{self.name}: {' and '.join(clashing)} overlap, and both are written")
        return self.call(
            options, *(temporary_copy(own) if slot in slots else own for slot, own in enumerate(arguments))
        )

    def _merged_kernel_map(self, replacements: Mapping[str, type[Kernel]]) -> dict[str, Any]:
        defaults, name = self.default_kernel_map, type(self).__name__
        if not isinstance(replacements, Mapping):
            raise ValueError(f"{name}: kernel_map must be a dict of kernel classes, not {replacements!r}")
        for role, kernel in replacements.items():
            if role not in defaults:
                raise ValueError(
                    f"{name}: kernel_map has the unknown role {role!r}; the roles are {', '.join(defaults)}"
                )
            base = MapKernel if issubclass(defaults[role], MapKernel) else Kernel
            if not (isinstance(kernel, type) and issubclass(kernel, base)):
                raise ValueError(f"{name}: kernel_map[{role!r}] must be a subclass of {base.__name__}, not {kernel!r}")
            if not kernel.takes_problems_of(defaults[role]):
                raise ValueError(
                    f"{name}: kernel_map[{role!r}] must be a subclass of {defaults[role].__name__}, not {kernel!r}"
                )
        return {**defaults, **replacements}


def _shared_op(identity: Hashable) -> Op:
    return _SHARED_OPS[identity]


def check_fixed(given: Argument, shape: Shape, dtype: DType | None) -> None:
    """For op classes that were built for one shape, and perhaps one dtype."""
    if given.shape != shape:
        raise ValueError(f"{given.name} has shape {given.shape}, but the op was built for {shape}")
    if dtype is not None and (dtypes.is_weak(given.type) or given.type != dtype):
        raise ValueError(f"{given.name} has dtype {dtypes.type_name(given.type)}, but the op was built for {dtype}")


@contextlib.contextmanager
def as_value_error(op: object) -> Iterator[None]:
    """Whatever is wrong with the arguments of an op class is a ValueError that names it."""
    name = type(op).__name__
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
