"""Sums, means, products and extremes along axes."""

from math import prod

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp, Requantize
from tfemu.delegate.layers.reduction import (
    ArgExtreme,
    CumulativeSum,
    QuantizedProduct,
    Reduce,
    ReduceOp,
)
from tfemu.delegate.lowering.builder import Builder, normalize_axis, support_types
from tfemu.delegate.lowering.common.quantized import CODES, affine, quantization_of, requantization
from tfemu.delegate.lowering.movement.shape import single_int
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Requantization, Rescale, Rounding
from tfemu.parsers.options import CumsumOptions, ReducerOptions

_NUMBERS = (np.float32, np.int32, np.int64)


@lowers("SUM")
def lower_sum(builder: Builder, x: Value, axis: Value) -> Value:
    support_types(x, *_NUMBERS, *CODES)
    if x.dtype not in CODES:
        return _reduce(builder, ReduceOp.SUM, x, axis)
    rescale, axes = _output_rescale(builder, x), reduced_axes(builder, x, axis)
    return drop_axes(builder, _quantized_sum(builder, x, axes, rescale), axes)


@lowers("MEAN")
def lower_mean(builder: Builder, x: Value, axis: Value) -> Value:
    support_types(x, *_NUMBERS, *CODES)
    axes = reduced_axes(builder, x, axis)
    count = term_count(x, axes)
    if x.dtype in CODES:
        mean = _quantized_sum(builder, x, axes, _divided(_output_rescale(builder, x), max(count, 1)))
    elif x.dtype == np.float32:
        mean = builder.binary(BinaryOp.DIV, builder.add(Reduce(ReduceOp.SUM, axes, x.dtype), x), count)
    else:
        total = builder.add(Reduce(ReduceOp.SUM, axes, np.dtype(np.int64)), x)
        mean = builder.cast(builder.binary(BinaryOp.DIV, total, max(count, 1)), x.dtype)
    return drop_axes(builder, mean, axes)


@lowers("REDUCE_PROD")
def lower_product(builder: Builder, x: Value, axis: Value) -> Value:
    if quantization_of(x) is None or x.dtype in _NUMBERS:
        support_types(x, *_NUMBERS, *CODES, np.bool_)
        return _reduce(builder, ReduceOp.PROD, x, axis)
    support_types(x, np.int8, np.int16)
    support_types(builder.output, x.dtype)
    axes, (scale, zero_point) = reduced_axes(builder, x, axis), affine(x)
    # Each factor takes an equal share of the output's scale, which keeps the running product small.
    share = scale / affine(builder.output).scale ** (1 / max(term_count(x, axes), 1))
    stage = requantization(builder.output, share, Rounding.REDUCED)
    return drop_axes(builder, builder.add(QuantizedProduct(axes, zero_point, stage), x), axes)


@lowers("REDUCE_MAX", "REDUCE_MIN")
def lower_extreme(builder: Builder, x: Value, axis: Value) -> Value:
    support_types(x, *_NUMBERS, *CODES, np.bool_)
    if x.dtype in CODES and quantization_of(x):
        source, target = affine(x), affine(builder.output)
        require(source == target, f"its input has the quantisation {source[:]}, but its output {target[:]}")
    largest = builder.operator.name == "REDUCE_MAX"
    if x.dtype == np.bool_:
        return _reduce(builder, ReduceOp.ANY if largest else ReduceOp.ALL, x, axis)
    return _reduce(builder, ReduceOp.MAX if largest else ReduceOp.MIN, x, axis)


@lowers("REDUCE_ANY", "REDUCE_ALL")
def lower_logical(builder: Builder, x: Value, axis: Value) -> Value:
    support_types(x, np.bool_)
    return _reduce(builder, ReduceOp[builder.operator.name.removeprefix("REDUCE_")], x, axis)


@lowers("ARG_MAX", "ARG_MIN")
def lower_arg_extreme(builder: Builder, x: Value, axis: Value) -> Value:
    support_types(x, *_NUMBERS, *CODES, np.bool_)
    support_types(builder.output, np.int32, np.int64)
    largest = builder.operator.name == "ARG_MAX"
    return builder.add(ArgExtreme(_one_axis(builder, x, axis), largest, builder.output.dtype), x)


@lowers("CUMSUM")
def lower_cumulative_sum(builder: Builder, x: Value, axis: Value) -> Value:
    support_types(x, *_NUMBERS)
    options = builder.options(CumsumOptions)
    return builder.add(CumulativeSum(_one_axis(builder, x, axis), options.exclusive, options.reverse), x)


def _one_axis(builder: Builder, x: Value, axis: Value) -> int:
    return normalize_axis(single_int(builder, axis, "axis"), x.rank)


def reduced_axes(builder: Builder, x: Value, axis: Value) -> tuple[int, ...]:
    """Return each named axis once. A scalar ignores them."""
    named = builder.constant_ints(axis) if x.rank and axis.size else ()
    return tuple(sorted({normalize_axis(number, x.rank) for number in named}))


def term_count(x: Value, axes: tuple[int, ...]) -> int:
    return prod(x.shape[axis] for axis in axes)


def _reduce(builder: Builder, op: ReduceOp, x: Value, axis: Value) -> Value:
    axes = reduced_axes(builder, x, axis)
    return drop_axes(builder, builder.add(Reduce(op, axes, x.dtype), x), axes)


def drop_axes(builder: Builder, reduced: Value, axes: tuple[int, ...]) -> Value:
    if builder.options(ReducerOptions).keep_dims:
        return reduced
    return builder.reshape(reduced, [size for axis, size in enumerate(reduced.shape) if axis not in axes])


def _output_rescale(builder: Builder, x: Value) -> Rescale:
    support_types(builder.output, x.dtype)
    return Rescale.of(affine(x).scale / affine(builder.output).scale, builder.arithmetic.rounding)


def _divided(rescale: Rescale, count: int) -> Rescale:
    """Fold a division into the mantissa, truncating it as the reference does."""
    exponent = int(rescale.exponent)
    shift = min(count.bit_length() - 1, 32, 31 + exponent)
    mantissa = (int(rescale.mantissa) << shift) // count
    return Rescale.of_fixed_point(mantissa, exponent - shift, rescale.rounding)


def _quantized_sum(builder: Builder, x: Value, axes: tuple[int, ...], rescale: Rescale) -> Value:
    total = builder.add(Reduce(ReduceOp.SUM, axes, np.dtype(np.int32)), x)
    stage = Requantization.to(x.dtype, affine(builder.output).zero_point, rescale)
    return builder.add(Requantize(affine(x).zero_point * term_count(x, axes), stage), total)
