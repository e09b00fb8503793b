"""MEAN, SUM, SOFTMAX and LOG_SOFTMAX, whose optimised kernels have formulas of their own."""

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.conversion import Bitcast
from tfemu.delegate.layers.elementwise import BinaryOp, Clamp, Lookup, Requantize, UnaryOp
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.layers.sequential import Sequential
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.combining.reduction import drop_axes, reduced_axes, term_count
from tfemu.delegate.lowering.combining.softmax import require_output
from tfemu.delegate.lowering.common.quantized import affine, rescaling
from tfemu.delegate.lowering.common.tables import c_function
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.arm_cpu.neon import add_fused, as_reference, saturated, with_scalar_tail
from tfemu.parsers.model import Array
from tfemu.parsers.options import ReducerOptions, SoftmaxOptions

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)
_FRACTION_BITS = 23


def _codes(builder: Builder, steps: Value, offset: int | None = None) -> Value:
    """Add an offset, by default the output's zero point, to whole numbers, and saturate."""
    codes = builder.binary(
        BinaryOp.ADD, steps, affine(builder.output).zero_point if offset is None else offset
    )
    return saturated(builder, codes)


def _scales(builder: Builder, x: Value) -> tuple[np.float32, np.float32]:
    return np.float32(affine(x).scale), np.float32(affine(builder.output).scale)


def lower_mean(builder: Builder, x: Value, axis: Value) -> Value:
    """The mean of each plane of an image rescales the raw codes, and rounds the zero point apart."""
    axes = reduced_axes(builder, x, axis)
    if not (x.size and x.rank == 4 and axes == (1, 2) and builder.options(ReducerOptions).keep_dims):
        return as_reference(builder, x, axis)
    support_types(builder.output, x.dtype)
    scale, output_scale = _scales(builder, x)
    zero = np.clip(np.float32(affine(x).zero_point) * scale / output_scale, -(2**30), 2**30)
    offset = affine(builder.output).zero_point - int(zero + np.copysign(np.float32(0.5), zero))
    multiplier = scale / (np.float32(term_count(x, axes)) * output_scale)
    total = builder.add(Reduce(ReduceOp.SUM, axes, _INT32), x)

    def rescaled(rounding: Rounding) -> Value:
        return _codes(
            builder, builder.add(Requantize(0, rescaling(np.int32, multiplier, rounding)), total), offset
        )

    return with_scalar_tail(
        builder, lambda: rescaled(Rounding.UPWARD), lambda: rescaled(Rounding.DOUBLE), x.shape[3], 16
    )


def lower_sum(builder: Builder, x: Value, axis: Value) -> Value:
    support_types(builder.output, x.dtype)
    axes, ratio = reduced_axes(builder, x, axis), np.divide(*_scales(builder, x))
    offset = np.float32(-affine(x).zero_point) * ratio * np.float32(term_count(x, axes))
    total = builder.cast(builder.add(Reduce(ReduceOp.SUM, axes, _INT32), x), np.float32)
    steps = add_fused(builder, total, builder.constant(ratio), builder.constant(offset))
    return drop_axes(builder, _codes(builder, builder.unary(UnaryOp.ROUND_AWAY, steps)), axes)


def _row_maxima(builder: Builder, x: Value) -> Value:
    require(x.rank >= 1, "its input must have at least one axis")
    return builder.add(Reduce(ReduceOp.MAX, (x.rank - 1,), x.dtype), x)


def _exponentials(step: np.float32) -> Array:
    """Return one for each distance in codes from a row's maximum."""
    return c_function("expf")(-step * np.arange(256, dtype=np.float32))


def _by_distance(builder: Builder, table: Array, x: Value, maxima: Value) -> Value:
    return builder.add(Lookup(table), builder.cast(builder.binary(BinaryOp.SUB, maxima, x), np.uint8))


def _row_sums(builder: Builder, terms: Value) -> Value:
    layer = Reduce(ReduceOp.SUM, (terms.rank - 1,), terms.dtype)
    return builder.add(Sequential(layer) if terms.dtype == _FLOAT32 else layer, terms)


def _times_in_fixed_point(builder: Builder, terms: Value, factors: Value) -> Value:
    """Round twice, as with a Q31 mantissa and a shift. Nothing is negative, and doubles hold it all."""

    def rounded_product(a: Value, b: Value) -> Value:
        return builder.unary(
            UnaryOp.FLOOR, builder.binary(BinaryOp.ADD, builder.binary(BinaryOp.MUL, a, b), 0.5)
        )

    exponents = builder.binary(BinaryOp.RIGHT_SHIFT, builder.add(Bitcast(_INT32), factors), _FRACTION_BITS)
    next_power = builder.binary(BinaryOp.MUL, builder.binary(BinaryOp.ADD, exponents, 1), 1 << _FRACTION_BITS)
    power = builder.cast(builder.add(Clamp(0, 1), builder.add(Bitcast(_FLOAT32), next_power)), np.float64)
    mantissas = builder.binary(BinaryOp.DIV, builder.cast(factors, np.float64), power)
    return rounded_product(rounded_product(builder.cast(terms, np.float64), mantissas), power)


def lower_softmax(builder: Builder, x: Value) -> Value:
    """Into 8 bits the exponentials have 16 bits. Into int16 they are floats."""
    support_types(builder.output, x.dtype, np.int16)
    beta = builder.options(SoftmaxOptions).beta
    require(0 <= beta < np.inf, f"beta must be finite and not negative, not {beta}")
    if builder.output.dtype == np.int8:
        require_output(builder, 1 / 256, -128)
    scale, output_scale = _scales(builder, x)
    table, is_wide = _exponentials(scale * np.float32(beta)), builder.output.dtype == np.int16
    if not is_wide:
        table = ((table * np.float32(65535)).astype(np.float64) + 0.5).astype(np.int32)
    terms = _by_distance(builder, table, x, _row_maxima(builder, x))
    total = builder.cast(_row_sums(builder, terms), np.float32)
    factors = builder.binary(BinaryOp.DIV, 1, builder.binary(BinaryOp.MUL, total, float(output_scale)))
    if is_wide:
        return _codes(
            builder, builder.unary(UnaryOp.ROUND_AWAY, builder.binary(BinaryOp.MUL, terms, factors))
        )
    return _codes(builder, _times_in_fixed_point(builder, terms, factors))


def lower_log_softmax(builder: Builder, x: Value) -> Value:
    support_types(builder.output, x.dtype)
    require_output(builder, 1 / 16, np.iinfo(x.dtype).max)
    (scale, output_scale), maxima = _scales(builder, x), _row_maxima(builder, x)
    total = _row_sums(builder, _by_distance(builder, _exponentials(scale), x, maxima))
    # The C library's logf is far closer to the rounded double than a backend's float32 logarithm is.
    logarithm = builder.cast(builder.unary(UnaryOp.LOG, builder.cast(total, np.float64)), np.float32)
    top = add_fused(builder, maxima, builder.constant(scale), logarithm)
    offset = builder.binary(BinaryOp.DIV, top, -float(output_scale))
    steps = add_fused(builder, x, builder.constant(scale / output_scale), offset)
    return _codes(builder, builder.unary(UnaryOp.ROUND_EVEN, steps))
