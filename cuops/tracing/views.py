"""Where a view or a copy lies. The array library works out a view, on a phantom.

A *phantom* is an array over no memory, which must never be read or copied.
"""

from types import ModuleType, SimpleNamespace

import numpy as np

from cuops.backends import Array
from cuops.layout import Layout, Shape

# The address of a phantom's first element leaves room for any strides on both sides.
_ORIGIN = 1 << 60


def phantom_of(layout: Layout, library: ModuleType = np) -> Array:
    if library is np:
        interface = {"version": 3, "shape": layout.shape, "strides": layout.strides, "typestr": "|V0"}
        return np.asarray(SimpleNamespace(__array_interface__={**interface, "data": (_ORIGIN, False)}))
    memory = library.cuda.UnownedMemory(_ORIGIN // 2, _ORIGIN, None, 0)
    return library.ndarray(layout.shape, np.uint8, library.cuda.MemoryPointer(memory, _ORIGIN // 2), layout.strides)


def layout_of(view: Array, source: Layout) -> Layout:
    """`view` was taken of the phantom of `source`."""
    if not view.size:
        return Layout(view.shape, (0,) * view.ndim, source.offset)
    address = view.__array_interface__["data"][0] if isinstance(view, np.ndarray) else view.data.ptr
    return Layout(view.shape, view.strides, source.offset + address - _ORIGIN).over(view.shape)


def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """Return the layout of a reshape in C order, or None if that takes a copy."""
    return Layout.dense(shape, 1).carried(Layout.dense(layout.shape, 1), layout)


def order_letter(order: object, allowed: str, default: str) -> str:
    letter = default if order is None else str(order).upper()
    if letter not in tuple(allowed):
        raise ValueError(f"order must be one of {', '.join(map(repr, allowed))}, not {order!r}")
    return letter


def is_in_c_order(layout: Layout, itemsize: int) -> bool:
    return layout.squeezed().strides == Layout.dense(layout.shape, itemsize).squeezed().strides or 0 in layout.shape


def is_in_order(layout: Layout, itemsize: int, order: str) -> bool:
    """Whether the libraries take an array as it is, when they are asked for one in that order."""
    return order == "K" or is_in_c_order(layout.along(axes_of_copy(layout, itemsize, order)), itemsize)


def axes_of_copy(layout: Layout, itemsize: int, order: str) -> list[int]:
    """Return the axes of a copy, slowest first. In order "K" a broadcast axis is the fastest, unlike in a map."""
    axes = list(range(len(layout.shape)))
    if order == "K":
        varying = sorted((axis for axis in axes if layout.shape[axis] > 1), key=lambda axis: -abs(layout.strides[axis]))
        return [varying.pop(0) if layout.shape[axis] > 1 else axis for axis in axes]
    if order == "A" and not is_in_c_order(layout, itemsize) and is_in_c_order(layout.along(axes[::-1]), itemsize):
        order = "F"
    return axes[::-1] if order == "F" else axes
