"""The hooks of all instructions but calls. Each does what its instruction would, and gets past plain values first."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, MemberDescriptorType, ModuleType

import numpy as np

from cuops.bytecode.flow import Slot
from cuops.graph.nodes import SourceLine
from cuops.jit import callees
from cuops.jit.costs import LEAST_ELEMENTS
from cuops.jit.inline_cache import InlineCache
from cuops.jit.journal import NO_KERNEL, SMALL
from cuops.jit.overloads import Overload
from cuops.jit.pending import Operand, Pending, PendingView, Selection, real
from cuops.jit.recorder import RECORDER, Recorder
from cuops.jit.stores import Stores, is_mask_for, known_type, operand_of
from cuops.jit.twins import ATTRIBUTES, INDEX, METHODS, OPERATORS, ROWS
from cuops.jit.values import ARRAY, CATEGORIES, CONTAINER, FOREIGN, NUMBER, NUMBERS, PENDING, InternedType, leaf_of
from cuops.tracing.origins import UsersObject
from cuops.tracing.twins import Twin

_recorder, _ndarray = RECORDER.get, np.ndarray

# A loop over this many items or fewer, such as a filter's taps, may be fused whole.
_MOST_UNROLLED = 32
_BASIC = {int, slice, type(None), type(...), np.int64, np.int32, np.intp}
_WHOLE = slice(None)
_REUSING_FIRST = {"add", "sub", "mul", "truediv", "floordiv", "lshift", "rshift", "and", "or", "xor"}
_REUSING_EITHER = {"add", "mul", "and", "or", "xor"}
# The attributes that an array's type has too.
_DESCRIPTIONS = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes"}
_PLAIN_ITERATORS = {type(iter(sample)) for sample in ((0,), [0], range(0), "", {0: 0}, {0: 0}.items(), {0: 0}.values())}
_PLAIN_ITERABLES = {tuple, list, range, str, dict, type({}.items()), type({}.values()), *_PLAIN_ITERATORS}


def _is_small(first: object, second: object) -> bool:
    """Whether NumPy's arrays or numbers surely give few elements. They cannot write, whatever their dtypes."""
    if type(first) is not _ndarray:
        return type(second) is _ndarray and second.size < LEAST_ELEMENTS and type(first) in NUMBERS
    if first.size >= LEAST_ELEMENTS:
        return False
    if type(second) is _ndarray:
        return first.shape == second.shape or first.size * second.size < LEAST_ELEMENTS
    return type(second) in NUMBERS


