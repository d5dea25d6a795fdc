"""The decorator, and the cache of a fused function's traces."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, overload

import numpy as np

from cuops.functions import copies
from cuops.functions.factory import public
from cuops.functions.fusion.captured import Watched, captured_by
from cuops.functions.fusion.graph import check_operand_count
from cuops.functions.fusion.program import Program
from cuops.functions.fusion.reduced import Reduced
from cuops.functions.fusion.symbols import Number, Symbol, Traced
from cuops.functions.fusion.trace import Trace
from cuops.functions.fusion.twins import cupy_calls_sent_to
from cuops.runtime.arguments import READERS, Reader, common_backend, describe, is_array
from cuops.runtime.plan import EXPLAINING

# As for plans: a function rarely meets more than a few hundred layouts.
MAX_CACHED_TRACES = 256

_PART_OF_TRACE = (bool, np.bool_, str, type(None), np.dtype, type)
_TRACING: ContextVar[Trace | None] = ContextVar("cuops_tracing", default=None)


def _read_static(value: Any) -> tuple[Any, Any]:
    return (type(value), value), None


class _Readers(dict[type, Reader]):
    def __missing__(self, kind: type) -> Reader:
        return self.setdefault(kind, _read_static if issubclass(kind, _PART_OF_TRACE) else READERS[kind])


_READERS = _Readers()


class _Call(NamedTuple):
    """How a call's values, laid end to end, divide: positional, then keywords, then the arrays of `out`."""

    keywords: tuple[str, ...] = ()
    outs: int = 0

    def split(self, values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any], Sequence[Any]]:
        end = len(values) - self.outs
        start = end - len(self.keywords)
        return values[:start], dict(zip(self.keywords, values[start:end], strict=True)), values[end:]


_POSITIONAL = _Call()


