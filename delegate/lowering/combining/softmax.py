"""SOFTMAX and LOG_SOFTMAX."""

import functools

import numpy as np

from tfemu.delegate.arithmetic import Derivation
from tfemu.delegate.fixed_point import exp_of_negative
from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.softmax import (
    LogSoftmax,
    QuantizedLogSoftmax,
    QuantizedSoftmax,
    Softmax,
    WideSoftmax,
)
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import BYTES, CODES, Affine, affine
from tfemu.delegate.lowering.common.tables import c_function, interpolated_table
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Rescale, split_multiplier
from tfemu.parsers.model import Array
from tfemu.parsers.options import SoftmaxOptions

_Q15 = Affine(2 / 65535, 0)
_EXP_DOMAIN = Affine(10 / 65535, 32767)


def _byte_tables(step: float) -> tuple[Array, Array]:
    """Return the Q0.31 exponential and its Q5.26 argument, for each distance in codes of this size."""
    mantissa, exponent = map(int, split_multiplier(min(step * 2**26, 2**31 - 1)))
    distances = np.arange(256)
    counted = distances <= (31 << 26) >> max(exponent, 0)
    arguments = Rescale.of_fixed_point(mantissa, exponent).apply(-distances * counted)
    exponentials = exp_of_negative(arguments, integer_bits=5) * counted
    return exponentials.astype(np.int32), np.where(counted, arguments, -(2**31))


@functools.cache
def _wide_tables(derivation: Derivation) -> tuple[Array, Array]:
    """Return exp over [-10, 0] and 1 / (1 + x) over [0, 1]."""
    is_narrow = derivation is Derivation.FLOAT32
    real = np.float32 if is_narrow else np.float64
    return (
        interpolated_table(c_function("expf") if is_narrow else np.exp, _EXP_DOMAIN, _Q15, real),
        interpolated_table(lambda x: 1 / (1 + x), Affine(1 / 65535, -32768), _Q15, real),
    )


def require_output(builder: Builder, scale: float, zero_point: int) -> None:
    found = affine(builder.output)
    require(
        found.zero_point == zero_point and abs(found.scale / scale - 1) <= 1e-3,
        f"its output needs the scale {scale} and zero point {zero_point}, "
        f"not {found.scale} and {found.zero_point}",
    )


@lowers("SOFTMAX")
def lower_softmax(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, np.float16, *CODES)
    beta = builder.options(SoftmaxOptions).beta
    if x.dtype.kind == "f":
        return builder.cast(builder.add(Softmax(beta), builder.cast(x, np.float32)), x.dtype)
    support_types(builder.output, x.dtype, np.int16)
    require(0 <= beta < np.inf, f"beta must be finite and not negative, not {beta}")
    step = beta * affine(x).scale
    if x.dtype in BYTES:
        if builder.output.dtype == np.int8:
            require_output(builder, 1 / 256, -128)
        return builder.add(QuantizedSoftmax(_byte_tables(step)[0], builder.output.dtype), x)
    require_output(builder, 1 / 32768, 0)
    exponentials, reciprocals = _wide_tables(builder.arithmetic.derivation)
    # Distances stop just past the end of the table, where the products could only overflow.
    rescale = Rescale.of(min(step / _EXP_DOMAIN.scale, 2.0**29), builder.arithmetic.rounding)
    distances = np.minimum(np.arange(65536), int(65536 / max(float(rescale.real), 1)) + 1)
    positions = np.maximum(rescale.apply(-distances) + 65535, 0)
    return builder.add(WideSoftmax(exponentials[positions], reciprocals), x)


@lowers("LOG_SOFTMAX")
def lower_log_softmax(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32, *BYTES)
    if x.dtype == np.float32:
        return builder.add(LogSoftmax(), x)
    require_output(builder, 1 / 16, np.iinfo(x.dtype).max)
    return builder.add(QuantizedLogSoftmax(*_byte_tables(affine(x).scale)), x)
