"""Two habits of code for NEON: a loop ends in a scalar tail, and a product is fused with a sum."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import BinaryOp, Clamp, Lookup
from tfemu.delegate.layers.movement import Concat
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.registry import lowerings
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.on_reals import only
from tfemu.parsers.model import Array


def as_reference(builder: Builder, *operands: Value | None) -> Value:
    return only(lowerings()[builder.operator.name].function(builder, *operands))


def with_rounding(builder: Builder, rounding: Rounding) -> Builder:
    """Return a builder that adds to the same layers."""
    arithmetic = replace(builder.arithmetic, rounding=rounding, fully_connected_rounding=rounding)
    return replace(builder, arithmetic=arithmetic)


def with_scalar_tail(
    builder: Builder, vector: Callable[[], Value], scalar: Callable[[], Value], run: int, lanes: int
) -> Value:
    """Of each `run` consecutive results, whole groups of `lanes` are `vector`'s, and the rest `scalar`'s."""
    body = run - run % lanes
    if body in (0, run):
        return vector() if body else scalar()
    results = vector(), scalar()
    head, tail = (
        slice_axis(builder, builder.reshape(result, (result.size // run, run)), 1, taken)
        for result, taken in zip(results, (range(body), range(body, run)), strict=True)
    )
    return builder.reshape(builder.add(Concat(1), head, tail), results[0].shape)


def upward_with_tail(builder: Builder, operands: tuple[Value | None, ...], run: int, lanes: int) -> Value:
    """For a kernel that is the reference's, except that its vector code rounds ties upward."""
    return with_scalar_tail(
        builder,
        lambda: as_reference(with_rounding(builder, Rounding.UPWARD), *operands),
        lambda: as_reference(builder, *operands),
        run,
        lanes,
    )


def look_up_with_tail(builder: Builder, x: Value, vector: Array, scalar: Array, lanes: int) -> Value:
    if np.array_equal(vector, scalar):
        return builder.add(Lookup(scalar), x)
    return with_scalar_tail(
        builder, lambda: builder.add(Lookup(vector), x), lambda: builder.add(Lookup(scalar), x), x.size, lanes
    )


def add_fused(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    """Return a * b + c for float32 numbers, whose product a double holds exactly."""
    x, y, z = (builder.cast(each, np.float64) for each in (a, b, c))
    return builder.cast(builder.binary(BinaryOp.ADD, builder.binary(BinaryOp.MUL, x, y), z), np.float32)


def saturated(builder: Builder, codes: Value) -> Value:
    """Narrow whole numbers to the output's type."""
    limits = np.iinfo(builder.output.dtype)
    return builder.cast(builder.add(Clamp(limits.min, limits.max), codes), builder.output.dtype)
