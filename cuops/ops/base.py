"""What all op classes share: each is a primitive, fixed for given shapes and a dtype."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple, ParamSpec, Protocol, Self, TypeAlias, TypeVar, dataclass_transform

from numpy.typing import DTypeLike

from cuops import dtypes, layout
from cuops.backends import CallersArray
from cuops.dtypes import INT64, DType
from cuops.kernels import Kernel, MapKernel
from cuops.layout import Shape
from cuops.primitives.primitive import AnyPrimitive, Options, Primitive
from cuops.problems.program import KernelMap
from cuops.runtime.arguments import Value, describe
from cuops.runtime.foreign import takes_foreign_arrays
from cuops.runtime.steps import Encoded

Extents: TypeAlias = Sequence[int]

_Op = TypeVar("_Op")
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result", covariant=True)


class Other(NamedTuple):
    """An array that may have another dtype than the op, as ids and labels may. `dtype` is its usual one."""

    shape: Extents | int
    dtype: DTypeLike = INT64


class Scalar(NamedTuple):
    value: object


class _HasForward(Protocol[_Parameters, _Result]):
    def forward(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result: ...


@dataclass_transform(eq_default=False)
def op_class(cls: type[_Op]) -> type[_Op]:
    """Make a class's fields the parameters of its constructor, which then calls `__post_init__`."""
    return dataclasses.dataclass(eq=False, repr=False)(cls)


@op_class
class Op:
    """An op takes arrays of fixed shapes, in any layout and on any device.

    `kernel_map` replaces kernel classes by role. With `tune`, the first call on each device searches for the best
    config, on scratch buffers, and saves it in the user's cache.

    Attributes: `out_shape`, that of the first result; its element count `N_total`; `dtype`; and `kernel`, the main
    kernel that C-ordered arrays get (None if nothing runs).
    """

    _: KW_ONLY
    kernel_map: KernelMap | None = None
    tune: bool = False

    def __init_subclass__(cls) -> None:
        if "forward" in vars(cls):
            setattr(cls, "forward", takes_foreign_arrays(vars(cls)["forward"]))  # noqa: B010

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        op = super().__new__(cls)
        vars(op)["_built_from"] = arguments, keywords
        return op

    def __call__(
        self: _HasForward[_Parameters, _Result], /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> _Result:
        """The same as `forward`."""
        return self.forward(*args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        """Plans stay behind: the op is built again."""
        arguments, keywords = vars(self)["_built_from"]
        return functools.partial(type(self), **keywords), arguments

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}={shape}" for name, shape in self._shapes.items())
        return f"<{self.name} {shapes}, dtype={self.dtype}>"

    @property
    def name(self) -> str:
        return type(self).__name__

    def _fix(self, primitive: Primitive[Options], options: Options, /, **operands: Extents | Other | Scalar) -> None:
        """Check the op's fields, by planning a call. An operand that is just a shape has the op's dtype."""
        self.default_kernel_map: dict[str, type[Kernel]] = dict(primitive.kernel_map)
        with as_value_error(self):
            self.dtype: DTypeLike = dtypes.supported(self.dtype, "dtype")
            self.kernel_map = _merged(self.default_kernel_map, {} if self.kernel_map is None else self.kernel_map)
            values = [self._sample(name, operands, slot) for slot, name in enumerate(primitive.operand_names)]
            self._shapes = {value.name: value.shape for value in values if value and value.is_array}
            data = {name for name in self._shapes if not isinstance(operands[name], Other)}
            check = functools.partial(_check_operands, self._shapes, data, dtypes.supported(self.dtype, "dtype"))
            self._primitive: AnyPrimitive = dataclasses.replace(
                primitive,
                name=self.name,
                declared=primitive.declared or primitive,
                kernels=self.kernel_map,
                check_operands=check,
                tunes=self.tune,
            )
            program = self._primitive.program_for(options, [*values, None])
            for extra in program.extras:
                if isinstance(extra, Encoded) and isinstance(
                    number := operands[primitive.operand_names[extra.slot]], Scalar
                ):
                    extra.encode(number.value)
        self._call: Callable[..., CallersArray] = functools.partial(self._primitive.call, options)
        self.kernel = program.main_step.kernel if program.main_step else None
        self.out_shape = program.results[0].shape
        self.N_total = math.prod(self.out_shape)

    def _sample(self, name: str, operands: Mapping[str, Extents | Other | Scalar], slot: int) -> Value | None:
        if name not in operands:
            return None
        if isinstance(operand := operands[name], Scalar):
            if (number := describe(name, operand.value, slot)).is_array:
                raise TypeError(f"{name} must be a number, not an array")
            return number
        extents, dtype = operand if isinstance(operand, Other) else (operand, self.dtype)
        shape, dtype = layout.as_shape(extents, f"the shape of {name}"), dtypes.supported(dtype, "dtype")
        return Value(dtype, shape, layout.dense_strides(shape, dtype.itemsize), name=name, slot=slot)


@op_class
class CheckingOp(Op):
    """An op that takes indices. Without `check`, it does not wait for the device to find a bad one."""

    _: KW_ONLY
    check: bool = True


def _merged(defaults: KernelMap, replacements: KernelMap) -> dict[str, type[Kernel]]:
    if not isinstance(replacements, Mapping):
        raise ValueError(f"kernel_map must be a dict of kernel classes, not {replacements!r}")
    for role, kernel in replacements.items():
        if role not in defaults:
            raise ValueError(f"kernel_map has the unknown role {role!r}; the roles are {', '.join(defaults)}")
        base = MapKernel if issubclass(defaults[role], MapKernel) else Kernel
        is_of_base = isinstance(kernel, type) and issubclass(kernel, base)
        if not (is_of_base and kernel.takes_problems_of(defaults[role])):
            wanted = defaults[role] if is_of_base else base
            raise ValueError(f"kernel_map[{role!r}] must be a subclass of {wanted.__name__}, not {kernel!r}")
    return {**defaults, **replacements}


def _check_operands(shapes: Mapping[str, Shape], data: set[str], dtype: DType, values: Sequence[Value | None]) -> None:
    for given in values:
        if given and given.name in shapes:
            check_fixed(given, shapes[given.name], dtype if given.name in data else None)


def check_fixed(given: Value, shape: Shape, dtype: DType | None) -> None:
    if given.shape != shape:
        raise ValueError(f"{given.name} has shape {given.shape}, but the op was built for {shape}")
    if dtype is not None and (dtypes.is_weak(given.type) or given.type != dtype):
        raise ValueError(f"{given.name} has dtype {dtypes.type_name(given.type)}, but the op was built for {dtype}")


@contextlib.contextmanager
def as_value_error(op: Op) -> Iterator[None]:
    """Whatever is wrong with the arguments of an op class is a ValueError that names it."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{op.name}: {str(error).removeprefix(f'{op.name}: ')}") from None
