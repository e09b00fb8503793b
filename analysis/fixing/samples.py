"""Inputs for the proof: ordinary ones, and ones at the ends of each type's range."""

import numpy as np

from tfemu.delegate.rewrites.core.knowledge import Bounds
from tfemu.parsers.inputs.random import random_array
from tfemu.parsers.inputs.values import integer_range
from tfemu.parsers.model import Array, Tensor

_EXTREME_FLOATS = (-1e4, -255, -1, -1e-4, 0, 1e-4, 1, 255, 1e4)
# Wide integers of unknown range are token numbers, indices or sizes, and most models take these.
_SMALL_INTEGERS = (0, 3)


def seeded(tensor: Tensor, generator: np.random.Generator, bounds: Bounds | None = None) -> Array:
    if bounds is None:
        return random_array(tensor, generator)
    return generator.integers(*bounds, tensor.shape, endpoint=True).astype(tensor.dtype)


def extreme(tensor: Tensor, generator: np.random.Generator, bounds: Bounds | None = None) -> Array:
    """Each element is an end of the range or zero, or for floats something very large or small."""
    if tensor.dtype.kind == "f":
        return np.asarray(generator.choice(_EXTREME_FLOATS, tensor.shape), tensor.dtype)
    if tensor.dtype.kind not in "iu":
        return random_array(tensor, generator)
    low, high = bounds or _range(tensor)
    zero = tensor.quantization.zero_point if tensor.quantization else 0
    return np.asarray(generator.choice([low, min(max(zero, low), high), high], tensor.shape), tensor.dtype)


def filled(tensor: Tensor, generator: np.random.Generator, *, high: bool) -> Array:
    """Every element is at one end of the usual range."""
    if tensor.dtype.kind not in "fiub":
        return random_array(tensor, generator)
    ends = (-1, 1) if tensor.dtype.kind == "f" else (0, 1) if tensor.dtype.kind == "b" else _range(tensor)
    return np.full(tensor.shape, ends[high], tensor.dtype)


def _range(tensor: Tensor) -> Bounds:
    return integer_range(tensor) if tensor.dtype.itemsize <= 2 else _SMALL_INTEGERS


def gaps(got: Array, expected: Array) -> Array:
    """Return each element's distance. Equal infinities and NaNs are at 0, and unequal ones at infinity."""
    same = (got == expected) | ((got != got) & (expected != expected))
    if expected.dtype.kind not in "fiu":
        return np.where(same, 0.0, np.inf)
    with np.errstate(all="ignore"):
        # Wide integers may differ by less than a float can tell, so an unequal pair is never at 0.
        distances = np.abs(got.astype(np.float64) - expected.astype(np.float64))
    return np.where(
        same, 0.0, np.where(distances > 0, distances, np.inf if expected.dtype.kind == "f" else 1.0)
    )


def peak_of(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
