"""Where a view or a copy lies. The array library works out a view, on a phantom: an array over no memory."""

from types import ModuleType

import numpy as np

from cuops.backends import Array
from cuops.layout import PHANTOM_ORIGIN, Layout, Shape, phantom


def phantom_of(layout: Layout, library: ModuleType = np) -> Array:
    if library is np:
        return phantom(Layout(layout.shape, layout.strides), 0)
    memory = library.cuda.UnownedMemory(PHANTOM_ORIGIN // 2, PHANTOM_ORIGIN, None, 0)
    pointer = library.cuda.MemoryPointer(memory, PHANTOM_ORIGIN // 2)
    return library.ndarray(layout.shape, np.uint8, pointer, layout.strides)


def layout_of(view: Array, source: Layout) -> Layout:
    """`view` was taken of the phantom of `source`."""
    if not view.size:
        return Layout(view.shape, (0,) * view.ndim, source.offset)
    address = view.__array_interface__["data"][0] if isinstance(view, np.ndarray) else view.data.ptr
    return Layout(view.shape, view.strides, source.offset + address - PHANTOM_ORIGIN).over(view.shape)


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
