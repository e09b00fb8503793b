"""What the contraction kernels share: exact integer sums in floats, and the stage that follows them.

BLAS has no integer types, but a float sum of integers is exact, in any order, while every partial sum
fits the mantissa. The weights bound those sums, so each layer takes the narrowest type that is safe.
"""

from functools import cached_property, partial

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.convolution import Contraction
from tfemu.delegate.quantization import Bounds, Requantization
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Step
from tfemu.runtime.kernels.calls import convert, leading, pixels_per_row
from tfemu.runtime.kernels.registry import is_constant
from tfemu.runtime.kernels.requantization import Pass, Shortcut, find_shortcut
from tfemu.runtime.kernels.scratch import scratch

BAND_SUMS = 1 << 16
"""How many sums to finish at a time, so that their several passes stay in the cache."""
_ROW_LENGTH = 1 << 12


class Accumulator:
    """Prepares one layer's operands for summing, and turns bands of sums into its output."""

    def __init__(self, layer: Contraction, x: Array, weights: Array, bias: Array) -> None:
        """The weights are [..., depth, channels]."""
        self._layer, self._bias, self._is_float = layer, bias, x.dtype.kind == "f"
        self._tiles: dict[tuple[int, int], Array] = {}
        self._blocks: dict[tuple[str, DType], Array] = {}
        self.setup: list[Step] = []
        """What must run first in every step."""
        self.dtype: DType = x.dtype
        self.zero = 0
        """What `load` makes of the input's zero point, and so what padding holds."""
        self.weights = weights
        if not self._is_float:
            self._prepare_integers(x, weights)

    def _prepare_integers(self, x: Array, weights: Array) -> None:
        layer = self._layer
        if is_constant(weights) and is_constant(self._bias) and weights.ndim == 2:
            # The zero point moves into the bias, so that loading the input is a plain conversion.
            self.zero = layer.input_zero_point
        codes = np.iinfo(x.dtype)
        low, high = (int(end) - layer.input_zero_point + self.zero for end in (codes.min, codes.max))
        if is_constant(weights):
            centred = np.subtract(weights, layer.weight_zero_point, dtype=np.float32)
            rising, total = (part.sum(-2, np.float64) for part in (np.maximum(centred, 0), centred))
            falling = rising - total
            reach = np.maximum(rising * high - falling * low, falling * high - rising * low)
            self._reach = reach.reshape(-1, weights.shape[-1]).max(0)
            self.dtype = _exact_type(self._reach.max())
            self.weights = centred.astype(self.dtype, copy=False)
            self.weights.flags.writeable = False
        else:
            limits = np.iinfo(weights.dtype)
            largest = max(limits.max - layer.weight_zero_point, layer.weight_zero_point - limits.min)
            self._reach = np.full(weights.shape[-1], float(largest * max(-low, high) * weights.shape[-2]))
            self.dtype = _exact_type(self._reach.max())
            self.weights = scratch(weights.shape, self.dtype)
            self.setup.append(_centre(weights, layer.weight_zero_point, self.weights))
        self._wraps = self._bias.dtype == np.int32
        if self.zero:
            self._bias = self._bias - self.zero * total.astype(np.int64)
            self._bias.flags.writeable = False

    def load(self, x: Array, target: Array) -> Step:
        """Return the call that writes part of the input in the type of the sums."""
        return _centre(x, self._layer.input_zero_point - self.zero, target)

    def working(self, name: str, shape: tuple[int, ...], dtype: DType | None = None) -> Array:
        """Return a working array for a band. The first band must be the largest."""
        key = name, self.dtype if dtype is None else dtype
        if key not in self._blocks:
            self._blocks[key] = scratch(shape, key[1])
        return leading(self._blocks[key], shape)

    def sums_for(self, out: Array) -> Array:
        """Return where to put the sums of a contiguous band of the output."""
        return out if out.dtype == self.dtype else self.working("sums", out.shape)

    def finish(self, sums: Array, out: Array) -> list[Step]:
        """Return the calls that add the bias to a band's sums and apply the stage."""
        if self._is_float:
            return self._in_place(self._float_passes, out)
        if self._shortcut:
            return self._take_shortcut(self._shortcut, sums, out)
        if isinstance(self._layer.stage, Bounds) and self._is_unbiased and self._never_wraps:
            return [convert(sums, out)] * (sums is not out) + self._in_place(self._float_passes, out)
        return [partial(self._by_definition, sums, out)]

    @cached_property
    def _is_unbiased(self) -> bool:
        return is_constant(self._bias) and not self._bias.any()

    @cached_property
    def _never_wraps(self) -> bool:
        return not self._wraps or bool(np.all(self._reach + np.abs(self._bias.astype(np.int64)) < 2**31))

    @cached_property
    def _shortcut(self) -> Shortcut | None:
        stage = self._layer.stage
        if isinstance(stage, Requantization) and is_constant(self._bias) and self._never_wraps:
            return find_shortcut(stage, self._bias, self._reach)
        return None

    @cached_property
    def _float_passes(self) -> list[Pass]:
        passes: list[Pass] = [] if self._is_unbiased else [(np.add, self._bias)]
        for function, bound in ((np.maximum, self._layer.stage.low), (np.minimum, self._layer.stage.high)):
            if np.isfinite(bound):
                # NumPy vectorises these two only when both operands are arrays.
                row = np.full(self._bias.shape, bound, np.float32)
                row.flags.writeable = False
                passes.append((function, row))
        return passes

    def _by_definition(self, sums: Array, out: Array) -> None:
        total = sums.astype(np.int64) + self._bias
        np.copyto(out, self._layer.stage.apply(total.astype(np.int32) if self._wraps else total))

    def _take_shortcut(self, shortcut: Shortcut, sums: Array, out: Array) -> list[Step]:
        wide = sums if sums.dtype == np.float64 else self.working("wide", out.shape, np.dtype(np.float64))
        # Narrow sums are spent once they are widened, and their memory is already in the cache.
        codes = (
            sums.view(np.int32)
            if sums.itemsize == 4
            else self.working("codes", out.shape, np.dtype(np.int32))
        )
        return [
            *[convert(sums, wide)] * (wide is not sums),
            *self._in_place(shortcut.passes, wide),
            convert(wide, codes),
            partial(codes.clip, np.int32(shortcut.low), np.int32(shortcut.high), codes),
            convert(codes, out),
        ]

    def _in_place(self, passes: list[Pass], band: Array) -> list[Step]:
        # NumPy pays for each row of a broadcast, so several pixels make one long row.
        channels = self._bias.size
        repeats = pixels_per_row(band.size // channels, channels, _ROW_LENGTH)
        calls: list[Step] = []
        for position, (function, operand) in enumerate(passes):
            rows, operands = band.reshape(-1, channels * repeats), [] if operand is None else [operand]
            if operand is self._bias and not is_constant(operand):
                rows = band.reshape(-1, channels)
            elif operand is not None and operand.ndim:
                if (position, repeats) not in self._tiles:
                    self._tiles[position, repeats] = np.tile(operand, repeats)
                operands = [self._tiles[position, repeats]]
            calls.append(partial(function, rows, *operands, out=rows))
        return calls


def _exact_type(reach: float) -> DType:
    return np.dtype(np.float32 if reach <= 2**24 else np.float64 if reach <= 2**53 else np.int64)


def _centre(codes: Array, zero_point: int, target: Array) -> Step:
    if zero_point == 0:
        return convert(codes, target)
    return partial(np.subtract, codes, zero_point, out=target, dtype=target.dtype)
