"""``x[mask]``. Maps of it, a reduction, or an assignment under the same mask go over all elements, and gather none."""

import functools
import weakref
from collections.abc import Sequence

import numpy as np

from cuops.backends import Array
from cuops.dtypes import BOOL, DType
from cuops.graph.nodes import SourceLine
from cuops.jit.operations import Declined, applied, step_for
from cuops.jit.overloads import HOLE, CallShape, Overload
from cuops.jit.pending import Pending, Selected, Selection, gathered, is_selection, known_type, real, under
from cuops.jit.recorder import Recorder
from cuops.jit.steps import Argument, Operand, Step
from cuops.jit.twins import is_cuops
from cuops.jit.values import InternedType
from cuops.primitives.primitive import Kind
from cuops.schedule.terms import INSTRUCTIONS
from cuops.tracing.arrays import Traced
from cuops.tracing.assignment import assign
from cuops.tracing.masks import reduce_under_mask
from cuops.tracing.origins import UsersObject
from cuops.tracing.trace import UnfusableError
from cuops.tracing.twins import Twin

# Under a mask with fewer true elements than one in so many, NumPy computes a costly function faster than a kernel
# that goes over all of them.
_SPARSE = 6
_DEFINED_FOR_NONE = {"sum", "prod", "any", "all", "count_nonzero"}
_ALONE = Declined("it needs the elements under a mask by themselves")
_MIXED = Declined("it mixes the elements under a mask with others")


def mask_in(index: object, like: InternedType) -> tuple[UsersObject, int] | None:
    """If the index is a mask, perhaps among whole slices, return that with the number of the axes that follow it."""
    if type(index) is not tuple:
        mask = known_type(index)
        fits = mask and mask.dtype == BOOL and mask.gpu == like.gpu and () != mask.shape == like.shape[: mask.ndim]
        return (index, like.ndim - mask.ndim) if mask and fits else None
    parts = index
    masks = [position for position, part in enumerate(parts) if not (part is ... or _is_whole_slice(part))]
    if len(masks) != 1 or not (mask := known_type(parts[masks[0]])) or sum(part is ... for part in parts) > 1:
        return None
    has_ellipsis = any(part is ... for part in parts)
    is_counted_from_end = any(part is ... for part in parts[: masks[0]])
    following = len(parts) - masks[0] - 1 if is_counted_from_end else like.ndim - masks[0] - mask.ndim
    start = like.ndim - following - mask.ndim
    fits = 0 < mask.ndim <= like.ndim - len(parts) + 1 + has_ellipsis and mask.shape == like.shape[start:][: mask.ndim]
    return (parts[masks[0]], following) if fits and (mask.dtype, mask.gpu) == (BOOL, like.gpu) else None


def _is_whole_slice(part: object) -> bool:
    return type(part) is slice and part.start is part.stop is part.step is None


def select(recorder: Recorder, elements: Selected, mask: object) -> Selection:
    selection = Selection(recorder, elements, mask)
    recorder.selections[:] = [reference for reference in recorder.selections if reference() is not None]
    recorder.selections.append(weakref.ref(selection))
    return selection


def applied_under_mask(recorder: Recorder, overload: Overload, operands: list[UsersObject]) -> UsersObject:
    """The overload is the one for all elements. Return the result or `Declined`. A reduction empties `operands`."""
    first = next(filter(is_selection, operands))
    if overload.twin.kind is Kind.REDUCTION and overload.call.arguments == [HOLE] and not is_cuops(overload.twin):
        del first
        return _reduced(recorder, overload, operands)
    is_cast = overload.twin.name in ("astype", "asarray", "asanyarray") and len(overload.call.arguments) < 3
    is_map = overload.twin.kind is Kind.MAP or (is_cast and set(overload.call.keywords) <= {"dtype"})
    if is_map and overload.same is not None and not overload.writes:
        return operands[overload.same]
    if not is_map or overload.base is not None or overload.container:
        return _ALONE
    following = first.elements.following
    for operand in operands:
        if is_selection(operand):
            if operand.elements.following != following or not _are_equal(recorder, first.mask, operand.mask):
                return _MIXED
        elif (like := known_type(operand)) and like.ndim > following:
            return _MIXED
    parts = tuple([operand.elements if is_selection(operand) else operand for operand in operands])
    return select(recorder, Selected(overload.type, overload, parts, following), first.mask)


def store_under_mask(recorder: Recorder, line: SourceLine, values: list[UsersObject]) -> Declined | None:
    """Record ``target[index] = selection``. If so, `values`, which has those three, is emptied."""
    target, elements = values[0], values[2].elements
    like = known_type(target)
    mask, following = (like and mask_in(values[1], like)) or (None, -1)
    if not (like and following == elements.following and _are_equal(recorder, mask, values[2].mask)):
        return _MIXED
    if _is_sparse(recorder, elements, mask):
        return Declined("few elements are under the mask")
    overload = _overload(line, _storing(following), like, known_type(mask), elements.type)
    if isinstance(whole := overload if isinstance(overload, Declined) else _whole(recorder, elements, {}), Declined):
        return whole
    assert isinstance(overload, Overload)
    # If nothing else holds the selection, it is not computed before the store.
    del elements, values[2]
    step = step_for(recorder, overload, operands := [target, mask, whole])
    if isinstance(step, Declined):
        values.append(gathered(real(whole), real(mask), following))
        return step
    recorder.record(step, operands)
    values.clear()
    return None


