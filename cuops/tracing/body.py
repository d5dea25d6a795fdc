"""Running a function's body on symbols, and turning what it returns into a program."""

import collections
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar

import numpy as np

from cuops.dtypes import Casting
from cuops.graph.nodes import Map, Node, needed_for
from cuops.kernels import MapKernel
from cuops.layout import Strides
from cuops.lowering.tunable import schedules_of
from cuops.problems.program import Program
from cuops.runtime import trees
from cuops.runtime.arguments import Value, common_backend, describe
from cuops.runtime.options import errors_of
from cuops.runtime.plan import EXPLAINING
from cuops.runtime.schedules import Schedules
from cuops.runtime.steps import KernelStep
from cuops.runtime.trees import Branch, Constant, Structure
from cuops.tracing.arrays import Stored, Traced, as_array, stand_ins_for
from cuops.tracing.masks import Masked
from cuops.tracing.origins import UsersObject, users_source_line
from cuops.tracing.outside.objects import attributes_of
from cuops.tracing.outside.watcher import Watcher
from cuops.tracing.record import Recording, deliver
from cuops.tracing.redirection import library_calls_sent_to
from cuops.tracing.signature import Parameters, Signature, check_operand_count, results_for
from cuops.tracing.symbols import Symbol, TracedNumber, checked
from cuops.tracing.trace import Trace

TRACING: ContextVar[Trace | None] = ContextVar("cuops_tracing", default=None)


class NeedsValues(BaseException):
    """The body calls `grad`, which cannot work on symbols. `decorate` makes what runs the body in place of a replay."""

    def __init__(self, decorate: Callable[[Callable[..., object]], Callable[..., object]]) -> None:
        self.decorate = decorate


