"""Requantisation in a few float64 passes, where that provably gives the bits of `Requantization.apply`.

Every rounding is a floor of a linear function, or two of them in a row. The products can need more than
float64's 53 bits, so a channel is accepted only if its range shows that they do not, or if it agrees
with the definition on both sides of every step between two codes.
"""

from dataclasses import dataclass, replace

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.quantization import Requantization, Rescale, Rounding
from tfemu.parsers.model import Array

Pass = tuple[np.ufunc, Array | None]
"""A function to apply in place, and its second operand: one number, or one for each channel."""

# Scaling a multiple of 2**-31 by this moves a tie, and nothing else, across the half beyond it.
_AWAY_FROM_ZERO = 1 + 2.0**-32
_MOST_CHANNELS_TO_TRY = 4096


@dataclass(frozen=True)
class Shortcut:
    """Run the passes on float64 sums, truncate to int32, clamp to `low` and `high`, and keep the low bits.

    The values carry an offset of the output type's whole range, which makes truncation a floor.
    """

    passes: list[Pass]
    low: int
    high: int

    def codes(self, sums: Array, channels: Array, dtype: DType) -> Array:
        """Compute as a kernel does, for sums whose last axis holds these channels."""
        for function, operand in self.passes:
            operands = [] if operand is None else [operand[channels] if operand.ndim else operand]
            sums = function(sums, *operands)
        return sums.astype(np.int32).clip(self.low, self.high).astype(dtype)


def find_shortcut(stage: Requantization, bias: Array, reach: Array) -> Shortcut | None:
    """Return a shortcut for `stage(sums + bias)`, given that no channel's |sums| exceed its `reach`."""
    rescale, offset = stage.rescale, 256**stage.dtype.itemsize
    peak = reach + np.abs(bias.astype(np.float64))
    if offset > 1 << 16 or np.any(rescale.real < 0) or np.any(peak * rescale.real >= 2.0**30):
        return None
    if np.any(peak >= (2.0**31 if rescale.rounding.is_twofold else 2.0**47)):
        return None
    recipe = _recipe(stage, bias.astype(np.float64), stage.zero_point + offset + 0.5)
    if recipe is None:
        return None
    passes, unit = recipe
    shortcut = Shortcut(passes, stage.low + offset, stage.high + offset)
    # Outside this magnitude the clamp decides. Within it, all terms are whole multiples of the unit.
    magnitude = np.abs(bias * rescale.real) + 3 * offset
    doubtful = np.flatnonzero(magnitude >= 2.0**53 * unit)
    if doubtful.size and not _agrees(shortcut, stage, bias, reach, doubtful):
        return None
    return shortcut


def _recipe(stage: Requantization, bias: Array, centre: float) -> tuple[list[Pass], Array] | None:
    """Return passes that are right in exact arithmetic, and the finest step that they must resolve."""
    rescale = stage.rescale
    unit = np.ldexp(1.0, rescale.exponent - 31)
    match rescale.rounding:
        case Rounding.SINGLE:
            return _linear(rescale.mantissa * unit, bias, centre), unit
        case Rounding.REDUCED if np.all(rescale.exponent < 15):
            return _linear(rescale.reduced_mantissa * unit * 2**16, bias, centre), unit * 2**16
        case Rounding.FLOAT64:
            # The first product rounds just as the definition's does, so nothing is in doubt.
            halves: list[Pass] = [(np.add, bias), (np.multiply, 2 * rescale.real), (np.trunc, None)]
            return halves + _shift_away_from_zero(np.asarray(0.5), centre), np.asarray(np.inf)
        case Rounding.DOUBLE:
            return _double_rounding(rescale, bias, centre, stage.low < stage.zero_point), unit
        case Rounding.UPWARD:
            return _double_rounding(rescale, bias, centre, False), unit
    return None


def _linear(slope: Array, bias: Array, intercept: Array | float) -> list[Pass]:
    return [(np.multiply, slope), (np.add, bias * slope + intercept)]


def _shift_away_from_zero(factor: Array, centre: float) -> list[Pass]:
    return [(np.multiply, factor * _AWAY_FROM_ZERO), (np.add, np.asarray(centre))]


def _double_rounding(rescale: Rescale, bias: Array, centre: float, lowers_negative_ties: bool) -> list[Pass]:
    slope = np.ldexp(rescale.mantissa, rescale.exponent - 31)
    factor = np.ldexp(1.0, np.minimum(rescale.exponent, 0))
    if not lowers_negative_ties:
        # Both roundings are then half up, and merge into one.
        return _linear(slope, bias, centre + np.where(factor < 1, factor / 2, 0))
    return [*_linear(slope / factor, bias, 0.5), (np.floor, None), *_shift_away_from_zero(factor, centre)]


def _agrees(shortcut: Shortcut, stage: Requantization, bias: Array, reach: Array, channels: Array) -> bool:
    """Compare with the definition. Both never fall, so equal values at two sums settle all between."""
    if stage.dtype.itemsize > 1 or channels.size > _MOST_CHANNELS_TO_TRY:
        return False
    stage = replace(stage, rescale=stage.rescale.select(channels))
    bias, reach = bias[channels], np.broadcast_to(reach, bias.shape)[channels]
    sums = _around_steps(stage, bias, reach)
    expected = stage.apply(sums.astype(np.int64) + bias)
    settled = (np.diff(sums, axis=0) <= 1) | (expected[1:] == expected[:-1])
    return bool(settled.all() and np.array_equal(shortcut.codes(sums, channels, stage.dtype), expected))


def _around_steps(stage: Requantization, bias: Array, reach: Array) -> Array:
    """Return, in rising order for each channel, its extreme sums and those near each change of code."""
    rescale = stage.rescale
    mantissa = rescale.reduced_mantissa << 16 if rescale.rounding is Rounding.REDUCED else rescale.mantissa
    slope = np.ldexp(np.maximum(mantissa, 1), rescale.exponent - 31)
    slope = np.where(mantissa > 0, slope, 2.0**-64)
    # Only the codes that the sums can reach have steps, and a dead channel reaches one or two.
    first = np.maximum(np.floor((bias - reach) * slope), stage.low - stage.zero_point)
    count = min(int(np.max(2 * reach * slope)) + 3, stage.high - stage.low)
    nearest = np.rint((first + np.arange(count)[:, None] + 0.5) / slope) - bias
    points = np.concatenate([[-reach, reach], *(nearest + shift for shift in range(-2, 3))])
    return np.sort(np.clip(points, -reach, reach), axis=0)
