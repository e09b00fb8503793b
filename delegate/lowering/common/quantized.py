"""Reading an operand's quantisation, and the fused activations that many operators share."""

from math import log2
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import Clamp, Comparison, UnaryOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.quantization import Requantization, Rescale, Rounding, round_half_away
from tfemu.errors import ModelError
from tfemu.parsers.enums import ActivationFunctionType
from tfemu.parsers.model import Quantization, Tensor

BYTES = (np.int8, np.uint8)
CODES = (*BYTES, np.int16)
"""The types that hold quantised activations."""

# TFLite's kernels ignore a fused TANH or SIGN_BIT.
_ACTIVATION_BOUNDS: dict[int, tuple[float, float]] = {
    ActivationFunctionType.RELU: (0, np.inf),
    ActivationFunctionType.RELU6: (0, 6),
    ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}


class Affine(NamedTuple):
    scale: float
    zero_point: int


def quantization_of(operand: Value | Tensor) -> Quantization | None:
    tensor = operand.tensor if isinstance(operand, Value) else operand
    return tensor.quantization if tensor else None


def affine(operand: Value | Tensor) -> Affine:
    """Return the one scale and zero point that an activation must have."""
    quantization = quantization_of(operand)
    # Wording a message takes longer than these checks, and every quantised operator makes several.
    if not quantization or quantization.per_channel:
        raise ModelError(f"its {operand.dtype} tensors need one scale each")
    scale, zero_point = quantization.scale, quantization.zero_point
    if not 0 < scale < np.inf:
        raise ModelError(f"a scale must be positive and finite, not {scale}")
    if operand.dtype.kind in "iu":
        limits = np.iinfo(operand.dtype)
        if not limits.min <= zero_point <= limits.max:
            raise ModelError(f"zero point {zero_point} does not fit {operand.dtype}")
    return Affine(scale, zero_point)


def rescaling(
    dtype: DTypeLike, multiplier: ArrayLike, rounding: Rounding, zero_point: int = 0
) -> Requantization:
    """Return the stage that scales an accumulator by `multiplier` into the whole range of a type."""
    return Requantization.to(np.dtype(dtype), zero_point, Rescale.of(multiplier, rounding))


def requantization(output: Tensor, multiplier: ArrayLike, rounding: Rounding) -> Requantization:
    """As `rescaling`, into the output's codes."""
    return rescaling(output.dtype, multiplier, rounding, affine(output).zero_point)


def is_quantized(x: Value) -> bool:
    """An int16 tensor without a scale holds plain integers."""
    return x.dtype in BYTES or (x.dtype == np.int16 and quantization_of(x) is not None)


def nearest_power_of_two(scale: float) -> int | None:
    """Return the exponent of a scale that TFLite takes for a power of two."""
    exponent = round(log2(scale))
    return exponent if abs(log2(scale) - exponent) < 1e-3 else None


def output_stage(builder: Builder, x: Value, multiplier: float) -> Requantization:
    """Return the last stage of an operator whose output has the type of its input."""
    support_types(builder.output, x.dtype)
    return requantization(builder.output, multiplier, builder.arithmetic.rounding)


def zero_points(a: Value, b: Value) -> tuple[int, int]:
    return affine(a).zero_point, affine(b).zero_point


def scale_ratio(builder: Builder, x: Value, factor: float = 1.0) -> float:
    """Return the input's scale times `factor` over the output's, in the arithmetic's precision."""
    return float(
        builder.arithmetic.derivation.multiplier(affine(x).scale, factor, affine(builder.output).scale)
    )


def code_bounds(output: Tensor, low: float, high: float, to_even: bool = False) -> tuple[int, int]:
    """Return the output's codes for two real bounds, within its type's range."""
    limits = np.iinfo(output.dtype)
    bounds = np.array([low, high], np.float32)
    if output.quantization and output.dtype.itemsize <= 2:
        scale, zero_point = affine(output)
        steps = np.clip(bounds / np.float32(scale), -(2.0**20), 2.0**20)
        bounds = np.rint(steps + zero_point) if to_even else round_half_away(steps) + zero_point
    floor, ceiling = (int(min(max(bound, limits.min), limits.max)) for bound in bounds.tolist())
    return floor, ceiling


def activation_bounds(activation: int) -> tuple[float, float]:
    return _ACTIVATION_BOUNDS.get(activation, (-np.inf, np.inf))


def activate(builder: Builder, result: Value, activation: int) -> Value:
    """Apply a fused activation to the operator's result. A pass later folds it into the layer before."""
    if activation not in _ACTIVATION_BOUNDS:
        return result
    low, high = activation_bounds(activation)
    if result.dtype.kind in "iu":
        low, high = code_bounds(builder.output, low, high, builder.arithmetic.bounds_round_to_even)
    return builder.add(Clamp(low, high), result)


def activate_real(builder: Builder, x: Value, activation: int) -> Value:
    """Apply an activation, including the two that other operators' kernels ignore."""
    if activation == ActivationFunctionType.TANH:
        return builder.unary(UnaryOp.TANH, x)
    if activation == ActivationFunctionType.SIGN_BIT:
        return builder.cast(builder.compare(Comparison.LESS, x, 0), x.dtype)
    return activate(builder, x, activation)
