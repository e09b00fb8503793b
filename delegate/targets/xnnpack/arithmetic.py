"""XNNPACK's 8-bit arithmetic on x86-64: float32 requantisation, and operators of its own."""

from collections.abc import Callable
from dataclasses import replace
from math import frexp

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Derivation, Operation
from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import (
    Addend,
    BinaryOp,
    Clamp,
    Comparison,
    QuantizedAdd,
    UnaryOp,
)
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.layers.resize import WEIGHT_BITS, Interpolation, ResizeBilinear, Taps
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.combining.reduction import drop_axes, reduced_axes, term_count
from tfemu.delegate.lowering.combining.resize import blend, output_size, spans
from tfemu.delegate.lowering.common.quantized import (
    BYTES,
    activate,
    activation_bounds,
    affine,
    requantization,
    scale_ratio,
)
from tfemu.delegate.lowering.common.tables import c_function, centered_codes, look_up, real_values
from tfemu.delegate.lowering.registry import lowerings
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.on_reals import MOVES_CODES, only
from tfemu.parsers.model import Array
from tfemu.parsers.options import (
    AddOptions,
    LeakyReluOptions,
    Pool2DOptions,
    ResizeBilinearOptions,
    SubOptions,
)

_ADD_BITS = 20
_RESIZE_BITS = 11
_INT8_RANGE = Clamp(-128, 127)
_ONE, _HALF = np.float32(1), np.float32(0.5)

_TABLES: dict[str, Callable[[Array], Array]] = {
    "LOGISTIC": lambda x: (1 / (1 + np.exp(-x.astype(np.float64)))).astype(np.float32),
    "TANH": lambda x: c_function("tanhf")(x),
    "ELU": lambda x: np.where(x < 0, c_function("expm1f")(x), x),
}


def _lower_add(builder: Builder, a: Value, b: Value) -> Value:
    """Each operand gets a whole factor, the larger one of 21 bits, and the sum is shifted once."""
    support_types(builder.output, a.dtype)
    subtract = builder.operator.name == "SUB"
    ratios = [scale_ratio(builder, x) for x in (a, b)]
    require(
        max(ratios) < 2**_ADD_BITS, f"its scales give the multiplier {max(ratios):g}, which is out of range"
    )
    shift = _ADD_BITS + 1 - frexp(max(ratios))[1]
    left, right = (
        Addend(affine(x).zero_point, round(ratio * 2.0**shift))
        for x, ratio in zip((a, b), ratios, strict=True)
    )
    stage = requantization(builder.output, 2.0**-shift, Rounding.SINGLE)
    options = builder.options(SubOptions) if subtract else builder.options(AddOptions)
    total = builder.add(QuantizedAdd(left, right, stage, subtract), a, b)
    return activate(builder, total, options.fused_activation_function)


def _scaled(codes: Array, ratio: float) -> Array:
    """Multiply by a ratio that has eight fraction bits, rounding half up."""
    return np.asarray(np.floor((codes * np.rint(256 * np.float64(ratio)) + 128) / 256))


def _lower_quantize(builder: Builder, x: Value) -> Value:
    if x.dtype in BYTES:
        return look_up(builder, x, _scaled(centered_codes(x), scale_ratio(builder, x)))
    support_types(x, np.float32)
    scale, zero_point = affine(builder.output)
    steps = builder.unary(
        UnaryOp.ROUND_EVEN, builder.binary(BinaryOp.MUL, x, float(_ONE / np.float32(scale)))
    )
    return _saturate(builder, builder.binary(BinaryOp.ADD, steps, zero_point))


def _saturate(builder: Builder, codes: Value) -> Value:
    """Convert whole floats to the output's type. NaN becomes the highest code."""
    limits = np.iinfo(builder.output.dtype)
    capped = builder.binary(BinaryOp.MINIMUM, codes, limits.max)
    return builder.cast(builder.binary(BinaryOp.MAXIMUM, capped, limits.min), builder.output.dtype)


