"""Real functions of 8-bit and 16-bit codes as tables, filled the way the reference kernels fill theirs."""

import ctypes
import functools
import sys
from collections.abc import Callable

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import Lookup
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.common.quantized import Affine, affine
from tfemu.delegate.quantization import all_codes, multiply_add, round_half_away
from tfemu.parsers.model import Array

Function = Callable[[Array], Array]


_INT16 = np.dtype(np.int16)
_INTERVALS = 512


@functools.cache
def c_function(name: str) -> Function:
    """Return the C library's float function, such as `tanhf`. NumPy's differ in the last bit."""
    function = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)[name]
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return lambda x: np.array([function(value) for value in x.tolist()], np.float32)


def c_logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + c_function("expf")(-x)))


def _require_same_type(builder: Builder, x: Value) -> None:
    require(builder.output.dtype == x.dtype, f"its output must be {x.dtype}, not {builder.output.dtype}")


def centered_codes(x: Value) -> Array:
    """Return every code of the value's type, less its zero point."""
    return all_codes(x.dtype).astype(np.int64) - affine(x).zero_point


def real_values(x: Value) -> Array:
    """Return what every code of the value's type stands for."""
    return centered_codes(x).astype(np.float32) * np.float32(affine(x).scale)


def look_up(builder: Builder, x: Value, steps: Array) -> Value:
    """Map each code to so many steps from the output's zero point, with saturation."""
    _require_same_type(builder, x)
    limits = np.iinfo(x.dtype)
    codes = np.clip(np.nan_to_num(steps + affine(builder.output).zero_point), limits.min, limits.max)
    return builder.add(Lookup(codes.astype(x.dtype)), x)


def tabulate(builder: Builder, x: Value, function: Function) -> Value:
    """Apply a float32 function to quantised codes."""
    target = affine(builder.output)
    if x.dtype == _INT16:
        _require_same_type(builder, x)
        table = interpolated_table(function, affine(x), target, np.float32, builder.arithmetic.fuses_products)
        return builder.add(Lookup(table), x)
    inverse = np.float32(1) / np.float32(target.scale)
    return look_up(builder, x, _round(function(real_values(x)) * inverse))


def interpolated_table(
    function: Function, source: Affine, target: Affine, real: type[np.floating], fused: bool = False
) -> Array:
    """Return a function of every int16 code, on straight lines between 513 samples of type `real`."""
    low, high = _real_range(source, real)
    bottom, top = _real_range(target, real)
    step, gain = (high - low) / real(_INTERVALS), real(65536) / (top - bottom)
    knots = multiply_add(np.arange(_INTERVALS + 1, dtype=real), step, low, fused)
    exact = function(knots)
    samples = _round(exact[:-1] * gain)
    # Each sample moves by half of the error that its line would make in the middle.
    middles = _round(function(knots[:-1] + step / real(2)) * gain)
    samples -= _round((_round(multiply_add(exact[1:], gain, samples, fused) / real(2)) - middles) / real(2))
    samples = np.append(samples, _round(function(np.array([high])) * gain))
    samples = np.clip(np.nan_to_num(samples), -32768, 32767).astype(np.int64)
    slopes = np.diff(samples).astype(_INT16)
    lines: Array = samples[:-1, None] + ((slopes[:, None] * np.arange(128) + 64) >> 7)
    return lines.astype(_INT16).ravel()


def _real_range(codes: Affine, real: type[np.floating]) -> Array:
    return np.asarray((np.array([-32768, 32767]) - codes.zero_point).astype(real) * real(codes.scale))


def _round(x: Array) -> Array:
    # Infinities must saturate later, not turn into NaN here.
    return round_half_away(np.clip(x, -1e30, 1e30))