class TracedCall:
    """One run of the body. `results` are the leaves of what it returned, and `structure` the rest.

    `reads` has what it read from outside its arguments. `earlier_constants` are those of a trace that went stale.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        parameters: Parameters,
        signature: Signature,
        leaves: Sequence[object],
        earlier_constants: Sequence[bytes | None] = (),
    ) -> None:
        with errors_of(name):
            labelled = zip(parameters.labels(signature), leaves, strict=True)
            values = [describe(label, leaf, slot) for slot, (label, leaf) in enumerate(labelled)]
            self.backend = common_backend(values)
        self.trace = trace = Recording(name, values, self.backend.library.ndarray, earlier_constants)
        trace.numbers.update({value.slot: leaves[value.slot] for value in values if not value.is_array})
        self._symbols, self._aliases = stand_ins_for(trace, values, signature.overlaps), signature.overlaps
        # A function of constants in the body runs at once, and must not end an `explain`.
        tracing, explaining = TRACING.set(trace), EXPLAINING.set(False)
        try:
            with library_calls_sent_to(trace):
                returned = self._run(function, parameters, signature)
            found: list[object] = []
            self.structure = trees.flatten(returned, found, self._unless_a_symbol)
            self.results = [
                result.copied() if isinstance(result, Traced) and not isinstance(result, Stored) else result
                for result in found
            ]
            if trace.refusal:
                raise trace.refusal
            with errors_of(name):
                check_operand_count(
                    len(values) + sum(isinstance(result, Stored) and not result.argument for result in self.results)
                )
        finally:
            EXPLAINING.reset(explaining)
            TRACING.reset(tracing)
            trace.is_open = False

    def schedules(self) -> Schedules:
        trace, distinct = self.trace, {id(result): result for result in self.results}
        made = [result for result in distinct.values() if isinstance(result, Stored) and not result.argument]
        written = {symbol.storage.version: None for symbol in self._symbols if isinstance(symbol, Stored)}
        nodes, finish = self._in_memory(made), functools.partial(self._finish, made)
        for node in needed_for([*nodes, *written]):
            if node.line and node.operands and node.base is node:
                trace.program.lines[node.line] += max(each.size for each in (node, *node.operands)) + 1
        # A library's function has only the line that calls it, which may be another next time.
        trace.program.lines.pop(users_source_line() or ("", 0), None)
        return schedules_of(trace.program, trace.graph, nodes, [*written], self.backend, self._aliases, finish=finish)

    def _finish(self, made: Sequence[Stored], program: Program, values: Sequence[Value]) -> None:
        stored = dict(zip(map(id, made), values, strict=True))
        program.results = tuple(
            Value(np.dtype(object), name="a number", slot=result.slot)
            if isinstance(result, TracedNumber)
            else result.argument or stored[id(result)]  # type: ignore[attr-defined]
            for result in self.results
        )
        structure = self.structure
        is_flat_tuple = isinstance(structure, Branch) and structure.kind is tuple and not any(structure.children)
        if structure is not None and not (is_flat_tuple and len(self.results) > 1):
            program.pack = functools.partial(_packed, structure)
        program.written.update(dict.fromkeys(program.written, self.trace.reads_then_writes and _is_in_step(program)))

    def _run(self, function: Callable[..., object], parameters: Parameters, signature: Signature) -> object:
        remaining = iter(self._symbols)
        values: list[UsersObject] = [trees.rebuilt(structure, remaining) for structure in signature.structures]
        containers, constants, receivers = values.copy(), trees.leaves_of(values), tuple[object, ...]()
        if signature.receiver:
            receiver, arrays = signature.receiver.get(), {k: v for k, v in values[0].items() if _symbols_in(v)}
            values[0] = _with_attributes(receiver, arrays) if arrays else receiver
            containers[0] = attributes = attributes_of(values[0])
            before, receivers = dict(attributes), (receiver, values[0])
        held, watcher = _symbols_in(containers), Watcher()
        self.reads = watcher.reads
        try:
            with watcher.watching(function, constants, receivers):
                returned = run_inline(self.trace, function, parameters, signature.keywords, values)
            if held != _symbols_in(containers):
                self.trace.refuse(
                    "it replaces an item or an attribute of an argument, which a replay cannot",
                    "return it, or assign to the elements, as in self.x[...] = y",
                )
        finally:
            if signature.receiver:
                changes = {name: value for name, value in attributes.items() if before.get(name, before) is not value}
                # Side effects reach the real object, and no symbol does.
                for name, value in changes.items():
                    if not _symbols_in(value):
                        attributes_of(receiver)[name] = value
                    elif name in before:
                        attributes[name] = before[name]
                    else:
                        del attributes[name]
        return returned

    def _unless_a_symbol(self, value: object) -> Constant | None:
        value = checked(self.trace, value, "the result")
        if isinstance(value, Masked):
            value.refuse_use()
        if isinstance(value, Symbol):
            return None
        if value is not None and not isinstance(value, int | float | complex | np.generic | str):
            self.trace.refuse(
                "a fused function returns arrays and numbers, or tuples, lists and dicts of them, "
                f"not a {type(value).__name__}",
                "build that outside",
            )
        return Constant(value, None)

    def _in_memory(self, made: Sequence[Stored]) -> list[Node]:
        """Results that share a storage share memory. One that has it to itself stores only its own elements."""
        views = collections.Counter(array.storage for array in made)
        nodes = []
        for array in made:
            storage = array.storage
            is_alone = (
                views[storage] == 1 and not storage.is_in_memory and math.prod(array._shape) <= storage.version.size
            )
            is_alone &= not _is_reshaped_copy(array)
            if not is_alone:
                storage.put_in_memory()
            nodes.append(self.trace.graph.fresh(array.read()) if is_alone else array.read())
        return nodes


def _is_in_step(program: Program) -> bool:
    """Whether it is one map that reads each element where it writes it, so that an input may be an output too.

    A view of an intermediate, such as its reverse, becomes a view of the arguments that it is computed from.
    """
    step = program.steps[0] if len(program.steps) == 1 else None
    if (
        not isinstance(step, KernelStep)
        or not isinstance(step.kernel, MapKernel)
        or step.kernel.problem.reads_by_address
    ):
        return False
    # Only arguments with the same strides can be the same view.
    walks: dict[Strides, tuple[Strides, int]] = {}
    for value, operand in zip(step.operands, step.kernel.problem.operands, strict=True):
        if value.slot < len(program.arguments) and (argument := program.arguments[value.slot]) and argument.is_array:
            walk = operand.steps, value.offset
            if walks.setdefault(argument.layout.squeezed().strides, walk) != walk:
                return False
    return True


def _is_reshaped_copy(array: Stored) -> bool:
    """A reshape copies what has no strides in the new shape, so storing the reshaped elements would copy twice."""
    whole, layout = array.storage.version, array._layout.squeezed()
    is_all = math.prod(layout.shape) == whole.size and min(layout.strides, default=0) > 0
    is_copy = isinstance(whole, Map) and whole.formula.is_copy
    return is_copy and is_all and sorted(layout.strides) != sorted(whole.layout.squeezed().strides)


def run_inline(
    trace: Trace,
    function: Callable[..., object],
    parameters: Parameters,
    keywords: Sequence[str],
    values: Sequence[object],
) -> object:
    """Call the body, and write its results to ``out`` if the call has that."""
    returned, outs = parameters.run(function, keywords, values)
    if not outs:
        return returned
    results, structure = results_for(outs, returned, trace.name)
    # All are read before any is written, as an `out` may be among the results.
    nodes = {n: _read_for(trace, results[n], target) for n, target in enumerate(outs) if target is not None}
    for number, (node, casting) in nodes.items():
        with errors_of(trace.name):
            name = "out" if len(outs) == 1 else f"out[{number}]"
            results[number] = deliver(trace, node, outs[number], name, casting)
    return trees.rebuilt(structure, iter(results))


def _read_for(trace: Trace, result: object, out: object) -> tuple[Node, Casting]:
    array = as_array(trace, result)
    if isinstance(array, Stored) and isinstance(out, Traced) and (retaken := array.retaken(out.dtype)):
        if out._shape != array._shape:
            raise ValueError(f"{trace.name}: out has shape {out._shape}, but the result has shape {array._shape}")
        return retaken, "unsafe"
    return trace.graph.as_it_is_now(array.read()), "same_kind"


def _symbols_in(value: object, path: tuple[object, ...] = ()) -> dict[tuple[object, ...], int]:
    """Return the identity of each symbol in nested containers, by its path."""
    if isinstance(value, Symbol):
        return {path: id(value)}
    if not trees.is_branch(value) or len(path) > trees.MAX_DEPTH:
        return {}
    items = value.items() if isinstance(value, dict) else enumerate(value)  # type: ignore[arg-type]
    return {inner: identity for key, child in items for inner, identity in _symbols_in(child, (*path, key)).items()}


def _with_attributes(receiver: object, replaced: Mapping[str, object]) -> object:
    """Return a copy with those attributes, as other threads may be using the object itself."""
    copy = object.__new__(type(receiver))
    attributes_of(copy).update({**attributes_of(receiver), **replaced})
    return copy


def _packed(structure: Structure, *results: object) -> object:
    return trees.rebuilt(structure, iter(results))