class Fused:
    """A function that `fuse` has wrapped."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], kernel_name: str | None = None, tune: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"fuse: the function must be callable, not {function!r}")
        if not (kernel_name is None or isinstance(kernel_name, str)):
            raise TypeError(f"fuse: kernel_name must be a string, not {kernel_name!r}")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name: str = kernel_name or getattr(function, "__name__", type(function).__name__)
        self._tune = tune
        self._parameters = _parameters_of(function)
        self._has_own_out = any(parameter.name == "out" for parameter in self._parameters)
        self._programs: dict[Hashable, list[Program]] = {}
        self._captured: list[Watched] = []

    @public
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = _POSITIONAL
        if kwargs:
            out = None if self._has_own_out else kwargs.pop("out", None)
            outs = out if type(out) is tuple else () if out is None else (out,)
            call, args = _Call(tuple(kwargs), len(outs)), (*args, *kwargs.values(), *outs)
        if trace := _TRACING.get():
            return self._run_on_symbols(trace, call, args)
        for read, held in self._captured:
            if read() is not held:
                self.clear_cache()
                break
        key, addresses = [call], []
        for argument in args:
            description, address = _READERS[type(argument)](argument)
            key.append(description)
            addresses.append(address)
        program, cells = self._prepared(tuple(key), call, args, False)
        if program.meets_overlap(addresses):
            program, cells = self._prepared((*key, "in stages"), call, args, True)
        return program.run(cells)

    def traced(self, *args: Any, **kwargs: Any) -> Program:
        """The trace of a call with no `out`, which is neither run nor kept."""
        return self._trace(_Call(tuple(kwargs)), (*args, *kwargs.values()), False)

    def clear_cache(self) -> None:
        """Forget the traces, and with them the attributes and items that the function read as constants."""
        self._programs.clear()

    def __repr__(self) -> str:
        return f"<fused function {self.name}>"

    def __reduce__(self) -> Any:
        # As a decorator, this took the function's own name, by which pickle would look for that.
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Fused, (self.function, self.name, self._tune))

    def _prepared(
        self, key: Hashable, call: _Call, values: Sequence[Any], in_stages: bool
    ) -> tuple[Program, list[Any]]:
        for program in self._programs.get(key, ()):
            if (cells := program.prepare(values)) is not None:
                return program, cells
        program = self._trace(call, values, in_stages)
        self._captured = captured_by(self.function)
        if len(self._programs) >= MAX_CACHED_TRACES:
            self._programs.clear()
        self._programs.setdefault(key, []).append(program)
        return self._prepared(key, call, values, in_stages)

    def _trace(self, call: _Call, values: Sequence[Any], in_stages: bool) -> Program:
        names = self._names(call, len(values))
        self._check_arguments(names, values)
        trace = Trace(self.name, values, in_stages)
        symbols = [
            value
            if isinstance(value, _PART_OF_TRACE)
            else trace.array_at(trace.memory.argument(cell, name))
            if is_array(value)
            else Number(trace, cell)
            for cell, (name, value) in enumerate(zip(names, values, strict=True))
        ]
        # A function of constants in the body runs at once, and must not end an `explain`.
        tracing, explaining = _TRACING.set(trace), EXPLAINING.set(False)
        try:
            with cupy_calls_sent_to(trace):
                returned = self._run_on_symbols(trace, call, symbols)
            return Program(trace, returned, len(values), self._tune)
        finally:
            EXPLAINING.reset(explaining)
            _TRACING.reset(tracing)
            trace.close()

    def _run_on_symbols(self, trace: Trace, call: _Call, values: Sequence[Any]) -> Any:
        args, kwargs, outs = call.split(values)
        returned = self.function(*args, **kwargs)
        if not outs:
            return returned
        results = list(returned if isinstance(returned, tuple) else () if returned is None else (returned,))
        if len(outs) != len(results):
            raise ValueError(f"{self.name}: out must hold {len(results)} array(s), not {len(outs)}")
        for index, result in enumerate(results):
            if isinstance(result, Reduced) and outs[index] is not None:
                results[index], outs = result.into(outs[index]), [*outs[:index], None, *outs[index + 1 :]]
        # All are read before any is written, as an `out` may be among the results.
        nodes = {
            index: self._as_array(trace, results[index]).read() for index, out in enumerate(outs) if out is not None
        }
        for index, node in nodes.items():
            try:
                name = "out" if len(outs) == 1 else f"out[{index}]"
                results[index] = trace.deliver(node, outs[index], name, "same_kind")
            except (TypeError, ValueError) as error:
                raise type(error)(f"{self.name}: {error}") from None
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def _as_array(self, trace: Trace, result: Any) -> Traced:
        result = trace.checked(result, "the result")
        if not isinstance(result, Symbol):
            result = Number(trace, trace.cell_of(result))
        array: Traced = result if isinstance(result, Traced) else copies.copy(result)
        return array

    def _names(self, call: _Call, count: int) -> list[str]:
        positional = range(count - call.outs - len(call.keywords))
        known = [p.name for p in self._parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        outs = ["out"] if call.outs == 1 else [f"out[{index}]" for index in range(call.outs)]
        return [
            *(known[index] if index < len(known) else f"argument {index}" for index in positional),
            *call.keywords,
            *outs,
        ]

    def _check_arguments(self, names: Sequence[str], values: Sequence[Any]) -> None:
        varying = [pair for pair in zip(names, values, strict=True) if not isinstance(pair[1], _PART_OF_TRACE)]
        check_operand_count(self.name, len(varying))
        try:
            common_backend([describe(name, value) for name, value in varying])
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None


def _parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


@overload
def fuse(function: Callable[..., Any], /, *, kernel_name: str | None = None, tune: bool = False) -> Fused: ...
@overload
def fuse(*, kernel_name: str | None = None, tune: bool = False) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, kernel_name: str | None = None, tune: bool = False) -> Any:
    """Turn a function of arrays and numbers into one kernel, with no temporaries.

    Use it as ``@fuse``, ``@fuse()`` or ``@fuse(kernel_name=...)``. The body may use operators,
    cuops' elementwise functions, their CuPy and NumPy twins, and other fused functions. It may
    update its arguments in place, and return an array, a tuple or nothing. Calls accept ``out=``.
    A result may be a reduction, such as ``sum`` or ``max``, with `axis` and `keepdims`.

    Numbers among the arguments are run-time values. Bools, strings, dtypes and None are part of
    the trace, so ``if flag:`` works. Results are those of the unfused calls, bit for bit, except
    that 16-bit intermediates stay in float32. With `tune`, a first call searches for the best config.
    """
    if function is None:
        return functools.partial(Fused, kernel_name=kernel_name, tune=tune)
    return Fused(function, kernel_name, tune)
