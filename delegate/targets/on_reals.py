"""Quantised operators computed on real numbers: dequantise, lower the float operator, quantise."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tfemu.delegate.arithmetic import Operation
from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp, Clamp, Quantize, UnaryOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import CODES, affine, quantization_of
from tfemu.delegate.lowering.elementwise.conversion import lower_dequantize
from tfemu.delegate.lowering.half import lower_in_precision, lower_with, stored
from tfemu.delegate.lowering.registry import Lowered, lowerings
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Tensor
from tfemu.parsers.operators import facts_of, operators_where


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ON_REAL_NUMBERS = names(
    "ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D DIV ELU EXP "
    "FULLY_CONNECTED GELU HARD_SWISH L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LOG LOGISTIC LOG_SOFTMAX "
    "MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL NEG POW PRELU QUANTIZE REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU "
    "RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR RSQRT SOFTMAX SQRT SQUARED_DIFFERENCE SUB SUM TANH "
    "TRANSPOSE_CONV EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
)
MOVES_CODES = operators_where(lambda facts: facts.moves_data) | names(
    "ARG_MAX ARG_MIN CAST DEQUANTIZE SCATTER_ND SHAPE"
)
"""Operators that no kernel set rounds in."""


def computes_on_reals(operation: Operation) -> bool:
    """Whether the operator is quantised in a form that `lower_on_reals` takes."""
    codes = [tensor for tensor in operation.inputs + operation.outputs if tensor.dtype in CODES]
    # Early converters stored signed weights as uint8, which only TFLite's own kernels know.
    is_legacy = operation.is_hybrid and operation.has(np.uint8)
    is_scaled = bool(codes) and all(tensor.quantization for tensor in codes)
    return (
        operation.name in _ON_REAL_NUMBERS
        and is_scaled
        and not is_legacy
        and all(map(_is_plain, operation.outputs))
    )


def _is_plain(output: Tensor) -> bool:
    per_channel = output.quantization and output.quantization.per_channel
    return output.type_name in ("bool", "float32", "int8", "uint8", "int16") and not per_channel


def lower_on_reals(
    builder: Builder, *operands: Value | None, lower: Callable[..., Lowered] | None = None
) -> Value:
    """Compute in float32, or in the arithmetic's half precision, with `lower` or the registered lowering."""
    name, output = builder.operator.name, builder.output
    function = lower or (_unchanged if name == "QUANTIZE" else lowerings()[name].function)
    # The bias alone among int32 and int64 operands stands for real numbers.
    position = facts_of(name).bias or len(operands)
    is_quantized = output.dtype in CODES
    real_output = replace(output, type=TensorType.FLOAT32, quantization=None) if is_quantized else output

    def real(x: Value) -> Value:
        if x in operands[position:] and x.dtype.kind == "i":
            return _real_bias(builder, x, operands[position - 2 : position])
        return lower_dequantize(builder, x) if x.dtype in CODES else x

    def compute(inner: Builder, *reals: Value | None) -> Lowered:
        return lower_in_precision(inner, function, reals)

    result = only(lower_with(replace(builder, outputs=[real_output]), compute, operands, real))
    return quantize(builder, result) if is_quantized else result


def only(lowered: Lowered) -> Value:
    """Return the result of a lowering that has one."""
    results = lowered if isinstance(lowered, Sequence) else [lowered]
    require(len(results) == 1, f"it must make one output, not {len(results)}")
    assert isinstance(results[0], Value)
    return results[0]


def quantize(builder: Builder, x: Value) -> Value:
    """Round half away from zero into the output's codes. Unlike the reference, this always saturates."""
    scale, zero_point = affine(builder.output)
    bounded = builder.add(Clamp(-scale * 2.0**17, scale * 2.0**17), x)
    return builder.add(Quantize(scale, zero_point, builder.output.dtype), bounded)


def lower_floor_div(builder: Builder, a: Value, b: Value) -> Value:
    """Floor a quotient that has been rounded already, so that 1 by 0.1 gives 10, not 9."""
    support_types(a, np.float32)
    return builder.unary(UnaryOp.FLOOR, stored(builder, builder.binary(BinaryOp.DIV, a, b)))


def _unchanged(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32)
    return x


def _real_bias(builder: Builder, bias: Value, factors: Sequence[Value | None]) -> Value:
    """A bias with no scale of its own has the product of the input's and the weights'."""
    own = quantization_of(bias)
    scales = np.ones(1, np.float32)
    for quantization in [own] if own else [quantization_of(x) for x in factors if x]:
        if quantization and len(quantization.scales) in (1, bias.size):
            scales = scales * quantization.scales
    flat = builder.cast(builder.reshape(bias, [bias.size]), np.float32)
    return builder.binary(BinaryOp.MUL, flat, builder.constant(scales))
