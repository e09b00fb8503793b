"""Any lowering with its float32 tensors stored as float16."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tfemu.delegate.arithmetic import HALF_MAX, Half
from tfemu.delegate.graph import EagerLayer, Value
from tfemu.delegate.layers.convolution import Contraction
from tfemu.delegate.layers.elementwise import Clamp
from tfemu.delegate.layers.pooling import AveragePool
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.layers.sequential import Sequential
from tfemu.delegate.lowering.builder import Builder, NeedsValue
from tfemu.delegate.lowering.registry import Lowered


def stored(builder: Builder, x: Value) -> Value:
    """Return what a float32 value is once the arithmetic has stored it. Its type stays float32."""
    half = builder.arithmetic.half
    if half is None or x.dtype != np.float32:
        return x
    if half.saturates:
        x = builder.add(Clamp(-HALF_MAX, HALF_MAX), x)
    return builder.cast(builder.cast(x, np.float16), np.float32)


def lower_in_precision(
    builder: Builder, lower: Callable[..., Lowered], operands: Sequence[Value | None]
) -> Lowered:
    """Call a lowering. In half precision, round what it reads and what it writes."""
    half = builder.arithmetic.half
    if half is None:
        return lower(builder, *operands)
    lowered = lower_with(builder, lower, operands, partial(_as_read, builder))
    if isinstance(lowered, EagerLayer):
        return lowered
    if half.narrow_sums:
        fix_order_of_sums(builder, half=half)
    builder.updates.update({variable: stored(builder, state) for variable, state in builder.updates.items()})
    results = [stored(builder, x) for x in ([lowered] if isinstance(lowered, Value) else lowered)]
    if not builder.updates and all(x.constant is not None for x in results):
        # As with SHAPE, nothing reads the rounded inputs.
        builder.nodes.clear()
    return results


def lower_with(
    builder: Builder,
    lower: Callable[..., Lowered],
    operands: Sequence[Value | None],
    convert: Callable[[Value], Value],
) -> Lowered:
    """Call a lowering on converted operands."""
    converted = {x: convert(x) for x in dict.fromkeys(operands) if x is not None}
    try:
        return lower(builder, *(x and converted[x] for x in operands))
    except NeedsValue as need:
        raise NeedsValue(next(x for x, new in converted.items() if new is need.value)) from None


def fix_order_of_sums(builder: Builder, channels_first: bool = False, half: Half | None = None) -> None:
    """Make every float32 sum among the operator's layers a sequential one."""
    for position, node in enumerate(builder.nodes):
        match node.layer:
            case Contraction() | AveragePool() | Reduce(op=ReduceOp.SUM) if (
                node.inputs[0].dtype == np.float32
            ):
                builder.nodes[position] = replace(node, layer=Sequential(node.layer, channels_first, half))


def _as_read(builder: Builder, x: Value) -> Value:
    if x.tensor and x.tensor.is_variable:
        # It is known by its identity, and was rounded when it was written.
        return x
    rounded = stored(builder, x)
    rounded.tensor = x.tensor
    return rounded
