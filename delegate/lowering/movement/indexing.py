"""Gathering and scattering by indices."""

from math import prod

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import Comparison
from tfemu.delegate.layers.indexing import (
    FlatIndex,
    Gather,
    ReverseSequence,
    Scatter,
    UpdateSlice,
    require_indices,
)
from tfemu.delegate.layers.movement import BroadcastTo
from tfemu.delegate.layers.reduction import ReduceOp
from tfemu.delegate.lowering.builder import Builder, normalize_axis, support_types
from tfemu.delegate.lowering.common.weights import take_rows
from tfemu.delegate.lowering.movement.shape import single_int, with_unit_axis
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.options import GatherOptions, OneHotOptions, ReverseSequenceOptions

NUMBERS = (np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64)


@lowers("GATHER")
def lower_gather(builder: Builder, x: Value, indices: Value) -> Value:
    axis, batch_dims = builder.options(GatherOptions)
    batch_dims += indices.rank if batch_dims < 0 else 0
    layer = Gather(normalize_axis(axis, x.rank), batch_dims)
    return take_rows(builder, x, indices) if layer == Gather(0) else builder.add(layer, x, indices)


@lowers("GATHER_ND")
def lower_gather_nd(builder: Builder, x: Value, indices: Value) -> Value:
    depth = _coordinate_count(indices)
    positions = builder.add(FlatIndex(x.shape[:depth]), indices)
    return builder.add(Gather(0), builder.reshape(x, (prod(x.shape[:depth]), *x.shape[depth:])), positions)


@lowers("SCATTER_ND")
def lower_scatter_nd(builder: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    support_types(updates, np.bool_, *NUMBERS)
    depth, dense = _coordinate_count(indices), builder.axis_ints(shape, "shape")
    fits = updates.shape == indices.shape[:-1] + dense[depth:]
    require(fits, f"updates {list(updates.shape)} at indices {list(indices.shape)} do not fit {list(dense)}")
    positions = builder.add(FlatIndex(dense[:depth]), indices)
    return builder.reshape(
        reduce_segments(builder, ReduceOp.SUM, updates, positions, prod(dense[:depth])), dense
    )


@lowers("SPARSE_TO_DENSE")
def lower_sparse_to_dense(
    builder: Builder, indices: Value, shape: Value, values: Value, fill: Value
) -> Value:
    support_types(values, np.bool_, *NUMBERS)
    require(indices.rank <= 2, f"its indices must have rank 2 at most, not the shape {list(indices.shape)}")
    dense = builder.axis_ints(shape, "shape")
    coordinates = indices if indices.rank == 2 else builder.reshape(indices, (indices.size, 1))
    positions = builder.add(FlatIndex(dense), coordinates)
    values = builder.add(BroadcastTo(positions.shape), values)
    scattered = builder.add(Scatter(None, prod(dense)), builder.reshape(fill, ()), positions, values)
    return builder.reshape(scattered, dense)


def reduce_segments(builder: Builder, op: ReduceOp, x: Value, segments: Value, count: int) -> Value:
    return builder.add(Scatter(op, count), builder.constant(op.identity(x.dtype)), segments, x)


@lowers("SEGMENT_SUM")
def lower_segment_sum(builder: Builder, x: Value, segments: Value) -> Value:
    support_types(x, *NUMBERS)
    ids = builder.constant_ints(segments)
    consecutive = set(np.diff(ids).tolist()) <= {0, 1} and ids[:1] in ((), (0,))
    require(segments.rank == 1 and consecutive, "its segment ids must be a vector that rises from 0 by ones")
    return reduce_segments(builder, ReduceOp.SUM, x, segments, len(set(ids)))


@lowers("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def lower_unsorted_segments(builder: Builder, x: Value, segments: Value, count: Value) -> Value:
    support_types(x, *NUMBERS)
    op = ReduceOp[builder.operator.name.removeprefix("UNSORTED_SEGMENT_")]
    return reduce_segments(builder, op, x, segments, single_int(builder, count, "number of segments"))


@lowers("DYNAMIC_UPDATE_SLICE")
def lower_update_slice(builder: Builder, x: Value, update: Value, start: Value) -> Value:
    return builder.add(UpdateSlice(), x, update, start)


@lowers("REVERSE_SEQUENCE")
def lower_reverse_sequence(builder: Builder, x: Value, lengths: Value) -> Value:
    axis, batch_axis = (normalize_axis(axis, x.rank) for axis in builder.options(ReverseSequenceOptions))
    return builder.add(ReverseSequence(axis, batch_axis), x, lengths)


@lowers("ONE_HOT")
def lower_one_hot(builder: Builder, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    support_types(on, np.bool_, *NUMBERS)
    require_indices(indices.spec)
    axis = normalize_axis(builder.options(OneHotOptions).axis, indices.rank + 1)
    classes = count_up(builder, single_int(builder, depth, "depth"), trailing_axes=indices.rank - axis)
    wanted = with_unit_axis(builder, builder.cast(indices, np.int32), axis)
    hot = builder.compare(Comparison.EQUAL, wanted, classes)
    return builder.select(hot, builder.reshape(on, ()), builder.reshape(off, ()))


@lowers("MATRIX_DIAG")
def lower_matrix_diag(builder: Builder, diagonal: Value) -> Value:
    require(diagonal.rank > 0, "its input cannot be a scalar")
    size = diagonal.shape[-1]
    return _with_diagonal(builder, builder.constant(0, diagonal.dtype), diagonal, size, size)


@lowers("MATRIX_SET_DIAG")
def lower_matrix_set_diag(builder: Builder, x: Value, diagonal: Value) -> Value:
    fits = x.rank >= 2 and diagonal.shape == (*x.shape[:-2], min(x.shape[-2:]))
    require(fits, f"{list(diagonal.shape)} is not the shape of the diagonal of {list(x.shape)}")
    return _with_diagonal(builder, x, diagonal, *x.shape[-2:])


def _with_diagonal(builder: Builder, x: Value, diagonal: Value, rows: int, columns: int) -> Value:
    support_types(diagonal, *NUMBERS)
    mask = builder.compare(Comparison.EQUAL, count_up(builder, rows, 1), count_up(builder, columns, 0))
    # The diagonal lies along the shorter side, and is broadcast along the longer.
    spread = with_unit_axis(builder, diagonal, diagonal.rank if rows <= columns else diagonal.rank - 1)
    return builder.select(mask, spread, x)


def count_up(builder: Builder, count: int, trailing_axes: int) -> Value:
    require(count >= 0, f"an axis cannot have the size {count}")
    builder.folder.reserve(4 * count, f"an axis of size {count}")
    return builder.constant(np.arange(count, dtype=np.int32).reshape(count, *[1] * trailing_axes))


def _coordinate_count(indices: Value) -> int:
    require(indices.rank > 0, "its indices cannot be a scalar")
    return indices.shape[-1]
