"""ADD, MUL, activations and conversions. The vector code of most rounds otherwise than their scalar tail."""

from collections.abc import Iterable
from itertools import groupby
from math import prod

import numpy as np

from tfemu.delegate.fixed_point import sigmoid16, tanh16
from tfemu.delegate.graph import Value
from tfemu.delegate.integer_activations import hard_swish_steps
from tfemu.delegate.layers.elementwise import (
    BinaryOp,
    Clamp,
    Comparison,
    Lookup,
    QuantizedMul,
    Requantize,
    UnaryOp,
    broadcast_shape,
)
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import (
    activate,
    affine,
    nearest_power_of_two,
    output_stage,
    requantization,
    rescaling,
    scale_ratio,
    zero_points,
)
from tfemu.delegate.lowering.common.tables import centered_codes, look_up, real_values
from tfemu.delegate.lowering.elementwise.arithmetic import only_shifts
from tfemu.delegate.quantization import (
    Requantization,
    Rescale,
    Rounding,
    all_codes,
    doubling_high_product,
    multiply_add,
    shift_half_up,
)
from tfemu.delegate.targets.arm_cpu.neon import as_reference, look_up_with_tail, saturated, with_scalar_tail
from tfemu.parsers.model import Array, Tensor
from tfemu.parsers.options import AddOptions, MulOptions

# The broadcasting kernels have five nested loops, from the innermost. In the second, one operand repeats,
# and in the fourth the other does.
_LOOPS = (0, 1, 0, -1, 0)


def _innermost_loop(a: Value, b: Value) -> tuple[int, bool]:
    """Return its length, and whether an operand is one number in it. With 0, the reference runs."""
    shape = broadcast_shape(a.spec, b.spec)
    sizes = zip(*((1,) * (len(shape) - x.rank) + x.shape for x in (a, b)), shape, strict=True)
    axes = [(int(np.sign(left - right)), size) for left, right, size in sizes if size != 1][::-1]
    groups = [(kind, prod(size for _, size in run)) for kind, run in groupby(axes, lambda axis: axis[0])]
    first, loops = next((kind for kind, _ in groups if kind), 1), iter(_LOOPS)
    if not groups or not all(kind * first in loops for kind, _ in groups):
        return 0, False
    return groups[0][1], groups[0][0] != 0


def _addend(x: Value, common_scale: float, bits: int, shifts_first: bool) -> Array:
    """The vector code never rounds the shift: it comes before the product, or after it as a floor."""
    rescale, codes = Rescale.of(affine(x).scale / common_scale), centered_codes(x) << bits
    if shifts_first:
        return doubling_high_product(codes >> -rescale.exponent, rescale.mantissa).astype(np.int32)
    return np.asarray(doubling_high_product(codes, rescale.mantissa) >> -rescale.exponent, np.int32)


def _reach(tensor: Tensor) -> float:
    limits, (scale, zero_point) = np.iinfo(tensor.dtype), affine(tensor)
    return scale * max(limits.max - zero_point, zero_point - limits.min)


def can_wrap(name: str, inputs: Iterable[Tensor], output: Tensor) -> bool:
    """Whether an 8-bit ADD or MUL can leave 16 bits before its clamp. The zero point needs some room."""
    reaches = map(_reach, inputs)
    return (sum(reaches) if name == "ADD" else prod(reaches)) > (2**15 - 256) * affine(output).scale


def _through_16_bits(builder: Builder, steps: Value) -> Value:
    """The vector code for bytes keeps only the low 16 bits of a result and its zero point."""
    codes = builder.binary(BinaryOp.ADD, builder.cast(steps, np.int32), affine(builder.output).zero_point)
    return saturated(builder, builder.cast(codes, np.int16))


def lower_wrapping_mul(builder: Builder, a: Value, b: Value) -> Value:
    run, has_number = _innermost_loop(a, b)
    # All but one of the loops saturate to 16 bits first, so that only the zero point can make them wrap.
    steps_type = np.int32 if has_number and a.dtype == np.uint8 else np.int16

    def vector() -> Value:
        support_types(builder.output, a.dtype)
        stage = rescaling(steps_type, scale_ratio(builder, a, affine(b).scale), Rounding.DOUBLE)
        codes = _through_16_bits(builder, builder.add(QuantizedMul(zero_points(a, b), stage), a, b))
        return activate(builder, codes, builder.options(MulOptions).fused_activation_function)

    lanes = 8 if a.dtype == np.uint8 else 16
    return with_scalar_tail(builder, vector, lambda: as_reference(builder, a, b), run, lanes)


