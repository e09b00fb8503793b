"""SVDF: each filter remembers its last few features, and each unit sums `rank` filters over that memory."""

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.convolution import DepthwiseConvolution, FullyConnected
from tfemu.delegate.layers.movement import Concat, Transpose
from tfemu.delegate.layers.window import Window
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.contraction import bias_vector
from tfemu.delegate.lowering.common.quantized import (
    activate_real,
    affine,
    requantization,
    rescaling,
    scale_ratio,
)
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.recurrent.loop import (
    Matrix,
    checked,
    matrix_shape,
    present,
    real_weights,
    weight_scale,
)
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Bounds, Stage
from tfemu.parsers.options import SVDFOptions


@lowers("SVDF")
def lower_svdf(
    builder: Builder,
    x: Value,
    feature_weights: Value,
    time_weights: Value,
    bias: Value | None = None,
    state: Value | None = None,
) -> Value:
    options = builder.options(SVDFOptions)
    support_types(x, np.float32, np.int8)
    filters, depth = matrix_shape(feature_weights, "feature weights")
    _, memory = matrix_shape(time_weights, "time weights")
    require(
        options.rank > 0 and filters % options.rank == 0,
        f"rank {options.rank} does not divide {filters} filters",
    )
    require(x.shape[1:] == (depth,), f"its input {list(x.shape)} does not fit weights of depth {depth}")
    state, units = present(state, "state"), filters // options.rank
    integer = x.dtype == np.int8
    checked(
        time_weights, "time weights", (filters, memory), state.dtype if integer else feature_weights.dtype
    )
    checked(state, "state", (x.shape[0], filters * memory), state.dtype if integer else np.float32)
    bias = bias_vector(builder, x, bias, units)

    if integer:
        features = _integer_features(builder, x, feature_weights, state)
        multiplier = scale_ratio(builder, state, float(weight_scale(time_weights)))
        stage = requantization(builder.output, multiplier, builder.arithmetic.rounding)
        # TFLite's integer kernel asks for a fused RELU, and then leaves it to the output's range.
        return _weigh(builder, _remember(builder, state, features), time_weights, bias, stage)
    features = Matrix.of(builder, [feature_weights], options.asymmetric_quantize_inputs).times(builder, x)
    result = _weigh(
        builder, _remember(builder, state, features), real_weights(builder, time_weights), bias, Bounds()
    )
    return activate_real(builder, result, options.fused_activation_function)


def _integer_features(builder: Builder, x: Value, weights: Value, state: Value) -> Value:
    support_types(weights, np.int8)
    support_types(state, np.int16, np.int8)
    support_types(builder.output, np.int8)
    multiplier = builder.arithmetic.derivation.multiplier(
        affine(x).scale, weight_scale(weights), affine(state).scale
    )
    stage = rescaling(state.dtype, multiplier, builder.arithmetic.rounding)
    layer = FullyConnected(stage=stage, input_zero_point=affine(x).zero_point)
    return builder.add(layer, x, weights, bias_vector(builder, x, None, weights.shape[0]))


def _remember(builder: Builder, state: Value, features: Value) -> Value:
    """Drop each filter's oldest feature for the new one. Return the memory as [batches, filters, steps]."""
    steps = state.shape[1] // features.shape[1]
    kept = slice_axis(builder, builder.reshape(state, [*features.shape, steps]), 2, range(1, steps))
    memory = builder.add(Concat(2), kept, builder.reshape(features, [*features.shape, 1]))
    builder.update(state, memory)
    return memory


def _weigh(builder: Builder, memory: Value, weights: Value, bias: Value, stage: Stage) -> Value:
    """Give each unit the product of its own filters' memory and weights, which is a depthwise convolution."""
    batches, units = memory.shape[0], bias.size
    taps = weights.size // units

    def as_image(x: Value, count: int) -> Value:
        return builder.add(Transpose((0, 1, 3, 2)), builder.reshape(x, [count, 1, units, taps]))

    layer = DepthwiseConvolution(stage=stage, window=Window((1, taps)))
    result = builder.add(layer, as_image(memory, batches), as_image(weights, 1), bias)
    return builder.reshape(result, [batches, units])
