"""Operators that reorder, pad or repeat their input."""

from collections.abc import Sequence
from math import prod

from tfemu.delegate.graph import Value, require, require_rank
from tfemu.delegate.layers.movement import Concat, Pad, Tile, Transpose
from tfemu.delegate.lowering.builder import Builder, normalize_axis
from tfemu.delegate.lowering.common.quantized import affine
from tfemu.delegate.lowering.movement.shape import with_unit_axis
from tfemu.delegate.lowering.movement.slicing import slice_axis
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.enums import MirrorPadMode
from tfemu.parsers.model import Tensor
from tfemu.parsers.options import DepthToSpaceOptions, MirrorPadOptions, SpaceToDepthOptions

Pairs = tuple[tuple[int, int], ...]


@lowers("TILE")
def lower_tile(builder: Builder, x: Value, multiples: Value) -> Value:
    return builder.add(Tile(builder.constant_ints(multiples)), x)


@lowers("TRANSPOSE")
def lower_transpose(builder: Builder, x: Value, permutation: Value) -> Value:
    axes = builder.axis_ints(permutation, "permutation")
    return builder.add(Transpose(tuple(normalize_axis(axis, x.rank) for axis in axes)), x)


def _pairs(builder: Builder, operand: Value, count: int, name: str) -> Pairs:
    """Read a (before, after) pair for each of `count` axes."""
    require(
        operand.size == 2 * count, f"its {name} must have the shape [{count}, 2], not {list(operand.shape)}"
    )
    flat = (
        tuple(map(int, builder.constant_array(operand).flat))
        if operand.dtype == bool
        else builder.constant_ints(operand)
    )
    require(min(flat, default=0) >= 0, f"its {name} {list(flat)} must not be negative")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def _zero(output: Tensor) -> int | bytes:
    """TFLite heeds the zero point only in types of up to 16 bits."""
    is_coded = output.dtype.kind in "iu" and output.dtype.itemsize <= 2
    if is_coded and output.quantization and output.quantization.zero_point:
        return affine(output).zero_point
    return b"" if output.dtype.hasobject else 0


def _pad(builder: Builder, x: Value, paddings: Pairs, fill: Value | None = None) -> Value:
    """Pad with `fill`, by default the output's code for zero."""
    if fill is None:
        fill = builder.constant(_zero(builder.output) if x.dtype == builder.output.dtype else 0, x.dtype)
    require(fill.size == 1, f"its padding value must be one number, not {fill.spec}")
    return builder.add(Pad(paddings), x, builder.reshape(fill, ()))


