"""Rules for operators that choose elements, by their values or by indices."""

import numpy as np

from tfemu.delegate.bounded.sizes import INT32, Bounded, Size
from tfemu.delegate.bounded.sizing import Sizing, bounds, replaced, static_if
from tfemu.delegate.layers.elementwise import BinaryOp, Comparison
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.layers.selection import Nonzero
from tfemu.delegate.lowering.builder import normalize_axis
from tfemu.errors import RunError
from tfemu.parsers.options import GatherOptions

# Every layer that follows pays for the whole capacity, however few elements are found.
_MOST_COORDINATES = 1 << 16


@bounds("WHERE")
def where(op: Sizing, x: Bounded) -> Bounded:
    op.lowering([x.value])
    static_if(0 < x.value.size * x.rank <= _MOST_COORDINATES)
    coordinates, count = op.builder.add_multiple(Nonzero(), op.masked(x, 0).value)
    return Bounded(coordinates, (*op.algebra.elements(count), Size(x.rank)))


@bounds("GATHER")
def gather(op: Sizing, x: Bounded, indices: Bounded) -> Bounded:
    axis, batch_dims = op.builder.options(GatherOptions)
    static_if(batch_dims == 0)
    axis = normalize_axis(axis, x.rank)
    (result,) = op.lower(x, _checked(op, indices, x.sizes[axis]))
    op.afford(result.size)
    return Bounded(result, x.sizes[:axis] + indices.sizes + x.sizes[axis + 1 :])


@bounds("EMBEDDING_LOOKUP")
def embedding_lookup(op: Sizing, indices: Bounded, table: Bounded) -> Bounded:
    static_if(not table.axes)
    return Bounded(op.lower(op.masked(indices, 0), table)[0], indices.sizes + table.sizes[1:])


@bounds("GATHER_ND")
def gather_nd(op: Sizing, x: Bounded, indices: Bounded) -> Bounded:
    static_if(indices.rank and not indices.sizes[-1].factors and x.rank)
    depth = indices.sizes[-1].offset
    static_if(depth == 1 or all(axis >= depth for axis in x.axes))
    (result,) = op.lower(x, _checked(op, indices, x.sizes[0] if depth else Size()))
    op.afford(result.size)
    return Bounded(result, indices.sizes[:-1] + x.sizes[depth:])


def _checked(op: Sizing, indices: Bounded, size: Size) -> Bounded:
    """Return the indices with a valid one in their padding. A kernel checks them only against capacities."""
    if size.factors:
        build, dtype = op.builder, indices.value.dtype
        static_if(dtype.kind == "i" and dtype.itemsize >= 4)
        listed = build.reshape(op.masked(indices, -1).value, [indices.value.size])
        largest = build.reshape(build.add(Reduce(ReduceOp.MAX, (0,), dtype), listed), ())
        count = build.cast(op.scalar(size), dtype)
        message = "index {} is out of range for an axis of size {}"
        op.check([build.compare(Comparison.LESS, largest, count)], message, largest, count, error=RunError)
    return op.masked(indices, 0)


@bounds("TOPK_V2")
def top_k(op: Sizing, x: Bounded, k: Bounded) -> list[Bounded]:
    static_if(x.rank and k.value.size == 1 and x.value.dtype.kind in "fiu")
    (count,), axis, dtype = op.elements(k), x.rank - 1, x.value.dtype
    room = min(x.value.shape[axis], op.algebra.most(count) or x.value.shape[axis])
    static_if(room > 0)
    op.afford(10 * x.value.size * (room.bit_length() if count.factors else 1))
    if count.factors and not op.algebra.is_count(count):
        count = Size.of(op.builder.binary(BinaryOp.MAXIMUM, op.scalar(count), 0))
    fits = op.compare(count, Comparison.LESS_EQUAL, x.sizes[axis])
    op.check([fits], "it cannot take {} elements from an axis of {}", *map(op.scalar, (count, x.sizes[axis])))
    # Ties keep their order, so padding that ties with the very last value still comes after it.
    x = op.masked(x, np.nan if dtype.kind == "f" else ReduceOp.MAX.identity(dtype), [axis])
    return [Bounded(y, replaced(x.sizes, axis, count)) for y in op.lower(x, op.builder.constant(room, INT32))]


@bounds("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(op: Sizing, boxes: Bounded, scores: Bounded, most: Bounded, *others: Bounded) -> list[Bounded]:
    static_if(boxes.axes in ([], [0]) and boxes.rank and scores.rank == 1 and most.value.size == 1)
    static_if(scores.value.dtype == np.float32 and not any(each.axes for each in others))
    boxes, scores = op.matched([(boxes, 0), (scores, 0)], "it has {} boxes, but {} scores")
    (count,) = op.elements(most)
    op.check([op.compare(count, Comparison.GREATER_EQUAL, 0)], "it cannot select {} boxes", op.scalar(count))
    room = op.builder.constant(op.capacity(count), INT32)
    *lists, found = op.lower(boxes, op.masked(scores, -np.inf), room, *others)
    if count.factors:
        found = op.builder.binary(BinaryOp.MINIMUM, found, op.scalar(count))
    op.algebra.limit(Size.of(found), op.capacity(count))
    op.algebra.mark_count(Size.of(found))
    return [*(Bounded(each, (count,)) for each in lists), Bounded.whole(found)]
