"""Functions of float32 that need float64 on the way: sine, cosine and powers."""

import functools
import math

import numpy as np

from tfemu.parsers.model import Array
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.formula import costs
from tfemu.runtime.jit.isa.portable import look_up
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.transcendental import polynomial
from tfemu.runtime.jit.vector import FLOAT32, FLOAT64, INT32, INT64, Vec

# Adding this rounds a float64 to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2**52
# Each in two parts. The first has so few bits that its products with the whole numbers here are exact.
_LN2 = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_HALF_PI = 1.57079632673412561417e00, 6.07710050650619224932e-11
_LARGE_ANGLE = 2.0**19
_INVERSE_TAU = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EAF7AEF158
"""2**256 / (2 pi)."""

# Cephes' minimax coefficients for an eighth of a turn, highest power first.
_SIN = (-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1)
_COS = (2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2, -0.5)


def wide_exp(x: Vec) -> Vec:
    """For float64 results that end as float32, to which anything beyond exp(+-700) is infinite or zero."""
    x = x.clamp(-700, 700)
    rounded = x.multiply_add(1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    rest = n.multiply_add(-_LN2[1], n.multiply_add(-_LN2[0], x))
    series = polynomial(rest, [1 / math.factorial(power) for power in range(13, 0, -1)])
    return series.multiply_add(rest, 1) * (rounded.view(INT64) + 1023 << 52).view(FLOAT64)


def _wide_log(magnitude: Vec) -> Vec:
    """Take float32 that is not negative to float64."""
    x = magnitude.cast(FLOAT64)
    exponent = x.view(INT64) - x.like(math.sqrt(0.5)).view(INT64) >> 52
    mantissa = (x.view(INT64) - (exponent << 52)).view(FLOAT64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = polynomial(ratio * ratio, [2 / power for power in range(15, 0, -2)])
    result = exponent.cast(INT32).cast(FLOAT64).multiply_add(math.log(2), series * ratio)
    return result.where(x < math.inf, x).where(x.differs(0), -math.inf)


@costs(90)
def power(code: Code, x: Vec, y: Vec) -> Vec:
    """As C's `powf`, special cases included."""
    size = abs(x)
    result = wide_exp(_wide_log(size) * y.cast(FLOAT64)).cast(FLOAT32)
    # From 2**24 on, every float32 is an even number.
    small = y.where(abs(y) < 2.0**24, 0)
    is_whole = small.cast(INT32).cast(FLOAT32).equals(small)
    result = result.where(size.differs(1) | y.differs(y), 1)
    sign = (x.view(INT32) & small.cast(INT32) << 31).where(is_whole, 0)
    result = (result.view(INT32) ^ sign).view(FLOAT32)
    result = result.where(is_whole | ~((x < 0) & (size < math.inf)), math.nan)
    return result.where(y.differs(0) & x.differs(1), 1)


@functools.cache
def turns_table() -> Array:
    """For each float32 exponent, the fraction of a turn in one unit of the last place: 64 bits, then 32."""
    fractions = [_INVERSE_TAU << exponent >> 150 + 256 - 96 for exponent in range(256)]
    return np.array([[f >> 32 & (1 << 64) - 1, f & (1 << 32) - 1] for f in fractions], np.uint64).view(INT64)


def _quadrant_of_large(size: Vec, table: Ptr) -> tuple[Vec, Vec]:
    """Payne and Hanek's reduction: whole turns overflow out of an integer product."""
    bits = size.view(INT32)
    mantissa = (bits & (1 << 23) - 1 | 1 << 23).cast(INT64)
    high, low = (look_up(table + part, (bits >> 23) * 2) for part in (0, 1))
    turn = mantissa * high + (mantissa * low >> 32)
    angle = (turn << 2).cast(FLOAT64) * (math.pi / 2**65)
    return (turn + (1 << 61) >> 62).cast(INT32), angle.cast(FLOAT32) + (size - size)


@costs(35)
def sine(code: Code, x: Vec, table: Ptr, is_cosine: bool) -> Vec:
    size = abs(x)
    rounded = size.cast(FLOAT64).multiply_add(2 / math.pi, _ROUNDER)
    n = rounded - _ROUNDER
    rest = n.multiply_add(-_HALF_PI[1], n.multiply_add(-_HALF_PI[0], size.cast(FLOAT64)))
    quadrants, angles = code.variable(rounded.view(INT64).cast(INT32)), code.variable(rest.cast(FLOAT32))
    with code.when((is_large := size >= _LARGE_ANGLE).any()):
        for variable, value in zip((quadrants, angles), _quadrant_of_large(size, table), strict=True):
            variable.set(value.where(is_large, variable.get()))
    quadrant, angle = quadrants.get() + int(is_cosine), angles.get()
    square = angle * angle
    odd = polynomial(square, _SIN).multiply_add(square * angle, angle)
    even = polynomial(square, _COS).multiply_add(square, 1)
    sign = quadrant << 30 if is_cosine else quadrant << 30 ^ x.view(INT32)
    return (odd.where((quadrant & 1).equals(0), even).view(INT32) ^ sign & -(1 << 31)).view(FLOAT32)
