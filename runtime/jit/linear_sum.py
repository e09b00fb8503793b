"""A quantised addition of bytes as two products and a shift, wherever that gives the very same codes.

The reference rescales each operand and then their sum, which takes three times as many instructions. But
there are only 65,536 pairs of bytes, so a shorter formula can be proved by trying them all.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.elementwise import Addend, QuantizedAdd
from tfemu.parsers.model import Array
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.formula import Sketch, Term, costs
from tfemu.runtime.jit.requantize import finish_stage
from tfemu.runtime.jit.vector import INT32, Vec

SMALLEST_SUM = 2048
"""Elements. The proof takes about a millisecond, which a smaller layer would not repay."""

# Each factor has this many fraction bits more than the sum, in a product of their own.
_FINE_BITS = 8
_WRAPS = np.int64(1 << 31)


class LinearSum(NamedTuple):
    """(a * left + b * right + (a * fine_left + b * fine_right >> _FINE_BITS) + offset) >> shift."""

    left: int
    right: int
    offset: int
    shift: int
    fine_left: int = 0
    fine_right: int = 0


def _exact(addend: Addend, codes: Array) -> Array:
    scaled = (codes - addend.zero_point) * addend.factor
    return addend.rescale.apply(scaled) if addend.rescale else scaled


def _slope(addend: Addend) -> float:
    return addend.factor * (float(addend.rescale.real) if addend.rescale else 1)


def find_linear_sum(layer: QuantizedAdd, dtype: DType) -> LinearSum | None:
    """Return the formula for the result less its zero point, or None if ties or rounding bend it."""
    stage, sign, codes = layer.stage, -1 if layer.subtract else 1, np.arange(256) + np.iinfo(dtype).min
    if any(
        rescale and rescale.channels > 1
        for rescale in (layer.left.rescale, layer.right.rescale, stage.rescale)
    ):
        return None
    sums = _exact(layer.left, codes)[:, None] + sign * _exact(layer.right, codes)
    steps = stage.rescale.apply(sums.astype(np.int32))
    shift = 30 - int(np.abs(steps).max() + 1).bit_length()
    if shift < 1:
        return None
    # Beyond a clamp, any int32 on the same side will do.
    floor, ceiling = stage.low - stage.zero_point, stage.high - stage.zero_point
    steps = steps.clip(floor, ceiling)
    lowest = np.maximum(np.where(steps == floor, -_WRAPS, steps << shift), -_WRAPS)
    highest = np.minimum(np.where(steps == ceiling, _WRAPS, steps + 1 << shift), _WRAPS) - 1
    scale = float(stage.rescale.real) * 2.0 ** (shift + _FINE_BITS)
    left, right = round(_slope(layer.left) * scale), round(sign * _slope(layer.right) * scale)
    coarse = product(*((factor >> _FINE_BITS, (factor >> _FINE_BITS) + 1) for factor in (left, right)))
    for a, b in [*((a << _FINE_BITS, b << _FINE_BITS) for a, b in coarse), (left, right)]:
        totals = codes[:, None] * a + codes * b >> _FINE_BITS
        if (offset := int((lowest - totals).max())) <= (highest - totals).min():
            (a, fine_a), (b, fine_b) = divmod(a, 1 << _FINE_BITS), divmod(b, 1 << _FINE_BITS)
            return LinearSum(a, b, offset, shift, fine_a, fine_b)
    return None


def sketch_linear_sum(sketch: Sketch, layer: QuantizedAdd, form: LinearSum, a: Term, b: Term) -> Term:
    """The products may wrap, since the whole sum fits int32."""
    left, right, offset, shift, *fine = (sketch.parameter(np.int64(number), INT32) for number in form)
    if form.fine_left or form.fine_right:
        offset = sketch.apply(_refine, a, b, *fine, offset)
    return finish_stage(sketch, layer.stage, sketch.apply(_combine, a, b, left, right, offset, shift))


@costs(5)
def _refine(code: Code, a: Vec, b: Vec, left: Vec, right: Vec, offset: Vec) -> Vec:
    return (a.cast(INT32) * left + b.cast(INT32) * right >> _FINE_BITS) + offset


@costs(7)
def _combine(code: Code, a: Vec, b: Vec, left: Vec, right: Vec, offset: Vec, shift: Vec) -> Vec:
    return a.cast(INT32) * left + (b.cast(INT32) * right + offset) >> shift
