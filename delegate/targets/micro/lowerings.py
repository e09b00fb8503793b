"""The operators that TFLite Micro computes in another way than LiteRT does."""

from tfemu.delegate.graph import Value
from tfemu.delegate.lowering.arithmetic import add_or_subtract
from tfemu.delegate.lowering.builder import Builder


def lower_scaled_add(graph: Builder, a: Value, b: Value) -> Value:
    """It has no kernel that only shifts, for int16 scales that are powers of two."""
    return add_or_subtract(graph, a, b, may_shift=False)
