"""Both passes do their work on large arrays through `jit`'s recorder.

So an array that `run` returns may be filled only later. It may be passed to `run` again, and its shape, dtype and
address may be read. Anything else must `settle` first. One that is dropped before that is never computed.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import numpy as np

from cuops.backends import Array
from cuops.grad.memory import is_array
from cuops.jit import callees
from cuops.jit.recorder import RECORDER, Owner, Recorder
from cuops.jit.rewriting import rewritten

# On fewer elements, NumPy does an operation in about the time that recording it takes here.
LEAST_ELEMENTS = 1 << 15

# A round of the backward pass drops all that it kept, and the gradients of the whole state.
_OWNER = Owner("cuops.grad", rewritten, most_abandoned=24)
# The recorder, and `_call` with its hooks. It is None within `run`, where those hooks see to everything.
_FUSER: ContextVar[tuple[Recorder, Callable[..., Array]] | None] = ContextVar("cuops_gradient_fuser", default=None)
# Whether any thread is within `run`, where looking at an element would cut a kernel in two, as would asking a context
# variable. Only speed depends on it.
is_recording = False


def _call(function: Callable[..., Array], args: tuple[Array, ...]) -> Array:
    return function(*args)


@contextlib.contextmanager
def fusing() -> Iterator[None]:
    """All arrays are filled when the block begins, and when it ends."""
    settle()
    recorder = Recorder(_OWNER)
    call = callees.with_hooks(_call, recorder)  # type: ignore[arg-type]
    token = _FUSER.set(None if isinstance(call, str) or os.environ.get("CUOPS_JIT") == "0" else (recorder, call))
    try:
        yield
        settle()
    except BaseException as error:
        recorder.before_handler(error)
        raise
    finally:
        _FUSER.reset(token)
        recorder.dismiss()


def is_large(value: Array) -> bool:
    """On a GPU, any array is worth a launch less."""
    return is_array(value) and (type(value) is not np.ndarray or value.size >= LEAST_ELEMENTS)


def run(function: Callable[..., Array], *args: object) -> Array:
    """Call a function of ordinary arrays."""
    global is_recording
    fuser = _FUSER.get()
    if not fuser or not (fuser[0].tape.length or any(map(is_large, args))):
        return function(*args)
    recorder, call = fuser
    tokens, is_recording = (RECORDER.set(recorder), _FUSER.set(None)), True
    try:
        result = recorder.placed_array(call(function, args))
        if recorder.selections:
            recorder.select_all()
        return result
    except BaseException as error:
        recorder.before_handler(error)
        raise
    finally:
        is_recording = False
        RECORDER.reset(tokens[0])
        _FUSER.reset(tokens[1])


def is_unfilled(array: Array) -> bool:
    """Whether its views must be made by `run`. Those of any other array are told apart by their addresses."""
    return bool((fuser := _FUSER.get()) and fuser[0].is_on_tape(array))


def flushes() -> int:
    """It grows whenever arrays may have been filled."""
    return fuser[0].interruptions if (fuser := _FUSER.get()) else 0


def settle() -> None:
    if fuser := _FUSER.get():
        fuser[0].before_foreign_code()
