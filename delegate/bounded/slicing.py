"""Rules for slices whose bounds are data, and for joins."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfemu.delegate.bounded.shapes import with_unit_axis
from tfemu.delegate.bounded.sizes import Bounded, Size
from tfemu.delegate.bounded.sizing import Sizing, bounds, replaced, static_if
from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import BinaryOp, Comparison
from tfemu.delegate.layers.indexing import UpdateSlice
from tfemu.delegate.layers.movement import Concat
from tfemu.delegate.lowering.builder import normalize_axis
from tfemu.delegate.lowering.movement.slicing import entries_by_axis, entry_range, is_set
from tfemu.parsers.options import ConcatenationOptions, PackOptions, StridedSliceOptions


@dataclass(frozen=True, eq=False)
class _Run(Bounded):
    """A slice along one axis, which remembers where it lay."""

    source: Value
    axis: int
    begin: Size


@bounds("SLICE")
def box(op: Sizing, x: Bounded, begin: Bounded, size: Bounded) -> Bounded:
    static_if(begin.value.shape == size.value.shape == (x.rank,))
    result, runs = x, []
    for axis, (first, count) in enumerate(zip(op.elements(begin), op.elements(size), strict=True)):
        whole = x.sizes[axis]
        rest = whole - first
        if count.equals(-1):
            count = rest
        elif count.factors and not op.algebra.is_count(count):
            count = _or_rest(op, count, rest)
        if first.equals(0) and count.equals(whole):
            continue
        ends = [(first, Size()), (count, Size()), (rest, count)]
        message = f"on axis {axis}, begin {{}} and size {{}} reach outside {{}} elements"
        fits = [op.compare(a, Comparison.GREATER_EQUAL, b) for a, b in ends]
        op.check(fits, message, *map(op.scalar, (first, count, whole)))
        result = _run(op, result, axis, first, count)
        runs.append((axis, first))
    return _Run(result.value, result.sizes, x.value, *runs[0]) if len(runs) == 1 else result


def _or_rest(op: Sizing, count: Size, rest: Size) -> Size:
    is_rest = op.compare(count, Comparison.EQUAL, -1)
    return Size.of(op.builder.select(is_rest, op.scalar(rest), op.scalar(count)))


def _run(op: Sizing, x: Bounded, axis: int, first: Size, count: Size, most: int | None = None) -> Bounded:
    """Return `count` elements from `first` on, which lie within the axis."""
    room = x.value.shape[axis] - (first.constant or 0)
    capacity = min(room, most or op.algebra.most(count) or room) if count.factors else count.offset
    static_if(0 < capacity <= room)
    if count.factors:
        op.afford(40 * x.value.size // x.value.shape[axis] * capacity)
    if first.factors:
        indices = op.builder.binary(BinaryOp.ADD, op.count_up(capacity), op.scalar(first))
        return op.taken(x, axis, indices, count)
    value = op.cut(x.value, axis, range(first.offset, first.offset + capacity))
    return op.like(x, value, replaced(x.sizes, axis, count))


@bounds("STRIDED_SLICE")
def strided_slice(op: Sizing, x: Bounded, begin: Bounded, end: Bounded, strides: Bounded) -> Bounded:
    chosen = op.builder.options(StridedSliceOptions)
    static_if(begin.rank == 1 and begin.value.shape == end.value.shape == strides.value.shape)
    entries = list(zip(op.elements(begin), op.elements(end), op.constants(strides), strict=True))
    axis, kept = 0, list[int | None]()
    for entry in entries_by_axis(chosen, len(entries), x.rank):
        if entry is not None and is_set(chosen.new_axis_mask, entry):
            kept.append(None)
            continue
        if entry is not None:
            x = _take_entry(op, x, axis, entry, *entries[entry])
        if entry is None or not is_set(chosen.shrink_axis_mask, entry):
            kept.append(axis)
        axis += 1
    value = op.builder.reshape(x.value, [1 if axis is None else x.value.shape[axis] for axis in kept])
    return Bounded(value, tuple(Size(1) if axis is None else x.sizes[axis] for axis in kept))


def _take_entry(op: Sizing, x: Bounded, axis: int, entry: int, begin: Size, end: Size, step: int) -> Bounded:
    chosen, whole = op.builder.options(StridedSliceOptions), x.sizes[axis]
    from_start, to_end, shrinks = (
        is_set(mask, entry) for mask in (chosen.begin_mask, chosen.end_mask, chosen.shrink_axis_mask)
    )
    if not (whole.factors or (begin.factors and not from_start) or (end.factors and not (to_end or shrinks))):
        taken = entry_range(chosen, entry, whole.offset, begin.offset, end.offset, step)
        return op.like(x, op.cut(x.value, axis, taken), replaced(x.sizes, axis, Size(len(taken))))
    static_if(step == 1 and not chosen.offset)
    first = Size() if from_start else _position(op, begin, whole)
    if shrinks:
        is_inside = op.compare(first, Comparison.LESS, whole)
        op.check([is_inside], "index {} is outside an axis of {}", op.scalar(begin), op.scalar(whole))
        return _run(op, x, axis, first, Size(1))
    count = (whole if to_end else _position(op, end, whole)) - first
    if not (to_end or first.equals(0)):
        count = Size.of(op.builder.binary(BinaryOp.MAXIMUM, op.scalar(count), 0))
    span = ((Size() if to_end else end) - (Size() if from_start else begin)).constant
    return _run(op, x, axis, first, count, span if span and span > 0 else None)


def _position(op: Sizing, index: Size, whole: Size) -> Size:
    """Return where an index of a slice points, as Python finds it."""
    if op.algebra.is_count(index) and op.algebra.is_count(whole - index):
        return index
    build, length, given = op.builder, op.scalar(whole), op.scalar(index)
    from_end = build.select(build.compare(Comparison.LESS, given, 0), length, 0)
    position = Size.of(op.clamp(build.binary(BinaryOp.ADD, given, from_end), 0, length))
    if op.algebra.is_count(index) and (most := op.algebra.most(index)):
        op.algebra.limit(position, most)
    return position


@bounds("CONCATENATION")
def concatenate(op: Sizing, *inputs: Bounded) -> Bounded:
    axis = normalize_axis(op.builder.options(ConcatenationOptions).axis, inputs[0].rank)
    parts = _aligned(op, inputs, axis)
    sizes = replaced(parts[0].sizes, axis, sum((part.sizes[axis] for part in parts), Size()))
    before = len(op.builder.nodes)
    (joined,) = op.lower(*parts)
    if any(axis in part.axes for part in parts[:-1]):
        # Any other layer would rescale or clamp.
        static_if([type(node.layer) for node in op.builder.nodes[before:]] == [Concat])
        joined = _without_gaps(op, joined, parts, axis)
    return Bounded(joined, sizes)


def _without_gaps(op: Sizing, joined: Value, parts: Sequence[Bounded], axis: int) -> Value:
    """Write each part where the real elements of the one before it end."""
    build, head, tail = op.builder, parts[0], parts[-1]
    starts = [sum((part.sizes[axis] for part in parts[:i]), Size()) for i in range(len(parts))]
    moved = list(zip(parts, starts, strict=True))[1:]
    if (
        isinstance(head, _Run)
        and isinstance(tail, _Run)
        and (head.source, head.axis, tail.axis) == (tail.source, axis, axis)
        and head.begin.equals(0)
        and tail.begin.equals(starts[-1])
        and not any(axis in part.axes for part in parts[1:-1])
    ):
        # The converter writes each step of a loop into its sequence so. The rest of that stays in place.
        joined, moved = head.source, moved[:-1]
    for part, start in moved:
        corner = replaced([Size()] * part.rank, axis, start)
        vector = build.add(Concat(0), *(build.reshape(op.scalar(size), [1]) for size in corner))
        joined = build.add(UpdateSlice(), joined, part.value, vector)
    return joined


@bounds("PACK")
def pack(op: Sizing, *inputs: Bounded) -> Bounded:
    axis = normalize_axis(op.builder.options(PackOptions).axis, inputs[0].rank + 1)
    parts = [with_unit_axis(op, part, axis) for part in _aligned(op, inputs, None)]
    joined = op.builder.add(Concat(axis), *(part.value for part in parts))
    return Bounded(joined, replaced(parts[0].sizes, axis, Size(len(parts))))


def _aligned(op: Sizing, inputs: Sequence[Bounded], joined_axis: int | None) -> list[Bounded]:
    parts = list(inputs)
    static_if(len({part.rank for part in parts}) == 1)
    for axis in sorted({axis for part in parts for axis in part.axes} - {joined_axis}):
        message = f"parts with sizes {{}} and {{}} on axis {axis} cannot be joined"
        parts = op.matched([(part, axis) for part in parts], message)
    return parts
