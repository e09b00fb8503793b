"""Fourier transforms."""

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.signal import RealFft2d
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.registry import lowers


@lowers("RFFT2D")
def lower_real_fft(builder: Builder, x: Value, lengths: Value) -> Value:
    support_types(x, np.float32)
    require(lengths.size == 2, f"it takes two lengths, not {lengths.size}")
    return builder.add(RealFft2d(*builder.constant_ints(lengths)), x)
