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
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.lowering.shape import single_int, with_unit_axis
from tfemu.delegate.lowering.weights import take_rows
from tfemu.parsers.options import GatherOptions, OneHotOptions, ReverseSequenceOptions

NUMBERS = (np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64)


@lowers("GATHER")
def lower_gather(graph: Builder, x: Value, indices: Value) -> Value:
    axis, batch_dims = graph.options(GatherOptions)
    batch_dims += indices.rank if batch_dims < 0 else 0
    layer = Gather(normalize_axis(axis, x.rank), batch_dims)
    return take_rows(graph, x, indices) if layer == Gather(0) else graph.add(layer, x, indices)


@lowers("GATHER_ND")
def lower_gather_nd(graph: Builder, x: Value, indices: Value) -> Value:
    depth = _coordinate_count(indices)
    positions = graph.add(FlatIndex(x.shape[:depth]), indices)
    return graph.add(Gather(0), graph.reshape(x, (prod(x.shape[:depth]), *x.shape[depth:])), positions)


@lowers("SCATTER_ND")
def lower_scatter_nd(graph: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    support_types(updates, np.bool_, *NUMBERS)
    depth, dense = _coordinate_count(indices), graph.axis_ints(shape, "shape")
    fits = updates.shape == indices.shape[:-1] + dense[depth:]
    require(fits, f"updates {list(updates.shape)} at indices {list(indices.shape)} do not fit {list(dense)}")
    positions = graph.add(FlatIndex(dense[:depth]), indices)
    return graph.reshape(reduce_segments(graph, ReduceOp.SUM, updates, positions, prod(dense[:depth])), dense)


@lowers("SPARSE_TO_DENSE")
def lower_sparse_to_dense(graph: Builder, indices: Value, shape: Value, values: Value, fill: Value) -> Value:
    support_types(values, np.bool_, *NUMBERS)
    require(indices.rank <= 2, f"its indices must have rank 2 at most, not the shape {list(indices.shape)}")
    dense = graph.axis_ints(shape, "shape")
    coordinates = indices if indices.rank == 2 else graph.reshape(indices, (indices.size, 1))
    positions = graph.add(FlatIndex(dense), coordinates)
    values = graph.add(BroadcastTo(positions.shape), values)
    scattered = graph.add(Scatter(None, prod(dense)), graph.reshape(fill, ()), positions, values)
    return graph.reshape(scattered, dense)


def reduce_segments(graph: Builder, op: ReduceOp, x: Value, segments: Value, count: int) -> Value:
    return graph.add(Scatter(op, count), graph.constant(op.identity(x.dtype)), segments, x)


@lowers("SEGMENT_SUM")
def lower_segment_sum(graph: Builder, x: Value, segments: Value) -> Value:
    support_types(x, *NUMBERS)
    ids = graph.constant_ints(segments)
    consecutive = set(np.diff(ids).tolist()) <= {0, 1} and ids[:1] in ((), (0,))
    require(segments.rank == 1 and consecutive, "its segment ids must be a vector that rises from 0 by ones")
    return reduce_segments(graph, ReduceOp.SUM, x, segments, len(set(ids)))


@lowers("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def lower_unsorted_segments(graph: Builder, x: Value, segments: Value, count: Value) -> Value:
    support_types(x, *NUMBERS)
    op = ReduceOp[graph.operator.name.removeprefix("UNSORTED_SEGMENT_")]
    return reduce_segments(graph, op, x, segments, single_int(graph, count, "number of segments"))


@lowers("DYNAMIC_UPDATE_SLICE")
def lower_update_slice(graph: Builder, x: Value, update: Value, start: Value) -> Value:
    return graph.add(UpdateSlice(), x, update, start)


@lowers("REVERSE_SEQUENCE")
def lower_reverse_sequence(graph: Builder, x: Value, lengths: Value) -> Value:
    axis, batch_axis = (normalize_axis(axis, x.rank) for axis in graph.options(ReverseSequenceOptions))
    return graph.add(ReverseSequence(axis, batch_axis), x, lengths)


@lowers("ONE_HOT")
def lower_one_hot(graph: Builder, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    support_types(on, np.bool_, *NUMBERS)
    require_indices(indices.spec)
    axis = normalize_axis(graph.options(OneHotOptions).axis, indices.rank + 1)
    classes = count_up(graph, single_int(graph, depth, "depth"), trailing_axes=indices.rank - axis)
    wanted = with_unit_axis(graph, graph.cast(indices, np.int32), axis)
    hot = graph.compare(Comparison.EQUAL, wanted, classes)
    return graph.select(hot, graph.reshape(on, ()), graph.reshape(off, ()))


@lowers("MATRIX_DIAG")
def lower_matrix_diag(graph: Builder, diagonal: Value) -> Value:
    require(diagonal.rank > 0, "its input cannot be a scalar")
    size = diagonal.shape[-1]
    return _with_diagonal(graph, graph.constant(0, diagonal.dtype), diagonal, size, size)


@lowers("MATRIX_SET_DIAG")
def lower_matrix_set_diag(graph: Builder, x: Value, diagonal: Value) -> Value:
    fits = x.rank >= 2 and diagonal.shape == (*x.shape[:-2], min(x.shape[-2:]))
    require(fits, f"{list(diagonal.shape)} is not the shape of the diagonal of {list(x.shape)}")
    return _with_diagonal(graph, x, diagonal, *x.shape[-2:])


def _with_diagonal(graph: Builder, x: Value, diagonal: Value, rows: int, columns: int) -> Value:
    support_types(diagonal, *NUMBERS)
    mask = graph.compare(Comparison.EQUAL, count_up(graph, rows, 1), count_up(graph, columns, 0))
    # The diagonal lies along the shorter side, and is broadcast along the longer.
    spread = with_unit_axis(graph, diagonal, diagonal.rank if rows <= columns else diagonal.rank - 1)
    return graph.select(mask, spread, x)


def count_up(graph: Builder, count: int, trailing_axes: int) -> Value:
    require(count >= 0, f"an axis cannot have the size {count}")
    graph.folder.reserve(4 * count, f"an axis of size {count}")
    return graph.constant(np.arange(count, dtype=np.int32).reshape(count, *[1] * trailing_axes))


def _coordinate_count(indices: Value) -> int:
    require(indices.rank > 0, "its indices cannot be a scalar")
    return indices.shape[-1]
