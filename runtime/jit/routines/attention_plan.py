"""Fits the attention routines to a layer, and plans rotary embeddings."""

from dataclasses import replace
from math import prod

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.layers.attention import Attention, Rotary
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.runtime.jit.elementwise import binary
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.attention import Heads, TiledAttention
from tfemu.runtime.jit.routines.row_attention import RowAttention
from tfemu.runtime.jit.routines.row_dots import MOST_ROWS
from tfemu.runtime.jit.routines.sweep import plan_formula
from tfemu.runtime.jit.routines.tile import Tile
from tfemu.runtime.jit.task import Task, element_strides
from tfemu.runtime.jit.vector import FLOAT32
from tfemu.runtime.views import View


def plan_attention(request: Request, layer: Attention) -> list[Task]:
    """The queries that fill no whole tile get a task of their own, with a narrower routine."""
    queries, keys, values, *masks, out = (
        replace(view, shape=layout.shape, strides=tuple(stride * view.itemsize for stride in layout.strides))
        for view, layout in zip([*request.inputs, request.out], layer.layouts, strict=True)
    )
    constants = View.of([layer.scale, layer.masked_score or 0], FLOAT32)
    count, width = queries.shape[-2], request.isa.lanes * request.isa.registers // 8
    parts = [(0, count - count % width), (count - count % width, count)]
    tasks = []
    for rows in (slice(*part) for part in parts if part[0] < part[1]):
        first, *others = (view[..., rows, :] for view in (queries, out, *masks))
        tasks.append(_task([first, keys, values, *others], constants, width, request.isa))
    return tasks


def _task(operands: list[View], constants: View, width: int, isa: InstructionSet) -> Task:
    queries, _, values, _, *masks = operands
    (*batch, count, depth), (keys, channels) = queries.shape, values.shape[-2:]
    strides = tuple(map(element_strides, operands))
    heads = Heads(tuple(batch), count, keys, depth, channels, strides, masks[0].dtype if masks else None)
    routine: RowAttention | TiledAttention
    if count <= min(MOST_ROWS, isa.lanes // 2):
        routine, items = RowAttention(heads, isa.lanes), prod(batch)
    else:
        vectors = ceil_div(min(count, width), isa.lanes)
        routine = TiledAttention(heads, Tile(6 if vectors > 1 else 12, min(count, width), isa.lanes))
        items = prod(routine.grid)
    return Task(routine, [*operands, constants], items, routine.cycles, routine.scratch_bytes)


def plan_rotary(request: Request, layer: Rotary) -> Task:
    """The formula runs over the halves as an axis of two, along which the other half is x backwards."""
    sketch, (*leading, size) = request.sketch, request.out.shape
    half = size // 2
    x, cosines, sines = (
        view.reshape((*view.shape[:-1], view.shape[-1] // half, half)) for view in request.inputs
    )
    own = [x, cosines, x[..., ::-1, :], View.of([[-1], [1]], FLOAT32), sines]
    straight, cosine, other, sign, sine = (sketch.read_in_place(view[..., 0, :]) for view in own)
    crossed = sketch.apply(binary, sketch.apply(binary, other, sign, BinaryOp.MUL), sine, BinaryOp.MUL)
    total = sketch.apply(binary, sketch.apply(binary, straight, cosine, BinaryOp.MUL), crossed, BinaryOp.ADD)
    formula, arguments = request.finish(total)
    shape = (*leading, 2, half)
    layouts = [(*strides[:-1], half * strides[-1], strides[-1]) for strides in formula.layouts]
    layouts[1 : 1 + len(own)] = [element_strides(view.broadcast_to(shape)) for view in own]
    return plan_formula(formula.with_layouts(layouts), arguments, shape, request.isa, request.isa.sweep)
