"""Packing, repeating and padding, written with other operators that move data."""

import numpy as np

from tfemu.delegate.rewrites.core import emitting, families
from tfemu.delegate.rewrites.core.builder import OPEN_SIZE, PatchBuilder
from tfemu.delegate.rewrites.core.rewrite import require, rewrite
from tfemu.delegate.rewrites.core.sizes import broadcast, count_open, with_rank, with_size
from tfemu.delegate.rewrites.core.wires import Op, Wire, wire_like
from tfemu.parsers.enums import MirrorPadMode, TensorType

MOST_PARTS = 16
"""A rewrite joins no more pieces than this, since each costs an operator or an operand."""
MOST_NEW_CONSTANT_BYTES = 4 << 20
_TOO_MANY = f"it would take more than {MOST_PARTS} pieces"


@rewrite("PACK")
def pack_as_concatenation(b: PatchBuilder, op: Op) -> Wire:
    """Reshape each input, and use CONCATENATION."""
    axis = op.option("axis") % op.out.rank
    parts = {x: b.reshape(x, with_size(op.out.shape, axis, 1)) for x in dict.fromkeys(op.inputs)}
    return emitting.concatenate(b, [parts[x] for x in op.inputs], axis)


@rewrite("CONCATENATION", repeats=True)
def concatenate_in_stages(b: PatchBuilder, op: Op) -> Wire:
    """Join its inputs a few at a time."""
    require(len(op.inputs) > 2 and not op.option("fused_activation_function"))
    parts, size = op.inputs, 4 if len(op.inputs) > 4 else 2
    while len(parts) > 1:
        parts = [
            emitting.concatenate(b, parts[at : at + size], op.option("axis"))
            for at in range(0, len(parts), size)
        ]
    return parts[0]


@rewrite("BROADCAST_TO TILE")
def leave_broadcasting_to_readers(b: PatchBuilder, op: Op) -> None:
    """Remove it, and let the operators that read it broadcast."""
    x = op.inputs[0]
    pairs = zip(with_rank(x.shape, op.out.rank), op.out.shape, strict=True)
    require(
        all(size in (1, full) for size, full in pairs) and x.is_coded_like(op.out) and not op.out.is_output
    )
    require(op.out.readers)
    for reader in op.out.readers:
        require(
            reader.name in families.BROADCASTING.split(), f"{reader.name}, which reads it, cannot broadcast"
        )
        require(families.is_elementwise(reader) and reader.name != "POW")
        inputs = [x if wire is op.out else wire for wire in reader.inputs]
        require(
            broadcast(*(wire.shape for wire in inputs)) == reader.out.shape, "its reader has no full operand"
        )
        b.through(op.out, op.name)
        b.replace(reader, b.again(reader, inputs, reader.out.shape))


@rewrite("BROADCAST_TO")
def broadcast_as_tile(b: PatchBuilder, op: Op) -> Wire:
    """Use TILE."""
    b.value(op.inputs[1])
    return spread(b, op.inputs[0], op.out.shape)


@rewrite("FILL")
def fill_as_tile(b: PatchBuilder, op: Op) -> Wire:
    """Repeat the value with TILE."""
    require(op.inputs[0].is_static and op.out.type in (TensorType.FLOAT32, TensorType.INT32, TensorType.INT8))
    return spread(b, op.inputs[1], op.out.shape)


def spread(b: PatchBuilder, x: Wire, shape: tuple[int, ...]) -> Wire:
    """Repeat a tensor to the shape that it broadcasts to."""
    x = b.reshape(x, with_rank(x.shape, len(shape)))
    return emitting.tile(b, x, [full if size == 1 else 1 for size, full in zip(x.shape, shape, strict=True)])


@rewrite("TILE")
def tile_as_concatenation(b: PatchBuilder, op: Op) -> Wire:
    """Repeat the input with CONCATENATION."""
    x = op.inputs[0]
    for axis, multiple in reversed(list(enumerate(b.integers(op.inputs[1])))):
        require(multiple <= MOST_PARTS, _TOO_MANY)
        x = emitting.concatenate(b, [x] * multiple, axis)
    return x


