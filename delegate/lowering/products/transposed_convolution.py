"""Transposed convolutions, as ordinary ones.

With stride s, the outputs whose positions leave the same remainder by s, a phase, read the same taps.
One convolution at stride 1 computes every phase as a group of channels, which are then interleaved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.graph import Value, require, require_rank
from tfemu.delegate.layers.convolution import Convolution
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.layers.movement import Pad, Slice, Tile, Transpose
from tfemu.delegate.layers.window import Pair, Window
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.contraction import Numerics, bias_vector, weight_scales
from tfemu.delegate.lowering.common.custom_options import mediapipe_options
from tfemu.delegate.lowering.common.hybrid import convolve_codes, is_hybrid, quantize_rows
from tfemu.delegate.lowering.common.quantized import CODES, activate
from tfemu.delegate.lowering.common.window import axis_padding
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.products.convolution import convolution_numerics, convolve_volume, volume_steps
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Requantization
from tfemu.parsers.enums import ActivationFunctionType, Padding
from tfemu.parsers.options import Conv3DOptions, TransposeConvOptions


@dataclass(frozen=True)
class _Axis:
    """Input i and tap k add to output i * stride + k * dilation - cropped."""

    inputs: int
    outputs: int
    size: int
    stride: int
    cropped: int
    dilation: int = 1

    @property
    def taps(self) -> int:
        """How many inputs one output reads."""
        return (self.size - 1) * self.dilation // self.stride + 1

    @property
    def padding(self) -> Pair:
        last = (self.cropped + self.outputs - 1) // self.stride
        return self.taps - 1 - self.cropped // self.stride, max(last + 1 - self.inputs, 0)

    @property
    def kept(self) -> range:
        """The outputs among the interleaved phases."""
        first = self.cropped % self.stride
        return range(first, first + self.outputs)


@lowers("TRANSPOSE_CONV")
def lower_transpose_conv(
    builder: Builder, shape: Value, weights: Value, x: Value, bias: Value | None = None
) -> Value:
    options = builder.options(TransposeConvOptions)
    support_types(x, np.float32, *CODES)
    _require_operands(x, weights, 4)
    bias = bias_vector(builder, x, bias, weights.shape[0], options.quantized_bias_type)
    strides = options.stride_h, options.stride_w
    axes = _axes(builder.axis_ints(shape, "output shape"), x, weights, options.padding, strides, (1, 1))
    return _transpose_image(builder, axes, x, weights, bias, options.fused_activation_function)


@lowers("Convolution2DTransposeBias")
def lower_mediapipe_transpose_conv(builder: Builder, x: Value, weights: Value, bias: Value) -> Value:
    padding, stride_w, stride_h = mediapipe_options(builder.operator, 3)
    support_types(x, np.float32)
    _require_operands(x, weights, 4)
    axes = []
    for extent, size, stride in zip(x.shape[1:3], weights.shape[1:3], (stride_h, stride_w), strict=True):
        require(0 < stride < 2**15, f"its stride {stride} must be from 1 to 32767")
        # MediaPipe derives the output's size from the padding of a convolution over the input.
        cropped = sum(axis_padding(padding, extent, size, stride)) if padding == Padding.SAME else 0
        axes.append(_Axis(extent, (extent - 1) * stride + size - cropped, size, stride, cropped // 2))
    bias = bias_vector(builder, x, bias, weights.shape[0])
    return _transpose_image(builder, axes, x, weights, bias, ActivationFunctionType.NONE)


@lowers("CONV_3D_TRANSPOSE")
def lower_conv_3d_transpose(
    builder: Builder, shape: Value, weights: Value, x: Value, bias: Value | None = None
) -> Value:
    options = builder.options(Conv3DOptions)
    support_types(x, np.float32)
    _require_operands(x, weights, 5)
    weights = builder.add(Transpose((3, 0, 1, 2, 4)), weights)
    bias = bias_vector(builder, x, bias, weights.shape[0])
    axes = _axes(
        builder.axis_ints(shape, "output shape"), x, weights, options.padding, *volume_steps(options)
    )
    depth = Window((axes[0].taps, 1), padding=(axes[0].padding, (0, 0)))
    filters = _phase_filters(builder, axes, weights, 0)
    phases = convolve_volume(
        builder, depth, _window(*axes[1:]), x, filters, _for_each_phase(builder, axes, bias)
    )
    return _interleave(builder, axes, activate(builder, phases, options.fused_activation_function))


def _require_operands(x: Value, weights: Value, rank: int) -> None:
    require_rank(x.shape, rank, "input")
    require_rank(weights.shape, rank, "weights")
    fits = weights.size > 0 and weights.shape[-1] == x.shape[-1] and 0 not in x.shape[1:]
    require(fits, f"its weights {list(weights.shape)} do not fit the input {list(x.shape)}")


def _axes(
    shape: Sequence[int],
    x: Value,
    weights: Value,
    padding: int,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> list[_Axis]:
    """Return the spatial axes, cropped by the padding that a convolution over the output would have."""
    fits = len(shape) == x.rank and (shape[0], shape[-1]) == (x.shape[0], weights.shape[0])
    mismatch = f"the input {list(x.shape)} and the weights {list(weights.shape)} cannot give {list(shape)}"
    require(fits and min(shape[1:]) > 0, mismatch)
    require(
        min(*strides, *dilations) > 0, f"its strides {strides} and dilations {dilations} must be positive"
    )
    axes = []
    for inputs, outputs, size, stride, dilation in zip(
        x.shape[1:-1], shape[1:-1], weights.shape[1:-1], strides, dilations, strict=True
    ):
        span = (size - 1) * dilation + 1
        before, after = axis_padding(padding, outputs, span, stride)
        require((before + outputs + after - span) // stride + 1 == inputs, mismatch)
        # A stride beyond both the output and the window would only add phases that are cropped.
        axes.append(_Axis(inputs, outputs, size, min(stride, max(before + outputs, span)), before, dilation))
    return axes


def _transpose_image(
    builder: Builder, axes: Sequence[_Axis], x: Value, weights: Value, bias: Value, activation: int
) -> Value:
    # Each channel of each phase gets a rescale of its own.
    builder.folder.reserve(32 * bias.size * prod(axis.stride for axis in axes), "the phases of its strides")
    if is_hybrid(x, weights):
        phases = _hybrid_phases(builder, axes, x, weights, bias)
    else:
        fields = convolution_numerics(builder, x, weights, bias)
        filters = _phase_filters(builder, axes, weights, fields.get("weight_zero_point", 0))
        if isinstance(stage := fields["stage"], Requantization):
            rescale = stage.rescale.select(np.arange(filters.shape[0]) % bias.size)
            fields |= Numerics(stage=replace(stage, rescale=rescale))
        layer = Convolution(window=_window(*axes), **fields)
        phases = builder.add(layer, x, filters, _for_each_phase(builder, axes, bias))
    return _interleave(builder, axes, activate(builder, phases, activation))


def _hybrid_phases(builder: Builder, axes: Sequence[_Axis], x: Value, weights: Value, bias: Value) -> Value:
    images = quantize_rows(builder, x, asymmetric=True, row_axes=3)
    filters = _phase_filters(builder, axes, weights, 0)
    sums = convolve_codes(builder, Convolution, _window(*axes), images, filters)
    scales = builder.constant(np.resize(weight_scales(weights, bias.size), filters.shape[0]))
    real = builder.binary(BinaryOp.MUL, builder.binary(BinaryOp.MUL, sums, scales), images.scales)
    return builder.binary(BinaryOp.ADD, real, _for_each_phase(builder, axes, bias))


def _window(rows: _Axis, columns: _Axis) -> Window:
    return Window((rows.taps, columns.taps), padding=(rows.padding, columns.padding))


def _for_each_phase(builder: Builder, axes: Sequence[_Axis], vector: Value) -> Value:
    return builder.add(Tile((prod(axis.stride for axis in axes),)), vector)


def _phase_filters(builder: Builder, axes: Sequence[_Axis], weights: Value, zero_point: int) -> Value:
    """Turn [outputs, *size, inputs] into [phases * outputs, *taps, inputs]."""
    outputs, inputs = weights.shape[0], weights.shape[-1]
    fill = builder.constant(zero_point, weights.dtype)
    for position, axis in reversed(list(enumerate(axes, 1))):
        before, after = weights.shape[:position], weights.shape[position + 1 :]
        length = axis.taps * axis.stride
        # Gaps after each tap dilate the axis, and spare taps fill it to a whole number of strides.
        count = max(ceil_div(length, axis.dilation), axis.size)
        gaps = Pad(((0, 0), (0, count - axis.size), (0, axis.dilation - 1), (0, 0)))
        spread = builder.add(gaps, builder.reshape(weights, [prod(before), axis.size, 1, prod(after)]), fill)
        dilated = builder.reshape(spread, [*before, count * axis.dilation, *after])
        whole = slice_axis(builder, dilated, position, range(length))
        split = builder.reshape(whole, [*before, axis.taps, axis.stride, *after])
        weights = slice_axis(builder, split, position, range(axis.taps)[::-1])
    last = weights.rank - 1
    ordered = builder.add(Transpose((*range(2, last, 2), 0, *range(1, last, 2), last)), weights)
    phases = prod(axis.stride for axis in axes)
    return builder.reshape(ordered, [phases * outputs, *(axis.taps for axis in axes), inputs])


def _interleave(builder: Builder, axes: Sequence[_Axis], phases: Value) -> Value:
    """Move the phases from the channels to their axes, and crop."""
    batch, *steps, channels = phases.shape
    strides, count = [axis.stride for axis in axes], len(axes)
    channels //= prod(strides)
    split = builder.reshape(phases, [batch, *steps, *strides, channels])
    pairs = (position + shift for position in range(1, count + 1) for shift in (0, count))
    woven = builder.add(Transpose((0, *pairs, 2 * count + 1)), split)
    whole = builder.reshape(woven, [batch, *map(prod, zip(steps, strides, strict=True)), channels])
    kept = (range(batch), *(axis.kept for axis in axes), range(channels))
    return whole if tuple(map(len, kept)) == whole.shape else builder.add(Slice(kept), whole)
