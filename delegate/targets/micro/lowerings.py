"""The operators that TFLite Micro computes in another way than LiteRT does."""

from tfemu.delegate.graph import Value
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.elementwise.arithmetic import add_or_subtract


def lower_scaled_add(builder: Builder, a: Value, b: Value) -> Value:
    """It has no kernel that only shifts, for int16 scales that are powers of two."""
    return add_or_subtract(builder, a, b, may_shift=False)
