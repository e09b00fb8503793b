"""Requantisation against definitions in exact fractions."""

from fractions import Fraction
from math import floor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tfemu.delegate.quantization import (
    Bounds,
    Requantization,
    Rescale,
    Rounding,
    round_half_away,
    rounding_shift,
    split_multiplier,
)
from tfemu.errors import ModelError

HALF = Fraction(1, 2)
INT8 = np.dtype(np.int8)

# Powers of two put products exactly on ties, where the roundings part.
multipliers = st.floats(-36, 6).map(lambda power: 2.0**power) | st.integers(-31, 6).map(
    lambda power: 2.0**power
)


def half_up(x):
    return floor(x + HALF)


def half_away(x):
    return half_up(x) if x >= 0 else -half_up(-x)


def split(real):
    exponent = next(power for power in range(-80, 80) if abs(real) < Fraction(2) ** power)
    mantissa = half_away(Fraction(real) * Fraction(2) ** (31 - exponent))
    if mantissa == 2**31:
        mantissa, exponent = 2**30, exponent + 1
    return (mantissa, exponent) if exponent >= -31 else (0, 0)


def definition(rounding, x, real):
    mantissa, exponent = split(real)
    match rounding:
        case Rounding.DOUBLE | Rounding.UPWARD:
            high = half_up(Fraction(x * 2 ** max(exponent, 0) * mantissa, 2**31))
            return (half_away if rounding is Rounding.DOUBLE else half_up)(
                Fraction(high, 2 ** max(-exponent, 0))
            )
        case Rounding.SINGLE:
            return half_up(x * mantissa * Fraction(2) ** (exponent - 31))
        case Rounding.REDUCED:
            reduced = min(half_up(Fraction(mantissa, 2**16)), 32767)
            return half_up(x * reduced * Fraction(2) ** (exponent - 15))
        case Rounding.FLOAT64:
            return half_away(Fraction(x * real))
        case Rounding.FLOAT32:
            return round(Fraction(float(np.float32(x) * np.float32(real))))


@given(multipliers)
@example(1 - 2.0**-40)
@example(2.0**-32)
@example(2.0**-33)
def test_multipliers_split_into_the_nearest_q31(real):
    assert tuple(map(int, split_multiplier(real))) == split(real)


@pytest.mark.parametrize("rounding", Rounding)
@given(real=multipliers)
def test_each_rounding_follows_its_definition(rounding, real):
    largest = int((2**31 - 1) / max(2 * real, 1))
    spread = np.random.default_rng(0).integers(-largest, largest, 40)
    near_ties = np.clip(np.arange(-7, 8, 2) * int(0.5 / real), -largest, largest)
    x = [
        *range(-9, 10),
        -largest,
        largest,
        *spread.tolist(),
        *near_ties.tolist(),
        *(near_ties // 2 + 1).tolist(),
    ]
    assert Rescale.of(real, rounding).apply(np.array(x)).tolist() == [
        definition(rounding, n, real) for n in x
    ]


def test_reduced_rounding_takes_48_bit_accumulators():
    x = [2**47 - 1, -(2**47), 123456789012345]
    result = Rescale.of(3e-10, Rounding.REDUCED).apply(np.array(x))
    assert result.tolist() == [definition(Rounding.REDUCED, n, 3e-10) for n in x]


@given(st.integers(-(2**40), 2**40) | st.integers(-40, 40), st.integers(0, 40))
def test_shifts_round_half_away(x, bits):
    assert rounding_shift(np.array(x), bits) == half_away(Fraction(x, 2**bits))


def test_floats_round_half_away_without_adding_a_half():
    x = np.float32([0.49999997, 0.5, -0.5, 2.5, -2.5, 8388609])
    assert round_half_away(x).tolist() == [0, 1, -1, 3, -3, 8388609]


def test_each_channel_has_its_own_multiplier():
    rescale = Rescale.of([0.5, 0.1, 2.0])
    assert rescale.apply(np.array([[10, 10, 10]])).tolist() == [[5, 1, 20]]
    assert rescale.select(np.array([2, 0])).apply(np.array([10, 10])).tolist() == [20, 5]


def test_a_stage_adds_the_zero_point_and_then_clamps():
    stage = Requantization.to(INT8, 10, Rescale.of(0.5))
    x = np.array([-1000, -20, 0, 20, 1000])
    assert stage.apply(x).tolist() == [-128, 0, 10, 20, 127]
    assert stage.clamped(5, np.inf).apply(x).tolist() == [5, 5, 10, 20, 127]
    assert stage.clamped(0, 6).clamped(50, 60).apply(x).tolist() == [50] * 5


def test_float_bounds_keep_nan():
    np.testing.assert_array_equal(Bounds().clamped(0, 6).apply(np.array([-1, 7, np.nan])), [0, 6, np.nan])


@pytest.mark.parametrize("real", [2.0**30, np.inf, np.nan])
def test_a_multiplier_out_of_range_is_refused(real):
    with pytest.raises(ModelError, match="out of range"):
        Rescale.of(real)


def test_a_zero_point_out_of_range_is_refused():
    with pytest.raises(ModelError, match="zero point 128 does not fit int8"):
        Requantization.to(INT8, 128, Rescale.of(1.0))
