"""Mathematical functions of one tensor."""

import numpy as np

from tfemu.delegate.fixed_point import inverse_square_root
from tfemu.delegate.graph import Value
from tfemu.delegate.layers.conversion import ComplexPart, Part
from tfemu.delegate.layers.elementwise import BinaryOp, Check, Comparison, UnaryOp
from tfemu.delegate.layers.movement import BroadcastTo
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import affine, is_quantized, scale_ratio
from tfemu.delegate.lowering.common.tables import c_function, centered_codes, look_up, real_values, tabulate
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Rescale, doubling_high_product

_FLOATS = (np.float32, np.float16)
_REAL_OR_CODES = (np.float32, np.int8, np.int16)

_PLAIN = {
    "SIN": (UnaryOp.SIN, _FLOATS),
    "COS": (UnaryOp.COS, _FLOATS),
    "CEIL": (UnaryOp.CEIL, _FLOATS),
    "FLOOR": (UnaryOp.FLOOR, _FLOATS),
    "ROUND": (UnaryOp.ROUND_EVEN, _FLOATS),
    "SIGN": (UnaryOp.SIGN, (np.float32, np.float64, np.int32)),
    "LOGICAL_NOT": (UnaryOp.LOGICAL_NOT, (np.bool_,)),
}


@lowers(*_PLAIN)
def lower_plain_unary(builder: Builder, x: Value) -> Value:
    op, dtypes = _PLAIN[builder.operator.name]
    support_types(x, *dtypes)
    return builder.unary(op, x)


@lowers("NEG")
def lower_neg(builder: Builder, x: Value) -> Value:
    support_types(x, *_FLOATS, np.int8, np.int16, np.int32, np.int64)
    return builder.unary(UnaryOp.NEG, x)


@lowers("ABS")
def lower_abs(builder: Builder, x: Value) -> Value:
    support_types(x, *_REAL_OR_CODES, np.int32)
    if not is_quantized(x):
        return builder.unary(UnaryOp.ABS, x)
    rescale = Rescale.of(scale_ratio(builder, x), builder.arithmetic.rounding)
    return look_up(builder, x, rescale.apply(np.abs(centered_codes(x))))


@lowers("SQUARE")
def lower_square(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32)
    return builder.binary(BinaryOp.MUL, x, x)


@lowers("EXP")
def lower_exp(builder: Builder, x: Value) -> Value:
    support_types(x, *_REAL_OR_CODES)
    return (
        builder.unary(UnaryOp.EXP, x) if x.dtype == np.float32 else tabulate(builder, x, c_function("expf"))
    )


@lowers("LOG")
def lower_log(builder: Builder, x: Value) -> Value:
    support_types(x, *_REAL_OR_CODES)
    if x.dtype == np.float32:
        return builder.unary(UnaryOp.LOG, x)
    scale, zero_point = affine(builder.output)
    lowest = np.float32((np.iinfo(x.dtype).min - zero_point) * scale)
    return tabulate(builder, x, lambda real: np.where(real > 0, c_function("logf")(real), lowest))


def _not_negative(builder: Builder, x: Value) -> Value:
    """Return the same quantised value, after a check that it has a square root."""
    check = Check(Comparison.GREATER_EQUAL, affine(x).zero_point, "a negative number has no square root")
    checked = builder.add(check, x)
    checked.tensor = x.tensor
    return checked


@lowers("SQRT")
def lower_sqrt(builder: Builder, x: Value) -> Value:
    support_types(x, *_REAL_OR_CODES)
    if x.dtype == np.float32:
        return builder.unary(UnaryOp.SQRT, x)
    # The reference kernel truncates here, where all others round.
    steps = np.trunc(np.sqrt(real_values(x)) / np.float32(affine(builder.output).scale))
    return look_up(builder, _not_negative(builder, x), steps)


@lowers("RSQRT")
def lower_rsqrt(builder: Builder, x: Value) -> Value:
    support_types(x, *_REAL_OR_CODES)
    if x.dtype == np.float32:
        return builder.binary(BinaryOp.DIV, 1, builder.unary(UnaryOp.SQRT, x))
    x, output_scale = _not_negative(builder, x), affine(builder.output).scale
    if x.dtype == np.int16:
        highest = np.float32(32767 * output_scale)
        return tabulate(builder, x, lambda real: np.where(real > 0, 1 / np.sqrt(real), highest))
    codes = centered_codes(x)
    mantissa, exponent = inverse_square_root(codes)
    # The roots pass through 20 fraction bits.
    roots = doubling_high_product(1 << exponent + 20, mantissa)
    multiplier = 1 / (float(np.sqrt(np.float32(affine(x).scale))) * output_scale)
    steps = Rescale.of(multiplier / 2**20, builder.arithmetic.rounding).apply(roots)
    return look_up(builder, x, np.where(codes > 0, steps, 255))


@lowers("REAL", "IMAG", "COMPLEX_ABS")
def lower_complex_part(builder: Builder, x: Value) -> Value:
    support_types(x, np.complex64, np.complex128)
    return builder.add(ComplexPart(Part[builder.operator.name.removeprefix("COMPLEX_")]), x)


@lowers("ZEROS_LIKE")
def lower_zeros_like(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.int32, np.int64)
    return builder.add(BroadcastTo(x.shape), builder.constant(0, x.dtype))
