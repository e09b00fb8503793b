"""`Rescale` and the output stages as steps of a formula."""

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.quantization import Bounds, Requantization, Rescale, Rounding, Stage
from tfemu.parsers.model import Array
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.formula import Sketch, Term, costs
from tfemu.runtime.jit.vector import FLOAT32, FLOAT64, INT16, INT32, INT64, Vec


def apply_stage(sketch: Sketch, stage: Stage, accumulator: Term, wide: bool = False) -> Term:
    """The accumulator is int32, or int64 if `wide`, or for Bounds also float32."""
    if isinstance(stage, Bounds):
        return clamp(sketch, sketch.apply(cast, accumulator, FLOAT32), stage.low, stage.high, FLOAT32)
    if not wide and _keeps_sums(stage):
        return accumulator
    # How negative values round is of no account if they all end at the floor.
    floored, whole = stage.low >= stage.zero_point, INT32 if stage.dtype.itemsize <= 2 else INT64
    scaled = rescale(sketch, stage.rescale, accumulator, wide, floored, whole)
    return finish_stage(sketch, stage, scaled)


def finish_stage(sketch: Sketch, stage: Requantization, scaled: Term) -> Term:
    """Add the zero point to rescaled integers, and clamp them."""
    zero_point = sketch.parameter(stage.zero_point, INT16 if stage.dtype.itemsize == 1 else INT64)
    return clamp(
        sketch, sketch.apply(_offset, scaled, zero_point, stage.dtype), stage.low, stage.high, stage.dtype
    )


def _keeps_sums(stage: Requantization) -> bool:
    is_whole = stage.dtype == INT32 and stage.high - stage.low == 2**32 - 1 and stage.zero_point == 0
    return is_whole and stage.rescale.rounding is Rounding.SINGLE and bool(np.all(stage.rescale.real == 1))


def clamp(sketch: Sketch, x: Term, low: float, high: float, dtype: DType) -> Term:
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if low > lowest:
        x = sketch.apply(_at_least, x, sketch.parameter(low, dtype))
    if high < highest:
        x = sketch.apply(_at_most, x, sketch.parameter(high, dtype))
    return x


def rescale(
    sketch: Sketch, by: Rescale, x: Term, wide: bool = False, floored: bool = False, whole: DType = INT32
) -> Term:
    """Return `by.apply(x)` as integers. A float product saturates to fit the type `whole`."""
    shift, one = -by.exponent, np.int64(1)
    if by.rounding is Rounding.FLOAT32:
        return sketch.apply(_rescale_float32, x, sketch.parameter(by.real, FLOAT32), whole)
    if by.rounding is Rounding.FLOAT64:
        return sketch.apply(_rescale_float64, x, sketch.parameter(by.real, FLOAT64), whole)
    double = by.rounding.is_twofold
    # A zero mantissa gives zero under any shift.
    shift = np.where(by.mantissa == 0, 1, shift)
    unusual = np.any((by.mantissa < 0) | ((shift < 1) & (by.mantissa < 1 << 30)))
    if wide or by.rounding is Rounding.REDUCED or unusual or (shift.min() < 1 and not double):
        return _rescale_in_64_bits(sketch, by, x)
    # Both roundings fold into one addend, and the result lies in the product's high word.
    mantissa, addend = by.mantissa, (one << 30 + np.maximum(shift, 1)) + (1 << 30 if double else 0)
    rounds_negatives = by.rounding is Rounding.DOUBLE and not floored
    if shift.min() >= 1:
        multiplier = _multiplier(sketch, mantissa, addend)
        return sketch.apply(_shift_down, x, multiplier, sketch.parameter(shift - 1, INT32), rounds_negatives)
    # With no shift down, the high word is one bit short. Doubled, the mantissa overflows by 2**32,
    # which adding x once more makes up for.
    grows = shift < 1
    multiplier = _multiplier(
        sketch, np.where(grows, 2 * mantissa, mantissa), np.where(grows, 1 << 31, addend)
    )
    constants = np.maximum(-shift, 0), np.maximum(shift - 1, 0), np.where(grows, -1, 0)
    return sketch.apply(
        _shift_either_way, x, multiplier, *(sketch.parameter(c, INT32) for c in constants), rounds_negatives
    )


def _multiplier(sketch: Sketch, mantissa: Array, addend: Array) -> Term:
    words = (sketch.parameter(values, INT32) for values in (mantissa, addend, addend >> 32))
    return sketch.apply(_prepare_multiplier, *words)


