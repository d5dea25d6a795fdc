"""Sending NumPy's and CuPy's functions to their cuops twins."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cuops.functions import (
    arithmetic,
    comparison,
    copies,
    elementary,
    logic,
    neural,
    parts,
    reductions,
    rounding,
    selection,
)


class Untraceable(TypeError, AttributeError):
    """It is an AttributeError too, so that ``hasattr`` works on a traced value."""


def _angle(z: Any, deg: bool = False) -> Any:
    return arithmetic.multiply(parts.angle(z), 180 / np.pi) if deg else parts.angle(z)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **options: Any) -> Any:
    return selection.clip(a, options.pop("min", a_min), options.pop("max", a_max), out, **options)


def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return selection.nan_to_num(x, None if copy else x, nan=nan, posinf=posinf, neginf=neginf)


_GROUPS = (arithmetic, comparison, copies, elementary, logic, neural, parts, reductions, rounding, selection)
TWINS: dict[str, Callable[..., Any]] = {
    **{name: getattr(group, name) for group in _GROUPS for name in group.__all__},
    # These have other names or arguments there.
    "amax": reductions.max,
    "amin": reductions.min,
    "angle": _angle,
    "angle_deg": lambda z: _angle(z, deg=True),
    "clip": _clip,
    "expit": neural.sigmoid,
    "fix": rounding.trunc,
    "nan_to_num": _nan_to_num,
    # These give views there.
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    # These are not maps.
    "ndim": lambda x: x.ndim,
    "shape": lambda x: x.shape,
}


def twin(name: str) -> Callable[..., Any]:
    if name not in TWINS:
        raise Untraceable(f"{name} cannot be fused, as it is not among cuops' elementwise functions")
    return TWINS[name]


def cupy_twin(kernel: Any) -> Callable[..., Any]:
    # A user's ElementwiseKernel may have any name, and mean anything by it.
    name = str(getattr(kernel, "name", kernel))
    if not isinstance(kernel, sys.modules["cupy"].ufunc) or not name.startswith("cupy"):
        raise Untraceable(f"the CuPy kernel {name} cannot be fused, as it is not among cuops' elementwise functions")
    if name == "cupy_copy":
        return lambda src, dst=None: copies.copy(src) if dst is None else copies.copyto(dst, src, "unsafe")
    return twin(name.removeprefix("cupyx_scipy_special_").removeprefix("cupy_"))


def cupy_reduction_twin(kernel: Any) -> Callable[..., Any]:
    name = str(getattr(kernel, "name", kernel))
    if name not in ("cupy_sum", "cupy_sum_with_dtype", "cupy_max", "cupy_min"):
        raise Untraceable(f"the CuPy reduction {name} cannot be fused")
    reduce = twin(name.split("_")[1])
    return lambda a, dtype=None, **options: reduce(a, **options, **({} if dtype is None else {"dtype": dtype}))


@contextlib.contextmanager
def cupy_calls_sent_to(recorder: Any) -> Iterator[None]:
    """Put `recorder` where `cupy.fuse` puts its own, for this thread.

    A traced operand can take over CuPy's ufuncs by itself, but not functions such as `cupy.real`,
    nor a call on constants. Those ask whether a fusion is under way.
    """
    module = sys.modules.get("cupy._core._fusion_thread_local")
    state = vars(module.thread_local) if module else {}
    before = dict(state)
    state.update(is_new_fusing=True, history=recorder)
    try:
        yield
    finally:
        state.clear()
        state.update(before)