def lower_add(builder: Builder, a: Value, b: Value, wraps: bool = False) -> Value:
    run, has_number = _innermost_loop(a, b)
    is_wide = a.dtype == np.int16
    if is_wide and (only_shifts(builder, a, b) or a.size != run or b.size != run):
        return as_reference(builder, a, b)
    shifts_first, bits = a.dtype != np.uint8 and not has_number, 15 if is_wide else 20

    def vector() -> Value:
        support_types(b, a.dtype)
        common = 2 * max(affine(a).scale, affine(b).scale)
        terms = (builder.add(Lookup(_addend(x, common, bits, shifts_first)), x) for x in (a, b))
        stage = output_stage(builder, a, common / (1 << bits) / affine(builder.output).scale)
        if wraps:
            stage = Requantization.to(np.dtype(np.int32), 0, stage.rescale)
        total = builder.add(Requantize(0, stage), builder.binary(BinaryOp.ADD, *terms))
        codes = _through_16_bits(builder, total) if wraps else total
        return activate(builder, codes, builder.options(AddOptions).fused_activation_function)

    return with_scalar_tail(
        builder, vector, lambda: as_reference(builder, a, b), run, 16 if shifts_first else 8
    )


def lower_hard_swish(builder: Builder, x: Value) -> Value:
    def vector() -> Value:
        scales = affine(x).scale, affine(builder.output).scale
        return look_up(
            builder, x, hard_swish_steps(centered_codes(x), *scales, shift_half_up, np.right_shift)
        )

    return with_scalar_tail(builder, vector, lambda: as_reference(builder, x), x.size, 8)


def lower_requantize(builder: Builder, x: Value) -> Value:
    vector, scalar = (
        requantization(builder.output, scale_ratio(builder, x), rounding).apply(centered_codes(x))
        for rounding in (Rounding.UPWARD, Rounding.DOUBLE)
    )
    return look_up_with_tail(builder, x, vector, scalar, 16)


def _codes(builder: Builder, steps: Value) -> Value:
    """Arm's conversion to int32 saturates and makes NaN zero. Adding the zero point can then wrap."""
    known = builder.select(builder.compare(Comparison.EQUAL, steps, steps), steps, 0)
    fits = builder.compare(Comparison.LESS, known, 2.0**31)
    whole = builder.cast(builder.add(Clamp(-(2.0**31), 2.0**30), known), np.int32)
    codes = builder.binary(
        BinaryOp.ADD, builder.select(fits, whole, 2**31 - 1), affine(builder.output).zero_point
    )
    return saturated(builder, codes)


def lower_quantize(builder: Builder, x: Value) -> Value:
    scale = affine(builder.output).scale

    def vector() -> Value:
        return _codes(builder, builder.unary(UnaryOp.ROUND_EVEN, builder.binary(BinaryOp.MUL, x, 1 / scale)))

    def scalar() -> Value:
        quotient = builder.binary(BinaryOp.DIV, builder.cast(x, np.float64), scale)
        return _codes(builder, builder.unary(UnaryOp.ROUND_AWAY, quotient))

    return with_scalar_tail(builder, vector, scalar, x.size, 8)


def lower_dequantize(builder: Builder, x: Value) -> Value:
    scale, zero_point = affine(x)
    vector = multiply_add(all_codes(x.dtype), scale, -zero_point * scale, fused=True)
    return look_up_with_tail(builder, x, vector, real_values(x), 8)


def lower_wide_sigmoid(builder: Builder, x: Value) -> Value:
    """For int16 with three integer bits, or TANH's with four, the kernel is that of an LSTM's gates."""
    is_tanh, exponent = builder.operator.name == "TANH", nearest_power_of_two(affine(x).scale)
    is_q15 = x.dtype == np.int16 and nearest_power_of_two(affine(builder.output).scale) == -15
    if not (is_q15 and exponent and exponent in ((-12, -11) if is_tanh else (-12,))):
        return as_reference(builder, x)
    arguments = np.clip(centered_codes(x) << exponent + 12, -32768, 32767).astype(np.int16)
    return look_up(builder, x, (tanh16 if is_tanh else sigmoid16)(arguments, 3))