def _rescale_in_64_bits(sketch: Sketch, by: Rescale, x: Term) -> Term:
    if by.rounding.is_twofold:
        left, right = np.maximum(by.exponent, 0), np.maximum(-by.exponent, 0)
        constants = (sketch.parameter(values, INT32) for values in (by.mantissa, left, right))
        return sketch.apply(_round_twice, x, *constants, by.rounding is Rounding.UPWARD)
    reduced = by.rounding is Rounding.REDUCED
    mantissa, bits = (by.reduced_mantissa, 15) if reduced else (by.mantissa, 31)
    shift = np.maximum(bits - by.exponent, 0)
    return sketch.apply(_round_once, x, sketch.parameter(mantissa, INT64), sketch.parameter(shift, INT64))


def cast(code: Code, x: Vec, dtype: DType) -> Vec:
    return x.cast(dtype)


def doubling_high_product(a: Vec, b: Vec) -> Vec:
    return a.cast(INT64) * b.cast(INT64) + (1 << 30) >> 31


def rounding_shift(x: Vec, bits: Vec) -> Vec:
    """Divide by 2**bits, rounding half away from zero, without a sum that could overflow."""
    mask = (x.like(1) << bits) - 1
    threshold = (mask >> 1) + (x < 0).cast(x.dtype)
    return (x >> bits) + (x & mask > threshold).cast(x.dtype)


def round_away(x: Vec) -> Vec:
    """Return what truncates to the nearest whole number. A full half would carry 0.49999997 up."""
    almost_half = float(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)))
    return x + x.like(almost_half).call("llvm.copysign", x)


@costs(0)
def _prepare_multiplier(code: Code, mantissa: Vec, low: Vec, high: Vec) -> list[Vec]:
    return code.isa.prepare_multiplier(mantissa, low, high)


@costs(9)
def _shift_down(code: Code, x: Vec, multiplier: list[Vec], shift: Vec, borrow: bool) -> Vec:
    return code.isa.high_words(x, multiplier, x if borrow else None) >> shift


@costs(13)
def _shift_either_way(
    code: Code, x: Vec, multiplier: list[Vec], up: Vec, down: Vec, grows: Vec, borrow: bool
) -> Vec:
    x <<= up
    return (code.isa.high_words(x, multiplier, x & ~grows if borrow else None) >> down) + (x & grows)


@costs(20)
def _round_twice(code: Code, x: Vec, mantissa: Vec, left: Vec, right: Vec, upward: bool) -> Vec:
    high = doubling_high_product(x.cast(INT32) << left, mantissa)
    if upward:
        bits = right.cast(INT64)
        return (high + (bits.like(1) << bits >> 1) >> bits).cast(INT32)
    return rounding_shift(high.cast(INT32), right)


@costs(30)
def _round_once(code: Code, x: Vec, mantissa: Vec, shift: Vec) -> Vec:
    return x.cast(INT64) * mantissa + (shift.like(1) << shift >> 1) >> shift


@costs(6)
def _rescale_float32(code: Code, x: Vec, scale: Vec, whole: DType) -> Vec:
    return _whole((x.cast(FLOAT32) * scale).call("llvm.rint"), whole)


@costs(16)
def _rescale_float64(code: Code, x: Vec, scale: Vec, whole: DType) -> Vec:
    return _whole(round_away(x.cast(FLOAT64) * scale), whole)


def _whole(x: Vec, dtype: DType) -> Vec:
    bound = 2.0 ** (30 if dtype == INT32 else 40)
    return x.clamp(-bound, bound).cast(dtype)


@costs(3)
def _offset(code: Code, x: Vec, zero_point: Vec, dtype: DType) -> Vec:
    if dtype.itemsize == 1:
        return code.isa.narrow_to_bytes(x, zero_point, dtype)
    if dtype.itemsize == 2:
        bounded = x.clamp(-(1 << 20), 1 << 20).cast(INT32)
        return (bounded + zero_point.cast(INT32)).saturate(dtype)
    return (x.cast(INT64) + zero_point).saturate(dtype)


def _at_least(code: Code, x: Vec, low: Vec) -> Vec:
    return low.maximum(x)


def _at_most(code: Code, x: Vec, high: Vec) -> Vec:
    return high.minimum(x)
