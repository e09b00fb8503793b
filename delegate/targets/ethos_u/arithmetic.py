"""What Vela programs the NPU to compute."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Derivation, Operation
from tfemu.delegate.graph import Value
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.common.quantized import affine
from tfemu.delegate.lowering.common.tables import c_function, centered_codes, look_up
from tfemu.delegate.quantization import Rounding, round_half_away
from tfemu.delegate.targets.micro.arithmetic import (
    LSTM,
    with_float32_products,
    with_micro_lstm,
    with_wide_sums,
)
from tfemu.delegate.targets.micro.lowerings import lower_scaled_add
from tfemu.parsers.model import Array
from tfemu.parsers.options import GeluOptions

_IN_FLOAT32 = {"MUL", "LEAKY_RELU", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"}
# Vela builds these from several of the NPU's operations, by methods of its own.
_REBUILT = {"MEAN", "SUM", "SOFTMAX", "PRELU", "RESIZE_BILINEAR"}
_REBUILT_IN_16_BITS = {"LEAKY_RELU", "LOGISTIC", "TANH", "EXP", "LOG", "RSQRT"}
_LOGISTIC_LIMIT = 8
_GELU_CUBIC = float(np.float32(0.044715))


def _logistic(builder: Builder, x: Array) -> Array:
    return np.where(np.abs(x) < _LOGISTIC_LIMIT, 1 / (1 + np.exp(-x)), x > 0)


def _gelu(builder: Builder, x: Array) -> Array:
    if builder.options(GeluOptions).approximate:
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (_GELU_CUBIC * x**3 + x))))
    return np.asarray(0.5 * x * np.vectorize(math.erfc)(-x / math.sqrt(2)))


def _log(builder: Builder, x: Array) -> Array:
    return np.where(x > 0, c_function("logf")(x), -np.inf)


_TABULATED: dict[str, Callable[[Builder, Array], Array]] = {
    "LOGISTIC": _logistic,
    "TANH": lambda _, x: np.tanh(x),
    "GELU": _gelu,
    "ELU": lambda _, x: np.where(x > 0, x, np.exp(x) - 1),
    "EXP": lambda _, x: c_function("expf")(x),
    "LOG": _log,
}


def _lower_table(builder: Builder, x: Value) -> Value:
    """An 8-bit table is filled in double precision, and rounded after the zero point is added."""
    scale, zero_point = affine(builder.output)
    real = _TABULATED[builder.operator.name](builder, centered_codes(x) * affine(x).scale)
    codes = zero_point + real.astype(np.float64) / scale
    # What does not fit an int becomes the lowest one on x86, so that a huge EXP gets the lowest code.
    codes = np.where(np.abs(codes) < 2.0**31, codes, -(2.0**31))
    return look_up(builder, x, round_half_away(codes) - zero_point)


def _refine_ethos_u(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    name = operation.name
    if name == LSTM:
        return with_micro_lstm(arithmetic, operation)
    if not operation.is_quantized:
        return arithmetic
    if name in _REBUILT or (name in _REBUILT_IN_16_BITS and operation.has(np.int16)):
        return None
    if name in _TABULATED:
        return replace(arithmetic, lowering=_lower_table)
    if name in _IN_FLOAT32:
        return replace(arithmetic, derivation=Derivation.FLOAT32)
    if name in ("ADD", "SUB"):
        return replace(arithmetic, lowering=lower_scaled_add)
    return with_wide_sums(with_float32_products(arithmetic, operation), operation)


ETHOS_U = Arithmetic(
    "ethos-u",
    "not verified on an NPU: read from Vela's source, and its multipliers and tables checked in its output",
    _refine_ethos_u,
    fully_connected_rounding=Rounding.DOUBLE,
)
