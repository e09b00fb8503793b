"""Two habits of code for NEON: a loop ends in a scalar tail, and a product is fused with a sum."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import BinaryOp, Lookup
from tfemu.delegate.layers.movement import Concat
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.registry import lowerings
from tfemu.delegate.lowering.slicing import slice_axis
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.on_reals import only
from tfemu.parsers.model import Array


def as_reference(graph: Builder, *operands: Value | None) -> Value:
    return only(lowerings()[graph.operator.name].function(graph, *operands))


def with_rounding(graph: Builder, rounding: Rounding) -> Builder:
    """Return a builder that adds to the same layers."""
    arithmetic = replace(graph.arithmetic, rounding=rounding, fully_connected_rounding=rounding)
    return replace(graph, arithmetic=arithmetic)


def with_scalar_tail(
    graph: Builder, vector: Callable[[], Value], scalar: Callable[[], Value], run: int, lanes: int
) -> Value:
    """Of each `run` consecutive results, whole groups of `lanes` are `vector`'s, and the rest `scalar`'s."""
    body = run - run % lanes
    if body in (0, run):
        return vector() if body else scalar()
    results = vector(), scalar()
    head, tail = (
        slice_axis(graph, graph.reshape(result, (result.size // run, run)), 1, taken)
        for result, taken in zip(results, (range(body), range(body, run)), strict=True)
    )
    return graph.reshape(graph.add(Concat(1), head, tail), results[0].shape)


def upward_with_tail(graph: Builder, operands: tuple[Value | None, ...], run: int, lanes: int) -> Value:
    """For a kernel that is the reference's, except that its vector code rounds ties upward."""
    return with_scalar_tail(
        graph,
        lambda: as_reference(with_rounding(graph, Rounding.UPWARD), *operands),
        lambda: as_reference(graph, *operands),
        run,
        lanes,
    )


def look_up_with_tail(graph: Builder, x: Value, vector: Array, scalar: Array, lanes: int) -> Value:
    if np.array_equal(vector, scalar):
        return graph.add(Lookup(scalar), x)
    return with_scalar_tail(
        graph, lambda: graph.add(Lookup(vector), x), lambda: graph.add(Lookup(scalar), x), x.size, lanes
    )


def add_fused(graph: Builder, a: Value, b: Value, c: Value) -> Value:
    """Return a * b + c for float32 numbers, whose product a double holds exactly."""
    x, y, z = (graph.cast(each, np.float64) for each in (a, b, c))
    return graph.cast(graph.binary(BinaryOp.ADD, graph.binary(BinaryOp.MUL, x, y), z), np.float32)
