"""Integer requantisation as data. `apply` is its definition; backends must give the same bits."""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfemu.delegate.graph import DType, require
from tfemu.parsers.model import Array

Int64s = NDArray[np.int64]


class Rounding(Enum):
    """How an integer is multiplied by a real number and made an integer again."""

    DOUBLE = "double"
    """A Q31 product rounded half up, then a shift rounded half away from zero."""
    UPWARD = "upward"
    """As DOUBLE, but the shift also rounds half up, as NEON's does."""
    SINGLE = "single"
    """A Q31 product and its shift, rounded half up once."""
    REDUCED = "reduced"
    """As SINGLE with the mantissa cut to Q15, so that a 48-bit accumulator fits."""
    FLOAT64 = "float64"
    """A double product, rounded half away from zero."""
    FLOAT32 = "float32"
    """A float32 product, rounded half to even."""

    @property
    def is_twofold(self) -> bool:
        """Whether the product and the shift are each rounded, in 32 bits."""
        return self in (Rounding.DOUBLE, Rounding.UPWARD)


def all_codes(dtype: DType) -> Array:
    """Return every code of an 8-bit or 16-bit type, lowest first."""
    limits = np.iinfo(dtype)
    return np.arange(limits.min, limits.max + 1).astype(dtype)


def round_half_away(x: ArrayLike) -> Array:
    """Round as C's `round` does, keeping the float type."""
    whole: Array = np.trunc(x)
    # Adding a half first would be wrong just below 0.5 and for large odd values.
    return np.asarray(whole + np.trunc((x - whole) * whole.dtype.type(2)))


def multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike, fused: bool) -> Array:
    """Return a * b + c. Fused, it takes float32 numbers and rounds once, as a double holds their product."""
    if not fused:
        return np.asarray(np.add(np.multiply(a, b), c))
    x, y, z = (np.asarray(each, np.float32).astype(np.float64) for each in (a, b, c))
    return np.asarray(x * y + z, np.float32)


def rounding_shift(x: Array, bits: ArrayLike) -> Array:
    """Divide integers by 2**bits, rounding half away from zero."""
    half = (np.int64(1) << np.asarray(bits)) >> 1
    return np.asarray((x + half - ((x < 0) & (half > 0))) >> bits)


def doubling_high_product(a: ArrayLike, b: ArrayLike) -> Array:
    """Multiply two Q31 numbers, rounding half up."""
    return np.asarray((np.asarray(a, np.int64) * np.asarray(b, np.int64) + (1 << 30)) >> 31)


def split_multiplier(real: ArrayLike) -> tuple[Int64s, Int64s]:
    """Return the Q31 mantissas and the exponents of real multipliers. Tiny ones become zero."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    mantissa = round_half_away(fraction * 2.0**31).astype(np.int64)
    carried = mantissa == 1 << 31
    mantissa, exponent = np.where(carried, 1 << 30, mantissa), exponent.astype(np.int64) + carried
    return np.where(exponent < -31, 0, mantissa), np.where(exponent < -31, 0, exponent)


@dataclass(frozen=True, eq=False)
class Rescale:
    """A real multiplier for integers: one (rank 0), or one for each index of the last axis."""

    real: NDArray[np.float64]
    mantissa: Int64s
    exponent: Int64s
    rounding: Rounding

    @classmethod
    def of(cls, real: ArrayLike, rounding: Rounding = Rounding.DOUBLE) -> "Rescale":
        real = np.asarray(real, np.float64)
        real = real.reshape(()) if real.size == 1 else real
        largest = np.abs(real).max(initial=0)
        require(largest < 2.0**30, f"its scales give the multiplier {largest:g}, which is out of range")
        return cls(real, *split_multiplier(real), rounding)

    @classmethod
    def of_fixed_point(
        cls, mantissa: Array | int, exponent: Array | int, rounding: Rounding = Rounding.DOUBLE
    ) -> "Rescale":
        real = np.asarray(mantissa * 2.0 ** (exponent - 31))
        return cls(real, np.asarray(mantissa, np.int64), np.asarray(exponent, np.int64), rounding)

    @property
    def channels(self) -> int:
        return self.real.size

    @property
    def reduced_mantissa(self) -> Int64s:
        return np.asarray(np.minimum((self.mantissa + (1 << 15)) >> 16, 32767))

    def select(self, channels: Array) -> "Rescale":
        """Return the multipliers of these channels, in their order."""
        if self.real.ndim == 0:
            return self
        return Rescale(self.real[channels], self.mantissa[channels], self.exponent[channels], self.rounding)

    def apply(self, x: Array) -> Int64s:
        x = np.asarray(x, np.int64)
        match self.rounding:
            case Rounding.DOUBLE | Rounding.UPWARD:
                # The left shift wraps in 32 bits, as it does in the reference kernels.
                shifted = (x << np.maximum(self.exponent, 0)).astype(np.int32)
                high = doubling_high_product(shifted, self.mantissa)
                shift = rounding_shift if self.rounding is Rounding.DOUBLE else shift_half_up
                return shift(high, np.maximum(-self.exponent, 0))
            case Rounding.SINGLE:
                return shift_half_up(x * self.mantissa, 31 - self.exponent)
            case Rounding.REDUCED:
                return shift_half_up(x * self.reduced_mantissa, np.maximum(15 - self.exponent, 0))
            case Rounding.FLOAT64:
                return _saturated(round_half_away(x * self.real))
            case Rounding.FLOAT32:
                return _saturated(np.rint(x.astype(np.float32) * self.real.astype(np.float32)))


def shift_half_up(x: Array, bits: ArrayLike) -> Array:
    return np.asarray((x + ((np.int64(1) << np.asarray(bits)) >> 1)) >> bits)


def _saturated(whole: Array) -> Int64s:
    return np.asarray(np.clip(whole, -(2.0**40), 2.0**40), np.int64)


@dataclass(frozen=True, eq=False)
class Requantization:
    """The last stage of an integer layer: rescale the accumulator, add the zero point and clamp."""

    rescale: Rescale
    zero_point: int
    dtype: DType
    low: int
    high: int

    @classmethod
    def to(cls, dtype: DType, zero_point: int, rescale: Rescale) -> "Requantization":
        """Return the stage that clamps to the type's whole range."""
        limits = np.iinfo(dtype)
        require(limits.min <= zero_point <= limits.max, f"zero point {zero_point} does not fit {dtype}")
        return cls(rescale, zero_point, dtype, int(limits.min), int(limits.max))

    def clamped(self, low: float, high: float) -> "Requantization":
        """Return this stage followed by a clamp."""
        floor, ceiling = (int(min(max(bound, low), high)) for bound in (self.low, self.high))
        return replace(self, low=floor, high=ceiling)

    def apply(self, accumulator: Array) -> Array:
        codes = self.rescale.apply(accumulator) + self.zero_point
        return np.asarray(np.clip(codes, self.low, self.high), self.dtype)


@dataclass(frozen=True)
class Bounds:
    """The last stage of a layer that writes float32: convert the accumulator and clamp. NaN stays."""

    low: float = -np.inf
    high: float = np.inf

    @property
    def dtype(self) -> DType:
        return np.dtype(np.float32)

    def clamped(self, low: float, high: float) -> "Bounds":
        return Bounds(*(min(max(bound, low), high) for bound in (self.low, self.high)))

    def apply(self, accumulator: Array) -> Array:
        return np.asarray(np.clip(accumulator.astype(np.float32), self.low, self.high), np.float32)


Stage = Requantization | Bounds
