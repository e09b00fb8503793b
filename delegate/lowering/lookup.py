"""Looking up the rows of a table."""

from math import prod

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp, UnaryOp
from tfemu.delegate.layers.indexing import FlatIndex, Gather, KeyLookup, Scatter
from tfemu.delegate.layers.reduction import ReduceOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.indexing import reduce_segments
from tfemu.delegate.lowering.quantized import quantization_of
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.lowering.slicing import slice_axis
from tfemu.delegate.lowering.weights import block_scales, of_rows, take_rows
from tfemu.parsers.enums import CombinerType
from tfemu.parsers.model import Array
from tfemu.parsers.options import EmbeddingLookupSparseOptions


@lowers("EMBEDDING_LOOKUP")
def lower_embedding_lookup(graph: Builder, ids: Value, table: Value) -> Value:
    rows = _rows(graph, table, ids)
    if graph.output.dtype == table.dtype:
        return rows
    support_types(table, np.int8, np.uint8)
    support_types(graph.output, np.float32, np.float16)
    require(table.size, f"its table {list(table.shape)} is empty")
    if (by_block := block_scales(graph, table)) is not None:
        count, chosen = by_block.shape[1], graph.add(Gather(0), by_block, ids)
    else:
        count, chosen = 1, of_rows(graph, _row_scales(table), ids)
    scales = graph.cast(graph.reshape(chosen, (*chosen.shape, 1)), np.float32)
    blocks = graph.reshape(rows, (ids.size, count, prod(table.shape[1:]) // count))
    # Old converters declared these signed codes as uint8.
    real = graph.binary(BinaryOp.MUL, graph.cast(graph.cast(blocks, np.int8), np.float32), scales)
    return graph.reshape(graph.cast(real, graph.output.dtype), rows.shape)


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
    graph: Builder, ids: Value, indices: Value, shape: Value, weights: Value, table: Value
) -> Value:
    support_types(table, np.float32)
    rows, dense = _rows(graph, table, ids), graph.axis_ints(shape, "shape")
    fits = dense and indices.shape == (ids.size, len(dense)) and weights.shape == ids.shape
    require(
        fits, f"indices {indices.spec} and weights {weights.spec} do not fit {ids.size} ids in {list(dense)}"
    )
    # The last coordinate only tells the members of one bag apart.
    bag_shape = dense[:-1]
    bags = graph.add(FlatIndex(bag_shape), slice_axis(graph, indices, 1, range(len(bag_shape))))
    weights = graph.reshape(weights, (ids.size, *[1] * (table.rank - 1)))
    weighted = graph.binary(BinaryOp.MUL, rows, weights)
    totals = reduce_segments(graph, ReduceOp.SUM, weighted, bags, prod(bag_shape))
    return graph.reshape(_combine(graph, totals, weights, bags), bag_shape + table.shape[1:])


def _combine(graph: Builder, totals: Value, weights: Value, bags: Value) -> Value:
    """Divide the total of each bag that has members, as the combiner says."""
    combiner, count = graph.options(EmbeddingLookupSparseOptions).combiner, totals.shape[0]
    if combiner == CombinerType.MEAN:
        divisors = reduce_segments(graph, ReduceOp.SUM, weights, bags, count)
    elif combiner == CombinerType.SQRTN:
        squares = graph.binary(BinaryOp.MUL, weights, weights)
        divisors = graph.unary(UnaryOp.SQRT, reduce_segments(graph, ReduceOp.SUM, squares, bags, count))
    else:
        return totals
    members = graph.constant(np.ones(weights.shape, np.bool_))
    filled = graph.add(Scatter(None, count), graph.constant(False), bags, members)
    return graph.select(filled, graph.binary(BinaryOp.DIV, totals, divisors), totals)


@lowers("HASHTABLE_LOOKUP")
def lower_hashtable_lookup(graph: Builder, queries: Value, keys: Value, rows: Value) -> list[Value]:
    return graph.add_multiple(KeyLookup(), queries, keys, rows)


def _rows(graph: Builder, table: Value, ids: Value) -> Value:
    require(ids.rank == 1, f"its ids must be a vector, not {list(ids.shape)}")
    require(table.rank >= 2, f"its table must have rank 2 or more, not the shape {list(table.shape)}")
    return take_rows(graph, table, ids)
