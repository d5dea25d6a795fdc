"""The backward pass. It is written in array operations, so on stand-ins it is recorded like any other program."""

import operator
from collections.abc import Sequence

import numpy as np

from cuops.backends import Array
from cuops.dtypes import DType
from cuops.grad.constants import Kept
from cuops.grad.fusing import fusing, is_large, run, settle
from cuops.grad.memory import Region, box_in, for_sums, is_array, library_of, repeats_elements, whole
from cuops.grad.stores import moved
from cuops.grad.tape import (
    POSITIONS,
    TAPE,
    Active,
    Buffer,
    Recipe,
    Ref,
    Segment,
    Step,
    Tape,
    assign,
    computed,
    copy_of,
    is_active,
    needs_of,
    parameters_of,
    plain,
    unchanged,
    unread,
    value_of,
    viewed,
    zeros_at,
)
from cuops.layout import Shape
from cuops.tracing.origins import UsersObject


class Adjoints:
    """The gradient for each buffer's elements, as they were at the step that the pass has come to."""

    def __init__(self) -> None:
        self._outer = TAPE.get()
        # Stand-ins go to the recorder by themselves.
        self._run = operator.call if self._outer else run
        # Gradients of whole buffers may share memory, and are never written to. The others are laid out as buffers are.
        self._shared: dict[Buffer, Array] = {}
        self._laid_out: dict[Buffer, Array] = {}

    def pull_back(self, segments: Sequence[Segment], *, is_last_use: bool) -> None:
        with np.errstate(all="ignore"), fusing():
            for segment in reversed(segments):
                kept = _recomputed(segment) if segment.is_dropped else [step.kept for step in segment.steps]
                for step in reversed(segment.steps):
                    if step.ends_round:
                        settle()
                    self._reverse(step, kept.pop())
                if is_last_use:
                    segment.inputs.clear()
                    segment.steps.clear()

    def add(self, ref: Ref, gradient: Array) -> None:
        buffer, region = ref
        gradient = self._lifted(gradient)
        if getattr(gradient, "shape", None) != region.shape or gradient.dtype != region.dtype:
            gradient = self._fitted(gradient, region.shape, region.dtype)
        if library_of(gradient) is not (library := buffer.gpu_library or np):
            gradient = self._run(moved, gradient, library)
        is_most = is_large(gradient) and buffer.region.size // 2 < region.size < buffer.region.size
        # The shares of a stencil's slices are gathered in one pass, where stores would take one each.
        if is_most and (box := box_in(buffer.region, region)):
            widths = tuple((part.start, n - part.stop) for part, n in zip(box, buffer.region.shape, strict=True))
            shape = tuple(part.stop - part.start for part in box)
            self._shared[buffer] = self._run(_with_padded, self.take(buffer), gradient, shape, widths)
        elif region == buffer.region:
            known = self.take(buffer)
            self._shared[buffer] = gradient if known is None else self._run(operator.add, known, gradient)
        elif repeats_elements(*region[1:]):
            self._add_to_repeated(buffer, region, gradient)
        else:
            self._run(_add_to, self._view(buffer, region), gradient)

    def take(self, buffer: Buffer) -> Array:
        """Return a buffer's gradient, or None if nothing has used it."""
        memory = self._laid_out.pop(buffer, None)
        return self._shared.pop(buffer, None) if memory is None else viewed(memory, buffer.region)

    def _fitted(self, gradient: Array, shape: Shape, dtype: DType) -> Array:
        """Undo broadcasting and promotion."""
        if not hasattr(gradient, "dtype"):
            gradient = np.asarray(gradient)
        if gradient.dtype.kind == "c" and dtype.kind != "c":
            gradient = self._run(_real, gradient)
        if gradient.shape != shape:
            common = np.broadcast_shapes(gradient.shape, shape)
            padded = (1,) * (len(common) - len(shape)) + shape
            axes = tuple([axis for axis in range(len(common)) if padded[axis] != common[axis]])
            gradient = self._run(_summed, gradient, common, axes, shape, for_sums(gradient.dtype))
        return gradient if gradient.dtype == dtype else self._run(_cast, gradient, dtype)

    def _add_to_repeated(self, buffer: Buffer, region: Region, gradient: Array) -> None:
        offset, shape, strides, dtype = region
        settle()
        if broadcast := tuple(axis for axis, stride in enumerate(strides) if not stride and shape[axis] > 1):
            gradient = gradient.sum(broadcast, for_sums(gradient.dtype), keepdims=True)
            self.add(Ref(buffer, Region(offset, gradient.shape, strides, dtype)), gradient)
            return
        # Windows are added one tap at a time.
        axis = min((axis for axis, extent in enumerate(shape) if extent > 1), key=shape.__getitem__)
        for tap in range(shape[axis]):
            part = gradient[*[slice(None)] * axis, tap : tap + 1]
            self.add(Ref(buffer, Region(offset + tap * strides[axis], part.shape, strides, dtype)), part)

    def _view(self, buffer: Buffer, region: Region) -> Array:
        if buffer not in self._laid_out:
            known = self._shared.pop(buffer, None)
            if is_array(known) and whole(known) == buffer.region and not self._outer:
                memory = run(copy_of, known)
            else:
                memory = zeros_at(buffer.gpu_library or np, buffer.region)
                memory = self._outer.source(memory) if self._outer else memory
                if known is not None:
                    self._run(assign, memory, ..., known)
            self._laid_out[buffer] = memory
        return viewed(self._laid_out[buffer], region)

    def _lifted(self, value: Array) -> Array:
        """Inside another call every array is a stand-in, as CuPy's own would not give way to one."""
        if is_active(value):
            return value
        if not self._outer:
            return plain(value)
        value = plain(value)
        is_lifted = is_array(value) and type(value) is not np.ndarray and value.dtype.kind in "fc"
        return self._outer.source(value.copy()) if is_lifted else value

    def _of_store(self, step: Step) -> Array:
        buffer, region = step.result
        known = self._shared.get(buffer)
        if is_array(known) and whole(known) == buffer.region and not self._outer:
            return run(operator.getitem, viewed(known, region), step.index)
        return self._run(_read, self._view(buffer, region), step.index)

    def _reverse(self, step: Step, kept: dict[int, Kept | Recipe]) -> None:
        buffer = step.result.buffer
        if buffer not in self._shared and buffer not in self._laid_out:
            return
        if step.index is None:
            gradient = self.take(buffer)
        else:
            gradient = self._of_store(step) if type(step.operands[0]) is Ref else None
            if not step.adds:
                self._run(assign, self._view(*step.result), step.index, 0)

        known: dict[int, Array] = {}

        def value_at(position: int) -> Array:
            if position not in known:
                value = value_of(kept[position] if position in kept else step.operands[position])
                known[position] = self._lifted(value)
            value = known[position]
            # Python's own numbers raise errors where NumPy's give infinities.
            return np.asarray(value)[()] if position in kept and type(value) in (float, complex) else value

        for operand, slope in zip(step.operands, step.slopes, strict=False):
            if slope and type(operand) is Ref:
                values = [
                    list(map(value_at, range(len(step.operands)))) if name == "operands" else value_at(POSITIONS[name])
                    for name in parameters_of(slope)
                ]
                share = gradient if slope is unchanged else self._run(slope, gradient, *values)
                if share is not None:
                    self.add(operand, share)


