"""Float32 functions from polynomials, within a few units in the last place."""

import math
from collections.abc import Sequence

from tfemu.runtime.jit.vector import FLOAT32, INT32, Vec

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
# Adding this rounds a float32 to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2**23
_BIAS = 127
# Here the biased exponent in `erfc` is 0, which stands for the number 0.
_ERFC_VANISHES = 9.375

# Minimax coefficients, highest power first: Cephes' for exp and log.
_EXP = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 5.0000001201e-1)
_LOG = (
    *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
    *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1),
)
# Our own minimax fits: exp(r) for |r| up to ln(2) / 2, and exp(z * z) * erfc(z) as a ratio.
_SHORT_EXP = (0.008290096, 0.041899186, 0.16667646, 0.49999142, 0.9999997, 1)
_ERFC_NUMERATOR = (0.031855952, 0.22479784, 0.72238916, 1.2296762, 1)
_ERFC_DENOMINATOR = (0.05646236, 0.39847428, 1.3081529, 2.3831635, 2.3580558, 1)


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Estrin's scheme: pairs of terms do not wait for each other, as each step of Horner's would."""
    terms = [x.like(coefficient) for coefficient in reversed(coefficients)]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [high.multiply_add(x, low) for low, high in pairs] + terms[len(terms) & ~1 :]
        x = x * x
    return terms[0]


def _horner(x: Vec, coefficients: Sequence[float]) -> Vec:
    """The fewest instructions, for callers that have other work to overlap with the wait."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.multiply_add(x, coefficient)
    return total


def _nearest_power(x: Vec) -> tuple[Vec, Vec]:
    """Return the whole number n nearest to x / ln 2: with the exponent's bias, and as a float."""
    rounded = x.multiply_add(1 / math.log(2), _ROUNDER + _BIAS)
    return rounded.view(INT32), rounded - (_ROUNDER + _BIAS)


def _reduce(x: Vec) -> tuple[Vec, Vec]:
    """Return n plus the exponent's bias, and r, such that x = n * ln 2 + r."""
    biased, n = _nearest_power(x)
    return biased, n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))


def _split_exp(x: Vec) -> tuple[Vec, Vec]:
    """Return the biased n in its low bits, and m, such that exp(x) = 2**n * (1 + m)."""
    biased, rest = _reduce(x)
    return biased, polynomial(rest, _EXP).multiply_add(rest * rest, rest)


def _power_of_two(biased: Vec) -> Vec:
    return (biased << 23).view(FLOAT32)


def exp(x: Vec) -> Vec:
    n, m = _split_exp(x.clamp(-104, 89))
    # Two factors reach the subnormal numbers and infinity, which one could not stand for.
    half = n + _BIAS >> 1
    first, second = _power_of_two(half), _power_of_two(n + _BIAS - half)
    return m.multiply_add(first, first) * second


def exp_of_negative(x: Vec) -> Vec:
    """For x <= 0. A result too small to be a normal number is 0."""
    n, m = _split_exp(x.like(-88).maximum(x))
    scale = _power_of_two(n)
    return m.multiply_add(scale, scale)


def softmax_weight(x: Vec) -> Vec:
    """A quicker `exp_of_negative`, for terms of a sum. Its error is about that of rounding x."""
    biased, n = _nearest_power(x := x.like(-88).maximum(x))
    return _horner(n.multiply_add(-math.log(2), x), _SHORT_EXP) * _power_of_two(biased)


def expm1(x: Vec) -> Vec:
    n, m = _split_exp(x.clamp(-20, 89))
    half_scale = _power_of_two(n - 1)
    return m.multiply_add(half_scale, half_scale - 0.5) * 2


def tanh(x: Vec) -> Vec:
    grown = expm1(x.clamp(-10, 10) * 2)
    return grown / (grown + 2)


def logistic(x: Vec) -> Vec:
    biased, rest = _reduce((-x).clamp(-30, 89))
    grown = polynomial(rest, _EXP).multiply_add(rest * rest, rest + 1)
    # Below -9 the reference kernel returns exp(x), which is up to 0.01% more.
    return 1 / grown.multiply_add(_power_of_two(biased), x.like(1).where(x >= -9, 0))


def erfc(x: Vec) -> Vec:
    """A result too small to be a normal number may be 0."""
    z = x.like(_ERFC_VANISHES).minimum(abs(x))
    biased, n = _nearest_power(-z * z)
    # Rounding z * z would cost the tail six bits. The square of z's upper half is exact.
    upper = (z.view(INT32) & -4096).view(FLOAT32)
    rest = (upper - z).multiply_add(upper + z, upper.multiply_add(-upper, n * -_LN2_HIGH))
    ratio = _horner(z, _ERFC_NUMERATOR) / _horner(z, _ERFC_DENOMINATOR)
    tail = _horner(n.multiply_add(-_LN2_LOW, rest), _SHORT_EXP) * ratio * _power_of_two(biased)
    return (2 - tail).where(x < 0, tail)


def log(x: Vec) -> Vec:
    subnormal = x < 2.0**-126
    bits = (x * 2.0**23).where(subnormal, x).view(INT32)
    # The exponent is chosen so that the mantissa lies between sqrt(1/2) and sqrt(2).
    exponent = bits - x.like(math.sqrt(0.5)).view(INT32) >> 23
    m = (bits - (exponent << 23)).view(FLOAT32) - 1
    n = (exponent - 23).where(subnormal, exponent).cast(FLOAT32)
    square = m * m
    small = square.multiply_add(-0.5, n.multiply_add(_LN2_LOW, polynomial(m, _LOG) * m * square))
    result = n.multiply_add(_LN2_HIGH, m + small).where(x < math.inf, x)
    return result.where(x > 0, x.like(-math.inf).where(x.equals(0), math.nan))