class Operator(InlineCache):
    __slots__ = ("_function", "_is_first_literal", "_is_second_literal", "_name", "_small", "_twin")

    def __init__(self, line: SourceLine, name: str, slots: Sequence[Slot]) -> None:
        super().__init__(line, slots)
        self._name, self._function, self._twin = name, getattr(operator, f"__{name}__"), OPERATORS.get(name)
        self._small = line, self._twin.name if self._twin else name, SMALL
        self._is_first_literal = slots[0] is Slot.CONSTANT
        self._is_second_literal = slots[1] is Slot.CONSTANT or name == "pow"

    def __getitem__(self, operands: list[UsersObject]) -> object:
        first, second = operands
        kind, other_kind = type(first), type(second)
        if kind in NUMBERS and other_kind in NUMBERS:
            return self._function(first, second)
        recorder = _recorder()
        if kind is not Pending is not other_kind and _is_small(first, second):
            recorder.journal.unfused[self._small] += 1
            return self._function(first, second)

        # What `record` does on its fast path, unrolled. It takes half the time.
        left: tuple[Operand, ...] = ()
        right: tuple[Operand, ...] = ()
        left_key: object = None
        right_key: object = None
        if kind is Pending and first.array is None:
            left, left_key = (first.deferred,), first.deferred.overload.type
        elif kind is _ndarray or kind is Pending:
            left = (leaf_of(first if kind is _ndarray else first.array),)
            left_key = left[0][1]
        elif kind in NUMBERS and (self._is_first_literal or kind is not int):
            left, left_key = ((), (kind, first)) if self._is_first_literal else ((first,), kind)
        if other_kind is Pending and second.array is None:
            right, right_key = (second.deferred,), second.deferred.overload.type
        elif other_kind is _ndarray or other_kind is Pending:
            right = (leaf_of(second if other_kind is _ndarray else second.array),)
            right_key = right[0][1]
        elif other_kind in NUMBERS and (self._is_second_literal or other_kind is not int):
            right, right_key = ((), (other_kind, second)) if self._is_second_literal else ((second,), other_kind)
        overload = self._overloads.get((self._twin, left_key, right_key))
        if type(overload) is Overload and overload.takes_fast_path and overload.backend is recorder.admitted:
            return recorder.hold(overload, left + right)

        category, other = CATEGORIES[kind], CATEGORIES[other_kind]
        if category <= CONTAINER >= other:
            return self._function(first, second)
        if category is not FOREIGN is not other:
            if not self._twin:
                self.unfused(recorder, self._name, NO_KERNEL)
            elif (result := self.record(recorder, self._twin, operands)) is not None:
                return result
        del first, second, left, right
        recorder.before_library(operands, may_write=False)
        return self._function(operands.pop(0), operands.pop())

    def _reusable(self, twin: Twin) -> Sequence[int]:
        count = (self._name in _REUSING_FIRST) + (self._name in _REUSING_EITHER)
        return [number for number, slot in enumerate(self._slots[:count]) if slot is Slot.TEMPORARY]


class InPlace(InlineCache):
    __slots__ = ("_function", "_name", "_stores", "_twin")

    def __init__(self, line: SourceLine, name: str, slots: Sequence[Slot]) -> None:
        super().__init__(line, slots)
        self._function, self._twin = getattr(operator, f"__i{name}__"), OPERATORS.get(name)
        self._name, self._stores = f"{self._twin.name if self._twin else name} in place", Stores(line)

    def __getitem__(self, operands: list[object]) -> object:
        target = operands[0]
        category, other = CATEGORIES[type(target)], CATEGORIES[type(operands[1])]
        if category <= CONTAINER >= other:
            return self._function(target, operands[1])
        recorder = _recorder()
        if self._twin and category is not FOREIGN is not other and _is_any_pending(operands, category is NUMBER):
            held = [self.record(recorder, self._twin, operands)]
            if category is NUMBER and held[0] is not None:
                return held[0]
            if self._stores.can_update(target, held[0]):
                operands.clear()
                self._stores.update(recorder, target, held)
                return target
            held.clear()
        elif ARRAY in (category, other) or PENDING in (category, other):
            self.unfused(recorder, self._name, SMALL if _is_small(*operands) else "it has nothing to be fused with")
        recorder.before_library(operands, may_write=False)
        if CATEGORIES[type(operands[0])] is ARRAY:
            recorder.before_write(operands[0])
        return self._function(*operands)


def _is_any_pending(operands: Iterable[UsersObject], or_array: bool = False) -> bool:
    for operand in operands:
        category = CATEGORIES[type(operand)]
        if operand.array is None if category is PENDING else or_array and category is ARRAY:
            return True
    return False


class Unary(InlineCache):
    __slots__ = ("_function", "_twin")

    def __init__(self, line: SourceLine, name: str) -> None:
        super().__init__(line)
        self._function, self._twin = getattr(operator, f"__{name}__"), OPERATORS[name]

    def __getitem__(self, value: object) -> object:
        category = CATEGORIES[type(value)]
        if category is NUMBER or _is_small(value, 0):
            return self._function(value)
        recorder, operands = _recorder(), [value]
        if category is not FOREIGN and (result := self.record(recorder, self._twin, operands)) is not None:
            return result
        recorder.before_library(operands, may_write=False)
        return self._function(operands[0])


