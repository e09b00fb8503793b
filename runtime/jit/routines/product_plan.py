"""Fits the matrix products that read weights in place to a layer."""

from math import prod

import numpy as np

from tfemu.delegate.counting import ceil_div, round_up
from tfemu.delegate.graph import Node
from tfemu.delegate.layers.product import PackedProduct
from tfemu.runtime.jit.formula import merge_axes
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.dot import FLOATS, WORDS, Dot
from tfemu.runtime.jit.routines.product import Operands, PanelProduct, RowProduct
from tfemu.runtime.jit.routines.row_dots import suits_row_dots
from tfemu.runtime.jit.routines.tile import best_tile
from tfemu.runtime.jit.routines.unpacking import StoredRows
from tfemu.runtime.jit.task import Argument, Task, element_strides
from tfemu.runtime.jit.vector import FLOAT32, INT8, INT32
from tfemu.runtime.views import View

# A band of rows and a panel stay in the second-level cache together.
_BAND_BYTES, _PANEL_BYTES = 384 << 10, 512 << 10
# Fewer rows than this would not repay unpacking every panel again for each band.
_SHORTEST_BAND = 128
# Up to here, unpacking the weights again for every few rows costs less than laying them out in panels.
_FEW_ROWS = 8


def has_whole_words(node: Node) -> bool:
    """A block must not end within a 32-bit word."""
    assert isinstance(node.layer, PackedProduct)
    return node.layer.format.block * node.layer.format.bits % 32 == 0


def plan_packed_product(request: Request, layer: PackedProduct) -> Task:
    x, weights, *others = request.inputs
    zero_points, scales = (*others, None, None)[:2]
    formula, arguments = request.finish()
    unused, leading = View.of(np.zeros(1, FLOAT32)), request.out.shape[:-1]
    by_row = [
        element_strides(view.broadcast_to((*leading, view.shape[-1])))[:-1]
        for view in (x, weights[..., :1, :], zero_points or unused)
    ]
    shape, layouts = merge_axes(leading, [*by_row, *(strides[:-1] for strides in formula.layouts)])
    if layouts[1][-1]:
        # Each batch has weights of its own, and one row.
        shape, layouts = (*shape, 1), [(*strides, 0) for strides in layouts]
    pairs = zip(layouts[3:], formula.layouts, strict=True)
    operands = Operands(
        (*shape, request.out.shape[-1]),
        StoredRows(layer.format, x.shape[-1], weights.strides[-2], _dot(x, request.isa)),
        layouts[0],
        tuple(stride * weights.itemsize for stride in layouts[1]),
        layouts[2],
        (scales or unused).dtype,
        formula.with_layouts([(*rows, old[-1]) for rows, old in pairs]),
    )
    arguments += [x, weights, zero_points or unused, scales or unused]
    few = shape[-1] <= _FEW_ROWS and suits_row_dots(operands.stored, request.isa.lanes)
    if few:
        return _by_rows(operands, arguments, request.isa)
    return _by_panels(operands, arguments, request.isa, request.threads)


def _dot(x: View, isa: InstructionSet) -> Dot:
    if x.dtype == FLOAT32:
        return FLOATS
    return WORDS if isa.byte_operand is None else Dot(isa.byte_operand, INT8, INT32, 4)


def _by_rows(operands: Operands, arguments: list[Argument], isa: InstructionSet) -> Task:
    (*batches, rows, outputs), stored = operands.shape, operands.stored
    items = prod(batches) * ceil_div(outputs, isa.lanes)
    cycles = items * (isa.lanes * stored.nbytes / 8 + rows * (stored.steps + 40))
    scratch = rows * stored.pitch(isa.lanes) * stored.dot.operand.itemsize
    return Task(RowProduct(operands), arguments, items, cycles, scratch)


def _by_panels(operands: Operands, arguments: list[Argument], isa: InstructionSet, threads: int) -> Task:
    (*_, rows, outputs), stored = operands.shape, operands.stored
    longest = max(_BAND_BYTES // (stored.depth * stored.dot.operand.itemsize), _SHORTEST_BAND)
    bands = max(round(rows / longest), 1)
    if rows >= threads * _SHORTEST_BAND:
        # Threads that keep to their own rows find them in their own caches.
        bands = round_up(bands, threads)
    band = ceil_div(rows, bands)
    # Four vectors at a time suit long formulas best, and very deep weights need a narrower panel still.
    channels = min(outputs, isa.lanes * (4 if 16 * isa.lanes * stored.steps <= _PANEL_BYTES else 2))
    tile, cycles = best_tile(band, channels, stored.depth, stored.dot, operands.formula.cost, isa)
    routine = PanelProduct(operands, tile, band)
    items = prod(routine.grid)
    return Task(
        routine, arguments, items, items * cycles / ceil_div(channels, tile.channels), routine.scratch.end
    )