@lowers("PAD", "PADV2")
def lower_pad(builder: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    return _pad(builder, x, _pairs(builder, paddings, x.rank, "paddings"), fill)


@lowers("MIRROR_PAD")
def lower_mirror_pad(builder: Builder, x: Value, paddings: Value) -> Value:
    mode = builder.options(MirrorPadOptions).mode
    require(mode in list(MirrorPadMode), f"its mode {mode} is neither REFLECT nor SYMMETRIC")
    edge = int(mode == MirrorPadMode.REFLECT)
    for axis, (before, after) in reversed(list(enumerate(_pairs(builder, paddings, x.rank, "paddings")))):
        if before or after:
            size = x.shape[axis]
            require(
                max(before, after) <= size - edge,
                f"an axis of {size} cannot mirror {max(before, after)} elements",
            )
            head = slice_axis(builder, x, axis, range(edge, edge + before)[::-1])
            tail = slice_axis(builder, x, axis, range(size - edge - after, size - edge)[::-1])
            x = builder.add(Concat(axis), head, x, tail)
    return x


@lowers("DILATE")
def lower_dilate(builder: Builder, x: Value, dilations: Value, fill: Value) -> Value:
    require(dilations.size == x.rank, f"it has {dilations.size} dilations for rank {x.rank}")
    return dilate(builder, x, builder.constant_ints(dilations), fill)


def dilate(builder: Builder, x: Value, dilations: Sequence[int], fill: Value) -> Value:
    for axis, dilation in enumerate(dilations):
        require(dilation > 0, f"a dilation must be positive, not {dilation}")
        if dilation > 1 and x.shape[axis] > 1:
            gaps = tuple((0, dilation - 1 if i == axis + 1 else 0) for i in range(x.rank + 1))
            spread = _pad(builder, with_unit_axis(builder, x, axis + 1), gaps, fill)
            length = x.shape[axis] * dilation
            merged = builder.reshape(spread, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
            x = slice_axis(builder, merged, axis, range(length - dilation + 1))
    return x


def _regroup(builder: Builder, x: Value, parts: Sequence[int], groups: Sequence[Sequence[int]]) -> Value:
    """See `x` in the shape `parts`, and merge each group of those axes into one axis of the result."""
    moved = builder.add(
        Transpose(tuple(axis for group in groups for axis in group)), builder.reshape(x, parts)
    )
    return builder.reshape(moved, [prod(parts[axis] for axis in group) for group in groups])


def _require_image(x: Value, block: int) -> None:
    require_rank(x.shape, 4, "input")
    require(block > 0, f"its block size must be positive, not {block}")


def _divide(size: int, block: int, name: str) -> int:
    require(size % block == 0, f"its {name} of {size} is no multiple of {block}")
    return size // block


@lowers("DEPTH_TO_SPACE")
def lower_depth_to_space(builder: Builder, x: Value) -> Value:
    block = builder.options(DepthToSpaceOptions).block_size
    _require_image(x, block)
    parts = (*x.shape[:3], block, block, _divide(x.shape[3], block * block, "depth"))
    return _regroup(builder, x, parts, [[0], [1, 3], [2, 4], [5]])


@lowers("SPACE_TO_DEPTH")
def lower_space_to_depth(builder: Builder, x: Value) -> Value:
    block = builder.options(SpaceToDepthOptions).block_size
    _require_image(x, block)
    batch, height, width, depth = x.shape
    parts = (batch, _divide(height, block, "height"), block, _divide(width, block, "width"), block, depth)
    return _regroup(builder, x, parts, [[0], [1], [3], [2, 4, 5]])


def _blocks(builder: Builder, x: Value, block_shape: Value) -> tuple[int, ...]:
    """Return the block size of each axis between the batch and the channels."""
    require(x.rank in (3, 4), f"its input must have rank 3 or 4, not the shape {list(x.shape)}")
    require(block_shape.size == x.rank - 2, f"it has {block_shape.size} block sizes for {list(x.shape)}")
    blocks = builder.constant_ints(block_shape)
    require(min(blocks) > 0, f"its block sizes {list(blocks)} must be positive")
    return blocks


@lowers("SPACE_TO_BATCH_ND")
def lower_space_to_batch(builder: Builder, x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks = _blocks(builder, x, block_shape)
    x = _pad(builder, x, ((0, 0), *_pairs(builder, paddings, len(blocks), "paddings"), (0, 0)))
    batch, *space, depth = x.shape
    tiles = [
        n
        for size, block in zip(space, blocks, strict=True)
        for n in (_divide(size, block, "padded size"), block)
    ]
    last = len(tiles) + 1
    groups = [[*range(2, last, 2), 0], *([axis] for axis in range(1, last, 2)), [last]]
    return _regroup(builder, x, (batch, *tiles, depth), groups)


@lowers("BATCH_TO_SPACE_ND")
def lower_batch_to_space(builder: Builder, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks = _blocks(builder, x, block_shape)
    count = len(blocks)
    parts = (*blocks, _divide(x.shape[0], prod(blocks), "batch"), *x.shape[1:])
    x = _regroup(builder, x, parts, [[count], *([count + 1 + i, i] for i in range(count)), [2 * count + 1]])
    for axis, (before, after) in enumerate(_pairs(builder, crops, count, "crops"), 1):
        size = x.shape[axis]
        require(before + after <= size, f"the crops {before} and {after} exceed a size of {size}")
        x = slice_axis(builder, x, axis, range(before, size - after)) if before or after else x
    return x
