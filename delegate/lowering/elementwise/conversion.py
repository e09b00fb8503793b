"""Operators that change how numbers are stored."""

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.conversion import Bitcast, Bucketize, ComplexPart, Part
from tfemu.delegate.layers.elementwise import (
    BinaryOp,
    Clamp,
    Comparison,
    Dequantize,
    Lookup,
    Quantize,
    Requantize,
    UnaryOp,
)
from tfemu.delegate.lowering.builder import Builder, normalize_axis, support_types
from tfemu.delegate.lowering.common.quantized import BYTES, CODES, affine, quantization_of, requantization
from tfemu.delegate.lowering.common.tables import centered_codes
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import round_half_away
from tfemu.errors import Unsupported
from tfemu.parsers.constants import has_stored_rows
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Quantization, Tensor
from tfemu.parsers.options import BucketizeOptions, FakeQuantOptions

_NARROW_RANGES = {TensorType.INT4: (-8, 7), TensorType.UINT4: (0, 15), TensorType.INT2: (-2, 1)}


def _channel_parameters(builder: Builder, x: Value, quantization: Quantization) -> tuple[Value, Value]:
    """Return float32 scales and zero points that broadcast along the quantised axis."""
    axis, count = normalize_axis(quantization.axis, x.rank), len(quantization.scales)
    require(x.shape[axis] == count, f"{count} scales do not fit axis {axis} of {list(x.shape)}")
    shape = (count,) + (1,) * (x.rank - axis - 1)
    return (
        builder.constant(quantization.scales.reshape(shape), np.float32),
        builder.constant(quantization.zero_points.reshape(shape), np.float32),
    )


def _quantize_floats(builder: Builder, x: Value) -> Value:
    output = builder.output
    if not (output.quantization and output.quantization.per_channel):
        return builder.add(Quantize(*affine(output), output.dtype), x)
    scales, zero_points = _channel_parameters(builder, x, output.quantization)
    steps = builder.unary(UnaryOp.ROUND_AWAY, builder.binary(BinaryOp.DIV, x, scales))
    return builder.add(Quantize(1.0, 0, output.dtype), builder.binary(BinaryOp.ADD, steps, zero_points))


@lowers("QUANTIZE")
def lower_quantize(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, *CODES, np.int32)
    output = builder.output
    support_types(output, *CODES, *([np.int32] if x.dtype == np.int16 else []))
    if x.dtype == np.float32:
        codes = _quantize_floats(builder, x)
    else:
        stage = requantization(output, affine(x).scale / affine(output).scale, builder.arithmetic.rounding)
        is_small = x.dtype in BYTES
        layer = (
            Lookup(stage.apply(centered_codes(x))) if is_small else Requantize(affine(x).zero_point, stage)
        )
        codes = builder.add(layer, x)
    return builder.add(Clamp(*_NARROW_RANGES[output.type]), codes) if output.type in _NARROW_RANGES else codes


def _is_weight_matrix(tensor: Tensor) -> bool:
    """Tell whether it is a stored matrix of float16, or of bytes with one scale or one for each row."""
    if not has_stored_rows(tensor) or tensor.dtype == np.float16:
        return has_stored_rows(tensor)
    quantization = tensor.quantization
    if tensor.dtype not in BYTES or not quantization or tensor.block_quantization:
        return False
    return not quantization.per_channel or (quantization.axis, len(quantization.scales)) == (
        0,
        tensor.shape[0],
    )


@lowers("DEQUANTIZE")
def lower_dequantize(builder: Builder, x: Value) -> Value:
    support_types(x, np.float16, *CODES)
    if x.tensor and _is_weight_matrix(x.tensor) and (real := builder.folder.dequantized(x.tensor)):
        return real
    if x.dtype == np.float16:
        return builder.cast(x, np.float32)
    if x.tensor and x.tensor.block_quantization:
        raise Unsupported("its input is quantised in blocks")
    quantization = quantization_of(x)
    if quantization is None:
        # LiteRT reads a missing scale as 0.
        return builder.add(Dequantize(0.0, 0), x)
    if not quantization.per_channel:
        return builder.add(Dequantize(quantization.scale, quantization.zero_point), x)
    scales, zero_points = _channel_parameters(builder, x, quantization)
    steps = builder.binary(BinaryOp.SUB, builder.cast(x, np.float32), zero_points)
    return builder.binary(BinaryOp.MUL, steps, scales)


@lowers("DENSIFY")
def lower_densify(builder: Builder, x: Value) -> Value:
    """Sparse constants are dense once they are read."""
    require(x.constant is not None, "its input must be a constant")
    return builder.constant(builder.constant_array(x))


@lowers("FAKE_QUANT")
def lower_fake_quant(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32)
    options = builder.options(FakeQuantOptions)
    require(not options.narrow_range, "narrow_range is for weights, and cannot be run")
    require(1 <= options.num_bits <= 16, f"num_bits must be from 1 to 16, not {options.num_bits}")
    require(-np.inf < options.min < options.max < np.inf, f"[{options.min}, {options.max}] is no range")
    # The range moves a little, so that 0 has a code.
    highest = np.float32(2**options.num_bits - 1)
    scale = (np.float32(options.max) - np.float32(options.min)) / highest
    zero_point = np.float32(round_half_away(np.clip(-np.float32(options.min) / scale, 0, highest)))
    low, high = float(-zero_point * scale), float((highest - zero_point) * scale)
    offset = builder.binary(BinaryOp.SUB, builder.add(Clamp(low, high), x), low)
    codes = builder.unary(
        UnaryOp.ROUND_AWAY, builder.binary(BinaryOp.MUL, offset, float(np.float32(1) / scale))
    )
    return builder.binary(BinaryOp.ADD, builder.binary(BinaryOp.MUL, codes, float(scale)), low)


def _support_numbers(builder: Builder, x: Value) -> None:
    if x.dtype.hasobject or builder.output.dtype.hasobject:
        raise Unsupported("it cannot convert strings")
    if builder.output.type in _NARROW_RANGES:
        raise Unsupported(f"it cannot write {builder.output.type_name}")


@lowers("CAST")
def lower_cast(builder: Builder, x: Value) -> Value:
    _support_numbers(builder, x)
    dtype = builder.output.dtype
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = builder.add(ComplexPart(Part.REAL), x)
    if np.float16 in (x.dtype, dtype):
        x = builder.cast(x, np.float32)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return builder.cast(x, dtype)
    # Floats saturate, and NaN becomes the highest integer.
    limits = np.iinfo(dtype)
    fits = builder.compare(Comparison.LESS, x, float(limits.max + 1))
    truncated = builder.cast(builder.add(Clamp(limits.min, np.inf), x), dtype)
    return builder.select(fits, truncated, limits.max)


@lowers("BITCAST")
def lower_bitcast(builder: Builder, x: Value) -> Value:
    _support_numbers(builder, x)
    if builder.output.dtype == np.bool_ or (x.tensor and x.tensor.type in _NARROW_RANGES):
        raise Unsupported("it cannot write bool or read a type narrower than a byte")
    return builder.add(Bitcast(builder.output.dtype), x)


@lowers("BUCKETIZE")
def lower_bucketize(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.float64, np.int32, np.int64)
    boundaries = np.array(builder.options(BucketizeOptions).boundaries, np.float32)
    require((boundaries[:-1] <= boundaries[1:]).all(), "its boundaries must be sorted")
    # C compares an integer with a float as floats.
    return builder.add(Bucketize(boundaries), x if x.dtype.kind == "f" else builder.cast(x, np.float32))
