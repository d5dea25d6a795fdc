"""The public functions, and what begins and ends a differentiated call."""

import functools
import itertools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, MethodType

import numpy as np

from cuops.backends import Array
from cuops.grad import calls
from cuops.grad.backward import Adjoints
from cuops.grad.fusing import fusing, settle
from cuops.grad.leftovers import end, released
from cuops.grad.memory import are_equal, is_array, is_inexact, library_of, view_of
from cuops.grad.refusals import GradientError, refusal
from cuops.grad.stand_in import Differentiated
from cuops.grad.stores import as_array, moved, store
from cuops.grad.tape import (
    TAPE,
    Function,
    Ref,
    Segment,
    Tape,
    apply,
    copied,
    is_active,
    plain,
    seen,
    unchanged,
    unread,
    zeros_at,
)
from cuops.jit import jit
from cuops.jit.flushing import UNHELD
from cuops.jit.values import NUMBERS
from cuops.runtime import trees
from cuops.tracing.body import TRACING, NeedsValues
from cuops.tracing.origins import UsersObject


class _Transformed:
    """It is no Python function, so that `jit` calls it as it is."""

    __wrapped__: Function

    def __init__(self, name: str, function: Function, run: Function) -> None:
        if not callable(function):
            raise TypeError(f"{name}: the function must be callable, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._name, self._run = name, run

    def __repr__(self) -> str:
        return f"<{self._name} of {self.__wrapped__!r}>"

    def __call__(self, /, *args: object, **kwargs: object) -> UsersObject:
        return self._run(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return (
            self if instance is None or not isinstance(self.__wrapped__, FunctionType) else MethodType(self, instance)
        )


def grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `f`, whose result is one real number.

    It is for the argument at `argnums`, or is a tuple for several. Such an argument is a float or complex array or
    number, or tuples, lists and dicts of those. With `has_aux`, `f` returns ``(value, aux)``, and the new function
    ``(gradient, aux)``. A gradient is right, or `GradientError` is raised.
    """
    return _Transformed("grad", f, functools.partial(_gradient, f, argnums, has_aux))


def value_and_grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """As `grad`, but the new function gives ``(value, gradient)``, or ``((value, aux), gradient)``."""
    return _Transformed("value_and_grad", f, functools.partial(_value_and_gradient, f, argnums, has_aux))


def _gradient(f: Function, argnums: object, has_aux: bool, /, *args: object, **kwargs: object) -> UsersObject:
    result, gradient = _value_and_gradient(f, argnums, has_aux, *args, **kwargs)
    return (gradient, result[1]) if has_aux else gradient


def _value_and_gradient(
    f: Function, argnums: UsersObject, has_aux: bool, /, *args: object, **kwargs: object
) -> UsersObject:
    positions = [argnums] if np.ndim(argnums) == 0 else list(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"grad: argnums is {argnums}, but there are {len(args)} positional arguments")
    call = Pullback(f, args, kwargs, [position % len(args) for position in positions], is_used_at_once=True)
    if has_aux and not (type(call.result) in (tuple, list) and len(call.result) == 2):
        raise TypeError("grad: with has_aux, the function must return (value, aux)")
    value = plain(call.result[0] if has_aux else call.result)
    if not (is_array(value) or type(value) in NUMBERS) or np.size(value) != 1 or np.iscomplexobj(value):
        found = f"{value.dtype} of shape {value.shape}" if hasattr(value, "dtype") else type(value).__name__
        raise TypeError(f"grad: the function must return one real number, not {found}; use vjp for other results")
    gradients = call.gradients([library_of(value).ones(np.shape(value))], is_last_use=True)
    return call.result, gradients[0] if np.ndim(argnums) == 0 else gradients


def vjp(f: Function, *args: object) -> tuple[UsersObject, Callable[[UsersObject], tuple[UsersObject, ...]]]:
    """Return ``f(*args)`` and its pullback, which maps a cotangent to a tuple of the arguments' gradients."""
    call = Pullback(f, args, {}, range(len(args)))
    return call.result, call


def stop_gradient(x: object) -> UsersObject:
    """Return `x` as a constant. It may be tuples, lists and dicts of arrays. A differentiated array is copied."""

    def constant(leaf: object) -> UsersObject:
        return plain(leaf).copy("K") if is_active(leaf) and is_array(unread(leaf)) else plain(leaf)

    return trees.mapped(lambda leaf: constant(seen(leaf)), x)


def custom_vjp(f: Function, backward: Function) -> Function:
    """Return `f` with a derivative of your own, as compiled code needs.

    ``backward(cotangent, result, *args)`` gives a tuple with a gradient for each argument, or None for one that has
    none. `f` gets ordinary arrays, and must not write to them.
    """
    return _Transformed("custom_vjp", f, functools.partial(_custom, f, backward))


def _custom(f: Function, backward: Function, /, *args: object, **kwargs: object) -> UsersObject:
    passed, structure = trees.split(args)
    leaves, tape = list(map(seen, passed)), TAPE.get()
    if not tape or not any(map(is_active, leaves)):
        return calls.resolved(f)(*args, **kwargs)
    given = stop_gradient(leaves)
    result = calls.resolved(f)(*trees.rebuilt(structure, iter(given)), **kwargs)  # type: ignore[misc]
    outputs, result_structure = trees.split(result)
    if any(is_active(seen(output)) for output in outputs):
        tape.refuse(
            "the function of a custom_vjp uses a differentiated value that is no positional argument", "Pass it."
        )
    if any(
        is_active(leaf) and is_array(copy) and not are_equal(plain(leaf), copy)
        for leaf, copy in zip(leaves, given, strict=True)
    ):
        tape.refuse("the function of a custom_vjp wrote to a differentiated argument", "Return a new array.")

    # One step stands for the call. Its result is all the outputs end to end, so that `backward` runs once.
    library = next((found for found in map(library_of, outputs) if found is not np), np)
    floats = [at for at, output in enumerate(outputs) if is_inexact(output)]
    if not floats:
        return result
    joined = library.concatenate([library.asarray(outputs[at]).ravel() for at in floats])
    constants, shares = tape.constants.copy_of(outputs), list[UsersObject]()
    positions = [at for at, leaf in enumerate(leaves) if is_active(leaf)]

    def parted(whole: Array, others: Iterable[object]) -> UsersObject:
        parts, start = list(others), 0
        for at in floats:
            like, start = as_array(constants[at]), start + np.size(constants[at])
            part = whole[start - like.size : start].reshape(like.shape)
            part = moved(part if like.dtype.kind == "c" else part.real, library_of(like)).astype(like.dtype)
            parts[at] = part if is_array(constants[at]) else part[()]
        return trees.rebuilt(result_structure, iter(parts))

    def slope_at(at: int) -> Function:
        def slope(g: Array, r: Array, operands: Sequence[Array]) -> Array:
            if at == positions[0]:
                arguments: UsersObject = trees.rebuilt(structure, iter(operands))
                cotangent = parted(g, [None] * len(constants))
                found = calls.resolved(backward)(cotangent, parted(r, constants), *arguments, **kwargs)
                shares[:] = _leaves_like(found if type(found) in (tuple, list) else (found,), arguments)
            share, shape = seen(shares[at]), np.shape(operands[at])
            if share is None or np.shape(share) != shape:
                found = "None" if share is None else f"shape {np.shape(share)}"
                raise refusal(f"a custom_vjp's backward gave {found} for a differentiated argument of shape {shape}")
            return copied(share)

        return slope

    return parted(apply(lambda *_: joined.copy(), leaves, *map(slope_at, range(len(leaves)))), outputs)


def _leaves_like(value: UsersObject, like: UsersObject) -> list[UsersObject]:
    """Return a leaf of `value` for each of `like`. None stands for all the leaves of a part."""
    if not trees.is_branch(like):
        return [value]
    if value is None:
        return [None] * len(trees.leaves_of(like))
    keys = list(like) if isinstance(like, dict) else range(len(like))
    if not trees.is_branch(value) or len(value) != len(like) or isinstance(value, dict) != isinstance(like, dict):
        raise TypeError(f"there must be a {type(like).__name__} of {len(like)} gradients here, not {value!r}")
    return [leaf for key in keys for leaf in _leaves_like(value[key], like[key])]


class _Argument:
    """The function gets a copy, if only once one is written to, so the array is a constant under any other name."""

    def __init__(self, tape: Tape, given: object, name: str) -> None:
        if not (is_inexact(given) and (is_array(unread(given)) or type(unread(given)) in NUMBERS)):
            kind = getattr(given, "dtype", "") if is_array(given) else type(given).__name__
            raise TypeError(f"grad: {name} must be a float or complex array or number, not {kind}")
        given = given if is_active(given) else plain(given)
        self.given: UsersObject = given
        self._is_borrowed = tape.constants.borrow(given, self._take_copy)
        copy = given if self._is_borrowed else apply(lambda x: x.copy("K") if is_array(x) else x, (given,), unchanged)
        self.stand_in: UsersObject = copy if is_active(copy) else tape.source(copy)
        self.on_entry: Array | None = None
        if is_array(unread(given)):
            buffer = self.stand_in._ref.buffer
            buffer.before_first_write, buffer.home = self._note_write, weakref.ref(given)

    def _take_copy(self) -> None:
        buffer, self._is_borrowed = self.stand_in._ref.buffer, False
        copy = self.given.copy("K")
        buffer.tape.move(buffer, copy if copy.strides == self.given.strides else view_of(copy, buffer.region))

    def _note_write(self) -> None:
        if not getattr(self.given.flags, "writeable", True):
            raise ValueError("assignment destination is read-only")
        self.stand_in._ref.buffer.tape.constants.before_write(plain(self.given))
        self.on_entry = plain(self.stand_in).copy("K")
        self.stand_in._ref.buffer.tape.overwritten.append(plain(self.given))

    def write_back(self) -> None:
        buffer = self.stand_in._ref.buffer
        buffer.before_first_write, tape = None, buffer.tape
        if self._is_borrowed or not is_array(unread(self.given)):
            return
        now = plain(seen(self.given))
        if not are_equal(now, self.stand_in._memory if self.on_entry is None else self.on_entry):
            cause = "a differentiated argument was written to by another name"
            tape.refusal = tape.refusal or refusal(cause, "Pass a copy.")
        elif self.on_entry is not None:
            tape.check_unmarked(whole := self.stand_in._over_memory())
            store(self.given, ..., whole if tape.depth > 1 else plain(whole))


class Pullback:
    """A call that has been recorded. Calling it with a cotangent gives the gradients of the arguments."""

    def __init__(
        self,
        f: Function,
        args: Sequence[object],
        kwargs: dict[str, UsersObject],
        positions: Sequence[int],
        *,
        is_used_at_once: bool = False,
    ) -> None:
        if TRACING.get():
            raise NeedsValues(jit)
        if tape := TAPE.get():
            tape.constants.before_unseen_code()
        tape = tape or Tape(Differentiated, may_borrow=is_used_at_once)
        token, tape.depth = TAPE.set(tape), tape.depth + 1
        try:
            self._record(tape, f, list(args), kwargs, positions)
        except GradientError as error:
            # A worker thread has no line of the user's.
            if 'File "' in str(error):
                raise
            raise refusal(str(error), "", list(traceback.walk_tb(error.__traceback__))[::-1]) from None
        except TypeError as error:
            # Compiled code that asks for a buffer names the stand-in's class in an error of its own.
            if Differentiated.__name__ not in str(error):
                raise
            frames = list(traceback.walk_tb(error.__traceback__))[::-1]
            raise refusal("compiled code would lose the gradient of a differentiated value", frames=frames) from error
        except Exception:
            # The program may have made another error of a refusal.
            if not tape.refusal:
                raise
            raise tape.refusal from None
        finally:
            TAPE.reset(token)
            tape.depth -= 1
            if not tape.depth:
                end(tape)
        if tape.refusal:
            raise tape.refusal

    def _record(
        self, tape: Tape, f: Function, args: list[object], kwargs: dict[str, object], positions: Sequence[int]
    ) -> None:
        arguments: dict[int, list[_Argument]] = {}
        originals, self._structures = args.copy(), {}
        for position in dict.fromkeys(positions):
            leaves, structure = trees.split(args[position])
            self._structures[position] = structure
            names = trees.paths(structure, f"argument {position}")
            arguments[position] = [_Argument(tape, seen(leaf), name) for leaf, name in zip(leaves, names, strict=True)]
            args[position] = trees.rebuilt(structure, (leaf.stand_in for leaf in arguments[position]))
        self._positions = positions
        self._inputs = {
            position: [(leaf.stand_in._ref, type(unread(leaf.given))) for leaf in found]
            for position, found in arguments.items()
        }
        segment = tape.segments[-1]
        first, overwritten = len(segment.steps), len(tape.overwritten)
        try:
            with fusing():
                results, structure = trees.split(calls.resolved(f)(*args, **kwargs))
                tape.end_round()
            outputs = list(map(seen, results))
            self._segments = tape.segments if tape.depth == 1 else [Segment(segment.steps[first:])]
        finally:
            tape.overwritten = tape.overwritten[:overwritten]
            # One that was only read then finds out if it shares memory with one that was written.
            for leaf in sorted(itertools.chain(*arguments.values()), key=lambda leaf: leaf.on_entry is None):
                leaf.write_back()
            for position in arguments:
                _copy_items(originals[position], args[position])
        for output in outputs:
            tape.check_unmarked(output)
        self._outputs = [output._ref if is_active(output) else None for output in outputs]
        self._opaque = [not (is_array(unread(x)) or type(unread(x)) in (*NUMBERS, str, type(None))) for x in outputs]
        self.result: UsersObject = trees.rebuilt(
            structure, map(released, outputs) if tape.depth == 1 else iter(outputs)
        )
        self._like = trees.rebuilt(structure, iter([0] * len(outputs)))

    def __call__(self, cotangent: object) -> tuple[UsersObject, ...]:
        cotangents = _leaves_like(cotangent, self._like)
        for ref, given, is_opaque in zip(self._outputs, cotangents, self._opaque, strict=True):
            if is_opaque and given is not None:
                raise refusal("vjp cannot look into an object among the results", "Return its arrays.")
            if ref and given is not None and np.shape(given) != ref.region.shape:
                raise ValueError(f"vjp: a cotangent has shape {np.shape(given)}, but its result has {ref.region.shape}")
        return self.gradients(cotangents, is_last_use=False)

    def gradients(self, cotangents: Sequence[object], *, is_last_use: bool) -> tuple[UsersObject, ...]:
        settle()
        adjoints = Adjoints()
        for ref, cotangent in zip(self._outputs, cotangents, strict=False):
            if ref and cotangent is not None:
                adjoints.add(ref, as_array(cotangent))
        adjoints.pull_back(self._segments, is_last_use=is_last_use and not TAPE.get())
        found = {
            position: trees.rebuilt(self._structures[position], (_gradient_of(adjoints, *leaf) for leaf in leaves))
            for position, leaves in self._inputs.items()
        }
        return tuple(found[position] for position in self._positions)


def _gradient_of(adjoints: Adjoints, ref: Ref, kind: type) -> Array:
    gradient = adjoints.take(ref.buffer)
    if gradient is None:
        gradient = zeros_at(ref.buffer.gpu_library or np, ref.region)
    elif not is_array(gradient) or gradient.base is not None or sys.getrefcount(gradient) > UNHELD:
        gradient = as_array(gradient).copy("K")
    return gradient.item() if kind in (float, complex) else gradient[()] if kind in NUMBERS else gradient


def _copy_items(original: UsersObject, rebuilt: UsersObject) -> None:
    """Do to the caller's lists and dicts what the function did to their copies."""
    if type(original) is not type(rebuilt) or not trees.is_branch(original):
        return
    keys: UsersObject = list(rebuilt) if isinstance(rebuilt, dict) else range(len(rebuilt))
    items = {}
    for key in keys:
        old, new = (
            original.get(key) if isinstance(original, dict) else (*original[key : key + 1], None)[0],
            rebuilt[key],
        )
        _copy_items(old, new)
        is_same = trees.is_branch(old) and type(old) is type(new)
        home = new._ref.buffer.home if is_active(new) and new._elements is new._memory else None
        items[key] = old if is_same or plain(new) is old or (home and home() is old) else new
    if isinstance(original, list):
        original[:] = items.values()
    elif isinstance(original, dict):
        original.clear()
        original.update(items)