def _lower_leaky_relu(builder: Builder, x: Value) -> Value:
    codes, ratio = centered_codes(x), scale_ratio(builder, x)
    leak = float(np.float32(ratio) * np.float32(builder.options(LeakyReluOptions).alpha))
    return look_up(builder, x, np.where(codes > 0, _scaled(codes, ratio), _scaled(codes, leak)))


def _lower_table(builder: Builder, x: Value) -> Value:
    scale, zero_point = affine(builder.output)
    steps = _TABLES[builder.operator.name](real_values(x)) * (_ONE / np.float32(scale))
    return look_up(builder, x, np.rint(steps + np.float32(zero_point)) - zero_point)


def _lower_sum(builder: Builder, x: Value, axis: Value) -> Value:
    """The codes are summed as they are, and the input's zero point moves into the output's."""
    support_types(builder.output, x.dtype)
    axes = reduced_axes(builder, x, axis)
    count, scale = term_count(x, axes), np.float32(scale_ratio(builder, x))
    if builder.operator.name == "MEAN":
        scale *= _ONE / np.float32(max(count, 1))
    offset = np.float32(affine(builder.output).zero_point) - np.float32(count * affine(x).zero_point) * scale
    total = builder.cast(builder.add(Reduce(ReduceOp.SUM, axes, np.dtype(np.int32)), x), np.float32)
    codes = builder.binary(BinaryOp.ADD, builder.binary(BinaryOp.MUL, total, float(scale)), float(offset))
    return drop_axes(builder, _saturate(builder, builder.unary(UnaryOp.ROUND_EVEN, codes)), axes)


def _taps(old: int, new: int, options: ResizeBilinearOptions) -> Taps:
    source, target = spans(old, new, options.align_corners)
    step = np.float32(source) / np.float32(target)
    offset = _HALF * step - _HALF if options.half_pixel_centers else np.float32(0)
    positions = np.clip(np.arange(new, dtype=np.float32) * step + offset, 0, old - 1)
    lower = positions.astype(np.int32)
    weight = np.rint((positions - lower.astype(np.float32)) * (1 << _RESIZE_BITS)).astype(np.int32)
    return Taps(lower, np.minimum(lower + 1, old - 1), weight)


