"""The activations that TFLite defines by integer arithmetic.

Each takes codes less their zero point, and returns steps from the output's zero point.
"""

from collections.abc import Callable

import numpy as np

from tfemu.delegate.graph import require
from tfemu.delegate.quantization import Rescale, rounding_shift
from tfemu.parsers.model import Array

# TFLite's table of 65536 * sigmoid(i / 24) is one above the rounded value at these indices.
_RAISED = (
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41, 43,
    44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255
)  # fmt: skip
_SIGMOID = np.rint(65536 / (1 + np.exp(np.arange(256) / -24))).astype(np.int64)
_SIGMOID += np.isin(np.arange(256), _RAISED)


def _sigmoid(codes: Array, scale: float, fraction_bits: int, beyond: int) -> tuple[Array, Array]:
    """Interpolate the table at the magnitudes, and return also where the arguments are negative."""
    multiplier, shift = min(scale * 12288, 2.0**31), 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    argument = (codes * int(multiplier) + (1 << shift >> 1)) >> shift
    index, fraction = np.divmod(np.abs(argument), 1 << fraction_bits)
    lower, upper = (_SIGMOID.take(index + offset, mode="clip") for offset in (0, 1))
    between = (lower << fraction_bits) + fraction * (upper - lower)
    return np.where(index < 255, between, beyond), argument < 0


def logistic_steps(codes: Array, scale: float) -> Array:
    """For int16, into Q0.15."""
    value, negative = _sigmoid(codes, scale, 9, 32767 << 10)
    return np.where(negative, (1 << 25) - value + 511, value + 512) >> 10


def tanh_steps(codes: Array, scale: float) -> Array:
    """For int16, into Q0.15, as 2 * sigmoid(2 * x) - 1."""
    value, negative = _sigmoid(codes, scale, 8, 65535 << 8)
    return np.asarray(np.where(negative, (1 << 23) - value + 127, value - (1 << 23) + 128) >> 8)


def _truncating_shift(x: Array, bits: int) -> Array:
    return np.asarray(np.sign(x) * (np.abs(x) >> bits))


def hard_swish_steps(
    codes: Array,
    scale: float,
    output_scale: float,
    rounding_shift: Callable[[Array, Array], Array] = rounding_shift,
    truncating_shift: Callable[[Array, int], Array] = _truncating_shift,
) -> Array:
    """For 8-bit codes, in 16-bit fixed point. Kernel sets differ in how the two shifts treat negatives."""

    def times(x: Array, rescale: Rescale) -> Array:
        return np.asarray((x * rescale.reduced_mantissa + (1 << 14)) >> 15)

    fine, fine_scale = codes << 7, np.float32(scale) / np.float32(128)
    to_output = Rescale.of(fine_scale / np.float32(output_scale))
    require(to_output.exponent <= 0, f"its output scale {output_scale} is too fine for the input's {scale}")
    # The gate is x / 3 in Q0.15, saturated, then moved from [-1, 1] to [0, 1].
    to_gate = Rescale.of(fine_scale / np.float32(3 / 32768))
    if to_gate.exponent > 0:
        widened = np.clip(fine << to_gate.exponent - 1, -32768, 32767)
        gate = np.clip(2 * times(widened, to_gate), -32768, 32767)
    else:
        gate = rounding_shift(times(fine, to_gate), -to_gate.exponent)
    product = ((gate + 32768) >> 1) * times(fine, to_output)
    return rounding_shift(truncating_shift(product, 15), -to_output.exponent)
