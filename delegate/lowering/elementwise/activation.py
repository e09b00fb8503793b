"""Activation functions."""

from functools import partial

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.integer_activations import hard_swish_steps, logistic_steps, tanh_steps
from tfemu.delegate.layers.elementwise import (
    BinaryOp,
    Clamp,
    Comparison,
    Lookup,
    QuantizedMul,
    Requantize,
    UnaryOp,
)
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import (
    BYTES,
    CODES,
    affine,
    code_bounds,
    nearest_power_of_two,
    output_stage,
    scale_ratio,
    zero_points,
)
from tfemu.delegate.lowering.common.tables import c_function, c_logistic, centered_codes, look_up, tabulate
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Rescale, multiply_add
from tfemu.parsers.model import Array
from tfemu.parsers.options import GeluOptions, LeakyReluOptions

_RELU_BOUNDS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_GELU_GAIN, _GELU_CUBIC = np.float32(np.sqrt(2 / np.pi)), np.float32(0.044715)
_MINUS_SQRT_HALF = np.float32(-np.sqrt(0.5))


@lowers(*_RELU_BOUNDS)
def lower_relu(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, *CODES)
    bounds = _RELU_BOUNDS[builder.operator.name]
    if x.dtype == np.float32:
        return builder.add(Clamp(*bounds), x)
    support_types(builder.output, x.dtype)
    codes = code_bounds(builder.output, *bounds)
    if affine(x) == affine(builder.output):
        return builder.add(Clamp(*codes), x)
    stage = output_stage(builder, x, scale_ratio(builder, x)).clamped(*codes)
    return builder.add(Lookup(stage.apply(centered_codes(x))), x)


def _where_negative(builder: Builder, x: Value, zero: int, negative: Value, otherwise: Value) -> Value:
    return builder.select(builder.compare(Comparison.LESS, x, zero), negative, otherwise)


@lowers("LEAKY_RELU")
def lower_leaky_relu(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, *CODES)
    alpha = builder.options(LeakyReluOptions).alpha
    if x.dtype == np.float32:
        return _where_negative(builder, x, 0, builder.binary(BinaryOp.MUL, x, alpha), x)
    codes, rounding = centered_codes(x), builder.arithmetic.rounding
    leak = Rescale.of(scale_ratio(builder, x, abs(alpha)), rounding).apply(codes)
    kept = Rescale.of(scale_ratio(builder, x), rounding).apply(codes)
    return look_up(builder, x, np.where(codes >= 0, kept, -leak if alpha < 0 else leak))


@lowers("PRELU")
def lower_prelu(builder: Builder, x: Value, alpha: Value) -> Value:
    support_types(x, np.float32, *CODES)
    if x.dtype == np.float32:
        zero, leak, kept = 0, builder.binary(BinaryOp.MUL, x, alpha), x
    else:
        support_types(alpha, x.dtype, np.int8 if x.dtype == np.int16 else x.dtype)
        zero = affine(x).zero_point
        stage = output_stage(builder, x, scale_ratio(builder, x, affine(alpha).scale))
        leak = builder.add(QuantizedMul(zero_points(x, alpha), stage), x, builder.cast(alpha, x.dtype))
        kept = builder.add(Requantize(zero, output_stage(builder, x, scale_ratio(builder, x))), x)
    require(leak.shape == x.shape, f"slopes of shape {list(alpha.shape)} do not fit {list(x.shape)}")
    return _where_negative(builder, x, zero, leak, kept)


@lowers("ELU")
def lower_elu(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.int8)
    if x.dtype == np.int8:
        return tabulate(builder, x, lambda real: np.where(real < 0, c_function("expm1f")(real), real))
    return _where_negative(builder, x, 0, builder.unary(UnaryOp.EXPM1, x), x)


def _gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * c_function("erfcf")(x * _MINUS_SQRT_HALF))


def _approximate_gelu(fused: bool, x: Array) -> Array:
    cubic = multiply_add(_GELU_CUBIC * x * x, x, x, fused)
    return np.asarray(0.5 * x * (1 + c_function("tanhf")(_GELU_GAIN * cubic)))


@lowers("GELU")
def lower_gelu(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.float16, *CODES)
    approximate = builder.options(GeluOptions).approximate
    if x.dtype in CODES:
        return tabulate(
            builder,
            x,
            partial(_approximate_gelu, builder.arithmetic.fuses_products) if approximate else _gelu,
        )

    def times(a: Value, b: Value | float) -> Value:
        return builder.binary(BinaryOp.MUL, a, b)

    if approximate:
        cubic = builder.binary(BinaryOp.ADD, x, times(times(times(x, x), x), float(_GELU_CUBIC)))
        gate = builder.binary(BinaryOp.ADD, builder.unary(UnaryOp.TANH, times(cubic, float(_GELU_GAIN))), 1)
    else:
        gate = builder.unary(UnaryOp.ERFC, times(x, float(_MINUS_SQRT_HALF)))
    return times(times(x, 0.5), gate)


@lowers("HARD_SWISH")
def lower_hard_swish(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, *BYTES)
    if x.dtype in BYTES:
        steps = hard_swish_steps(centered_codes(x), affine(x).scale, affine(builder.output).scale)
        return look_up(builder, x, steps)
    gate = builder.add(Clamp(0, 6), builder.binary(BinaryOp.ADD, x, 3))
    return builder.binary(BinaryOp.DIV, builder.binary(BinaryOp.MUL, x, gate), 6)


@lowers("LOGISTIC", "TANH")
def lower_sigmoid(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.float16, *CODES)
    is_tanh = builder.operator.name == "TANH"
    if x.dtype in BYTES:
        return tabulate(builder, x, c_function("tanhf") if is_tanh else c_logistic)
    if x.dtype.kind == "f":
        return builder.cast(
            builder.unary(UnaryOp[builder.operator.name], builder.cast(x, np.float32)), x.dtype
        )
    scale, output_scale = affine(x).scale, affine(builder.output).scale
    require(
        nearest_power_of_two(output_scale) == -15, f"its output scale must be 1/32768, not {output_scale}"
    )
    # Scales close to these count as exact.
    exponent = nearest_power_of_two(scale)
    if exponent == -12 or (is_tanh and exponent == -11):
        scale = 2.0**exponent
    return look_up(builder, x, (tanh_steps if is_tanh else logistic_steps)(centered_codes(x), scale))