def _lower_resize_bilinear(builder: Builder, x: Value, size: Value) -> Value:
    """Weights have 11 fraction bits, and the exact sum rounds half up."""
    options = builder.options(ResizeBilinearOptions)
    height, width = output_size(builder, x, size)
    axes = _taps(x.shape[1], height, options), _taps(x.shape[2], width, options)
    spare = 1 << _RESIZE_BITS - WEIGHT_BITS
    if not any((taps.weight % spare).any() for taps in axes):
        # The reference's layer is faster and then exact, once no code is negative.
        rows, columns = (replace(taps, weight=taps.weight // spare) for taps in axes)
        layer = ResizeBilinear(rows, columns, Interpolation.FIXED_POINT)
        return _recoded(builder, builder.add(layer, _recoded(builder, x, np.uint8)), x.dtype.type)
    one = 1 << _RESIZE_BITS
    total = blend(builder, blend(builder, x, 1, axes[0], one), 2, axes[1], one)
    rounded = builder.binary(BinaryOp.ADD, total, 1 << 2 * _RESIZE_BITS - 1)
    return builder.cast(builder.binary(BinaryOp.RIGHT_SHIFT, rounded, 2 * _RESIZE_BITS), x.dtype)


def _recoded(builder: Builder, x: Value, dtype: type) -> Value:
    """Move codes between int8 and uint8, keeping their order."""
    if x.dtype == dtype:
        return x
    return builder.cast(builder.binary(BinaryOp.BITWISE_XOR, builder.cast(x, np.uint8), 128), dtype)


def _quantize_rows(builder: Builder, x: Value, axes: tuple[int, ...]) -> tuple[Value, Value, Value]:
    """Return codes, scales and zero points. The range is always asymmetric, and all is float32."""
    least, most = (builder.add(Reduce(op, axes, x.dtype), x) for op in (ReduceOp.MIN, ReduceOp.MAX))
    low, high = builder.add(Clamp(-np.inf, 0), least), builder.add(Clamp(0, np.inf), most)
    span = builder.binary(BinaryOp.SUB, high, low)
    gain = builder.binary(
        BinaryOp.DIV, 255, builder.select(builder.compare(Comparison.EQUAL, span, 0), 255, span)
    )
    below, above = (builder.binary(BinaryOp.MUL, end, gain) for end in (low, high))
    lean = builder.binary(
        BinaryOp.ADD, builder.binary(BinaryOp.ADD, below, -128), builder.binary(BinaryOp.ADD, above, 127)
    )
    from_below = builder.compare(Comparison.GREATER, lean, 0)
    candidates = builder.binary(BinaryOp.SUB, -128, below), builder.binary(BinaryOp.SUB, 127, above)
    zero_point = builder.unary(
        UnaryOp.ROUND_EVEN, builder.add(_INT8_RANGE, builder.select(from_below, *candidates))
    )

    steps = builder.unary(UnaryOp.ROUND_EVEN, builder.binary(BinaryOp.MUL, x, gain))
    codes = builder.add(_INT8_RANGE, builder.binary(BinaryOp.ADD, steps, zero_point))
    return (
        builder.cast(codes, np.int8),
        builder.binary(BinaryOp.DIV, 1, gain),
        builder.cast(zero_point, np.int8),
    )


_PRODUCTS = ("CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
_LOWERINGS: dict[str, Callable[..., Value] | None] = {
    "ADD": _lower_add,
    "SUB": _lower_add,
    "QUANTIZE": _lower_quantize,
    "LEAKY_RELU": _lower_leaky_relu,
    "MEAN": _lower_sum,
    "SUM": _lower_sum,
    "RESIZE_BILINEAR": _lower_resize_bilinear,
    **dict.fromkeys(_TABLES, _lower_table),
    # The rounding and the derivation are all that these need.
    **dict.fromkeys((*_PRODUCTS, "DEPTHWISE_CONV_2D", "MUL")),
    **dict.fromkeys(("MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "CONCATENATION")),
}


def _lower_average_pool(builder: Builder, x: Value) -> Value:
    """The kernel always clamps, and x86's maximum of a NaN and a bound is the bound."""
    pool = builder.options(Pool2DOptions)
    pooled = only(lowerings()["AVERAGE_POOL_2D"].function(builder, x))
    if pool.filter_height == pool.filter_width == 1:
        return pooled
    lowest, _ = activation_bounds(pool.fused_activation_function)
    return _in_place_of_nan(builder, pooled, lowest)


def _lower_exp(builder: Builder, x: Value) -> Value:
    """The argument is clamped first, so a NaN becomes the lowest one."""
    return _in_place_of_nan(builder, builder.unary(UnaryOp.EXP, x), 0)


def _in_place_of_nan(builder: Builder, x: Value, value: float) -> Value:
    return builder.select(builder.compare(Comparison.EQUAL, x, x), x, value)


_LOSE_NAN = {"AVERAGE_POOL_2D": _lower_average_pool, "EXP": _lower_exp}


def _refine(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if operation.name in _LOSE_NAN and operation.has(np.float32):
        return replace(arithmetic, lowering=_LOSE_NAN[operation.name])
    if not operation.is_quantized or operation.name in MOVES_CODES:
        return arithmetic
    if operation.is_hybrid and operation.name in _PRODUCTS:
        return replace(arithmetic, quantize_rows=_quantize_rows)
    if any(tensor.quantization and tensor.quantization.per_channel for tensor in operation.outputs):
        return None
    codes = {tensor.type_name for tensor in operation.inputs[:1] + operation.outputs} - {"float32", "int32"}
    is_8_bit = codes in ({"int8"}, {"uint8"}) and all(tensor.dtype in BYTES for tensor in operation.outputs)
    if is_8_bit and operation.name in _LOWERINGS:
        return replace(arithmetic, lowering=_LOWERINGS[operation.name])
    return None


XNNPACK = Arithmetic(
    "xnnpack",
    "tested against the XNNPACK in LiteRT 2.4 on x86-64; integers to the bit",
    _refine,
    rounding=Rounding.FLOAT32,
    fully_connected_rounding=Rounding.FLOAT32,
    derivation=Derivation.FLOAT32,
    bounds_round_to_even=True,
)
