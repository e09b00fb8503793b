"""Convolutions and FULLY_CONNECTED. Their sums are exact, and their shapes decide which code rounds them."""

from math import prod

import numpy as np

from tfemu.delegate.graph import Value, require_rank
from tfemu.delegate.layers.convolution import DepthwiseConvolution
from tfemu.delegate.layers.elementwise import Requantize
from tfemu.delegate.layers.window import Window
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.common.contraction import bias_vector, multipliers
from tfemu.delegate.lowering.common.quantized import BYTES, activate, affine, quantization_of, requantization
from tfemu.delegate.lowering.products.convolution import convolution_window
from tfemu.delegate.lowering.products.matmul import lower_fully_connected
from tfemu.delegate.quantization import Requantization, Rescale, Rounding
from tfemu.delegate.targets.arm_cpu.neon import as_reference, upward_with_tail, with_rounding
from tfemu.parsers.options import (
    Conv2DOptions,
    DepthwiseConv2DOptions,
    FullyConnectedOptions,
    TransposeConvOptions,
)


def matrix_rounding(x: Value, rows: int, depth: int, outputs: int) -> Rounding:
    """The library ruy rounds once. LiteRT has its own kernel for a single row of bytes."""
    is_vector = x.dtype in BYTES and rows == 1 and depth >= 8 and outputs >= 4
    return Rounding.UPWARD if is_vector else Rounding.SINGLE


def _is_optimised(builder: Builder, x: Value, weights: Value, bias: Value | None, bias_type: int) -> bool:
    """int16 has optimised kernels only for 32-bit sums without zero points."""
    if x.dtype in BYTES:
        return True
    parameters = quantization_of(x), quantization_of(weights), quantization_of(builder.output)
    has_offset = any(each and each.zero_point for each in parameters)
    is_wide = bias_vector(builder, x, bias, weights.shape[0], bias_type).dtype == np.int64
    return weights.dtype == np.int8 and not (has_offset or is_wide)


def _positions(window: Window, x: Value) -> int:
    return x.shape[0] * prod(window.output_size(x.spec))


def lower_conv_2d(builder: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    options = builder.options(Conv2DOptions)
    window = convolution_window(options, x, weights)
    if weights.shape[3] == x.shape[3] and _is_optimised(
        builder, x, weights, bias, options.quantized_bias_type
    ):
        rounding = matrix_rounding(x, _positions(window, x), prod(weights.shape[1:]), weights.shape[0])
        builder = with_rounding(builder, rounding)
    return as_reference(builder, x, weights, bias)


def lower_connected(builder: Builder, x: Value, weights: Value, bias: Value | None = None) -> list[Value]:
    require_rank(weights.shape, 2, "weights")
    outputs, depth = weights.shape
    bias_type = builder.options(FullyConnectedOptions).quantized_bias_type
    if depth and _is_optimised(builder, x, weights, bias, bias_type):
        builder = with_rounding(builder, matrix_rounding(x, x.size // depth, depth, outputs))
    return lower_fully_connected(builder, x, weights, bias)


def _suits_3x3_kernel(window: Window, x: Value, weights: Value) -> bool:
    (top, bottom), (left, right) = window.padding
    is_plain = window.size == (3, 3) and window.strides in ((1, 1), (2, 2)) and window.dilations == (1, 1)
    fills_vectors = weights.shape[3] == x.shape[3] and x.shape[3] % 8 == 0
    is_line = (x.shape[1] == 1) != (x.shape[2] == 1)
    return is_plain and fills_vectors and top == left and max(bottom, right) <= top and not is_line


def lower_depthwise(builder: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    window = convolution_window(builder.options(DepthwiseConv2DOptions), x, weights)
    channels = weights.shape[3]
    is_3x3 = _suits_3x3_kernel(window, x, weights)
    enlarges = (Rescale.of(multipliers(builder, x, weights, channels)).exponent > 0).any()
    if x.dtype == np.int8 and is_3x3 and enlarges:
        return _shifting_last(builder, window, x, weights, bias_vector(builder, x, bias, channels))
    if x.dtype == np.int8:
        return upward_with_tail(builder, (x, weights, bias), channels, 8)
    if is_3x3 and not enlarges:
        builder = with_rounding(builder, Rounding.UPWARD)
    return as_reference(builder, x, weights, bias)


def _shifting_last(builder: Builder, window: Window, x: Value, weights: Value, bias: Value) -> Value:
    """The 3x3 kernel for int8 shifts left only after it has rounded, and so skips codes."""
    whole = Rescale.of(multipliers(builder, x, weights, bias.size))
    left = np.maximum(whole.exponent, 0)
    fraction = Rescale.of_fixed_point(whole.mantissa, whole.exponent - left, Rounding.UPWARD)
    stage = Requantization.to(np.dtype(np.int16), 0, fraction)
    layer = DepthwiseConvolution(window=window, stage=stage, input_zero_point=affine(x).zero_point)
    last = requantization(builder.output, 2.0**left, Rounding.FLOAT32)
    codes = builder.add(Requantize(0, last), builder.add(layer, x, weights, bias))
    return activate(builder, codes, builder.options(DepthwiseConv2DOptions).fused_activation_function)


def lower_transpose_conv(
    builder: Builder, shape: Value, weights: Value, x: Value, bias: Value | None = None
) -> Value:
    require_rank(weights.shape, 4, "weights")
    operands = shape, weights, x, bias
    if not _is_optimised(
        builder, x, weights, bias, builder.options(TransposeConvOptions).quantized_bias_type
    ):
        return as_reference(builder, *operands)
    if x.dtype == np.uint8:
        return upward_with_tail(builder, operands, prod(builder.axis_ints(shape, "output shape")), 16)
    return upward_with_tail(builder, operands, weights.shape[0], 8)
