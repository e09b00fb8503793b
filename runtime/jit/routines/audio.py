"""The integer steps of TFLite Micro's audio front end, with the bits of their numpy kernels."""

from dataclasses import dataclass
from math import log2

import numpy as np

from tfemu.delegate.layers.audio import AutoGain, AutoScale, FixedPointFft, FixedPointLog, NearestRoot
from tfemu.parsers.model import Array
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.fixed_point import bit_length
from tfemu.runtime.jit.formula import costs
from tfemu.runtime.jit.isa.portable import look_up
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import fill, fold_row, lanes_for
from tfemu.runtime.jit.routines.sweep import plan_elementwise
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import FLOAT64, INT16, INT32, INT64, Index, Vec
from tfemu.runtime.kernels.audio import LN_2, LOG2_EXCESS, ONE, twiddles
from tfemu.runtime.weights import Packed

_UINT32, _UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
_WORD = 2**32 - 1


@dataclass(frozen=True)
class ShiftToFill:
    """The arguments are the output, the shift and the input."""

    size: int

    def emit(self, code: Code) -> None:
        out, x, lanes = code.argument(0, INT16), code.argument(2, INT16), lanes_for(self.size, code.isa.lanes)

        def magnitudes(start: Index, count: int) -> Vec:
            return abs((x + start).load(count).cast(INT32))

        peak = fold_row(code, self.size, lanes, magnitudes, Vec.maximum, code.constant(0, INT32)).cast(INT64)
        shift = (15 - bit_length(peak)).maximum(0).where(peak > 0, 0)
        code.argument(1, INT32).store(shift.cast(INT32))
        for start in code.tiles(self.size, lanes):
            (out + start).store((x + start).load(lanes) << shift.cast(INT16))


def plan_auto_scale(request: Request, layer: AutoScale) -> Task:
    return Task(ShiftToFill(request.out.size), [*request.outputs, *request.inputs], 1, request.out.size / 4)


def _wide(z: Vec) -> Vec:
    return z.cast(INT32)


