"""The StableHLO operators that converters leave in a model, for want of a TFLite operator that fits."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp, Clamp, Comparison, common_dtype
from tfemu.delegate.layers.indexing import Gather, Scatter, require_indices
from tfemu.delegate.layers.movement import BroadcastTo, Pad, Slice, Transpose
from tfemu.delegate.layers.reduction import ReduceOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.combining.pooling import reduce_windows
from tfemu.delegate.lowering.movement.indexing import count_up
from tfemu.delegate.lowering.movement.reordering import dilate
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.registry import lowers
from tfemu.errors import Unsupported
from tfemu.parsers import options
from tfemu.parsers.model import Shape

_NUMBERS = (np.float16, np.float32, np.float64, np.int8, np.int16, np.int32, np.int64)
_NUMBERS_AND_UNSIGNED = (*_NUMBERS, np.uint8, np.uint16, np.uint32, np.uint64)
_OPS = {
    "STABLEHLO_ADD": (BinaryOp.ADD, ReduceOp.SUM),
    "STABLEHLO_MULTIPLY": (BinaryOp.MUL, ReduceOp.PROD),
    "STABLEHLO_MAXIMUM": (BinaryOp.MAXIMUM, ReduceOp.MAX),
    "STABLEHLO_MINIMUM": (BinaryOp.MINIMUM, ReduceOp.MIN),
}


@lowers(*_OPS)
def lower_binary(builder: Builder, a: Value, b: Value) -> Value:
    support_types(a, *_NUMBERS_AND_UNSIGNED)
    require(a.shape == b.shape, f"its operands {list(a.shape)} and {list(b.shape)} differ in shape")
    # Swapped, a NaN on either side of a maximum gives the first operand, as in LiteRT.
    return builder.binary(_OPS[builder.operator.name][0], b, a)


@lowers("STABLEHLO_PAD")
def lower_pad(builder: Builder, x: Value, fill: Value) -> Value:
    before, after, between = builder.options(options.StablehloPadOptions)
    _require_one_per_axis(x, before, after, between)
    return _spread(builder, x, fill, [gap + 1 for gap in between], list(zip(before, after, strict=True)))


@lowers("STABLEHLO_REDUCE_WINDOW")
def lower_reduce_window(builder: Builder, x: Value, initial: Value) -> Value:
    support_types(x, *_NUMBERS[1:], np.uint8)
    sizes, strides, gaps, dilations, padding, body = builder.options(options.StablehloReduceWindowOptions)
    ones, padding = (1,) * x.rank, padding or (0, 0) * x.rank
    strides, gaps, dilations = strides or ones, gaps or ones, dilations or ones
    _require_one_per_axis(x, sizes, strides, gaps, dilations, padding[::2], padding[1::2])
    require(x.rank and min(sizes + strides + dilations) > 0, "its sizes and strides must be positive")
    if (name := _combiner(builder, body)) is None:
        raise Unsupported("its body has no operator")
    x = _spread(builder, x, initial, gaps, list(zip(padding[::2], padding[1::2], strict=True)))
    return reduce_windows(builder, _OPS[name][0], x, initial, sizes, strides, dilations)


@lowers("STABLEHLO_GATHER")
def lower_gather(builder: Builder, x: Value, indices: Value) -> Value:
    """The axes from the first to the last that an index moves along become one, for a plain Gather."""
    window_axes, collapsed, mapped, vector_axis, sizes, _ = builder.options(options.StablehloGatherOptions)
    _require_one_per_axis(x, sizes)
    fits = all(0 <= size <= extent for size, extent in zip(sizes, x.shape, strict=True))
    require(fits, f"its slices {list(sizes)} do not fit in {list(x.shape)}")
    batch, starts = _starts(builder, indices, vector_axis, mapped, x.rank)
    kept = _other_axes(collapsed, x.rank)
    require(all(sizes[axis] == 1 for axis in collapsed), "an axis that it collapses must have a slice of 1")
    require(len(window_axes) == len(kept), f"it has {len(window_axes)} offset axes for slices of {len(kept)}")
    batch_axes = _other_axes(window_axes, len(batch) + len(kept))

    moving = [axis for axis in sorted(starts) if sizes[axis] < x.shape[axis]]
    first, end = (moving[0], moving[-1] + 1) if moving else (0, 0)
    taken = (range(x.shape[axis] if first <= axis < end else sizes[axis]) for axis in range(x.rank))
    joined = (prod(sizes[:first]), prod(x.shape[first:end]), prod(sizes[end:]))
    positions = builder.add(BroadcastTo(batch), builder.constant(0, np.int64))
    for axis in range(first, end):
        positions = builder.binary(BinaryOp.MUL, positions, x.shape[axis])
        if axis in moving:
            start = builder.add(Clamp(0, x.shape[axis] - sizes[axis]), starts[axis])
            start = builder.reshape(start, batch + (1,) * (axis - first))
            positions = builder.binary(BinaryOp.ADD, positions, start)
        column = builder.reshape(positions, (*positions.shape, 1))
        positions = builder.binary(BinaryOp.ADD, column, _count_up(builder, sizes[axis], 0))
    slices = builder.add(Gather(1), builder.reshape(builder.add(Slice(tuple(taken)), x), joined), positions)

    # The batch axes now lie between the slices' axes before `first` and the others.
    cut, window = sum(axis < first for axis in kept), tuple(sizes[axis] for axis in kept)
    places = [*window_axes[:cut], *batch_axes, *window_axes[cut:]]
    slices = builder.reshape(slices, window[:cut] + batch + window[cut:])
    return builder.add(Transpose(tuple(np.argsort(places).tolist())), slices)


@lowers("STABLEHLO_SCATTER")
def lower_scatter(builder: Builder, x: Value, indices: Value, updates: Value) -> Value:
    """As in LiteRT, updates apply in row-major order, and each element that lands outside is dropped."""
    support_types(x, *_NUMBERS_AND_UNSIGNED, np.bool_)
    common_dtype(x.spec, updates.spec)
    _, window_axes, inserted, mapped, vector_axis, _, body = builder.options(options.StablehloScatterOptions)
    batch, starts = _starts(builder, indices, vector_axis, mapped, x.rank)
    kept, batch_axes = _other_axes(inserted, x.rank), _other_axes(window_axes, updates.rank)
    fits = len(kept) == len(window_axes) and batch == tuple(updates.shape[axis] for axis in batch_axes)
    require(fits, f"its updates {list(updates.shape)} do not fit its indices {list(indices.shape)}")
    window_of = dict(zip(kept, window_axes, strict=True))

    # The last axes, as far as every update covers them whole, move together as one row.
    rank, outer = x.rank, updates.rank
    while window_of.get(rank - 1) == outer - 1 and rank - 1 not in starts:
        if updates.shape[outer - 1] != x.shape[rank - 1]:
            break
        rank, outer = rank - 1, outer - 1
    spread = [updates.shape[axis] if axis in batch_axes else 1 for axis in range(outer)]
    rows, inside = builder.constant(0, np.int64), builder.constant(True)
    for axis, extent in enumerate(x.shape[:rank]):
        at = builder.reshape(starts[axis], spread) if axis in starts else builder.constant(0, np.int64)
        if axis in window_of:
            steps = _count_up(builder, updates.shape[window_of[axis]], outer - 1 - window_of[axis])
            at = builder.binary(BinaryOp.ADD, at, steps)
        for holds in (
            builder.compare(Comparison.GREATER, at, -1),
            builder.compare(Comparison.LESS, at, extent),
        ):
            inside = builder.binary(BinaryOp.LOGICAL_AND, inside, holds)
        rows = builder.binary(BinaryOp.ADD, builder.binary(BinaryOp.MUL, rows, extent), at)
    rows = builder.add(BroadcastTo(updates.shape[:outer]), builder.select(inside, rows, -1))

    op = _OPS[name][1] if (name := _combiner(builder, body)) else None
    table = builder.reshape(x, (prod(x.shape[:rank]), *x.shape[rank:]))
    result = builder.reshape(builder.add(Scatter(op, table.shape[0]), table, rows, updates), x.shape)
    if op in (ReduceOp.MAX, ReduceOp.MIN) and x.dtype.kind == "f":
        return builder.select(builder.compare(Comparison.EQUAL, x, x), result, x)
    return result


def _require_one_per_axis(x: Value, *lists: Sequence[int]) -> None:
    for numbers in lists:
        require(len(numbers) == x.rank, f"its option {list(numbers)} does not fit rank {x.rank}")


def _other_axes(axes: Sequence[int], rank: int) -> list[int]:
    ascending = list(axes) == [axis for axis in range(rank) if axis in axes]
    require(ascending, f"{list(axes)} are not ascending axes of rank {rank}")
    return [axis for axis in range(rank) if axis not in axes]


def _count_up(builder: Builder, count: int, trailing_axes: int) -> Value:
    return builder.cast(count_up(builder, count, trailing_axes), np.int64)


def _starts(
    builder: Builder, indices: Value, vector_axis: int, mapped: Sequence[int], rank: int
) -> tuple[Shape, dict[int, Value]]:
    """Return the shape of the batch of indices, and for each axis that they name its int64 starts."""
    require_indices(indices.spec)
    require(0 <= vector_axis <= indices.rank, f"its indices {list(indices.shape)} have no axis {vector_axis}")
    _other_axes(sorted(mapped), rank)
    if vector_axis == indices.rank:
        indices = builder.reshape(indices, (*indices.shape, 1))
    count, batch = indices.shape[vector_axis], indices.shape[:vector_axis] + indices.shape[vector_axis + 1 :]
    require(count == len(mapped), f"its indices have {count} coordinates for {len(mapped)} axes")
    wide = builder.cast(indices, np.int64)
    columns = (slice_axis(builder, wide, vector_axis, range(at, at + 1)) for at in range(count))
    return batch, {axis: builder.reshape(column, batch) for axis, column in zip(mapped, columns, strict=True)}


def _combiner(builder: Builder, subgraph: int) -> str | None:
    """Return the one operator that joins a body's two inputs, or None if it just gives the second."""
    require(0 <= subgraph < len(builder.model.subgraphs), f"it calls subgraph {subgraph}, which is missing")
    body = builder.model.subgraphs[subgraph]
    match body.operators:
        case () if body.outputs == body.inputs[1:]:
            return None
        case (only,) if only.name in _OPS and sorted(only.inputs) == sorted(body.inputs):
            return only.name
    raise Unsupported("its body is not one addition, product, maximum or minimum")


def _spread(
    builder: Builder, x: Value, fill: Value, dilations: Sequence[int], paddings: Sequence[tuple[int, int]]
) -> Value:
    """Fill gaps between the elements, and then pad. A negative padding crops."""
    require(fill.size == 1, f"its padding value must be one number, not {fill.spec}")
    x = dilate(builder, x, dilations, fill)
    grown = tuple((max(before, 0), max(after, 0)) for before, after in paddings)
    x = builder.add(Pad(grown), x, builder.reshape(fill, ()))
    pairs = zip(x.shape, paddings, strict=True)
    return builder.add(
        Slice(tuple(range(max(-low, 0), size + min(high, 0)) for size, (low, high) in pairs)), x
    )
