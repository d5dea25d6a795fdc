"""What the hooks tell apart among a program's values, and what they note of an array."""

import enum
import functools
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType

import numpy as np

from cuops import dtypes, layout
from cuops.backends import Array, Backend, backend_at
from cuops.backends.base import CuPyArray
from cuops.backends.cpu import address
from cuops.dtypes import DType
from cuops.jit.costs import Thresholds
from cuops.layout import PHASES, Layout, Shape, Strides
from cuops.recent import remember
from cuops.tracing.views import is_in_c_order

# A factorisation meets a few thousand shapes in one call.
_MOST_ARRAY_TYPES = 1 << 15
_MOST_CLASSES = 4096
NUMBERS = {bool, int, float, complex, *(dtype.type for dtype in dtypes.C_NAMES), np.longlong, np.ulonglong}
_INERT = {type(None), type(...), str, bytes, slice, range, np.str_}
CONTAINERS = {tuple, list, dict, set, frozenset, OrderedDict}
PLAIN_ITERATORS = {type(iter(sample)) for sample in ((0,), [0], range(0), "", {0: 0}, {0: 0}.items(), {0: 0}.values())}
PLAIN_ITERABLES = {*CONTAINERS, range, str, *map(type, ({}.keys(), {}.items(), {}.values())), *PLAIN_ITERATORS}
# Bits of NumPy's flags. The last marks what `broadcast_arrays` returns.
OWNS_DATA, WRITEABLE, WARNS_ON_WRITE = 0x4, 0x400, 1 << 31


class Category(enum.IntEnum):
    """How the hooks treat the instances of a class. Subclasses may do anything, so they are foreign."""

    NUMBER = enum.auto()
    INERT = enum.auto()
    CONTAINER = enum.auto()
    ARRAY = enum.auto()
    PENDING = enum.auto()
    FOREIGN = enum.auto()


NUMBER, INERT, CONTAINER, ARRAY, PENDING, FOREIGN = Category


class StandsForAnArray:
    __slots__ = ()


class _Categories(dict[type, Category]):
    def __missing__(self, kind: type) -> Category:
        if kind is np.ndarray or kind is getattr(sys.modules.get("cupy"), "ndarray", None):
            category = ARRAY
        elif kind in NUMBERS or kind in CONTAINERS:
            category = NUMBER if kind in NUMBERS else CONTAINER
        elif kind in _INERT or issubclass(kind, np.dtype):
            category = INERT
        else:
            category = PENDING if issubclass(kind, StandsForAnArray) else FOREIGN
        remember(self, kind, category, _MOST_CLASSES)
        return category


CATEGORIES = _Categories()


class InternedType(layout.ArrayType):
    """The type of an array, as `array_type` gives it. Equal ones are mostly one object, and are compared by identity.

    What the hooks read on every operation is worked out once.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    strides: Strides

    @functools.cached_property
    def backend(self) -> Backend:
        return backend_at(self.gpu)

    @functools.cached_property
    def size(self) -> int:
        return super().size

    @functools.cached_property
    def reach(self) -> range:
        return super().reach if self.size else range(0)

    @functools.cached_property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_worth_recording(self) -> bool:
        return self.size >= (Thresholds.least_elements if self.gpu is None else 1)

    @functools.cached_property
    def allocate(self) -> Callable[[], Array]:
        """It makes an uninitialised array of this type, which must be dense."""
        return self.backend.allocator(self.shape, self.dtype, axis_order(self.layout))

    @property
    def is_in_c_order(self) -> bool:
        return is_in_c_order(self.layout, self.itemsize)

    @property
    def repeats_elements(self) -> bool:
        return any(extent > 1 and not stride for extent, stride in zip(self.shape, self.strides, strict=True))


_ARRAY_TYPES: dict[Hashable, InternedType] = {}


def array_type(shape: Shape, strides: Strides, dtype: DType, phase: int = 0, gpu: int | None = None) -> InternedType:
    key = (shape, strides, dtype) if gpu is None else (shape, strides, dtype, phase, gpu)
    if (found := _ARRAY_TYPES.get(key)) is None:
        remember(_ARRAY_TYPES, key, found := InternedType(dtype, shape, strides, phase, gpu), _MOST_ARRAY_TYPES)
    return found


def dense_type(shape: Shape, dtype: DType, gpu: int | None, order: Sequence[int] | None = None) -> InternedType:
    """The type of a new array."""
    return array_type(shape, layout.dense_strides(shape, dtype.itemsize, order), dtype, 0, gpu)


def axis_order(array: Layout) -> list[int]:
    """Return the axes of a layout, slowest first."""
    return layout.memory_order([array.spread(len(array.shape))], len(array.shape))


def type_of(array: Array) -> InternedType:
    if type(array) is np.ndarray:
        key = array.shape, array.strides, array.dtype
        return _ARRAY_TYPES.get(key) or array_type(*key)
    data: CuPyArray = array.data  # CuPy's pointer
    return array_type(array.shape, array.strides, array.dtype, data.ptr % PHASES, data.device_id)


def address_of(array: Array) -> int:
    pointer: CuPyArray = None if type(array) is np.ndarray else array.data
    return address(array) if pointer is None else int(pointer.ptr)


def flags_of(array: Array) -> int:
    """Return NumPy's bits. A CuPy array is always writeable."""
    return int(array.flags.num) if type(array) is np.ndarray else WRITEABLE | OWNS_DATA * (array.base is None)


def overlap(first: InternedType, second: InternedType, distance: int) -> bool:
    """Whether two arrays share a byte, if the second starts `distance` bytes after the first."""
    ours, theirs = first.reach, second.reach
    is_near = theirs.start + distance < ours.stop and ours.start < theirs.stop + distance
    return is_near and (not distance or _meet(first, second, distance))


_meet = functools.lru_cache(_MOST_ARRAY_TYPES)(InternedType.overlaps)


def is_harmless(value: object) -> bool:
    """Whether it is a class, such as a dtype's, or a constant that runs none of the program's code when it is used."""
    if type(value) is type:
        return value.__module__ in ("builtins", "numpy")
    return type(value) in _HARMLESS or (isinstance(value, enum.Enum) and type(value).__module__.startswith("numpy"))


def range_of(number: int) -> range:
    """Return a key that is the same for all integers that fit the same dtypes."""
    return _RANGES[number < 0, min((~number if number < 0 else number).bit_length(), _WIDTHS[-1])]


# It is the default of NumPy's optional arguments.
NO_VALUE = np._NoValue
_HARMLESS = {type(NO_VALUE), np._CopyMode, np.finfo, np.iinfo, ModuleType}
_WIDTHS = (7, 8, 15, 16, 31, 32, 63, 64, 1023, 1024)
_RANGES = {
    (is_negative, bits): range(-is_negative, next(width for width in _WIDTHS if bits <= width))
    for is_negative in (False, True)
    for bits in range(_WIDTHS[-1] + 1)
}
SMALL_INTEGERS = range_of(0)
