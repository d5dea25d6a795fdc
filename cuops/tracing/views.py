"""Where a view lies. NumPy works that out, on an array whose elements have no bytes."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TypeAlias

import numpy as np

from cuops.layout import Layout

Phantom: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[np.void]]

_ORIGIN = 1 << 60


def viewed(layout: Layout, take: Callable[[Phantom], Phantom]) -> Layout:
    """`take` must never copy."""
    interface = {"version": 3, "shape": layout.shape, "strides": layout.strides, "typestr": "|V0"}
    view = take(np.asarray(SimpleNamespace(__array_interface__={**interface, "data": (_ORIGIN, False)})))
    if not view.size:
        return Layout(view.shape, (0,) * view.ndim, layout.offset)
    found = Layout(view.shape, view.strides, layout.offset + view.__array_interface__["data"][0] - _ORIGIN)
    return found.over(view.shape)


def reshaped(layout: Layout, shape: tuple[int, ...]) -> Layout | None:
    """Return the layout of a reshape in C order, or None if that takes a copy."""
    return Layout.dense(shape, 1).carried(Layout.dense(layout.shape, 1), layout)


def is_in_c_order(layout: Layout, itemsize: int) -> bool:
    return layout.squeezed().strides == Layout.dense(layout.shape, itemsize).squeezed().strides or 0 in layout.shape