@rewrite("RESIZE_NEAREST_NEIGHBOR")
def resize_as_repetition(b: PatchBuilder, op: Op) -> Wire:
    """Repeat each column and each row with CONCATENATION."""
    x = op.inputs[0]
    require(x.rank == 4 and not op.option("align_corners"))
    require(not count_open(x.shape[1:] + op.out.shape[1:]), OPEN_SIZE)
    (batch, height, width, depth), (_, new_height, new_width, _) = x.shape, op.out.shape
    require(new_height % height == new_width % width == 0, "its scale factors are not whole numbers")
    require(max(new_height // height, new_width // width) <= MOST_PARTS, _TOO_MANY)
    # With another factor, TFLite's float32 coordinates can fall just short of a pixel's edge.
    require(
        all(is_power_of_two(n) for n in (new_height // height, new_width // width))
        or op.option("half_pixel_centers")
    )
    x = emitting.concatenate(b, [x] * (new_width // width), 3)
    rows = b.reshape(x, (batch, height, new_width, depth))
    return b.reshape(emitting.concatenate(b, [rows] * (new_height // height), 2), op.out.shape)


def is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


@rewrite("PADV2")
def pad_with_zeros(b: PatchBuilder, op: Op) -> Wire:
    """Use PAD, since its value is zero."""
    require(
        (b.value(op.inputs[2]) == _zero(op.out)).all()
        and not np.signbit(b.value(op.inputs[2]) - _zero(op.out)).any()
    )
    return b.emit("PAD", op.inputs[:2], wire_like(op.out, op.out.shape))


def _zero(wire: Wire) -> int:
    return wire.scaling[1] if wire.scaling else 0


@rewrite("PAD PADV2")
def pad_as_concatenation(b: PatchBuilder, op: Op) -> Wire:
    """Join constant borders to the input."""
    x = op.inputs[0]
    require(not x.is_open, OPEN_SIZE)
    require(
        op.out.nbytes - x.nbytes <= MOST_NEW_CONSTANT_BYTES, "its borders would make too large a constant"
    )
    value = b.value(op.inputs[2]).item() if op.operand(2) else _zero(op.out)
    for axis, widths in enumerate(b.value(op.inputs[1]).tolist()):
        before, after = (
            [b.constant(np.full(with_size(x.shape, axis, n), value), x)] if n else [] for n in widths
        )
        x = emitting.concatenate(b, [*before, x, *after], axis)
    return x


@rewrite("MIRROR_PAD")
def mirror_as_slices(b: PatchBuilder, op: Op) -> Wire:
    """Join slices of the input to it."""
    x, skipped = op.inputs[0], int(op.option("mode") == MirrorPadMode.REFLECT)
    for axis, (before, after) in enumerate(b.value(op.inputs[1]).tolist()):
        require(before + after <= MOST_PARTS, _TOO_MANY)
        first = [emitting.take(b, x, axis, skipped + at, 1) for at in reversed(range(before))]
        require(not (after and count_open([x.shape[axis]])), OPEN_SIZE)
        last = [emitting.take(b, x, axis, x.shape[axis] - 1 - skipped - at, 1) for at in range(after)]
        x = emitting.concatenate(b, [*first, x, *last], axis)
    return x


@rewrite("REVERSE_V2")
def reverse_as_slices(b: PatchBuilder, op: Op) -> Wire:
    """Join its slices in the opposite order."""
    x = op.inputs[0]
    for axis in emitting.axes_of(b, op.inputs[1], x.rank):
        require(not count_open([x.shape[axis]]), OPEN_SIZE)
        require(x.shape[axis] <= MOST_PARTS, _TOO_MANY)
        x = emitting.concatenate(
            b, [emitting.take(b, x, axis, at, 1) for at in reversed(range(x.shape[axis]))], axis
        )
    return x


@rewrite("DYNAMIC_UPDATE_SLICE")
def update_as_concatenation(b: PatchBuilder, op: Op) -> Wire:
    """Join the update to the parts round it, since its position is constant."""
    x, update, _ = op.inputs
    require(not (x.is_open or update.is_open), OPEN_SIZE)
    starts = [
        min(max(at, 0), full - size)
        for at, full, size in zip(b.integers(op.inputs[2]), x.shape, update.shape, strict=True)
    ]
    for axis in reversed(range(x.rank)):
        outer = [range(start, start + size) for start, size in zip(starts[:axis], update.shape, strict=False)]
        end, inner = starts[axis] + update.shape[axis], [None] * (x.rank - axis - 1)
        before, after = (
            [emitting.crop(b, x, [*outer, span, *inner])] if span else []
            for span in (range(starts[axis]), range(end, x.shape[axis]))
        )
        update = emitting.concatenate(b, [*before, update, *after], axis)
    return update


@rewrite("DYNAMIC_UPDATE_SLICE")
def update_in_four_axes(b: PatchBuilder, op: Op) -> Wire:
    """Give its tensors four axes, by putting axes of size 1 in front."""
    x, update, starts = op.inputs
    require(0 < x.rank < 4)
    x, update = (b.reshape(each, with_rank(each.shape, 4)) for each in (x, update))
    zeros = np.zeros(4 - op.out.rank)
    if starts.is_constant:
        starts = b.constant(np.concatenate([zeros, b.value(starts)]), starts)
    else:
        starts = emitting.concatenate(b, [b.constant(zeros, starts), starts], 0)
    return b.reshape(b.again(op, [x, update, starts], x.shape), op.out.shape)


@rewrite("CUMSUM")
def plain_running_sum(b: PatchBuilder, op: Op) -> Wire:
    """Sum forwards and inclusively, and reverse or shift round that."""
    x, is_reversed = op.inputs[0], op.option("reverse")
    (axis,) = emitting.axes_of(b, op.inputs[1], x.rank)
    require((is_reversed or op.option("exclusive")) and x.shape[axis] != 1)

    def turned(y: Wire) -> Wire:
        return b.emit("REVERSE_V2", [y, b.ints([axis])], wire_like(y, y.shape)) if is_reversed else y

    sums = b.again(op, [turned(x), b.ints(axis)], x.shape, exclusive=False, reverse=False)
    if op.option("exclusive"):
        require(not x.is_open, OPEN_SIZE)
        require(x.nbytes // x.shape[axis] <= MOST_NEW_CONSTANT_BYTES)
        zeros = b.constant(np.zeros(with_size(x.shape, axis, 1)), x)
        sums = emitting.concatenate(b, [zeros, emitting.take(b, sums, axis, 0, x.shape[axis] - 1)], axis)
    return turned(sums)
