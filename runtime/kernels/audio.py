"""TFLite Micro's audio front end, with its bits. Complex numbers here hold whole parts, exactly."""

from math import isqrt

import numpy as np

from tfemu.delegate.fixed_point import bit_length
from tfemu.delegate.layers.audio import (
    AutoGain,
    AutoScale,
    FixedPointFft,
    FixedPointLog,
    NearestRoot,
    SpectralSubtraction,
)
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Step
from tfemu.runtime.kernels.registry import Host, eager_kernel, kernel

ONE = 32767
_WORD = 2**32 - 1
_SEGMENTS = np.arange(129) / 128
LOG2_EXCESS = np.rint(65536 * (np.log2(1 + _SEGMENTS) - _SEGMENTS)).astype(np.int64)
LN_2 = 45426


@kernel(AutoScale)
def auto_scale(layer: AutoScale, x: Array, out: Array, shift: Array) -> Step:
    def step() -> None:
        peak = int(np.abs(x, dtype=np.int32).max(initial=0))
        shift[...] = max(15 - peak.bit_length(), 0) if peak else 0
        np.left_shift(x, int(shift), out=out)

    return step


def _parts(z: Array) -> Array:
    return np.ascontiguousarray(z, np.complex128).view(np.float64)


def _wrapped(z: Array) -> Array:
    """Round both parts down, into 16 bits."""
    return np.floor(_parts(z)).astype(np.int64).astype(np.int16).astype(np.float64).view(np.complex128)


def _times(z: Array, factor: Array | int) -> Array:
    """Multiply by Q15 numbers, rounding half up."""
    return _wrapped(z * factor / 32768 + (0.5 + 0.5j))


def twiddles(turns: Array) -> Array:
    return _wrapped(ONE * np.exp(-2j * np.pi * turns) + (0.5 + 0.5j))


def _transform(z: Array) -> Array:
    """Decimate in time, by four while that is possible. Each stage divides by its radix."""
    length = z.shape[-1]
    if length == 1:
        return z
    radix = 2 if length % 4 else 4
    parts = _transform(z.reshape(*z.shape[:-1], -1, radix).swapaxes(-1, -2))
    parts = _times(parts, ONE // radix)
    turns = np.outer(range(1, radix), range(length // radix)) / length
    parts[..., 1:, :] = _times(parts[..., 1:, :], twiddles(turns))
    butterfly = np.rint(np.fft.fft(np.eye(radix)))
    return _wrapped(butterfly @ parts).reshape(z.shape)


@kernel(FixedPointFft)
def fixed_point_fft(layer: FixedPointFft, x: Array, out: Array) -> Step:
    half = layer.length // 2
    bins = np.arange(1, half // 2 + 1)
    factors = twiddles(bins / layer.length + 0.25)

    def step() -> None:
        padded = np.zeros((*x.shape[:-1], layer.length))
        padded[..., : x.shape[-1]] = x
        # Even and odd samples go through one transform of half the length, and are then told apart.
        packed = _transform(padded.view(np.complex128))
        first = _times(packed[..., :1], ONE // 2)
        low, high = (
            _times(z, ONE // 2) for z in (packed[..., bins], _wrapped(packed[..., half - bins].conj()))
        )
        even, odd = _wrapped(low + high), _times(_wrapped(low - high), factors)
        spectrum = np.empty((*x.shape[:-1], half + 1), np.complex128)
        spectrum[..., :1], spectrum[..., half:] = first.real + first.imag, first.real - first.imag
        spectrum[..., bins] = (even + odd) / 2
        spectrum[..., half - bins] = (even - odd).conj() / 2
        out[...] = _parts(_wrapped(spectrum))

    return step


def _nearest_root(number: int) -> int:
    root = isqrt(number)
    return min(root + (number - root * root > root), _WORD if number > _WORD else 0xFFFF)


@kernel(NearestRoot)
def nearest_root(layer: NearestRoot, x: Array, out: Array) -> Step:
    def step() -> None:
        out.ravel()[:] = [_nearest_root(number) for number in x.ravel().tolist()]

    return step


@eager_kernel(SpectralSubtraction)
def spectral_subtraction(layer: SpectralSubtraction, host: Host, x: Array) -> list[Array]:
    level = x.astype(np.uint64)
    fine = level << layer.noise_bits & _WORD
    smoothing, retention = (
        np.resize(np.array(pair, np.uint64), x.shape) for pair in (layer.smoothing, layer.retention)
    )
    old = host.state.objects.get((layer, x.shape), np.zeros_like(level))
    noise = fine * smoothing + old * retention >> layer.weight_bits & _WORD
    taken = np.minimum(noise, fine)
    noise = host.state.objects[layer, x.shape] = taken if layer.clamps else noise
    least = level * layer.least_share >> layer.weight_bits & _WORD
    return [np.maximum(fine - taken >> layer.noise_bits, least).astype(np.uint32), noise.astype(np.uint32)]


def _gains(noise: Array, table: Array) -> Array:
    """Interpolate a parabola, which the bit length chooses, at the ten bits after the leading one."""
    length = np.maximum(bit_length(noise), 2)
    fraction = (noise << 11) >> length & 1023
    constant, linear, square = (table[4 * length - 6 + term] for term in range(3))
    rise = (((square * fraction >> 5) + (linear << 5)) * fraction).astype(np.int32) + (1 << 14) >> 15
    return np.where(noise <= 2, table[np.minimum(noise, 2)], rise + constant).astype(np.int16)


@kernel(AutoGain)
def auto_gain(layer: AutoGain, x: Array, noise: Array, table: Array, out: Array) -> Step:
    def step() -> None:
        gains = _gains(noise.astype(np.int64), table.astype(np.int64)).astype(np.uint32)
        ratio = (x.astype(np.uint64) * gains >> layer.shift).astype(np.uint32)
        # The ratio has 12 fraction bits and the result 6: a quarter of the square below 2, then 1 less.
        out[...] = np.where(ratio < 2 << 12, ratio * ratio >> 20, (ratio >> 6) - 64)

    return step


@kernel(FixedPointLog)
def fixed_point_log(layer: FixedPointLog, x: Array, out: Array) -> Step:
    def step() -> None:
        scaled = np.maximum(x << layer.shift, 1).astype(np.int64)
        power = bit_length(scaled) - 1
        fraction = ((scaled << 16) >> power) - (1 << 16)
        segment, offset = np.divmod(fraction, 512)
        low, high = LOG2_EXCESS[segment], LOG2_EXCESS[segment + 1]
        binary = (power << 16) + fraction + low + ((high - low) * offset >> 16)
        natural = LN_2 * binary + (1 << 15) >> 16
        out[...] = np.minimum((layer.scale * natural + (1 << 15) & _WORD) >> 16, ONE)

    return step
