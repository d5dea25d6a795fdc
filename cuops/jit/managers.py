"""The hooks of `with` and `try`. Most of them need not end a fusion."""

import dis
import functools
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, MethodType

import numpy as np

from cuops.graph.nodes import SourceLine
from cuops.jit import callees
from cuops.jit.pending import real
from cuops.jit.recorder import RECORDER, acts_on_errors
from cuops.jit.values import CATEGORIES, FOREIGN

_recorder = RECORDER.get


def is_error_state(callee: object) -> bool:
    """Whether it is `numpy.errstate`, or a method that enters or leaves one."""
    is_method = type(callee) is MethodType and type(callee.__self__) is np.errstate
    return callee is np.errstate or (is_method and callee.__name__ in ("__enter__", "__exit__"))  # type: ignore[attr-defined]


def watching_errors(change: Callable[..., object]) -> Callable[..., object]:
    """What is on the tape ignores floating-point errors whenever it runs. But it must not grow while they count."""

    def call(*args: object, **kwargs: object) -> object:
        result = change(*args, **kwargs)
        if acts_on_errors():
            _recorder().before_foreign_code()
        return result

    return call


class _Entering:
    """It stands in for a context manager at the start of a `with`, where Python looks up both its methods."""

    __slots__ = ("_enter", "_exit")

    def __init__(self, enter: Callable[[], object], leave: object) -> None:
        self._enter, self._exit = enter, leave

    # As properties, they add no frame to the calls.
    __enter__ = property(lambda self: self._enter)
    __exit__ = property(lambda self: self._exit)


class WithBlock:
    """The hook at the start of a `with`. It notes whether a manager here has ever looked at exceptions."""

    __slots__ = ("_line", "sees_errors")

    def __init__(self, line: SourceLine) -> None:
        self._line, self.sees_errors = line, False

    def __getitem__(self, manager: object) -> object:
        recorder, leave = _recorder(), callees.member_of(type(manager), "__exit__")
        if type(manager) is np.errstate:
            return _Entering(watching_errors(manager.__enter__), manager.__exit__)
        if (
            CATEGORIES[type(manager)] is FOREIGN
            and type(leave) is FunctionType
            and not _reads_arguments(leave.__code__)
        ):
            if enter := callees.special_method(manager, "__enter__", recorder, [manager], self._line):
                return _Entering(enter, MethodType(leave, manager))
        else:
            self.sees_errors = True
        recorder.before_foreign_code()
        return real(manager)


@functools.lru_cache(maxsize=256)
def _reads_arguments(code: CodeType) -> bool:
    """Whether a method uses any local variable but `self`."""
    loads = (step.argval for step in dis.get_instructions(code) if step.opname.startswith("LOAD_FAST"))
    return bool(code.co_cellvars) or any(name != code.co_varnames[0] for name in loads)


class LeavingTry:
    """A result that finds no memory, or an interrupt, must raise its error where its operation's handler sees it."""

    __slots__ = ("_blocks",)

    def __init__(self, blocks: Sequence[WithBlock | None]) -> None:
        """`blocks` are those that are left, with None for a `try`."""
        self._blocks = blocks

    def __getitem__(self, _: None) -> None:
        if (recorder := _recorder()).tape.length and any(block is None or block.sees_errors for block in self._blocks):
            recorder.flush()
