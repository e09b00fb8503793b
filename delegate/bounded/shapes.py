"""Rules for operators that tell a shape, take one, or move whole axes."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tfemu.delegate.bounded.sizes import INT32, Bounded, Size
from tfemu.delegate.bounded.sizing import Sizing, bounds, replaced, static_if
from tfemu.delegate.layers.elementwise import BinaryOp, Comparison
from tfemu.delegate.layers.movement import Concat
from tfemu.delegate.lowering.builder import normalize_axis
from tfemu.parsers import options


@bounds("SHAPE")
def shape(op: Sizing, x: Bounded) -> Bounded:
    build, (at_capacity,) = op.builder, op.lower(x)
    sizes = (build.reshape(op.scalar(size), [1]) for size in x.sizes)
    return Bounded.whole(build.cast(build.add(Concat(0), *sizes), at_capacity.dtype))


@bounds("RANK")
def rank(op: Sizing, x: Bounded) -> Bounded:
    return Bounded.whole(op.lower(x)[0])


@bounds("RESHAPE")
def reshape(op: Sizing, x: Bounded, shape: Bounded | None = None) -> Bounded:
    if shape and shape.rank == 1 and shape.value.dtype == INT32:
        return reshaped(op, x, op.elements(shape))
    return reshaped(op, x, list(map(Size, op.builder.options(options.ReshapeOptions).new_shape)))


def reshaped(op: Sizing, x: Bounded, wanted: Sequence[Size]) -> Bounded:
    """Padding stays where it is only if as many elements lie ahead of each bounded axis as before."""
    open_axes = [axis for axis, size in enumerate(wanted) if size.factors or size.offset == -1]
    new = [1 if axis in open_axes else size.offset for axis, size in enumerate(wanted)]
    old = [1 if axis in x.axes else size for axis, size in enumerate(x.value.shape)]
    static_if(min(new + old, default=1) > 0 and sum(size.equals(-1) for size in wanted) <= 1)
    if len(x.axes) == 1 and not open_axes:
        (axis,), length = x.axes, Size(prod(new) // prod(old))
        op.check_equal(x.sizes[axis], length, "its input has {} rows, but its shape needs {}")
        whole = op.resized(x, axis, length, length.offset)
        return op.like(x, op.builder.reshape(whole.value, new), wanted)
    # Only the last open axis may take in elements from the axes behind it.
    static_if(open_axes and len(open_axes) == max(len(x.axes), 1) and prod(old) % prod(new) == 0)
    pairs = list(zip(x.axes, open_axes, strict=False))
    static_if(all(prod(old[:source]) == prod(new[:target]) for source, target in pairs))
    sizes, capacities, ratio = list(map(Size, new)), list(new), prod(old) // prod(new)
    for source, target in pairs:
        sizes[target], capacities[target] = x.sizes[source], x.value.shape[source]
    sizes[open_axes[-1]] *= ratio
    capacities[open_axes[-1]] *= ratio
    for axis in open_axes:
        if wanted[axis].factors and not wanted[axis].equals(sizes[axis]):
            is_right, is_open = (op.compare(wanted[axis], Comparison.EQUAL, n) for n in (sizes[axis], -1))
            fits = op.builder.binary(BinaryOp.LOGICAL_OR, is_right, is_open)
            # With several unknown sizes, other shapes would be valid too.
            static_if(len(open_axes) == 1)
            message = f"axis {axis} of its shape must be {{}}, not {{}}"
            op.check([fits], message, op.scalar(sizes[axis]), op.scalar(wanted[axis]))
    return op.like(x, op.builder.reshape(x.value, capacities), sizes)


def with_unit_axis(op: Sizing, x: Bounded, axis: int) -> Bounded:
    value = op.builder.reshape(x.value, (*x.value.shape[:axis], 1, *x.value.shape[axis:]))
    return op.like(x, value, (*x.sizes[:axis], Size(1), *x.sizes[axis:]))


@bounds("EXPAND_DIMS")
def expand_dims(op: Sizing, x: Bounded, axis: Bounded) -> Bounded:
    static_if(axis.value.size == 1)
    return with_unit_axis(op, x, normalize_axis(op.constants(axis)[0], x.rank + 1))


@bounds("SQUEEZE")
def squeeze(op: Sizing, x: Bounded) -> Bounded:
    axes = {normalize_axis(axis, x.rank) for axis in op.builder.options(options.SqueezeOptions).squeeze_dims}
    static_if(axes)
    for axis in axes:
        op.check_equal(x.sizes[axis], Size(1), f"axis {axis} has size {{}}, but needs {{}} to be squeezed")
        x = op.resized(x, axis, Size(1), 1)
    return Bounded(op.lower(x)[0], tuple(size for axis, size in enumerate(x.sizes) if axis not in axes))


@bounds("TRANSPOSE")
def transpose(op: Sizing, x: Bounded, permutation: Bounded) -> Bounded:
    (result,) = op.lower(x, permutation)
    return Bounded(result, tuple(x.sizes[axis] for axis in op.constants(permutation)))


@bounds("TILE")
def tile(op: Sizing, x: Bounded, multiples: Bounded) -> Bounded:
    counts = op.elements(multiples)
    static_if(len(counts) == x.rank)
    sizes = []
    for size, count in zip(x.sizes, counts, strict=True):
        static_if(not size.factors or count.equals(1))
        sizes.append(size if size.factors else count * size.offset)
    (result,) = op.lower(x, op.builder.constant(_capacities(op, counts), INT32))
    op.afford(10 * result.size)
    return Bounded(result, tuple(sizes))


@bounds("FILL")
def fill(op: Sizing, shape: Bounded, value: Bounded) -> Bounded:
    static_if(shape.rank == 1)
    sizes = op.elements(shape)
    return Bounded(op.lower(op.builder.constant(_capacities(op, sizes), INT32), value)[0], tuple(sizes))


@bounds("RANGE")
def count_up(op: Sizing, start: Bounded, limit: Bounded, delta: Bounded) -> Bounded:
    static_if(all(x.value.dtype == INT32 and x.value.size == 1 for x in (start, limit, delta)))
    (first,), (last,), (step,) = map(op.elements, (start, limit, delta))
    static_if(step.equals(1))
    (capacity,) = _capacities(op, [last - first])
    return Bounded(op.builder.binary(BinaryOp.ADD, op.count_up(capacity), op.scalar(first)), (last - first,))


@bounds("PAD", "PADV2")
def pad(op: Sizing, x: Bounded, paddings: Bounded, fill: Bounded | None = None) -> Bounded:
    """Detection heads pad what they have found to a fixed count."""
    amounts = op.elements(paddings)
    static_if(len(amounts) == 2 * x.rank and x.value.dtype.itemsize > 2)
    known = op.builder.constant_array(fill.value) if fill else np.zeros((), x.value.dtype)
    static_if(known.size == 1 and known.dtype == x.value.dtype)
    x, pairs, sizes = op.masked(x, known.reshape(())), [], []
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        static_if(not before.factors)
        sizes.append(before + x.sizes[axis] + after)
        room = after.offset
        if after.factors:
            static_if(not sizes[-1].factors and sizes[-1].offset >= before.offset)
            is_valid = op.compare(after, Comparison.GREATER_EQUAL, 0)
            op.check([is_valid], "its padding {} must not be negative", op.scalar(after))
            room = sizes[-1].offset - before.offset - x.value.shape[axis]
            x = op.resized(x, axis, x.sizes[axis], x.value.shape[axis] + min(room, 0))
            room = max(room, 0)
        pairs.append((before.offset, room))
    return Bounded(op.lower(x, op.builder.constant(pairs, INT32), fill)[0], tuple(sizes))


@bounds("UNPACK", "SPLIT", "SPLIT_V")
def split(op: Sizing, *inputs: Bounded) -> list[Bounded]:
    name, parts = op.builder.operator.name, op.lower(*inputs)
    x = inputs[name == "SPLIT"]
    if name == "UNPACK":
        axis = normalize_axis(op.builder.options(options.UnpackOptions).axis, x.rank)
        static_if(axis not in x.axes)
        return [Bounded(part, x.sizes[:axis] + x.sizes[axis + 1 :]) for part in parts]
    axis = normalize_axis(op.constants(inputs[0 if name == "SPLIT" else 2])[0], x.rank)
    static_if(axis not in x.axes)
    return [Bounded(part, replaced(x.sizes, axis, Size(part.shape[axis]))) for part in parts]


def _capacities(op: Sizing, sizes: Sequence[Size]) -> list[int]:
    for size in sizes:
        is_valid = op.compare(size, Comparison.GREATER_EQUAL, 0)
        op.check([is_valid], "its size {} is negative", op.scalar(size))
    return [op.capacity(size) for size in sizes]
