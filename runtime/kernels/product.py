"""Products with packed weights, which are expanded a band at a time, and the quantisation of their inputs."""

from collections.abc import Callable

import numpy as np

from tfemu.delegate.layers.product import PackedProduct, QuantizeRows
from tfemu.delegate.packed import WeightFormat
from tfemu.delegate.quantization import round_half_away
from tfemu.parsers.constants import unpack
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Step
from tfemu.runtime.kernels.registry import is_constant, kernel

_BAND_WEIGHTS = 1 << 18
# Weights up to this count are expanded once and kept.
_FEW_WEIGHTS = 1 << 16
# This many products of 255 and 128 stay below 2**24, so that float32 sums them exactly.
_EXACT_DEPTH = 512


@kernel(QuantizeRows)
def quantize_rows(layer: QuantizeRows, x: Array, codes: Array, scales: Array, zero_points: Array) -> Step:
    rows, codes, scales, zero_points = (a.reshape(scales.size, -1) for a in (x, codes, scales, zero_points))
    choose = _asymmetric if layer.asymmetric else _symmetric

    def step() -> None:
        low, high = (extreme.reduce(rows, 1, keepdims=True, initial=0) for extreme in (np.fmin, np.fmax))
        scales[:], gains, zero_points[:] = choose(low, high)
        steps = round_half_away((rows * gains).clip(-256, 256))
        steps[np.isnan(steps)] = 0
        codes[:] = np.clip(steps + zero_points, -128 if layer.asymmetric else -127, 127)

    return step


def _symmetric(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Return the scales, what the inputs are multiplied by, and the zero points."""
    peak = np.maximum(-low, high)
    peak[peak == 0] = 127
    return peak / np.float32(127), np.float32(127) / peak, np.zeros_like(peak)


def _asymmetric(low: Array, high: Array) -> tuple[Array, Array, Array]:
    span = high - low
    span[span == 0] = 255
    exact_scale = span.astype(np.float64) / 255
    below, above = low / exact_scale, high / exact_scale
    # Count from the range's nearer end. The two differ only on a tie, which a symmetric range always is.
    zero_points = round_half_away(np.where(128 - below < above + 127, -128 - below, 127 - above))
    scales = exact_scale.astype(np.float32)
    return scales, np.float32(1) / scales, np.nan_to_num(zero_points).clip(-128, 127)


@kernel(PackedProduct)
def packed_product(layer: PackedProduct, x: Array, weights: Array, *others: Array) -> Step:
    *parameters, out = others
    zero_points, scales = (*parameters, None, None)[:2]
    if weights.ndim == 2:
        x, out = x.reshape(out.size // out.shape[-1], -1), out.reshape(-1, out.shape[-1])
        zero_points = None if zero_points is None else zero_points.reshape(-1, 1)
    width = max(_BAND_WEIGHTS // max(x.shape[-1], 1), 16)
    bands = [slice(start, start + width) for start in range(0, out.shape[-1], width)]
    expanders = [_expander(layer.format, weights, scales, band) for band in bands]
    multiply = _multiply_exactly if zero_points is not None and scales is None else np.matmul

    def step() -> None:
        rows = x if zero_points is None else np.subtract(x, zero_points, dtype=np.float32)
        for band, expand in zip(bands, expanders, strict=True):
            out[..., band] = multiply(rows, expand())

    return step


def _expander(format: WeightFormat, weights: Array, scales: Array | None, band: slice) -> Callable[[], Array]:
    """Return the function that makes float32 [..., depth, outputs] of one band of the weights."""

    def expand() -> Array:
        real = unpack(weights[..., band, :], format.bits).astype(np.float32, copy=False)
        if scales is not None:
            blocks = real.reshape(len(real), -1, format.block)
            blocks *= scales[band, :, None].astype(np.float32)
        return real.swapaxes(-1, -2)

    if is_constant(weights) and weights.size * format.per_element <= _FEW_WEIGHTS:
        kept = expand()
        return lambda: kept
    return expand


def _multiply_exactly(rows: Array, weights: Array) -> Array:
    if rows.shape[-1] <= _EXACT_DEPTH:
        return np.asarray(rows @ weights)
    parts = (slice(start, start + _EXACT_DEPTH) for start in range(0, rows.shape[-1], _EXACT_DEPTH))
    return np.asarray(sum((rows[..., part] @ weights[..., part, :]).astype(np.int32) for part in parts))