def _add_to(target: Array, gradient: Array) -> None:
    target += gradient


def _read(target: Array, index: UsersObject) -> Array:
    return target[index].copy()


def _with_padded(known: Array, gradient: Array, shape: Shape, widths: Sequence[tuple[int, int]]) -> Array:
    padded = np.pad(gradient if gradient.shape == shape else gradient.reshape(shape), widths)
    return padded if known is None else known + padded


def _summed(gradient: Array, common: Shape, axes: Shape, shape: Shape, dtype: DType) -> Array:
    gradient = gradient if gradient.shape == common else np.broadcast_to(gradient, common)
    return (gradient.sum(axes, dtype) if axes else gradient).reshape(shape)


def _cast(gradient: Array, dtype: DType) -> Array:
    return gradient.astype(dtype)


def _real(gradient: Array) -> Array:
    return gradient.real


def _recomputed(segment: Segment) -> list[dict[int, Kept | Recipe]]:
    """Record a segment's steps again, on a tape of their own, and return what each keeps."""
    steps, needed, read = segment.steps, set[Step](), set[Buffer]()
    for step in reversed(steps):
        if step.result.buffer in read or needs_of(step):
            needed.add(step)
            read.update(ref.buffer for ref in _refs_of(step))
    written = {step.result.buffer for step in steps if step.index is not None}
    last_use = {ref.buffer: step for step in steps if step in needed for ref in _refs_of(step)}
    tape = Tape(Active)
    tape.depth, tape.has_checkpoints = 1, False
    wholes = {
        buffer: tape.source(computed(copy_of, buffer, kept.value) if buffer in written else kept.value)
        for buffer, kept in segment.inputs.items()
        if buffer in read
    }

    def stand_in_for(ref: object) -> UsersObject:
        if type(ref) is not Ref:
            return ref
        return wholes[ref.buffer] if ref.region == ref.buffer.region else viewed(wholes[ref.buffer], ref.region)

    def record(step: Step) -> dict[int, Kept | Recipe]:
        operands, buffer = list(map(stand_in_for, step.operands)), step.result.buffer
        if step.index is None:
            result = computed(step.forward, buffer, *[value_of(unread(operand)) for operand in operands])
            wholes[buffer] = tape.record(step.forward, operands, step.slopes, result, step.is_map)
        else:
            tape.write(step.forward, stand_in_for(step.result), step.index, operands[0], step.adds)
        for ref in _refs_of(step):
            if last_use[ref.buffer] is step:
                wholes.pop(ref.buffer, None)
        return tape.segments[-1].steps.pop().kept

    found = []
    for step in steps:
        found.append(record(step) if step in needed else {})
        if step.ends_round:
            tape.end_round()
    return found


def _refs_of(step: Step) -> Sequence[Ref]:
    return [ref for ref in (*step.operands, step.result) if type(ref) is Ref]
