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


def block_scales(builder: Builder, weights: Value) -> Value | None:
    """Return the scales of blockwise weights as [rows, blocks in a row], in the type that the file has."""
    if not (weights.tensor and (blocks := weights.tensor.block_quantization)):
        return None
    size, stored, rows = blocks.block_size, builder.subgraph.tensors[blocks.scales], weights.shape[0]
    along_rows = blocks.axes is None and blocks.block_shape in ((), (1, size)) and size > 0
    if not along_rows or weights.size // max(rows, 1) % size or blocks.zero_points != ABSENT:
        raise Unsupported("blocks must divide the weights' rows, and have no zero points")
    if not stored.is_constant:
        raise Unsupported("the scales of blocks must be constant")
    support_types(stored, np.float16, np.float32)
    fits = 0 < stored.size * size == weights.size
    require(fits, f"{stored.size} scales for blocks of {size} do not fit {list(weights.shape)}")
    return builder.constant(constant_array(stored).reshape(rows, -1))


def float_product(builder: Builder, x: Value, weights: Value) -> Value:
    """Multiply float32 rows by the transpose of float weights, or of those behind a DEQUANTIZE."""
    matrix = StoredMatrix.of(weights)
    sums = builder.add(PackedProduct(matrix.format), x, matrix.data)
    if not isinstance(weights, PackedValue) or matrix.format.dtype.kind == "f":
        return sums
    scales, zero_points = weights.row_quantization
    if zero_points.any():
        totals = builder.add(Reduce(ReduceOp.SUM, (x.rank - 1,), x.dtype), x)
        offsets = builder.binary(BinaryOp.MUL, totals, builder.constant(zero_points))
        sums = builder.binary(BinaryOp.SUB, sums, offsets)
    return builder.binary(BinaryOp.MUL, sums, builder.constant(scales))


def take_rows(builder: Builder, table: Value, ids: Value) -> Value:
    """Gather along the first axis. Of a packed table, only the chosen rows are expanded."""
    matrix = StoredMatrix.of(table)
    rows = _unpacked(builder, builder.add(Gather(0), matrix.data, ids), matrix.format)
    if not isinstance(table, PackedValue) or rows.dtype == table.dtype or rows.dtype.kind == "f":
        return builder.cast(rows, table.dtype)
    scales, zero_points = (of_rows(builder, values, ids) for values in table.row_quantization)
    steps = builder.binary(BinaryOp.SUB, builder.cast(rows, np.float32), zero_points)
    return builder.binary(BinaryOp.MUL, steps, scales)


def of_rows(builder: Builder, values: np.ndarray, ids: Value) -> Value:
    """Return the chosen rows' entries as a column, from a vector with one for each row or one for all."""
    if len(values) == 1:
        return builder.constant(values)
    return builder.add(Gather(0), builder.constant(values[:, None]), ids)


def _unpacked(builder: Builder, rows: Value, format: WeightFormat) -> Value:
    if format.per_element == 1:
        return rows
    # Up to the top of the byte and down again, which extends the sign of signed types.
    raising = builder.constant(1 << np.arange(8 - format.bits, -1, -format.bits), rows.dtype)
    raised = builder.binary(BinaryOp.MUL, builder.reshape(rows, (*rows.shape, 1)), raising)
    codes = builder.binary(BinaryOp.RIGHT_SHIFT, raised, 8 - format.bits)
    return builder.reshape(codes, (*rows.shape[:-1], rows.shape[-1] * format.per_element))