def _prepare_index(recorder: Recorder, operands: list[object]) -> None:
    """The index is the last. A tuple may hold stand-ins, as it was built for this instruction."""
    if type(operands[-1]) is tuple and _is_any_stand_in(operands[-1]):
        recorder.realise(parts := list(operands[-1]))
        operands[-1] = tuple(parts)
    recorder.realise(operands)


def _is_any_stand_in(values: Iterable[object]) -> bool:
    return any(CATEGORIES[type(value)] is PENDING for value in values)


class GetItem(InlineCache):
    __slots__ = ()

    def __getitem__(self, operands: list[UsersObject]) -> object:
        owner, index = operands
        category = ARRAY if type(owner) is _ndarray else CATEGORIES[type(owner)]
        if category is PENDING and owner.array is not None:
            category, owner = ARRAY, owner.array
        is_basic = _BASIC.issuperset(map(type, index)) if type(index) is tuple else type(index) in _BASIC
        if category <= ARRAY and (is_basic or type(index) is str):
            return owner[index]
        recorder = _recorder()
        if is_basic and category is PENDING and type(owner) is not Selection:
            if (view := self.record(recorder, INDEX, operands)) is not None:
                return view
        elif (like := known_type(owner)) and is_mask_for(index, like) and like.is_worth_recording:
            if not recorder.obstacle(like.backend):
                return recorder.select(operand_of(owner), operand_of(index))
        elif like and _chooses_rows(index, like):
            if (rows := self.record(recorder, ROWS, operands)) is not None:
                return rows
        elif like:
            self.unfused(recorder, "indexing by an array", NO_KERNEL)
        _prepare_index(recorder, operands)
        if category is FOREIGN:
            recorder.before_foreign_code()
        return operands[0][operands[1]]


def _chooses_rows(index: object, like: InternedType) -> bool:
    """An index that is out of range is left to NumPy, to raise its error. CuPy wraps it around."""
    indices = known_type(index)
    if (
        indices is None
        or indices.dtype.kind != "i"
        or not (indices.shape and like.shape and indices.size and like.size)
    ):
        return False
    if like.gpu is not None or indices.gpu is not None:
        return True
    is_large = indices.size * like.size >= LEAST_ELEMENTS * like.shape[0]
    return is_large and bool(-like.shape[0] <= real(index).min() and real(index).max() < like.shape[0])


class SetItem(InlineCache):
    __slots__ = ("_stores",)

    def __init__(self, line: SourceLine, slots: Sequence[Slot]) -> None:
        super().__init__(line, slots)
        self._stores = Stores(line)

    def __getitem__(self, operands: list[UsersObject]) -> None:
        recorder = _recorder()
        index, owner = operands.pop(), operands.pop()
        category, given = CATEGORIES[type(owner)], CATEGORIES[type(operands[0])]
        if category is PENDING and owner.array is not None:
            category, owner = ARRAY, owner.array
        is_basic = _BASIC.issuperset(map(type, index)) if type(index) is tuple else type(index) in _BASIC
        if is_basic and category <= ARRAY >= given and not recorder.live:
            owner[index] = operands[0]
            return
        if (
            category is PENDING
            and is_basic
            and _is_whole(index, owner)
            and self._stores.assign(recorder, owner, operands)
        ):
            return
        if category is PENDING or category is ARRAY:
            if not is_basic and self._stores.assign_under(recorder, index, owner, operands):
                return
            owner = written = real(owner)
            if is_basic and (view := _view(owner, index)) is not None:
                if self._stores.assign(recorder, view, operands):
                    return
                written = view
        operands += owner, index
        _prepare_index(recorder, operands)
        value, owner, index = operands
        if category is FOREIGN or (category is not CONTAINER and given is FOREIGN):
            recorder.before_foreign_code()
        elif category is PENDING or category is ARRAY:
            recorder.before_write(written)
        owner[index] = value


