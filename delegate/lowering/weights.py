"""Matrices of weights as the file stores them: products with them, and look-ups of their rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.indexing import Gather
from tfemu.delegate.layers.product import PackedProduct
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.packed import PackedValue, WeightFormat
from tfemu.errors import Unsupported
from tfemu.parsers.constants import constant_array, stored_bits, stored_rows
from tfemu.parsers.model import ABSENT


class StoredMatrix(NamedTuple):
    format: WeightFormat
    data: Value

    @classmethod
    def of(cls, weights: Value) -> "StoredMatrix":
        if not isinstance(weights, PackedValue):
            return cls(WeightFormat.plain(weights.dtype), weights)
        source = weights.source
        return cls(WeightFormat(source.dtype, stored_bits(source.type)), Value.of(stored_rows(source)))

    def in_blocks(self, size: int) -> "StoredMatrix":
        return self._replace(format=replace(self.format, block=size))


def block_scales(graph: Builder, weights: Value) -> Value | None:
    """Return the scales of blockwise weights as [rows, blocks in a row], in the type that the file has."""
    if not (weights.tensor and (blocks := weights.tensor.block_quantization)):
        return None
    size, stored, rows = blocks.block_size, graph.subgraph.tensors[blocks.scales], weights.shape[0]
    along_rows = blocks.axes is None and blocks.block_shape in ((), (1, size)) and size > 0
    if not along_rows or weights.size // max(rows, 1) % size or blocks.zero_points != ABSENT:
        raise Unsupported("blocks must divide the weights' rows, and have no zero points")
    if not stored.is_constant:
        raise Unsupported("the scales of blocks must be constant")
    support_types(stored, np.float16, np.float32)
    fits = 0 < stored.size * size == weights.size
    require(fits, f"{stored.size} scales for blocks of {size} do not fit {list(weights.shape)}")
    return graph.constant(constant_array(stored).reshape(rows, -1))


def float_product(graph: Builder, x: Value, weights: Value) -> Value:
    """Multiply float32 rows by the transpose of float weights, or of those behind a DEQUANTIZE."""
    matrix = StoredMatrix.of(weights)
    sums = graph.add(PackedProduct(matrix.format), x, matrix.data)
    if not isinstance(weights, PackedValue) or matrix.format.dtype.kind == "f":
        return sums
    scales, zero_points = weights.row_quantization
    if zero_points.any():
        totals = graph.add(Reduce(ReduceOp.SUM, (x.rank - 1,), x.dtype), x)
        offsets = graph.binary(BinaryOp.MUL, totals, graph.constant(zero_points))
        sums = graph.binary(BinaryOp.SUB, sums, offsets)
    return graph.binary(BinaryOp.MUL, sums, graph.constant(scales))


def take_rows(graph: Builder, table: Value, ids: Value) -> Value:
    """Gather along the first axis. Of a packed table, only the chosen rows are expanded."""
    matrix = StoredMatrix.of(table)
    rows = _unpacked(graph, graph.add(Gather(0), matrix.data, ids), matrix.format)
    if not isinstance(table, PackedValue) or rows.dtype == table.dtype or rows.dtype.kind == "f":
        return graph.cast(rows, table.dtype)
    scales, zero_points = (of_rows(graph, values, ids) for values in table.row_quantization)
    steps = graph.binary(BinaryOp.SUB, graph.cast(rows, np.float32), zero_points)
    return graph.binary(BinaryOp.MUL, steps, scales)


def of_rows(graph: Builder, values: np.ndarray, ids: Value) -> Value:
    """Return the chosen rows' entries as a column, from a vector with one for each row or one for all."""
    if len(values) == 1:
        return graph.constant(values)
    return graph.add(Gather(0), graph.constant(values[:, None]), ids)


def _unpacked(graph: Builder, rows: Value, format: WeightFormat) -> Value:
    if format.per_element == 1:
        return rows
    # Up to the top of the byte and down again, which extends the sign of signed types.
    raising = graph.constant(1 << np.arange(8 - format.bits, -1, -format.bits), rows.dtype)
    raised = graph.binary(BinaryOp.MUL, graph.reshape(rows, (*rows.shape, 1)), raising)
    codes = graph.binary(BinaryOp.RIGHT_SHIFT, raised, 8 - format.bits)
    return graph.reshape(codes, (*rows.shape[:-1], rows.shape[-1] * format.per_element))
