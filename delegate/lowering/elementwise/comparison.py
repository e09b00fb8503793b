"""Comparisons, and choosing by their results."""

from math import prod

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import Comparison, Lookup, common_dtype
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import BYTES, CODES, affine, quantization_of
from tfemu.delegate.lowering.common.tables import centered_codes
from tfemu.delegate.lowering.registry import lowers
from tfemu.delegate.quantization import Rescale

_ORDERED = (np.float32, np.float16, np.int32, np.int64, *CODES)


def _comparable(builder: Builder, x: Value) -> Value:
    """Return the real values rounded to 1/256, which is all that the reference kernels compare."""
    table = Rescale.of(affine(x).scale, builder.arithmetic.rounding).apply(centered_codes(x) << 8)
    return builder.add(Lookup(table.astype(np.int32)), x)


@lowers(*Comparison.__members__)
def lower_comparison(builder: Builder, a: Value, b: Value) -> Value:
    op = Comparison[builder.operator.name]
    is_equality = op in (Comparison.EQUAL, Comparison.NOT_EQUAL)
    support_types(a, *_ORDERED, *([np.bool_, object] if is_equality else []))
    # LiteRT orders int16 by its codes, whatever the scales.
    scaled = common_dtype(a.spec, b.spec) in (CODES if is_equality else BYTES)
    if scaled and quantization_of(a) and quantization_of(b):
        a, b = _comparable(builder, a), _comparable(builder, b)
    return builder.compare(op, a, b)


@lowers("SELECT", "SELECT_V2")
def lower_select(builder: Builder, condition: Value, chosen: Value, otherwise: Value) -> Value:
    if condition.size == chosen.size == otherwise.size == prod(builder.output.shape) == 1:
        # Converters mix scalars with one-element tensors here, and the stored shape decides.
        return builder.reshape(builder.select(condition, chosen, otherwise), builder.output.shape)
    if builder.operator.name == "SELECT":
        shapes = ", ".join(str(list(x.shape)) for x in (condition, chosen, otherwise))
        fits = chosen.shape == otherwise.shape and condition.shape in ((), chosen.shape[:1], chosen.shape)
        require(fits, f"shapes {shapes} must be equal, or the first a scalar or the leading axis")
        condition = builder.reshape(condition, condition.shape + (1,) * (chosen.rank - condition.rank))
    return builder.select(condition, chosen, otherwise)
