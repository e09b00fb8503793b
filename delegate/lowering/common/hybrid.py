"""Dynamic-range arithmetic: float inputs, quantised as the model runs, against weights of 8 bits or fewer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfemu.delegate.graph import Value, require, require_rank
from tfemu.delegate.layers.convolution import Convolution, DepthwiseConvolution
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.movement import BroadcastTo, Pad
from tfemu.delegate.layers.product import PackedProduct, QuantizeRows
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.layers.window import Window
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.contraction import weight_scales
from tfemu.delegate.lowering.common.quantized import rescaling
from tfemu.delegate.lowering.common.weights import StoredMatrix, block_scales
from tfemu.delegate.quantization import Bounds, Rounding


class QuantizedRows(NamedTuple):
    codes: Value
    """int8, in the input's shape."""
    scales: Value
    """float32, one for each row, in a shape that broadcasts against the codes."""
    zero_points: Value
    """int8, in the shape of the scales. They are a constant if the quantisation is symmetric."""

    def arranged(self, builder: Builder, leading: Sequence[int]) -> "QuantizedRows":
        """Return the same rows with other leading axes."""
        return QuantizedRows(*(builder.reshape(part, (*leading, part.shape[-1])) for part in self))


def is_hybrid(x: Value, weights: Value) -> bool:
    return x.dtype == np.float32 and weights.dtype in (np.int8, np.uint8)


def signed_weights(builder: Builder, weights: Value) -> Value:
    """Return the weights as int8. Early converters stored the same bytes as uint8."""
    support_types(weights, np.int8, np.uint8)
    return builder.cast(weights, np.int8)


def quantize_rows(builder: Builder, x: Value, asymmetric: bool, row_axes: int = 1) -> QuantizedRows:
    """Quantise float32 to 8 bits, with a range for each index of all but the last `row_axes` axes."""
    support_types(x, np.float32)
    if quantize := builder.arithmetic.quantize_rows:
        return QuantizedRows(*quantize(builder, x, tuple(range(x.rank - row_axes, x.rank))))
    codes, scales, zero_points = builder.add_multiple(QuantizeRows(asymmetric, row_axes), x)
    if not asymmetric:
        zero_points = builder.constant(np.zeros(scales.shape, np.int8))
    return QuantizedRows(codes, scales, zero_points)


def hybrid_product(builder: Builder, rows: QuantizedRows, weights: Value) -> Value:
    """Return float32 [..., outputs] from quantised [..., depth] and integer [outputs, depth] weights."""
    require_rank(weights.shape, 2, "weights")
    fits = rows.codes.shape[-1] == weights.shape[1] > 0
    require(fits, f"its weights {list(weights.shape)} do not fit the input {list(rows.codes.shape)}")
    if (scales := block_scales(builder, weights)) is None:
        return to_real(builder, multiply_codes(builder, rows, weights), rows, weights)
    support_types(weights, np.int8)
    matrix = StoredMatrix.of(weights).in_blocks(weights.size // scales.size)
    sums = builder.add(PackedProduct(matrix.format), rows.codes, matrix.data, rows.zero_points, scales)
    return builder.binary(BinaryOp.MUL, sums, rows.scales)


def multiply_codes(builder: Builder, rows: QuantizedRows, weights: Value) -> Value:
    """Return the float32 sums of codes, less their zero points, with [..., outputs, depth] weights."""
    matrix = StoredMatrix.of(signed_weights(builder, weights))
    return builder.add(PackedProduct(matrix.format), rows.codes, matrix.data, rows.zero_points)


def convolve_codes(
    builder: Builder,
    kind: type[Convolution] | type[DepthwiseConvolution],
    window: Window,
    images: QuantizedRows,
    weights: Value,
) -> Value:
    """As `multiply_codes`. The real bias can only be added after scaling, so the layer has none."""
    weights, output_axis = signed_weights(builder, weights), 3 if kind is DepthwiseConvolution else 0
    zeros = builder.constant(np.zeros(weights.shape[output_axis], np.int32))
    if images.zero_points.constant is not None and not images.zero_points.constant.any():
        return builder.add(kind(window=window, stage=Bounds()), images.codes, weights, zeros)
    # The codes stay bytes, and each channel's sum is corrected by the zero point times its weights' sum.
    layer = kind(
        window=replace(window, padding=((0, 0), (0, 0))), stage=rescaling(np.int32, 1, Rounding.SINGLE)
    )
    sums = builder.add(layer, _padded_with_zero_points(builder, images, window), weights, zeros)
    taps = tuple(axis for axis in range(4) if axis != output_axis)
    totals = builder.reshape(builder.add(Reduce(ReduceOp.SUM, taps, zeros.dtype), weights), zeros.shape)
    offsets = builder.binary(BinaryOp.MUL, builder.cast(images.zero_points, np.int32), totals)
    return builder.cast(builder.binary(BinaryOp.SUB, sums, offsets), np.float32)


def _padded_with_zero_points(builder: Builder, images: QuantizedRows, window: Window) -> Value:
    codes, pad = images.codes, Pad(((0, 0), *window.padding, (0, 0)))
    if not any(map(any, window.padding)):
        return codes
    if images.zero_points.size == 1:
        return builder.add(pad, codes, builder.reshape(images.zero_points, ()))
    inside = builder.add(BroadcastTo((1, *codes.shape[1:3], 1)), builder.constant(True))
    padded = builder.add(pad, codes, builder.constant(0, np.int8))
    return builder.select(builder.add(pad, inside, builder.constant(False)), padded, images.zero_points)


def to_real(builder: Builder, sums: Value, rows: QuantizedRows, weights: Value) -> Value:
    """Multiply sums of codes by the product of the rows' and the weights' scales."""
    scales = builder.constant(weight_scales(weights, sums.shape[-1]))
    return builder.binary(BinaryOp.MUL, sums, builder.binary(BinaryOp.MUL, rows.scales, scales))