def _is_whole(index: object, owner: object) -> bool:
    parts, like = index if type(index) is tuple else (index,), known_type(owner)
    slices = sum(type(part) is slice and part == _WHOLE for part in parts)
    is_complete = slices + any(part is ... for part in parts) == len(parts)
    return is_complete and like is not None and slices <= len(like.shape)


def _view(array: UsersObject, index: object) -> UsersObject:
    """Return the view that is assigned to, or None for an element or if the assignment will raise an error."""
    try:
        view = array[index]
    except (IndexError, TypeError, ValueError):
        return None
    return view if type(view) is type(array) and not array.dtype.hasobject else None


class Attribute(InlineCache):
    __slots__ = ("_is_called", "_name", "_plain")

    def __init__(self, line: SourceLine, name: str, *, is_called: bool) -> None:
        super().__init__(line)
        self._name, self._is_called = name, is_called
        # The last class in which looking it up ran no code.
        self._plain: type = ModuleType

    def __getitem__(self, owner: UsersObject) -> object:
        name, kind = self._name, type(owner)
        if kind is self._plain:
            return getattr(owner, name)
        category = CATEGORIES[kind]
        if category is PENDING or category is ARRAY:
            if self._is_called and name in METHODS:
                return callees.ArrayMethod(METHODS[name], owner)
            if category is PENDING and owner.array is None and kind is not Selection:
                if name in _DESCRIPTIONS:
                    return getattr(owner.deferred.overload.type, name)
                if name in ATTRIBUTES and (view := self.record(_recorder(), ATTRIBUTES[name], [owner])) is not None:
                    return view
            return getattr(real(owner), name)
        member = _member(kind, name)
        if category is not FOREIGN or _is_found_plainly(owner, name, member):
            self._plain = kind
        elif (
            type(member) is property
            and not _has_hook(kind, "__getattr__", "__getattribute__")
            and (getter := callees.hooked(member.fget, _recorder()))
        ):
            return getter(owner)
        else:
            _recorder().before_foreign_code()
        return getattr(owner, name)


def _member(kind: type, name: str) -> object:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _has_hook(kind: type, *names: str) -> bool:
    return any(type(_member(kind, name)) is FunctionType for name in names)


def _is_found_plainly(owner: object, name: str, member: object) -> bool:
    runs_code = _has_hook(type(member), "__get__") or isinstance(member, property)
    is_ours = type(member).__module__.startswith("cuops.")
    return (is_ours or not runs_code) and not _has_hook(type(owner), "__getattr__", "__getattribute__")


class BeforeSetAttribute:
    __slots__ = ("_name", "_plain")

    def __init__(self, name: str) -> None:
        self._name = name
        self._plain: type | None = None

    def __getitem__(self, operands: list[object]) -> list[object]:
        recorder = _recorder()
        recorder.realise(operands)
        if (kind := type(operands[1])) is not self._plain:
            member = _member(kind, self._name)
            is_stored = type(member) is MemberDescriptorType or not hasattr(type(member), "__set__")
            if is_stored and _member(kind, "__setattr__") is object.__setattr__:
                self._plain = kind
            else:
                recorder.before_foreign_code()
        return operands[::-1]


class ForLoop:
    """The hook of a `for` loop. Pending results are computed after each round, so that all rounds are alike."""

    __slots__ = ("_indexes_with_items", "_instructions", "_is_in_a_try")

    def __init__(self, instructions: int, *, indexes_with_items: bool, is_in_a_try: bool) -> None:
        self._is_in_a_try = is_in_a_try
        self._instructions, self._indexes_with_items = instructions, indexes_with_items

    def __getitem__(self, items: object) -> Iterator[object]:
        items = real(items)
        recorder, kind = _recorder(), type(items)
        is_plain = kind in _PLAIN_ITERABLES or CATEGORIES[kind] is ARRAY or _goes_over_plain_items(items)
        is_short = is_plain and (kind is not range or self._indexes_with_items) and _is_short(items)
        if not is_plain:
            recorder.before_foreign_code()
        elif recorder.live and not is_short:
            recorder.compute_all()
        return self._rounds(recorder, iter(items), is_plain, is_short)

    def _rounds(self, recorder: Recorder, items: Iterator[object], is_plain: bool, is_short: bool) -> Iterator[object]:
        journal, instructions, interruptions = recorder.journal, self._instructions, recorder.interruptions
        for item in items:
            journal.instructions += instructions
            yield item
            del item
            if not is_plain:
                recorder.before_foreign_code()
            elif recorder.live and not (is_short and interruptions == recorder.interruptions):
                recorder.compute_all()
        if self._is_in_a_try and recorder.live:
            recorder.compute_all()


