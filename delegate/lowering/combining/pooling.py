"""The 2-D pools, and windows reduced along any axes."""

from itertools import product
from math import prod

import numpy as np

from tfemu.delegate.graph import Value, require
from tfemu.delegate.layers.elementwise import BinaryOp, UnaryOp
from tfemu.delegate.layers.movement import Slice
from tfemu.delegate.layers.pooling import AveragePool, MaxPool
from tfemu.delegate.layers.window import Window
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import CODES, activate
from tfemu.delegate.lowering.common.window import MOST_TAPS, axis_taps, padded
from tfemu.delegate.lowering.registry import lowers
from tfemu.errors import Unsupported
from tfemu.parsers.enums import ReduceWindowFunction
from tfemu.parsers.model import Shape
from tfemu.parsers.options import Pool2DOptions, ReduceWindowOptions

_WINDOW_OPS: dict[int, BinaryOp] = {
    ReduceWindowFunction.ADD: BinaryOp.ADD,
    ReduceWindowFunction.MUL: BinaryOp.MUL,
    ReduceWindowFunction.MINIMUM: BinaryOp.MINIMUM,
    ReduceWindowFunction.MAXIMUM: BinaryOp.MAXIMUM,
    ReduceWindowFunction.ALL: BinaryOp.LOGICAL_AND,
    ReduceWindowFunction.ANY: BinaryOp.LOGICAL_OR,
}


@lowers("AVERAGE_POOL_2D", "MAX_POOL_2D")
def lower_pool_2d(builder: Builder, x: Value) -> Value:
    # Codes are pooled as they are, even if the output has another scale.
    support_types(x, np.float32, *CODES)
    support_types(builder.output, x.dtype)
    options = builder.options(Pool2DOptions)
    kind = MaxPool if builder.operator.name == "MAX_POOL_2D" else AveragePool
    return activate(
        builder, builder.add(kind(_trimmed(pool_window(options, x), x)), x), options.fused_activation_function
    )


@lowers("L2_POOL_2D")
def lower_l2_pool_2d(builder: Builder, x: Value) -> Value:
    support_types(x, np.float32)
    options = builder.options(Pool2DOptions)
    mean = builder.add(AveragePool(_trimmed(pool_window(options, x), x)), builder.binary(BinaryOp.MUL, x, x))
    return activate(builder, builder.unary(UnaryOp.SQRT, mean), options.fused_activation_function)


@lowers("REDUCE_WINDOW")
def lower_reduce_window(
    builder: Builder, x: Value, initial: Value, size: Value, strides: Value, dilations: Value
) -> Value:
    function = builder.options(ReduceWindowOptions).reduce_function
    require(function in _WINDOW_OPS, f"its function {function} is unknown")
    if function in (ReduceWindowFunction.ALL, ReduceWindowFunction.ANY):
        support_types(x, np.bool_)
    else:
        support_types(x, np.float32, np.float64, *CODES, np.int32, np.int64)
    require(x.rank > 0, "its input cannot be a scalar")

    sizes = _for_each_axis(builder, x, size, "sizes")
    steps = _for_each_axis(builder, x, strides, "strides"), _for_each_axis(builder, x, dilations, "dilations")
    return reduce_windows(builder, _WINDOW_OPS[function], x, initial, sizes, *steps)


def reduce_windows(
    builder: Builder, op: BinaryOp, x: Value, initial: Value, sizes: Shape, *steps: Shape
) -> Value:
    """Each position in the window is a slice. They join the result in row-major order, as in TFLite.

    The steps are the strides and the dilations.
    """
    if prod(sizes) > MOST_TAPS:
        raise Unsupported(f"its window {list(sizes)} has more than {MOST_TAPS} elements")
    total = builder.reshape(initial, ())
    for taken in product(*map(axis_taps, x.shape, sizes, *steps)):
        total = builder.binary(op, total, builder.add(Slice(taken), x))
    return total


def _for_each_axis(builder: Builder, x: Value, operand: Value, name: str) -> tuple[int, ...]:
    require(operand.size == x.rank, f"it has {operand.size} {name} for rank {x.rank}")
    numbers = builder.constant_ints(operand)
    require(min(numbers) > 0, f"its {name} {list(numbers)} must be positive")
    return numbers


def _trimmed(window: Window, x: Value) -> Window:
    """Drop the padding beyond the input's own size, which no window needs to reach every element."""
    rows, columns = (
        (min(before, extent), min(after, extent))
        for (before, after), extent in zip(window.padding, x.shape[1:3], strict=True)
    )
    height, width = (
        size - sum(old) + sum(new)
        for size, old, new in zip(window.size, window.padding, (rows, columns), strict=True)
    )
    return Window((height, width), window.strides, padding=(rows, columns))


def pool_window(options: Pool2DOptions, x: Value) -> Window:
    window = Window((options.filter_height, options.filter_width), (options.stride_h, options.stride_w))
    return padded(window, options.padding, x.shape)
