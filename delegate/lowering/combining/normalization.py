"""Normalisation along the last axis."""

import numpy as np

from tfemu.delegate.graph import Value, require, require_rank
from tfemu.delegate.layers.elementwise import BinaryOp, UnaryOp
from tfemu.delegate.layers.normalization import QuantizedL2Normalization, WindowSum
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import affine
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.options import L2NormOptions, LocalResponseNormalizationOptions

_SMALLEST_NORM = 1e-6


@lowers("L2_NORMALIZATION")
def lower_l2_normalization(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.int8, np.uint8)
    require(x.rank > 0, "its input cannot be a scalar")
    require(not builder.options(L2NormOptions).fused_activation_function, "it cannot have a fused activation")
    if x.dtype != np.float32:
        fixed, given = (1 / 128, 128 if x.dtype == np.uint8 else 0), affine(builder.output)[:]
        require(given == fixed, f"its output must have the scale and zero point {fixed}, not {given}")
        return builder.add(QuantizedL2Normalization(affine(x).zero_point, builder.arithmetic.rounding), x)
    energy = builder.add(Reduce(ReduceOp.SUM, (x.rank - 1,), x.dtype), builder.binary(BinaryOp.MUL, x, x))
    norm = builder.binary(BinaryOp.MAXIMUM, _SMALLEST_NORM, builder.unary(UnaryOp.SQRT, energy))
    return builder.binary(BinaryOp.DIV, x, norm)


@lowers("LOCAL_RESPONSE_NORMALIZATION")
def lower_local_response_normalization(builder: Builder, x: Value) -> Value:
    """The reference's window stops one channel short."""
    return _normalize_response(builder, x, is_symmetric=False)


def lower_symmetric_response_normalization(builder: Builder, x: Value) -> Value:
    """As the kernels on devices compute it."""
    return _normalize_response(builder, x, is_symmetric=True)


def _normalize_response(builder: Builder, x: Value, is_symmetric: bool) -> Value:
    support_types(x, np.float32)
    require_rank(x.shape, 4, "input")
    radius, bias, alpha, beta = builder.options(LocalResponseNormalizationOptions)
    require(radius >= 0, f"its radius {radius} is negative")
    reach = min(radius, x.shape[-1])
    offsets = range(-reach, reach + 1 if is_symmetric else reach)
    energy = builder.add(WindowSum(offsets), builder.binary(BinaryOp.MUL, x, x))
    base = builder.binary(BinaryOp.ADD, bias, builder.binary(BinaryOp.MUL, alpha, energy))
    return builder.binary(BinaryOp.MUL, x, builder.binary(BinaryOp.POW, base, -beta))