def _inner_iterators(items: UsersObject) -> Sequence[UsersObject]:
    return items.__reduce__()[1][: 1 if type(items) is enumerate else None]  # type: ignore[no-any-return]


def _goes_over_plain_items(items: object) -> bool:
    return type(items) in (zip, enumerate) and all(
        type(iterator) in _PLAIN_ITERATORS for iterator in _inner_iterators(items)
    )


def _is_short(items: object) -> bool:
    if type(items) in (zip, enumerate):
        return any(map(_is_short, _inner_iterators(items)))
    if type(items) is range:
        return not items[_MOST_UNROLLED:]
    return (
        bool(items.shape[:1] <= (_MOST_UNROLLED,))
        if hasattr(items, "shape")
        else operator.length_hint(items) <= _MOST_UNROLLED
    )


class WhileLoop:
    """The hook at the head of a `while` loop. It computes what is pending, so that all rounds are alike."""

    __slots__ = ("_instructions",)

    def __init__(self, instructions: int) -> None:
        self._instructions = instructions

    def __getitem__(self, _: None) -> None:
        recorder = _recorder()
        recorder.journal.instructions += self._instructions
        if recorder.live:
            recorder.compute_all()


def _as_hook(function: Callable[[UsersObject], UsersObject]) -> object:
    return type("Hook", (), {"__getitem__": staticmethod(function), "__slots__": ()})()


@_as_hook
def KEPT(values: list[UsersObject]) -> list[object]:
    """Compute what goes into a container, a global variable or a closure."""
    for value in values:
        if CATEGORIES[type(value)] is PENDING:
            value.recorder.realise(values)
            break
    return values[::-1]


@_as_hook
def IDENTITIES(values: list[UsersObject]) -> list[object]:
    first, second = values
    # A view may turn out to be the very array that it was taken of.
    if PendingView in (type(first), type(second)) and CATEGORIES[type(first)] is PENDING is CATEGORIES[type(second)]:
        return [real(second), real(first)]
    return [
        value if CATEGORIES[type(value)] is not PENDING or value.array is None else value.array
        for value in (second, first)
    ]


@_as_hook
def USED(value: UsersObject) -> object:
    """Compute what is iterated over, searched or tested for truth."""
    category = CATEGORIES[type(value)]
    if category is FOREIGN and type(value) not in _PLAIN_ITERABLES:
        _recorder().before_foreign_code()
    elif (category is PENDING or category is ARRAY) and not getattr(known_type(value), "shape", ()):
        _recorder().before_wait()
    return value.computed() if category is PENDING else value


@_as_hook
def DROPPED(value: object) -> object:
    """Empty a variable at its last use, as a result that nothing else holds need never be stored."""
    return None if CATEGORIES[type(value)] is PENDING else value


@_as_hook
def LEAVING_TRY(_: None) -> None:
    """A result that finds no memory must raise its error where the handler of its operation sees it."""
    if (recorder := _recorder()).live:
        recorder.compute_all()


@_as_hook
def HANDLING(_: None) -> None:
    if (recorder := _recorder()).live:
        recorder.before_handler()


@_as_hook
def SETTLE(_: None) -> None:
    _recorder().before_foreign_code()
