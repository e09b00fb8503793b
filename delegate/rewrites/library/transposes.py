"""Transposes cancelled, taken apart, or put round an operator."""

from collections.abc import Sequence
from math import prod

from tfemu.delegate.rewrites.core import emitting, families
from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.rewrite import require, rewrite
from tfemu.delegate.rewrites.core.sizes import with_rank
from tfemu.delegate.rewrites.core.wires import Op, Wire, in_order
from tfemu.delegate.rewrites.library.ranks import moving_together, runs_of
from tfemu.delegate.rewrites.library.slices import slice_by, spans_of
from tfemu.parsers.operators import REDUCTIONS
from tfemu.parsers.options import ReducerOptions

# Bounds the work spent on one transpose. What is left over is reached from the transposes at the new border.
_LARGEST_REGION = 256
_WITH_PARAMETERS = f"{families.PADS} {families.SLICES} {REDUCTIONS}".split()


@rewrite("TRANSPOSE", unprompted=True)
def cancel_transposes(b: PatchBuilder, op: Op) -> None:
    """Compute what lies between transposes in the outer layout, so that they cancel."""
    order = emitting.order_of(b, op)
    region, wires = _region(b, op.out, order)
    exits = [
        each for wire in wires for each in wire.readers if each.name == "TRANSPOSE" and _has_parameters(each)
    ]
    entries = [wire.writer for wire in wires if wire.writer and wire.writer.name == "TRANSPOSE"]
    require(exits or len(entries) > 1)
    outer: dict[Wire, Wire] = {}

    def outside(wire: Wire) -> Wire:
        if wire not in outer:
            full = (
                wire
                if wire.size == 1 and wire.is_constant
                else b.reshape(wire, with_rank(wire.shape, len(order)))
            )
            outer[wire] = (
                emitting.transpose(b, full, emitting.inverse(order)) if full.rank == len(order) else full
            )
        return outer[wire]

    for each in in_order({*region, *exits}):
        if each in region:
            outer[each.out] = _in_outer_layout(b, each, [outside(x) for x in _data(each)], order)
            b.replace(each, b.reshape(emitting.transpose(b, outer[each.out], order), each.out.shape))
        else:
            both = [order[axis] for axis in emitting.order_of(b, each)]
            b.replace(each, emitting.transpose(b, outside(each.inputs[0]), both))


def _region(b: PatchBuilder, start: Wire, order: Sequence[int]) -> tuple[dict[Op, None], list[Wire]]:
    """Return the connected operators that work in any layout, and the tensors that they share."""
    region: dict[Op, None] = {}
    wires, seen = [start], {start}
    for wire in wires:
        for op in filter(None, [wire.writer, *wire.readers]):
            is_new = op not in region and len(region) < _LARGEST_REGION
            if is_new and _works_in_any_layout(b, op, order) and wire in (op.out, *_data(op)):
                region[op] = None
                shared = [x for x in (*_data(op), op.out) if x.rank == len(order) and not x.is_constant]
                wires += [x for x in dict.fromkeys(shared) if x not in seen]
                seen.update(shared)
    return region, wires


def _data(op: Op) -> list[Wire]:
    return op.inputs[:1] if op.name in _WITH_PARAMETERS else op.inputs


def _has_parameters(op: Op) -> bool:
    return all(wire.is_constant for wire in op.inputs[1:]) and op.is_understood


def _works_in_any_layout(b: PatchBuilder, op: Op, order: Sequence[int]) -> bool:
    if not (op.outputs and op.is_understood and all(wire.is_plain and wire.size for wire in op.wires)):
        return False
    if op.name in REDUCTIONS.split() and _has_parameters(op) and op.inputs[0].rank == len(order):
        # A float sum keeps its bits only if its terms keep their order.
        axes = [order[axis] for axis in sorted(emitting.axes_of(b, op.inputs[1], len(order)))]
        return axes == sorted(axes)
    if op.name in _WITH_PARAMETERS:
        return (
            _has_parameters(op)
            and op.inputs[0].rank == op.out.rank == len(order)
            and not op.option("new_axis_mask")
        )
    return op.out.rank == len(order) and (op.name == "CONCATENATION" or families.is_elementwise(op))


def _in_outer_layout(b: PatchBuilder, op: Op, inputs: list[Wire], order: Sequence[int]) -> Wire:
    back = emitting.inverse(order)
    if op.name in REDUCTIONS.split():
        axes = sorted({order[axis] for axis in emitting.axes_of(b, op.inputs[1], len(order))})
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(inputs[0].shape))
        return b.again(op, [inputs[0], b.ints(axes)], kept, ReducerOptions(keep_dims=True))
    if op.name in families.SLICES.split():
        spans = spans_of(b, op)
        return slice_by(b, inputs[0], [spans[axis] for axis in back], strided=op.name == "STRIDED_SLICE")
    shape = tuple(op.out.shape[axis] for axis in back)
    if op.name in families.PADS.split():
        return b.again(op, [inputs[0], b.ints(b.value(op.inputs[1])[back]), *op.inputs[2:]], shape)
    if op.name == "CONCATENATION":
        return b.again(op, inputs, shape, axis=order[op.option("axis")])
    return b.again(op, inputs, shape)


@rewrite("TRANSPOSE")
def transpose_in_swaps(b: PatchBuilder, op: Op) -> Wire:
    """Move one block of axes at a time, each in a transpose of four axes."""
    x, order = op.inputs[0], emitting.order_of(b, op)
    blocks = runs_of(moving_together(x.shape, order))
    require(len(blocks) > 2)

    def size(part: list[list[int]]) -> int:
        return prod(op.inputs[0].shape[axis] for block in part for axis in block)

    for place, block in enumerate(sorted(blocks, key=lambda block: order.index(block[0]))):
        if (at := blocks.index(block)) != place:
            parts = blocks[:place], blocks[place:at], [block], blocks[at + 1 :]
            x = emitting.transpose(b, b.reshape(x, map(size, parts)), [0, 2, 1, 3])
            blocks.insert(place, blocks.pop(at))
    return b.reshape(x, op.out.shape)


@rewrite("ARG_MAX ARG_MIN")
def search_the_last_axis(b: PatchBuilder, op: Op) -> Wire:
    """Transpose its axis to the end first."""
    x = op.inputs[0]
    axis = emitting.axes_of(b, op.inputs[1], x.rank)[0]
    require(axis != x.rank - 1)
    moved = emitting.transpose(b, x, [*range(axis), *range(axis + 1, x.rank), axis])
    return b.again(op, [moved, b.ints(x.rank - 1)], op.out.shape)


@rewrite("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def blocks_as_transpose(b: PatchBuilder, op: Op) -> Wire:
    """Use a transpose between two reshapes."""
    x, block = op.inputs[0], op.option("block_size")
    batch, height, width, depth = (x if op.name == "DEPTH_TO_SPACE" else op.out).shape
    middle = (width, block) if op.name == "DEPTH_TO_SPACE" else (block, width)
    rows = b.reshape(x, (batch * height, *middle, depth // block))
    return b.reshape(emitting.transpose(b, rows, [0, 2, 1, 3]), op.out.shape)
