"""Looking up the rows of a table."""

from math import prod

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp, UnaryOp
from tfemu.delegate.layers.indexing import FlatIndex, Gather, KeyLookup, Scatter
from tfemu.delegate.layers.reduction import ReduceOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import quantization_of
from tfemu.delegate.lowering.common.weights import block_scales, of_rows, take_rows
from tfemu.delegate.lowering.movement.indexing import reduce_segments
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.enums import CombinerType
from tfemu.parsers.model import Array
from tfemu.parsers.options import EmbeddingLookupSparseOptions


@lowers("EMBEDDING_LOOKUP")
def lower_embedding_lookup(builder: Builder, ids: Value, table: Value) -> Value:
    rows = _rows(builder, table, ids)
    if builder.output.dtype == table.dtype:
        return rows
    support_types(table, np.int8, np.uint8)
    support_types(builder.output, np.float32, np.float16)
    require(table.size, f"its table {list(table.shape)} is empty")
    if (by_block := block_scales(builder, table)) is not None:
        count, chosen = by_block.shape[1], builder.add(Gather(0), by_block, ids)
    else:
        count, chosen = 1, of_rows(builder, _row_scales(table), ids)
    scales = builder.cast(builder.reshape(chosen, (*chosen.shape, 1)), np.float32)
    blocks = builder.reshape(rows, (ids.size, count, prod(table.shape[1:]) // count))
    # Old converters declared these signed codes as uint8.
    real = builder.binary(BinaryOp.MUL, builder.cast(builder.cast(blocks, np.int8), np.float32), scales)
    return builder.reshape(builder.cast(real, builder.output.dtype), rows.shape)


def _row_scales(table: Value) -> Array:
    quantization = quantization_of(table)
    require(quantization, f"its {table.dtype} table has no scale")
    assert quantization
    require(not quantization.zero_points.any(), "its table's zero points must be 0")
    by_row = quantization.axis == 0 and quantization.scales.size == table.shape[0]
    require(by_row or not quantization.per_channel, "its table needs one scale, or one for each row")
    return quantization.scales


@lowers("EMBEDDING_LOOKUP_SPARSE")
def lower_sparse_embedding_lookup(
    builder: Builder, ids: Value, indices: Value, shape: Value, weights: Value, table: Value
) -> Value:
    support_types(table, np.float32)
    rows, dense = _rows(builder, table, ids), builder.axis_ints(shape, "shape")
    fits = dense and indices.shape == (ids.size, len(dense)) and weights.shape == ids.shape
    require(
        fits, f"indices {indices.spec} and weights {weights.spec} do not fit {ids.size} ids in {list(dense)}"
    )
    # The last coordinate only tells the members of one bag apart.
    bag_shape = dense[:-1]
    bags = builder.add(FlatIndex(bag_shape), slice_axis(builder, indices, 1, range(len(bag_shape))))
    weights = builder.reshape(weights, (ids.size, *[1] * (table.rank - 1)))
    weighted = builder.binary(BinaryOp.MUL, rows, weights)
    totals = reduce_segments(builder, ReduceOp.SUM, weighted, bags, prod(bag_shape))
    return builder.reshape(_combine(builder, totals, weights, bags), bag_shape + table.shape[1:])


def _combine(builder: Builder, totals: Value, weights: Value, bags: Value) -> Value:
    """Divide the total of each bag that has members, as the combiner says."""
    combiner, count = builder.options(EmbeddingLookupSparseOptions).combiner, totals.shape[0]
    if combiner == CombinerType.MEAN:
        divisors = reduce_segments(builder, ReduceOp.SUM, weights, bags, count)
    elif combiner == CombinerType.SQRTN:
        squares = builder.binary(BinaryOp.MUL, weights, weights)
        divisors = builder.unary(UnaryOp.SQRT, reduce_segments(builder, ReduceOp.SUM, squares, bags, count))
    else:
        return totals
    members = builder.constant(np.ones(weights.shape, np.bool_))
    filled = builder.add(Scatter(None, count), builder.constant(False), bags, members)
    return builder.select(filled, builder.binary(BinaryOp.DIV, totals, divisors), totals)


@lowers("HASHTABLE_LOOKUP")
def lower_hashtable_lookup(builder: Builder, queries: Value, keys: Value, rows: Value) -> list[Value]:
    return builder.add_multiple(KeyLookup(), queries, keys, rows)


def _rows(builder: Builder, table: Value, ids: Value) -> Value:
    require(ids.rank == 1, f"its ids must be a vector, not {list(ids.shape)}")
    require(table.rank >= 2, f"its table must have rank 2 or more, not the shape {list(table.shape)}")
    return take_rows(builder, table, ids)
