"""Splitting a call of a fused function into the arrays and numbers that vary, and the rest, which is traced."""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import NamedTuple

import numpy as np

from cuops import dtypes
from cuops.graph.builder import TooLargeError
from cuops.runtime import trees
from cuops.runtime.arguments import CHOICES
from cuops.runtime.overlap import Alias
from cuops.runtime.trees import Branch, Constant, Structure
from cuops.tracing.outside.objects import attributes_of, inner_functions, members_of

# Public programs pass a few dozen arrays.
MAX_OPERANDS = 128

_NUMBERS = (int, float, complex, np.generic)


class Signature(NamedTuple):
    """With the layouts of the arrays and the types of the numbers, it is what a trace is right for."""

    keywords: tuple[str, ...]
    structures: tuple[Structure, ...]  # of the positional values, and then of the keywords'
    receiver: "Identity | None" = None  # a method's `self`. The first structure is then a dict of its attributes.
    # The arguments that overlap a written one. They are traced as views of one buffer.
    overlaps: tuple[Alias, ...] = ()
    # How many earlier traces did not suit the numbers.
    attempt: int = 0


class Identity:
    """Stands for one object in a key, without keeping it alive if it can be referred to weakly."""

    def __init__(self, target: object) -> None:
        self._id = id(target)
        self.get: Callable[[], object] = weakref.ref(target) if type(target).__weakrefoffset__ else lambda: target

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self.get() is other.get()


class Parameters:
    """The parameters of one function, by which its calls are split."""

    def __init__(self, function: Callable[..., object], static: Collection[str]) -> None:
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            parameters = {}  # type: ignore[assignment]
        self._function, self._static = function, frozenset(static)
        self._positional = [
            p.name for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        self.has_out_parameter, self.is_method = "out" in parameters, self._positional[:1] == ["self"]
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        if not takes_any and (unknown := sorted(self._static - parameters.keys())):
            raise ValueError(f"fuse: static names {', '.join(unknown)}, but the parameters are {', '.join(parameters)}")

    def names(self, keywords: Sequence[str], count: int) -> list[str]:
        """Return the names of a call's `count` values."""
        known = self._positional
        return [*(known[n] if n < len(known) else f"argument {n}" for n in range(count - len(keywords))), *keywords]

    def split(self, keywords: tuple[str, ...], values: Sequence[object]) -> tuple[Signature, list[object]]:
        leaves: list[object] = []
        structures, receiver = list[Structure](), None
        for name, value in zip(self.names(keywords, len(values)), values, strict=True):
            constant_of: Callable[[object], Constant | None] = _unless_it_varies
            if name in self._static:
                constant_of = functools.partial(_static, name)
            elif self.is_method and not structures and not (_is_array(value) or trees.is_branch(value)):
                receiver, value, constant_of = Identity(value), self._attributes_used(value), _unless_an_array
            structures.append(trees.flatten(value, leaves, constant_of))
        check_operand_count(len(leaves))
        return Signature(keywords, tuple(structures), receiver), leaves

    def run(
        self, function: Callable[..., object], keywords: Sequence[str], values: Sequence[object]
    ) -> tuple[object, list[object]]:
        """Return what a call gives, and the leaves of its ``out``, unless that is the function's own parameter."""
        count = len(values) - len(keywords)
        kwargs = dict(zip(keywords, values[count:], strict=True))
        out = None if self.has_out_parameter else kwargs.pop("out", None)
        return function(*values[:count], **kwargs), trees.leaves_of(() if out is None else out)

    def labels(self, signature: Signature) -> Iterator[str]:
        """Yield the name of each leaf, for messages."""
        names = self.names(signature.keywords, len(signature.structures))
        for number, (name, structure) in enumerate(zip(names, signature.structures, strict=True)):
            if signature.receiver and number == 0:
                assert isinstance(structure, Branch)
                for key, child in zip(structure.keys or (), structure.children, strict=True):
                    yield from trees.paths(child, f"{name}.{key}")
            else:
                yield from trees.paths(structure, name)

    def _attributes_used(self, receiver: object) -> dict[str, object]:
        """Its arrays are passed as arguments are, and its numbers and flags are part of the trace."""
        attributes = attributes_of(receiver)
        kind: type = type(receiver)
        used = {name: attributes[name] for name in _names_reached(self._function, kind) if name in attributes}
        # The arrays go into a copy of the object, which must not be finalised.
        takes_arrays = not hasattr(receiver, "__del__")
        return {
            name: value
            for name, value in used.items()
            if issubclass(type(value), CHOICES + _NUMBERS) or (takes_arrays and _holds_arrays(value))
        }


def results_for(outs: Sequence[object], returned: object, name: str) -> tuple[list[object], Structure]:
    """Split what a call returned, which must have a leaf for each of `outs`."""
    results, structure = trees.split(() if returned is None else returned)
    if len(outs) != len(results):
        raise ValueError(f"{name}: out must hold {len(results)} array(s), not {len(outs)}")
    return results, structure


def check_operand_count(count: int) -> None:
    if count > MAX_OPERANDS:
        raise TooLargeError(f"more than {MAX_OPERANDS} arrays, numbers and results to fuse; split the function")


@functools.lru_cache(maxsize=256)
def _names_reached(function: object, kind: type) -> tuple[str, ...]:
    """Return the names in a method, and in the members of its class that it names."""
    names: dict[str, None] = {}
    pending = [function]
    while pending:
        value = pending.pop()
        pending += [inner for inner in inner_functions(value) if callable(inner)]
        for name in _names_in(value.__code__) if type(value) is FunctionType else ():
            if name not in names:
                names[name] = None
                pending += members_of(kind, name)
    return tuple(names)


def _names_in(code: CodeType) -> set[str]:
    """The globals and attributes that a function names, in the functions that it defines too."""
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack_device__") or hasattr(type(value), "__dask_graph__")


def _holds_arrays(value: object) -> bool:
    if not trees.is_branch(value):
        return _is_array(value)
    return len(value) <= MAX_OPERANDS and any(map(_is_array, trees.leaves_of(value)))  # type: ignore[arg-type]


def _constant(value: object) -> Constant:
    kind: type = type(value)
    is_inexact = isinstance(value, float | complex | np.generic)
    return Constant(value, (kind, np.asarray(value).tobytes() if is_inexact else None))


def _unless_it_varies(value: object) -> Constant | None:
    if issubclass(type(value), CHOICES):
        return _constant(value)
    is_torch_dtype = (torch := sys.modules.get("torch")) and type(value) is torch.dtype
    return _constant(dtypes.supported(value, "dtype")) if is_torch_dtype else None


def _unless_an_array(value: object) -> Constant | None:
    return None if _is_array(value) else _constant(value)


def _static(name: str, value: object) -> Constant:
    if _is_array(value) or not isinstance(value, Hashable):
        raise TypeError(
            f"{name} is static, so it must be a number or something else hashable, not {type(value).__name__}"
        )
    return _constant(value)
