"""Lowerings that compute as Arm NN does, its faults included. `arithmetic` says which release has which."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import BinaryOp, UnaryOp
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import Builder, normalize_axis, support_types
from tfemu.delegate.lowering.combining.resize import blend, float_taps, output_size
from tfemu.delegate.lowering.common.quantized import CODES, affine
from tfemu.delegate.lowering.common.tables import look_up, real_values
from tfemu.delegate.lowering.elementwise.conversion import lower_dequantize
from tfemu.delegate.lowering.half import fix_order_of_sums, lower_with
from tfemu.delegate.lowering.movement.reordering import lower_pad
from tfemu.delegate.lowering.registry import Lowered, lowerings
from tfemu.delegate.quantization import round_half_away
from tfemu.delegate.targets import on_reals
from tfemu.parsers.enums import ActivationFunctionType, TensorType
from tfemu.parsers.model import Array, Quantization
from tfemu.parsers.operators import facts_of
from tfemu.parsers.options import ResizeBilinearOptions, SoftmaxOptions, TransposeConvOptions


def _as_tflite(builder: Builder, *operands: Value | None) -> Lowered:
    return lowerings()[builder.operator.name].function(builder, *operands)


def quantized(builder: Builder, *operands: Value | None, lower: Callable[..., Lowered] | None) -> Value:
    result = on_reals.lower_on_reals(builder, *operands, lower=lower)
    # A sum in another order would flip the odd code, and the layers after it would amplify that.
    fix_order_of_sums(builder, channels_first=builder.operator.name != "TRANSPOSE_CONV")
    if not _has_fused_tanh(builder) or result.dtype == np.float32:
        return _apply_fused_tanh(builder, result)
    result.tensor = builder.output
    return on_reals.quantize(builder, _apply_fused_tanh(builder, lower_dequantize(builder, result)))


def with_fused_tanh(builder: Builder, *operands: Value | None) -> Value:
    return _apply_fused_tanh(builder, on_reals.only(_as_tflite(builder, *operands)))


def _has_fused_tanh(builder: Builder) -> bool:
    activation = getattr(builder.operator.options, "fused_activation_function", None)
    return activation == ActivationFunctionType.TANH and builder.operator.name != "TRANSPOSE_CONV"


def _apply_fused_tanh(builder: Builder, x: Value) -> Value:
    """TFLite ignores this activation. Arm NN makes a layer of it."""
    return builder.unary(UnaryOp.TANH, x) if _has_fused_tanh(builder) and x.dtype == np.float32 else x


def resize_bilinear(builder: Builder, x: Value, size: Value, *, has_half_pixel: bool = True) -> Value:
    """Blend along the width, then along the height."""
    support_types(x, np.float32)
    options = builder.options(ResizeBilinearOptions)
    options = options._replace(half_pixel_centers=options.half_pixel_centers and has_half_pixel)
    height, width = output_size(builder, x, size)
    for axis, extent in ((2, width), (1, height)):
        taps = float_taps(x.shape[axis], extent, options)
        # Before the first pixel, the weight counts from the one that would precede it.
        x = blend(builder, x, axis, replace(taps, weight=taps.weight - np.floor(np.minimum(taps.weight, 0))))
    return x


def softmax(builder: Builder, x: Value) -> Value:
    """Spelled out, so that its sum can be put in order."""
    last = (normalize_axis(-1, x.rank),)
    shifted = builder.binary(BinaryOp.SUB, x, builder.add(Reduce(ReduceOp.MAX, last, x.dtype), x))
    exponents = builder.binary(BinaryOp.MUL, shifted, builder.options(SoftmaxOptions).beta)
    # Through double precision, they round as the C library's do.
    terms = builder.cast(builder.unary(UnaryOp.EXP, builder.cast(exponents, np.float64)), x.dtype)
    return builder.binary(BinaryOp.DIV, terms, builder.add(Reduce(ReduceOp.SUM, last, x.dtype), terms))


def table(builder: Builder, x: Value, *, function: Callable[[Array], Array]) -> Value:
    """The C library's functions decide the last bit, which int16 codes are fine enough to show."""
    steps = function(real_values(x)) / np.float32(affine(builder.output).scale)
    return look_up(builder, x, round_half_away(np.clip(steps, -(2**17), 2**17)))


def truncating_div(builder: Builder, a: Value, b: Value) -> Value:
    return builder.binary(BinaryOp.DIV, a, b)


def through_float(builder: Builder, *operands: Value | None) -> Value:
    """Compute an int32 operator on float32 copies of its data."""
    positions = facts_of(builder.operator.name).data or range(len(operands))
    reals = [x and (builder.cast(x, np.float32) if at in positions else x) for at, x in enumerate(operands)]
    writes_data = builder.output.type is TensorType.INT32 and not builder.operator.name.startswith("ARG_")
    output = replace(builder.output, type=TensorType.FLOAT32) if writes_data else builder.output
    result = on_reals.only(_as_tflite(replace(builder, outputs=[output]), *reals))
    fix_order_of_sums(builder)
    return builder.cast(result, builder.output.dtype)


def rounding_cast(builder: Builder, x: Value) -> Value:
    """To 8 or 16 bits, a cast is a quantisation with a scale of 1."""
    unit = Quantization(np.ones(1, np.float32), np.zeros(1, np.int64))
    codes = replace(builder, outputs=[replace(builder.output, quantization=unit)])
    return on_reals.quantize(codes, builder.cast(x, np.float32))


def zeros(builder: Builder, *operands: Value | None) -> Value:
    """A result of the right shape and type that is zero throughout."""
    result = on_reals.only(_as_tflite(builder, *operands))
    zero_point = affine(builder.output).zero_point if result.dtype in CODES else 0
    return builder.select(builder.constant(False), result, zero_point)


def only_padding(builder: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    """The copy of the input has a case for each rank up to 4, and does nothing above that."""
    zero_point = affine(x).zero_point if x.dtype in CODES else 0
    value = builder.reshape(fill, ()) if fill else zero_point
    return builder.select(builder.constant(False), lower_pad(builder, x, paddings, fill), value)


def transpose_conv(builder: Builder, *operands: Value | None) -> Lowered:
    """The delegate does not read the fused activation."""
    operators = list(builder.subgraph.operators)
    options = builder.options(TransposeConvOptions)._replace(fused_activation_function=0)
    operators[builder.index] = replace(builder.operator, options=options)
    return _as_tflite(
        replace(builder, subgraph=replace(builder.subgraph, operators=tuple(operators))), *operands
    )


def stateless_lstm(builder: Builder, *operands: Value | None) -> Lowered:
    """The delegate passes the state in and never takes it back. Dynamic-range weights become floats."""

    def real(x: Value) -> Value:
        return lower_dequantize(builder, x) if x.dtype in CODES else x

    result = lower_with(builder, _as_tflite, operands, real)
    builder.updates.clear()
    return result