def _scaled(z: Vec, divisor: int) -> Vec:
    return (_wide(z) * (ONE // divisor) + (1 << 14) >> 15).cast(INT16)


def _conjugate(z: Vec) -> Vec:
    return z.pick([0, 3], -z)


def _times(z: Vec, factor: Vec) -> Vec:
    """A complex number is two int16 lanes."""
    z, factor = _wide(z), _wide(factor)
    product = z * factor.pick([0, 0]) + _conjugate(z).pick([1, 0]) * factor.pick([1, 1])
    return (product + (1 << 14) >> 15).cast(INT16)


@dataclass(frozen=True)
class FixedPointTransform:
    """An item is one row. The arguments: the output, the input, where each sample starts, the twiddles."""

    samples: int
    length: int

    def emit(self, code: Code) -> None:
        half, points = self.length // 2, code.scratch.view(INT16)
        for row in code.between(code.begin, code.end):
            fill(code, points, self.length, 0)
            for sample in code.loop(self.samples):
                place = points + (code.argument(2, INT64) + sample).load()
                place.store((code.argument(1, INT16) + row * self.samples + sample).load())
            span = 1
            for radix in reversed(_radices(half)):
                for block in code.loop(half // (span * radix)):
                    for within in code.loop(span):
                        self._emit_butterfly(
                            code, points + 2 * (block * span * radix + within), radix, span, within
                        )
                span *= radix
            self._emit_bins(code, code.argument(0, INT16) + row * (self.length + 2), points)

    def _emit_butterfly(self, code: Code, first: Ptr, radix: int, span: int, within: Index) -> None:
        parts = [_scaled((first + 2 * span * n).load(2), radix) for n in range(radix)]
        for n in range(1, radix):
            turn = within * (n * self.length // (2 * span * radix))
            parts[n] = _times(parts[n], (code.argument(3, INT16) + 2 * turn).load(2))
        if radix == 2:
            results = [parts[0] + parts[1], parts[0] - parts[1]]
        else:
            a, b, c, d = parts
            turned = _conjugate((b - d).pick([1, 0]))
            results = [a + c + (b + d), a - c + turned, a + c - (b + d), a - c - turned]
        for n, result in enumerate(results):
            (first + 2 * span * n).store(result)

    def _emit_bins(self, code: Code, out: Ptr, points: Ptr) -> None:
        """Even and odd samples went through one transform of half the length, and are now told apart."""
        half, (real, imaginary) = self.length // 2, _scaled(points.load(2), 2).split(1)
        for end, value in ((0, real + imaginary), (half, real - imaginary)):
            (out + 2 * end).store(value.pick([0, 1], value.like(0)))
        for number in code.between(1, half // 2 + 1):
            low = _scaled((points + 2 * number).load(2), 2)
            high = _scaled(_conjugate((points + 2 * (half - number)).load(2)), 2)
            factor = (code.argument(3, INT16) + 2 * (half + number)).load(2)
            even, odd = _wide(low + high), _wide(_times(low - high, factor))
            (out + 2 * number).store((even + odd >> 1).cast(INT16))
            (out + 2 * (half - number)).store((_conjugate(even - odd) >> 1).cast(INT16))


def _radices(points: int) -> list[int]:
    """By four while that is possible, the last stage first."""
    bits = points.bit_length() - 1
    return [4] * (bits // 2) + [2] * (bits % 2)


def _places(length: int) -> Array:
    radices = _radices(length // 2)
    digits = np.arange(length, dtype=INT64).reshape([*radices, 2])
    return digits.transpose([*reversed(range(len(radices))), len(radices)]).ravel()


def _factors(length: int) -> Array:
    """Return those of the butterflies, and then those that tell even and odd samples apart."""
    half = length // 2
    turns = np.concatenate([np.arange(half) / half, np.arange(half // 2 + 1) / length + 0.25])
    return twiddles(turns).view(FLOAT64).astype(INT16)


def plan_fixed_point_fft(request: Request, layer: FixedPointFft) -> Task:
    (x,), length = request.inputs, layer.length
    arguments = request.out, x, Packed(_places, (length,)), Packed(_factors, (length,))
    rows = x.size // x.shape[-1]
    return Task(
        FixedPointTransform(x.shape[-1], length),
        arguments,
        rows,
        3 * rows * length * log2(length),
        2 * length,
    )


@costs(30)
def _nearest_root(code: Code, x: Vec) -> Vec:
    root = x.cast(FLOAT64).call("llvm.sqrt").cast(INT64).minimum(_WORD).view(_UINT64)
    root -= (root * root > x).cast(_UINT64)
    root += (x - root * root > root).cast(_UINT64)
    return root.minimum(x.like(_WORD).where(x > _WORD, 0xFFFF)).cast(_UINT32)


def plan_nearest_root(request: Request, layer: NearestRoot) -> Task:
    return plan_elementwise(
        request, request.sketch.apply(_nearest_root, request.sketch.read(*request.inputs))
    )


@costs(120)
def _auto_gain(code: Code, x: Vec, noise: Vec, table: Ptr, shift: int) -> Vec:
    noise = noise.cast(INT64)
    length = bit_length(noise).maximum(2)
    fraction = noise << 11 >> length & 1023
    constant, linear, square = (look_up(table + term, 4 * length - 6).cast(INT64) for term in range(3))
    rise = (((square * fraction >> 5) + (linear << 5)) * fraction).cast(INT32) + (1 << 14) >> 15
    gains = look_up(table, noise.minimum(2)).where(noise <= 2, rise.cast(INT16) + constant.cast(INT16))
    ratio = (x.cast(_UINT64) * gains.cast(_UINT32).cast(_UINT64) >> shift).cast(_UINT32)
    return (ratio * ratio >> 20).where(ratio < 2 << 12, (ratio >> 6) - 64)


def plan_auto_gain(request: Request, layer: AutoGain) -> Task:
    (x, noise, gains), sketch = request.inputs, request.sketch
    operands = sketch.read(x), sketch.read(noise), sketch.table(gains.values)
    return plan_elementwise(request, sketch.apply(_auto_gain, *operands, layer.shift))


@costs(70)
def _logarithm(code: Code, x: Vec, table: Ptr, scale: Vec, shift: int) -> Vec:
    scaled = (x.cast(INT64) << shift & _WORD).maximum(1)
    power = bit_length(scaled) - 1
    fraction = (scaled << 16 >> power) - (1 << 16)
    low, high = (look_up(table + side, fraction >> 9) for side in range(2))
    binary = (power << 16) + fraction + low + ((high - low) * (fraction & 511) >> 16)
    natural = binary * LN_2 + (1 << 15) >> 16
    return ((scale * natural + (1 << 15) & _WORD) >> 16).minimum(ONE).cast(INT16)


def plan_fixed_point_log(request: Request, layer: FixedPointLog) -> Task:
    sketch = request.sketch
    operands = sketch.read(*request.inputs), sketch.table(LOG2_EXCESS), sketch.parameter(layer.scale, INT64)
    return plan_elementwise(request, sketch.apply(_logarithm, *operands, layer.shift))
