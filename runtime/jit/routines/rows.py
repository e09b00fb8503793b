"""Combining the elements of one contiguous row."""

from collections.abc import Callable
from typing import cast

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.graph import DType
from tfemu.delegate.layers.reduction import ReduceOp
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.vector import INT8, INT32, Index, Operand, Vec, padded


def lowest(dtype: DType) -> float:
    """Return the type's lowest finite value."""
    return cast(float, ReduceOp.MAX.identity(dtype).item())


def lanes_for(size: int, most: int) -> int:
    """Return the power of two whose overlapping tiles cover the size with the least work."""
    widths = [1 << bits for bits in range(min(size, most).bit_length())]
    return min(widths, key=lambda lanes: ceil_div(size, lanes) * (max(lanes, 8) + 4))


def fill(code: Code, row: Ptr, size: int, value: Operand) -> None:
    lanes = lanes_for(size, code.isa.lanes) if size else 1
    for start in code.tiles(size, lanes):
        (row + start).store(code.constant(0, row.dtype, lanes).like(value))


def sum_bytes(code: Code, row: Ptr, size: int) -> Vec:
    """Return the int32 sum of a row that has the type of the byte product's activations."""
    width, total = 4 * code.isa.lanes, code.variable(code.constant(0, INT32, code.isa.lanes))
    ones = code.constant(1, INT8, width)
    for turn in code.loop(size // width):
        total.set(code.isa.dot_bytes(total.get(), (row + turn * width).load(width), ones))
    if rest := size % width:
        last = (row + (size - rest)).load(rest).resize(width)
        total.set(code.isa.dot_bytes(total.get(), last, ones.where(code.sequence(width, INT8) < rest, 0)))
    return total.get().across("add")


def fold_row(
    code: Code,
    size: int,
    lanes: int,
    load: Callable[[Index, int], Vec],
    combine: Callable[[Vec, Vec], Vec],
    identity: Vec,
) -> Vec:
    """Return `combine(element, total)` over a row, in no fixed order. `load` takes a start and a count."""
    lanes = min(lanes, padded(size))
    total = code.variable(identity.splat(lanes))
    for turn in code.loop(size // lanes):
        total.set(combine(load(turn * lanes, lanes), total.get()))
    if rest := size % lanes:
        # The last load moves back to be whole, and the lanes that were counted already drop out.
        count = min(size, lanes)
        fresh = range(count - rest, count)
        last = load(size - count, count).pick(
            [n if n in fresh else lanes for n in range(lanes)], identity.splat(lanes)
        )
        total.set(combine(last, total.get()))
    return total.get().reduce(combine)
