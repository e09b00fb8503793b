"""CONV_2D, DEPTHWISE_CONV_2D and CONV_3D."""

import numpy as np

from tfemu.delegate.graph import Value, require, require_rank
from tfemu.delegate.layers.convolution import Convolution, DepthwiseConvolution
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.movement import Concat, Pad, Transpose
from tfemu.delegate.layers.window import Window
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.contraction import Numerics, bias_vector, numerics, weight_scales
from tfemu.delegate.lowering.common.hybrid import (
    convolve_codes,
    is_hybrid,
    quantize_rows,
    to_real,
)
from tfemu.delegate.lowering.common.quantized import activate
from tfemu.delegate.lowering.common.window import padded, tap_ranges, volume_windows
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Bounds, Rounding
from tfemu.parsers.options import Conv2DOptions, Conv3DOptions, DepthwiseConv2DOptions


@lowers("CONV_2D")
def lower_conv_2d(builder: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    options = builder.options(Conv2DOptions)
    window = convolution_window(options, x, weights)
    bias = bias_vector(builder, x, bias, weights.shape[0], options.quantized_bias_type)
    if is_hybrid(x, weights):
        result = builder.binary(BinaryOp.ADD, _hybrid_convolution(builder, window, x, weights), bias)
    else:
        layer = Convolution(window=window, **convolution_numerics(builder, x, weights, bias))
        result = builder.add(layer, x, weights, bias)
    return activate(builder, result, options.fused_activation_function)


@lowers("DEPTHWISE_CONV_2D")
def lower_depthwise_conv_2d(builder: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    # The shapes give the depth multiplier. Some converters leave the option at zero.
    options = builder.options(DepthwiseConv2DOptions)
    window = convolution_window(options, x, weights)
    bias = bias_vector(builder, x, bias, weights.shape[3])
    if is_hybrid(x, weights):
        result = builder.binary(BinaryOp.ADD, _hybrid_depthwise(builder, window, x, weights), bias)
    else:
        layer = DepthwiseConvolution(window=window, **convolution_numerics(builder, x, weights, bias))
        result = builder.add(layer, x, weights, bias)
    return activate(builder, result, options.fused_activation_function)


@lowers("CONV_3D")
def lower_conv_3d(builder: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    options = builder.options(Conv3DOptions)
    support_types(x, np.float32)
    require_rank(weights.shape, 5, "weights")
    windows = volume_windows(weights.shape[:3], *volume_steps(options), options.padding, x.shape)
    filters = builder.add(Transpose((4, 0, 1, 2, 3)), weights)
    result = convolve_volume(builder, *windows, x, filters, bias_vector(builder, x, bias, filters.shape[0]))
    return activate(builder, result, options.fused_activation_function)


def convolution_numerics(builder: Builder, x: Value, weights: Value, bias: Value) -> Numerics:
    rounding = Rounding.REDUCED if bias.dtype == np.int64 else builder.arithmetic.rounding
    fields = numerics(builder, x, weights, bias.size, rounding)
    # The kernels for signed weights take them to be symmetric, whatever the file says.
    return fields if weights.dtype == np.uint8 else fields | Numerics(weight_zero_point=0)


def volume_steps(options: Conv3DOptions) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the strides and the dilations, for depth, height and width."""
    dilations = options.dilation_d_factor, options.dilation_h_factor, options.dilation_w_factor
    return (options.stride_d, options.stride_h, options.stride_w), dilations


def convolve_volume(
    builder: Builder, depth: Window, plane: Window, x: Value, filters: Value, bias: Value
) -> Value:
    """Convolve float NDHWC with [outputs, depth, height, width, inputs]. Depth taps become channels."""
    batch, extent, height, width, channels = x.shape
    require(filters.shape[4] == channels, f"its weights take {filters.shape[4]} channels, not {channels}")
    taps = tap_ranges(depth, 0, extent)
    x = builder.add(Pad(((0, 0), depth.padding[0], (0, 0), (0, 0), (0, 0))), x, builder.constant(0, x.dtype))
    stacked = builder.add(Concat(4), *(slice_axis(builder, x, 1, taken) for taken in taps))
    images = builder.reshape(stacked, [batch * stacked.shape[1], height, width, stacked.shape[4]])

    filters = builder.add(Transpose((0, 2, 3, 1, 4)), filters)
    filters = builder.reshape(filters, [*filters.shape[:3], stacked.shape[4]])
    result = builder.add(Convolution(window=plane, stage=Bounds()), images, filters, bias)
    return builder.reshape(result, [*stacked.shape[:2], *result.shape[1:]])


def convolution_window(options: Conv2DOptions | DepthwiseConv2DOptions, x: Value, weights: Value) -> Window:
    require_rank(weights.shape, 4, "weights")
    window = Window(
        (weights.shape[1], weights.shape[2]),
        (options.stride_h, options.stride_w),
        (options.dilation_h_factor, options.dilation_w_factor),
    )
    return padded(window, options.padding, x.shape)


def _hybrid_convolution(builder: Builder, window: Window, x: Value, weights: Value) -> Value:
    scales = weight_scales(weights, weights.shape[0])
    # TFLite has two kernels, which differ in how they quantise and in the order of their products.
    asymmetric = bool(np.any(scales != scales[:1])) or weights.shape[3] != x.shape[3]
    images = quantize_rows(builder, x, asymmetric, row_axes=3)
    sums = convolve_codes(builder, Convolution, window, images, weights)
    if not asymmetric:
        return to_real(builder, sums, images, weights)
    return builder.binary(
        BinaryOp.MUL, builder.binary(BinaryOp.MUL, sums, builder.constant(scales)), images.scales
    )


def _hybrid_depthwise(builder: Builder, window: Window, x: Value, weights: Value) -> Value:
    images = quantize_rows(builder, x, asymmetric=True, row_axes=3)
    sums = convolve_codes(builder, DepthwiseConvolution, window, images, weights)
    return to_real(builder, sums, images, weights)
