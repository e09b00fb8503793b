"""MEAN, SUM, SOFTMAX and LOG_SOFTMAX, whose optimised kernels have formulas of their own."""

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.conversion import Bitcast
from tfemu.delegate.layers.elementwise import BinaryOp, Clamp, Lookup, Requantize, UnaryOp
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.layers.sequential import Sequential
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.quantized import affine, rescaling
from tfemu.delegate.lowering.reduction import drop_axes, reduced_axes, term_count
from tfemu.delegate.lowering.softmax import require_output
from tfemu.delegate.lowering.tables import c_function
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.arm_cpu.neon import add_fused, as_reference, with_scalar_tail
from tfemu.parsers.model import Array
from tfemu.parsers.options import ReducerOptions, SoftmaxOptions

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)
_FRACTION_BITS = 23


def _codes(graph: Builder, steps: Value, offset: int | None = None) -> Value:
    """Add an offset, by default the output's zero point, to whole numbers, and saturate."""
    limits = np.iinfo(graph.output.dtype)
    codes = graph.binary(BinaryOp.ADD, steps, affine(graph.output).zero_point if offset is None else offset)
    return graph.cast(graph.add(Clamp(limits.min, limits.max), codes), graph.output.dtype)


def _scales(graph: Builder, x: Value) -> tuple[np.float32, np.float32]:
    return np.float32(affine(x).scale), np.float32(affine(graph.output).scale)


def lower_mean(graph: Builder, x: Value, axis: Value) -> Value:
    """The mean of each plane of an image rescales the raw codes, and rounds the zero point apart."""
    axes = reduced_axes(graph, x, axis)
    if not (x.size and x.rank == 4 and axes == (1, 2) and graph.options(ReducerOptions).keep_dims):
        return as_reference(graph, x, axis)
    support_types(graph.output, x.dtype)
    scale, output_scale = _scales(graph, x)
    zero = np.clip(np.float32(affine(x).zero_point) * scale / output_scale, -(2**30), 2**30)
    offset = affine(graph.output).zero_point - int(zero + np.copysign(np.float32(0.5), zero))
    multiplier = scale / (np.float32(term_count(x, axes)) * output_scale)
    total = graph.add(Reduce(ReduceOp.SUM, axes, _INT32), x)

    def rescaled(rounding: Rounding) -> Value:
        return _codes(
            graph, graph.add(Requantize(0, rescaling(np.int32, multiplier, rounding)), total), offset
        )

    return with_scalar_tail(
        graph, lambda: rescaled(Rounding.UPWARD), lambda: rescaled(Rounding.DOUBLE), x.shape[3], 16
    )


def lower_sum(graph: Builder, x: Value, axis: Value) -> Value:
    support_types(graph.output, x.dtype)
    axes, ratio = reduced_axes(graph, x, axis), np.divide(*_scales(graph, x))
    offset = np.float32(-affine(x).zero_point) * ratio * np.float32(term_count(x, axes))
    total = graph.cast(graph.add(Reduce(ReduceOp.SUM, axes, _INT32), x), np.float32)
    steps = add_fused(graph, total, graph.constant(ratio), graph.constant(offset))
    return drop_axes(graph, _codes(graph, graph.unary(UnaryOp.ROUND_AWAY, steps)), axes)


def _row_maxima(graph: Builder, x: Value) -> Value:
    require(x.rank >= 1, "its input must have at least one axis")
    return graph.add(Reduce(ReduceOp.MAX, (x.rank - 1,), x.dtype), x)


def _exponentials(step: np.float32) -> Array:
    """Return one for each distance in codes from a row's maximum."""
    return c_function("expf")(-step * np.arange(256, dtype=np.float32))


def _by_distance(graph: Builder, table: Array, x: Value, maxima: Value) -> Value:
    return graph.add(Lookup(table), graph.cast(graph.binary(BinaryOp.SUB, maxima, x), np.uint8))


def _row_sums(graph: Builder, terms: Value) -> Value:
    layer = Reduce(ReduceOp.SUM, (terms.rank - 1,), terms.dtype)
    return graph.add(Sequential(layer) if terms.dtype == _FLOAT32 else layer, terms)


def _times_in_fixed_point(graph: Builder, terms: Value, factors: Value) -> Value:
    """Round twice, as with a Q31 mantissa and a shift. Nothing is negative, and doubles hold it all."""

    def rounded_product(a: Value, b: Value) -> Value:
        return graph.unary(UnaryOp.FLOOR, graph.binary(BinaryOp.ADD, graph.binary(BinaryOp.MUL, a, b), 0.5))

    exponents = graph.binary(BinaryOp.RIGHT_SHIFT, graph.add(Bitcast(_INT32), factors), _FRACTION_BITS)
    next_power = graph.binary(BinaryOp.MUL, graph.binary(BinaryOp.ADD, exponents, 1), 1 << _FRACTION_BITS)
    power = graph.cast(graph.add(Clamp(0, 1), graph.add(Bitcast(_FLOAT32), next_power)), np.float64)
    mantissas = graph.binary(BinaryOp.DIV, graph.cast(factors, np.float64), power)
    return rounded_product(rounded_product(graph.cast(terms, np.float64), mantissas), power)


def lower_softmax(graph: Builder, x: Value) -> Value:
    """Into 8 bits the exponentials have 16 bits. Into int16 they are floats."""
    support_types(graph.output, x.dtype, np.int16)
    beta = graph.options(SoftmaxOptions).beta
    require(0 <= beta < np.inf, f"beta must be finite and not negative, not {beta}")
    if graph.output.dtype == np.int8:
        require_output(graph, 1 / 256, -128)
    scale, output_scale = _scales(graph, x)
    table, is_wide = _exponentials(scale * np.float32(beta)), graph.output.dtype == np.int16
    if not is_wide:
        table = ((table * np.float32(65535)).astype(np.float64) + 0.5).astype(np.int32)
    terms = _by_distance(graph, table, x, _row_maxima(graph, x))
    total = graph.cast(_row_sums(graph, terms), np.float32)
    factors = graph.binary(BinaryOp.DIV, 1, graph.binary(BinaryOp.MUL, total, float(output_scale)))
    if is_wide:
        return _codes(graph, graph.unary(UnaryOp.ROUND_AWAY, graph.binary(BinaryOp.MUL, terms, factors)))
    return _codes(graph, _times_in_fixed_point(graph, terms, factors))


def lower_log_softmax(graph: Builder, x: Value) -> Value:
    support_types(graph.output, x.dtype)
    require_output(graph, 1 / 16, np.iinfo(x.dtype).max)
    (scale, output_scale), maxima = _scales(graph, x), _row_maxima(graph, x)
    total = _row_sums(graph, _by_distance(graph, _exponentials(scale), x, maxima))
    # The C library's logf is far closer to the rounded double than a backend's float32 logarithm is.
    logarithm = graph.cast(graph.unary(UnaryOp.LOG, graph.cast(total, np.float64)), np.float32)
    top = add_fused(graph, maxima, graph.constant(scale), logarithm)
    offset = graph.binary(BinaryOp.DIV, top, -float(output_scale))
    steps = add_fused(graph, x, graph.constant(scale / output_scale), offset)
    return _codes(graph, graph.unary(UnaryOp.ROUND_EVEN, steps))