@functools.cache
def _storing(following: int) -> Twin:
    def traced(target: Traced, mask: Traced, value: Traced) -> None:
        if value.ndim > target.ndim:
            raise ValueError("the value has more axes than the target")
        assign(target, value, mask[(..., *[None] * following)])

    def by_the_library(target: UsersObject, mask: Array, value: Array) -> None:
        target[under(mask, target, following)] = gathered(value, mask, following)

    return Twin("store under a mask", traced, Kind.COMPOUND, 3, library_passes=3, original=by_the_library)


# A count is as wide as the terms beside it, which keeps a CPU's lines in SIMD where `any` would not.
_COUNT = Twin(
    "count", lambda mask: reduce_under_mask("size", mask, mask), Kind.COMPOUND, original=lambda mask: mask.sum()
)


@functools.lru_cache(maxsize=1024)
def _overload(line: SourceLine, twin: Twin, *types: InternedType) -> Overload | Declined:
    try:
        return Overload(line, CallShape(twin, [HOLE] * len(types)), types, types[0].backend)
    except UnfusableError as error:
        return Declined(error)


@functools.lru_cache(maxsize=256)
def _reducing(twin: Twin, dtype: DType) -> Twin:
    def by_the_library(whole: Array, mask: Array) -> UsersObject:
        chosen = whole[mask]
        # The caller answers for an empty selection, which may raise or warn.
        return twin.original(chosen) if chosen.size else np.zeros_like(whole, dtype, shape=())  # type: ignore[misc]

    traced = functools.partial(reduce_under_mask, twin.name)
    return Twin(f"{twin.name} under a mask", traced, Kind.COMPOUND, 2, library_passes=3, original=by_the_library)


def _reduced(recorder: Recorder, overload: Overload, operands: list[UsersObject]) -> UsersObject:
    elements, mask, name = operands[0].elements, operands[0].mask, overload.twin.name
    if elements.type.ndim != known_type(mask).ndim + elements.following:  # type: ignore[union-attr]
        return _ALONE
    reducing = _overload(overload.line, _reducing(overload.twin, overload.type.dtype), elements.type, known_type(mask))
    if isinstance(reducing, Declined) or not hasattr(np.ndarray, name) or _is_sparse(recorder, elements, mask):
        return _ALONE
    if isinstance(whole := _whole(recorder, elements, {}), Declined):
        return whole
    results = [applied(recorder, reducing, [whole, mask])]
    # CuPy's mean of nothing is NaN, as the kernel's is, so it need not wait.
    if name not in _DEFINED_FOR_NONE and (overload.backend.gpu is None or name in ("max", "min")):
        asking = _overload(overload.line, _COUNT, known_type(mask))
        results.append(asking if isinstance(asking, Declined) else applied(recorder, asking, [mask]))
    if declined := [result for result in results if isinstance(result, Declined)]:
        return declined[0]
    empty = (0, *elements.type.shape[known_type(mask).ndim :]), elements.type.dtype  # type: ignore[union-attr]
    del elements, mask, whole, operands[0]
    if len(results) > 1 or reducing.gives_a_scalar:
        recorder.realise(results)
    if len(results) > 1 and not results[1]:
        return overload.by_the_library([overload.backend.library.empty(*empty)])
    return results[0][()] if reducing.gives_a_scalar else results[0]


def _whole(recorder: Recorder, elements: Selected, found: dict[int, UsersObject]) -> UsersObject:
    """Record a selection's function for all elements."""
    if elements.overload is None:
        return elements.operands[0]
    if id(elements) not in found:
        operands = [_whole(recorder, part, found) if type(part) is Selected else part for part in elements.operands]
        declined = [operand for operand in operands if isinstance(operand, Declined)]
        found[id(elements)] = declined[0] if declined else applied(recorder, elements.overload, operands)
    return found[id(elements)]


def _is_sparse(recorder: Recorder, elements: Selected, mask: UsersObject) -> bool:
    if elements.type.gpu is not None or not _is_costly([elements], set()):
        return False
    recorder.realise(masks := [mask])
    return bool(np.count_nonzero(masks[0]) * _SPARSE < masks[0].size)


def _is_costly(parts: Sequence[object], seen: set[int]) -> bool:
    for part in parts:
        if type(part) is Selected and part.overload and id(part) not in seen:
            seen.add(id(part))
            if part.overload.instructions >= INSTRUCTIONS["heavy"] or _is_costly(part.operands, seen):
                return True
    return False


def _are_equal(recorder: Recorder, first: object, second: object) -> bool:
    """Whether two masks are one array, or the same function of the same arrays with no store since."""
    first, second = recorder.stand_in_for(first), recorder.stand_in_for(second)
    if first is second or not (type(first) is Pending is type(second) and first.step and second.step):
        return first is second
    last_store = max((step.length for step in recorder.tape.steps() if step.overload.writes), default=0)

    @functools.cache
    def are_alike(one: Operand, other: Operand) -> bool:
        if isinstance(one, Step) and isinstance(other, Step) and one is not other:
            is_fresh = one.overload.is_view or min(one.length, other.length) > last_store
            return (
                is_fresh
                and one.overload.does_the_same(other.overload)
                and all(map(are_alike, one.operands, other.operands))
            )
        if isinstance(one, Argument) and isinstance(other, Argument) and one.type is other.type:
            return repr(passed[one.position]) == repr(passed[other.position])
        return one is other

    passed = recorder.passed.copy()
    return are_alike(first.step, second.step)
