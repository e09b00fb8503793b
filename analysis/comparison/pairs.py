"""Both sides' values for one tensor, read in blocks so that a large tensor needs little more memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfemu.analysis.comparison.frames import Call
from tfemu.analysis.scales import EMPTY_RANGE, STANDS_FOR_INFINITY
from tfemu.parsers.enums import TensorType
from tfemu.parsers.inputs.values import integer_range, quantization_of, real_values
from tfemu.parsers.model import Array, Tensor

_BLOCK = 1 << 16
_FLOAT32_NOISE = 1e-6


@dataclass(frozen=True)
class Block:
    """Real values in double precision."""

    start: int
    got: Array
    expected: Array
    differs: Array
    """Zeros of either sign are equal, and so are all NaNs."""

    def distances(self) -> Array:
        """A NaN or infinity on one side is infinitely far."""
        with np.errstate(invalid="ignore", over="ignore"):
            apart = np.abs(self.got - self.expected)
        return np.where(self.differs, np.nan_to_num(apart, nan=np.inf, posinf=np.inf), 0)


@dataclass(frozen=True)
class Pair:
    """The stored values of every call, flat. Those of a twin are real ones."""

    tensor: Tensor
    got: Array
    expected: Array
    shapes: Mapping[Call, tuple[int, ...]]
    of_twin: bool = False

    @property
    def is_integer(self) -> bool:
        return self.got.dtype.kind in "biu" and self.tensor.dtype.kind != "O"

    @property
    def channels(self) -> int:
        widths = {shape[-1] if shape else 1 for shape in self.shapes.values()}
        return max(widths.pop(), 1) if len(widths) == 1 else 1

    @cached_property
    def scale(self) -> float:
        quantization = quantization_of(self.tensor)
        scale = float(quantization.scales.max()) if quantization else 1.0
        # With a damaged scale, only the stored steps mean anything.
        return scale if math.isfinite(scale) else 1.0

    def real(self, stored: Array) -> Array:
        quantization = quantization_of(self.tensor)
        wide = _widened(stored)
        return np.asarray((wide - quantization.zero_point) * self.scale) if quantization else wide

    def blocks(self) -> Iterator[Block]:
        for start in range(0, self.got.size, _BLOCK):
            got, expected = self.got[start : start + _BLOCK], self.expected[start : start + _BLOCK]
            if self.of_twin:
                yield self._twin_block(start, got, _widened(expected))
                continue
            differs = got != expected
            if got.dtype.kind in "fc":
                differs &= ~(np.isnan(got) & np.isnan(expected))
            yield Block(start, self.real(got), self.real(expected), differs)

    def largest_distance(self) -> float:
        return max((float(block.distances().max()) for block in self.blocks()), default=0)

    def _twin_block(self, start: int, stored: Array, expected: Array) -> Block:
        """A mask or the padding of a pool is an infinity, for which the end of a real range will do."""
        got = self.real(stored)
        is_far = np.abs(got) >= STANDS_FOR_INFINITY
        is_low, is_high = is_far & (got.real < 0), is_far & (got.real > 0)
        if self.is_integer:
            lowest, highest = integer_range(self.tensor)
            if (highest - lowest) * self.scale > EMPTY_RANGE:
                # A symmetric range leaves the lowest code out.
                is_low, is_high = is_low | (stored <= lowest + 1), is_high | (stored >= highest)
        else:
            is_low |= stored.real <= np.finfo(stored.dtype).min
        is_padding = is_low & (expected.real <= -STANDS_FOR_INFINITY)
        is_padding |= is_high & (expected.real >= STANDS_FOR_INFINITY)
        got, expected = np.where(is_padding, 0, got), np.where(is_padding, 0, expected)
        # Finer than this is the noise of float32, which would make a mere RESHAPE look inexact.
        noise = _FLOAT32_NOISE if quantization_of(self.tensor) else 0
        return Block(start, got, expected, ~np.isclose(got, expected, noise, 0, equal_nan=True))


def pair_up(tensor: Tensor, arrays: Mapping[Call, tuple[Array, Array]], twin: Tensor | None = None) -> Pair:
    """Join arrays of equal shapes. `twin` describes the expected ones, if they are from another model."""
    shapes = {call: got.shape for call, (got, _) in arrays.items()}
    got, expected = (_joined([both[side] for both in arrays.values()]) for side in (0, 1))
    if tensor.dtype.kind == "O":
        # Strings are equal or not, so each becomes its rank.
        ranks = np.unique(np.concatenate([got, expected]).astype(bytes), return_inverse=True)[1]
        got, expected = np.split(ranks.astype(np.float64), 2)
        return Pair(tensor, got, expected, shapes)
    expected = _decoded(expected, twin or tensor)
    if twin is None:
        return Pair(tensor, _decoded(got, tensor), expected, shapes)
    return Pair(tensor, _decoded(got, tensor), real_values(expected, twin).ravel(), shapes, of_twin=True)


def _joined(arrays: list[Array]) -> Array:
    return arrays[0].ravel() if len(arrays) == 1 else np.concatenate([array.ravel() for array in arrays])


def _decoded(array: Array, tensor: Tensor) -> Array:
    is_bits = tensor.type is TensorType.BFLOAT16 and array.dtype == np.uint16
    return (array.astype(np.uint32) << 16).view(np.float32) if is_bits else array


def _widened(array: Array) -> Array:
    return np.asarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)
