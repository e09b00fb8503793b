"""Operators of two or more numbers, with broadcasting."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import (
    Addend,
    BinaryOp,
    Check,
    Clamp,
    Comparison,
    QuantizedAdd,
    QuantizedDiv,
    QuantizedMul,
    Requantize,
    UnaryOp,
    common_dtype,
)
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import (
    BYTES,
    CODES,
    activate,
    activation_bounds,
    affine,
    is_quantized,
    nearest_power_of_two,
    output_stage,
    rescaling,
    scale_ratio,
    zero_points,
)
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Requantization, Rescale, Rounding
from tfemu.parsers.options import AddOptions, DivOptions, MulOptions, SubOptions

_NUMBERS = (np.float32, np.float16, np.int16, np.int32, np.int64)
_BIT_FIELDS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32)

# These work on codes as they are, whatever their scales.
_PLAIN = {
    "MAXIMUM": (*_NUMBERS, *BYTES),
    "MINIMUM": (*_NUMBERS, *BYTES),
    "POW": (np.float32, np.int32),
    "FLOOR_MOD": (np.float32, np.int8, np.int16, np.int32, np.int64),
    "ATAN2": (np.float32, np.float16, np.float64),
    "LOGICAL_AND": (np.bool_,),
    "LOGICAL_OR": (np.bool_,),
    "BITWISE_XOR": _BIT_FIELDS,
    "RIGHT_SHIFT": _BIT_FIELDS,
}


@lowers(*_PLAIN)
def lower_plain_binary(builder: Builder, a: Value, b: Value) -> Value:
    support_types(a, *_PLAIN[builder.operator.name])
    if builder.operator.name == "POW" and _is_square(a, b):
        return builder.binary(BinaryOp.MUL, a, a)
    return builder.binary(BinaryOp[builder.operator.name], a, b)


def _is_square(base: Value, exponent: Value) -> bool:
    is_two = exponent.size == 1 and exponent.constant is not None and exponent.constant.item() == 2
    return is_two and base.dtype == exponent.dtype == np.float32 and exponent.rank <= base.rank


def _finish(builder: Builder, result: Value, activation: int) -> Value:
    """Apply the fused activation. Even without one, TFLite clamps infinities to the largest float."""
    support_types(builder.output, result.dtype)
    if result.dtype.kind != "f":
        return activate(builder, result, activation)
    (low, high), largest = activation_bounds(activation), float(np.finfo(result.dtype).max)
    return builder.add(Clamp(max(low, -largest), min(high, largest)), result)


def _addends(builder: Builder, a: Value, b: Value, bits: int) -> tuple[Addend, Addend, float]:
    """Bring both operands to one scale with so many more fraction bits, and return that scale too."""
    common = 2 * max(affine(a).scale, affine(b).scale)
    left, right = (
        Addend(zero_point, 1 << bits, Rescale.of(scale / common, builder.arithmetic.rounding))
        for scale, zero_point in (affine(a), affine(b))
    )
    return left, right, common / (1 << bits)


def _shifted_addends(builder: Builder, a: Value, b: Value) -> list[Addend] | None:
    """Return the operands of the int16 form that only shifts one of them, if their scales allow it."""
    left, right, output = (nearest_power_of_two(affine(x).scale) for x in (a, b, builder.output))
    if a.dtype != np.int16 or left is None or right is None or output != max(left, right):
        return None
    # Doubling first keeps the Q31 product exact, so that only the shift rounds.
    return [
        Addend(affine(x).zero_point, 2, Rescale.of(2.0 ** (exponent - max(left, right) - 1)))
        for x, exponent in ((a, left), (b, right))
    ]


@lowers("ADD", "SUB")
def lower_add(builder: Builder, a: Value, b: Value) -> Value:
    return add_or_subtract(builder, a, b, only_shifts(builder, a, b))


def only_shifts(builder: Builder, a: Value, b: Value) -> bool:
    """Whether this ADD or SUB has the int16 form for scales that are powers of two."""
    # The flag's default holds only where the file has an options table.
    is_allowed = builder.operator.options is not None and _add_options(builder).pot_scale_int16
    return is_allowed and is_quantized(a) and _shifted_addends(builder, a, b) is not None


def _add_options(builder: Builder) -> AddOptions | SubOptions:
    return builder.options(SubOptions) if builder.operator.name == "SUB" else builder.options(AddOptions)


def add_or_subtract(builder: Builder, a: Value, b: Value, may_shift: bool) -> Value:
    support_types(a, *_NUMBERS, *BYTES)
    subtract, options = builder.operator.name == "SUB", _add_options(builder)
    if not is_quantized(a):
        result = builder.binary(BinaryOp.SUB if subtract else BinaryOp.ADD, a, b)
        return _finish(builder, result, options.fused_activation_function)
    if may_shift and (shifted := _shifted_addends(builder, a, b)):
        (left, right), multiplier = shifted, 1.0
    else:
        left, right, scale = _addends(builder, a, b, 15 if a.dtype == np.int16 else 20)
        multiplier = scale / affine(builder.output).scale
    stage = output_stage(builder, a, multiplier)
    if multiplier > 1:  # TFLite has no kernel for this, and the left shift of its rounding would wrap.
        stage = replace(stage, rescale=Rescale.of(multiplier, Rounding.SINGLE))
    result = builder.add(QuantizedAdd(left, right, stage, subtract), a, b)
    return _finish(builder, result, options.fused_activation_function)


@lowers("MUL")
def lower_mul(builder: Builder, a: Value, b: Value) -> Value:
    support_types(a, *_NUMBERS, *BYTES, np.uint32, np.complex64)
    activation = builder.options(MulOptions).fused_activation_function
    require(not activation or a.dtype.kind != "c", "complex numbers cannot have a fused activation")
    if not is_quantized(a):
        result = builder.binary(BinaryOp.MUL, a, b)
    elif a.dtype == np.int16 and builder.output.dtype in BYTES:
        # This form takes the operands for Q0.15 and the result for Q0.7, whatever their scales.
        rescale = Rescale.of_fixed_point(1 << 16, -8)
        stage = Requantization.to(builder.output.dtype, affine(builder.output).zero_point, rescale)
        result = builder.add(QuantizedMul((0, 0), stage), a, b)
    else:
        multiplier = scale_ratio(builder, a, affine(b).scale)
        result = builder.add(QuantizedMul(zero_points(a, b), output_stage(builder, a, multiplier)), a, b)
    return _finish(builder, result, activation)


def _divisor(builder: Builder, b: Value, zero: int) -> Value:
    return builder.add(Check(Comparison.NOT_EQUAL, zero, "division by zero"), b)


def _safe_dividend(builder: Builder, a: Value, b: Value) -> Value:
    """Make the one int32 quotient that overflows, the lowest over -1, saturate."""
    negates = builder.compare(Comparison.EQUAL, b, builder.constant(-1, np.int32))
    return builder.select(negates, builder.add(Clamp(1 - 2**31, 2**31 - 1), a), a)


@lowers("DIV")
def lower_div(builder: Builder, a: Value, b: Value) -> Value:
    support_types(a, np.float32, np.float16, np.int32, *CODES)
    if a.dtype in CODES:
        multiplier = affine(a).scale / (affine(b).scale * affine(builder.output).scale)
        layer = QuantizedDiv(zero_points(a, b), output_stage(builder, a, multiplier))
        result = builder.add(layer, a, _divisor(builder, b, affine(b).zero_point))
    elif a.dtype == np.int32:
        result = builder.binary(BinaryOp.DIV, _safe_dividend(builder, a, b), b)
    else:
        result = builder.binary(BinaryOp.DIV, a, b)
    return _finish(builder, result, builder.options(DivOptions).fused_activation_function)


@lowers("FLOOR_DIV")
def lower_floor_div(builder: Builder, a: Value, b: Value) -> Value:
    support_types(a, np.float32, np.int8, np.int16, np.int32)
    dtype = common_dtype(a.spec, b.spec)
    # A double quotient of 32-bit integers never rounds up to a whole number; a float32 one can.
    dividend, divisor = builder.cast(a, np.float64), builder.cast(_divisor(builder, b, 0), np.float64)
    floor = builder.unary(UnaryOp.FLOOR, builder.binary(BinaryOp.DIV, dividend, divisor))
    # The lowest integer over -1 does not fit its type, and must wrap on every processor.
    return builder.cast(builder.cast(floor, np.int64) if dtype.kind == "i" else floor, dtype)


@lowers("SQUARED_DIFFERENCE")
def lower_squared_difference(builder: Builder, a: Value, b: Value) -> Value:
    support_types(a, np.float32, np.int32, np.int8, np.int16)
    if a.dtype == np.int16:
        return _wide_squared_difference(builder, a, b)
    if a.dtype != np.int8:
        difference = builder.binary(BinaryOp.SUB, a, b)
        return builder.binary(BinaryOp.MUL, difference, difference)
    left, right, scale = _addends(builder, a, b, 7)
    # Each term is within 255 * 64, so int16 holds the difference whole.
    whole = rescaling(np.int16, 1.0, Rounding.DOUBLE)
    difference = builder.add(QuantizedAdd(left, right, whole, subtract=True), a, b)
    stage = output_stage(builder, a, scale * scale / affine(builder.output).scale)
    return builder.add(QuantizedMul((0, 0), stage), difference, difference)


def _wide_squared_difference(builder: Builder, a: Value, b: Value) -> Value:
    """The converter writes this for a 16x8 layer norm. LiteRT cannot run it, so we follow TFLite Micro."""
    common_dtype(a.spec, b.spec)
    require(zero_points(a, b) == (0, 0), f"its zero points must be 0, not {list(zero_points(a, b))}")
    common = 2 * max(affine(a).scale, affine(b).scale)
    left, right = (
        builder.add(
            Requantize(0, rescaling(np.int32, affine(x).scale / common, builder.arithmetic.rounding)), x
        )
        for x in (a, b)
    )
    # Each term is within 2^14, so the square fits int32.
    difference = builder.binary(BinaryOp.SUB, left, right)
    stage = output_stage(builder, a, common * common / affine(builder.output).scale)
    return builder.add(Requantize(0, stage), builder.binary(BinaryOp.MUL, difference, difference))


@lowers("ADD_N")
def lower_add_n(builder: Builder, first: Value, *others: Value) -> Value:
    support_types(first, np.float32, np.int32)
    for other in others:
        require(other.shape == first.shape, f"its inputs must be alike, not {first.spec} and {other.spec}")
    return reduce(partial(builder.binary, BinaryOp.ADD), others, first)
