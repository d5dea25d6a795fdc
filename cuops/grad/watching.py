"""What must happen before a value goes to code without hooks: arrays stop being borrowed, and stand-ins are put in."""

import gc
import operator
from collections.abc import Iterator
from types import (
    GeneratorType,
)

from cuops.backends import Array
from cuops.grad.fusing import settle
from cuops.grad.memory import is_array
from cuops.grad.rewriting import has_hooks
from cuops.grad.tape import TAPE, Active, Function, is_active, plain, seen
from cuops.jit.values import CATEGORIES, FOREIGN, NUMBERS, PLAIN_ITERABLES, is_harmless
from cuops.runtime import trees
from cuops.tracing.origins import UsersObject


def before_unseen_code() -> None:
    """It may write to any array, change the stream or the device, or hand work to another thread."""
    settle()
    if tape := TAPE.get():
        tape.constants.before_unseen_code()


def before_writes(values: UsersObject) -> None:
    """The arrays among the values may be about to be written."""
    if (tape := TAPE.get()) and tape.constants.may_borrow:
        for value in values:
            if is_array(value):
                tape.constants.before_write(value)
            elif type(value) in (tuple, list):
                before_writes(filter(is_array, value))


def _runs_unseen_code(value: UsersObject) -> bool:
    """Whether it may, when it is used."""
    kind = type(value)
    if CATEGORIES[kind] is not FOREIGN or kind in PLAIN_ITERABLES or issubclass(kind, Active) or is_harmless(value):
        return False
    if kind in (enumerate, zip, reversed):
        parts = [part for held in gc.get_referents(value) for part in (held if type(held) is tuple else [held])]
        return any(map(_runs_unseen_code, parts))
    return not (kind is GeneratorType and (has_hooks(value.gi_code) or value.gi_code is elements_of.__code__))


def read(value: object) -> UsersObject:
    """Return what to hand to an instruction or to compiled code."""
    if type(value) is bool:
        return value
    if _runs_unseen_code(value):
        before_unseen_code()
    return seen(value)


def with_seen_arguments(function: Function, /, *args: object, **kwargs: object) -> UsersObject:
    return function(*seen_within(args, []), **{key: seen_within(value, []) for key, value in kwargs.items()})


def seen_within(value: UsersObject, found: list[Active], depth: int = 0) -> UsersObject:
    """Put stand-ins in place of adopted arrays, and collect all stand-ins. A list or a dict is changed in place."""
    kind = type(value)
    if kind in (tuple, list, dict):
        parts = list(value.values()) if kind is dict else value
        if depth > (trees.MAX_DEPTH if kind is not dict else 1) or NUMBERS.issuperset(map(type, parts)):
            return value
        items = [seen_within(part, found, depth + 1) for part in parts]
        if all(map(operator.is_, items, parts)):
            return value
        if kind is tuple:
            return tuple(items)
        value.update(zip(list(value), items, strict=True)) if kind is dict else value.__setitem__(slice(None), items)
        return value
    if is_active(value := read(value)):
        found.append(value)
        return value
    return plain(value)


def plain_within(values: object) -> UsersObject:
    return trees.mapped(plain, values)


def holds_stand_ins(value: UsersObject) -> bool:
    return type(value) in (tuple, list) and any(is_active(part) or holds_stand_ins(part) for part in value)


def elements_of(array: Array) -> Iterator[Array]:
    for position in range(len(array)):
        yield seen(array)[position]
