"""Reshapes and slices in their plainest forms."""

from math import prod

from tfemu.delegate.lowering.movement.slicing import select_strided
from tfemu.delegate.rewrites.core import emitting
from tfemu.delegate.rewrites.core.builder import OPEN_SIZE, PatchBuilder
from tfemu.delegate.rewrites.core.families import SLICES
from tfemu.delegate.rewrites.core.rewrite import require, rewrite
from tfemu.delegate.rewrites.core.sizes import Open, stored
from tfemu.delegate.rewrites.core.wires import Op, Wire, wire_like
from tfemu.parsers.model import Shape
from tfemu.parsers.options import StridedSliceOptions

_HUGE = (1 << 31) - 2


def spans_of(b: PatchBuilder, op: Op) -> list[range | None]:
    """Return the positions that a slice takes along each axis of its input. None is all of them, in order."""
    x, bounds = op.inputs[0], [b.integers(wire) for wire in op.inputs[1:]]

    def taken(shape: Shape) -> tuple[range, ...]:
        if op.name == "SLICE":
            boxes = zip(*bounds, shape, strict=True)
            return tuple(range(start, size if count == -1 else start + count) for start, count, size in boxes)
        return select_strided(op.operator.options_as(StridedSliceOptions), shape, *bounds)[0].ranges

    grown = tuple(_HUGE if isinstance(size, Open) else size for size in x.shape)
    spans: list[range | None] = []
    for size, span, other in zip(grown, taken(stored(x.shape)), taken(grown), strict=True):
        require(other in (span, range(size)), OPEN_SIZE)
        spans.append(None if other == range(size) else span)
    return spans


@rewrite(f"RESHAPE SQUEEZE EXPAND_DIMS {SLICES} TRANSPOSE TILE BROADCAST_TO PACK UNPACK")
def as_reshape(b: PatchBuilder, op: Op) -> Wire:
    """Use one RESHAPE to a constant shape."""
    x = op.inputs[0]
    require(len(op.outputs) == 1 and x.size == op.out.size)
    if op.name == "TRANSPOSE":
        moving = [axis for axis in emitting.order_of(b, op) if x.shape[axis] != 1]
        require(moving == sorted(moving))
    if op.name in SLICES.split():
        require(all(span is None for span in spans_of(b, op)))
    if op.name == "RESHAPE" and op.inputs[-1].is_constant:
        require(
            x.shape == op.out.shape or (x.writer and x.writer.name in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS"))
        )
    return b.reshape(x, op.out.shape)


@rewrite(SLICES)
def plain_slice(b: PatchBuilder, op: Op) -> Wire:
    """Slice forwards without masks, and then reshape or reverse."""
    return b.reshape(slice_by(b, op.inputs[0], spans_of(b, op)), op.out.shape)


@rewrite(SLICES)
def plain_strided_slice(b: PatchBuilder, op: Op) -> Wire:
    """Use a STRIDED_SLICE that keeps every axis, and then reshape or reverse."""
    return b.reshape(slice_by(b, op.inputs[0], spans_of(b, op), strided=True), op.out.shape)


def slice_by(b: PatchBuilder, x: Wire, spans: list[range | None], *, strided: bool = False) -> Wire:
    require(all(span is None or len(span) for span in spans))
    y = emitting.crop(b, x, [span and span[:: 1 if span.step > 0 else -1] for span in spans], strided=strided)
    for axis, span in enumerate(spans):
        if span and span.step < 0 and len(span) > 1:
            y = b.emit("REVERSE_V2", [y, b.ints([axis])], wire_like(y, y.shape))
    return y


@rewrite("STRIDED_SLICE")
def slice_without_steps(b: PatchBuilder, op: Op) -> Wire:
    """Fold each strided axis into rows as long as its step, and take the first of each row."""
    x, spans = op.inputs[0], spans_of(b, op)
    require(any(span and len(span) > 1 and span.step > 1 for span in spans))
    require(all(span is None or span.step > 0 for span in spans))
    for axis, span in enumerate(spans):
        if span is None:
            continue
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        if span.step == 1 or len(span) == 1:
            x = emitting.take(b, x, axis, span.start, len(span))
            continue
        length = len(span) * span.step
        start = min(span.start, x.shape[axis] - length)
        # Where the last row would be cut short, the last position is taken on its own.
        rows = len(span) if start >= 0 else len(span) - 1
        start = start if start >= 0 else span.start
        y = emitting.take(b, x, axis, start, rows * span.step)
        y = b.reshape(y, (prod(before), rows, span.step, prod(after)))
        y = b.reshape(emitting.take(b, y, 2, span.start - start, 1), (*before, rows, *after))
        rest = [emitting.take(b, x, axis, span[-1], 1)] if rows < len(span) else []
        x = emitting.concatenate(b, [y, *rest], axis)
    return b.reshape(x, op.out.shape)


@rewrite("SPLIT SPLIT_V UNPACK")
def split_as_slices(b: PatchBuilder, op: Op) -> list[Wire]:
    """Take each part with a SLICE."""
    x, axis = split_axis(b, op)
    require(not isinstance(x.shape[axis], Open), OPEN_SIZE)
    parts, start = [], 0
    for out in op.outputs:
        size = 1 if op.name == "UNPACK" else out.shape[axis]
        parts.append(b.reshape(emitting.take(b, x, axis, start, size), out.shape))
        start += size
    return parts


def split_axis(b: PatchBuilder, op: Op) -> tuple[Wire, int]:
    """Return what a SPLIT, SPLIT_V or UNPACK cuts, and along which axis."""
    x = op.inputs[op.name == "SPLIT"]
    axis = (
        op.option("axis") if op.name == "UNPACK" else b.integers(op.inputs[0 if op.name == "SPLIT" else 2])[0]
    )
    return x, axis % x.rank
