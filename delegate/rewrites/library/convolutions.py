"""Convolutions and pools with plainer padding, strides, groups and dilations."""

from dataclasses import dataclass, replace

import numpy as np

from tfemu.delegate.rewrites.core import emitting
from tfemu.delegate.rewrites.core.builder import OPEN_SIZE, PatchBuilder
from tfemu.delegate.rewrites.core.rewrite import found, require, rewrite
from tfemu.delegate.rewrites.core.sizes import count_open, with_size
from tfemu.delegate.rewrites.core.wires import Op, Wire, constant_wire, wire_like
from tfemu.delegate.rewrites.library.joins import MOST_PARTS
from tfemu.delegate.rewrites.library.operands import zero_bias
from tfemu.parsers.enums import Padding
from tfemu.parsers.model import Quantization
from tfemu.parsers.options import Conv2DOptions

CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D"
SIDES = {1: "h", 2: "w"}
"""The spatial axes, and the letters by which options name them."""
_ONE_SCALE = "it quantises all its input with one scale as it runs"


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1


def slide_of(op: Op, axis: int) -> Slide:
    x, side = op.inputs[0], SIDES[axis]
    require(x.rank == 4)
    require(not count_open(x.shape[1:]), OPEN_SIZE)
    size = (
        op.inputs[1].shape[axis]
        if op.inputs[1:]
        else op.option("filter_height" if axis == 1 else "filter_width")
    )
    stride, dilation = op.option(f"stride_{side}"), op.option(f"dilation_{side}_factor", 1)
    total = max((op.out.shape[axis] - 1) * stride + (size - 1) * dilation + 1 - x.shape[axis], 0)
    return Slide(size, stride, dilation, total // 2, total - total // 2)


def padded_input(b: PatchBuilder, op: Op) -> Wire:
    """Return the input with the border that SAME padding gives it."""
    x, slides = op.inputs[0], [slide_of(op, axis) for axis in SIDES]
    widths = [[0, 0], *([slide.before, slide.after] for slide in slides), [0, 0]]
    if not np.any(widths):
        return x
    out = wire_like(x, (size + sum(width) for size, width in zip(x.shape, widths, strict=True)))
    if op.name == "MAX_POOL_2D":
        lowest = np.finfo(x.dtype).min if x.is_float else np.iinfo(x.dtype).min
        return b.emit("PADV2", [x, b.ints(widths), b.constant(lowest, x)], out)
    return b.emit("PAD", [x, b.ints(widths)], out)


@rewrite(f"{CONVOLUTIONS} MAX_POOL_2D")
def pad_first(b: PatchBuilder, op: Op) -> Wire:
    """Pad its input with an operator of its own, and use VALID padding."""
    require(op.option("padding") == Padding.SAME)
    return b.again(op, [padded_input(b, op), *op.operands[1:]], op.out.shape, padding=Padding.VALID)


@rewrite(CONVOLUTIONS)
def subsample_first(b: PatchBuilder, op: Op) -> Wire:
    """Take the pixels that its kernel of one pixel meets with a slice, and use a stride of 1."""
    x, slides = op.inputs[0], [slide_of(op, axis) for axis in SIDES]
    require(all(slide.size == 1 for slide in slides) and max(slide.stride for slide in slides) > 1)
    require(x.is_float == op.inputs[1].is_float, _ONE_SCALE)
    spans = (range(0, x.shape[axis], slide.stride) for axis, slide in zip(SIDES, slides, strict=True))
    pixels = emitting.crop(b, x, [None, *spans, None])
    return b.again(op, [pixels, *op.operands[1:]], op.out.shape, stride_h=1, stride_w=1)


@rewrite(f"{CONVOLUTIONS} MAX_POOL_2D AVERAGE_POOL_2D")
def shorter_stride(b: PatchBuilder, op: Op) -> Wire:
    """Use a shorter stride, and drop the extra results with a slice."""
    slides = [slide_of(op, axis) for axis in SIDES]
    require(max(slide.stride for slide in slides) > 1)
    require(op.name != "AVERAGE_POOL_2D" or not any(slide.after for slide in slides))
    strides = [next(n for n in (3, 2, 1) if slide.stride % n == 0) for slide in slides]
    strides = strides if strides != [slide.stride for slide in slides] else [1, 1]
    x = padded_input(b, op)
    sizes = [
        (x.shape[axis] - slide.reach) // n + 1 for axis, slide, n in zip(SIDES, slides, strides, strict=True)
    ]
    options = {"padding": Padding.VALID, "stride_h": strides[0], "stride_w": strides[1]}
    dense = b.again(op, [x, *op.operands[1:]], (x.shape[0], *sizes, op.out.shape[3]), **options)
    spans = (range(0, size, slide.stride // n) for size, slide, n in zip(sizes, slides, strides, strict=True))
    return emitting.crop(b, dense, [None, *spans, None])


@rewrite(CONVOLUTIONS)
def spread_dilated_kernel(b: PatchBuilder, op: Op) -> Wire:
    """Put zeros between its weights, in place of dilation."""
    x, weights = op.inputs[:2]
    rows, columns = (slide_of(op, axis) for axis in SIDES)
    require(max(rows.dilation, columns.dilation) > 1 and weights.is_constant)
    require(
        rows.reach * columns.reach <= MOST_PARTS * rows.size * columns.size, "its kernel would grow too much"
    )
    if x.is_float:
        b.rounds()  # A zero weight turns an infinite input into NaN.
    zero = weights.scaling[1] if weights.scaling else 0
    kernel = np.full((weights.shape[0], rows.reach, columns.reach, weights.shape[3]), zero)
    kernel = kernel.astype(weights.dtype)
    kernel[:, :: rows.dilation, :: columns.dilation] = b.value(weights)
    inputs = [x, b.constant(kernel, weights), *op.operands[2:]]
    return b.again(op, inputs, op.out.shape, dilation_h_factor=1, dilation_w_factor=1)


@rewrite("CONV_2D")
def split_groups(b: PatchBuilder, op: Op) -> Wire:
    """Convolve each group of channels on its own, and join the results."""
    x, weights = op.inputs[:2]
    groups = x.shape[3] // weights.shape[3]
    require(groups > 1 and not count_open([groups]))
    require(groups <= MOST_PARTS, f"it has {groups} groups")
    require(x.is_float == weights.is_float, _ONE_SCALE)
    depth, units = weights.shape[3], weights.shape[0] // groups
    parts = []
    for group in range(groups):
        stored = [channels_of(b, each, group * units, units) for each in op.inputs[1:]]
        inputs = [emitting.take(b, x, 3, group * depth, depth), *stored]
        parts.append(b.again(op, inputs, with_size(op.out.shape, 3, units)))
    return emitting.concatenate(b, parts, 3)


@rewrite("DEPTHWISE_CONV_2D")
def depthwise_as_convolution(b: PatchBuilder, op: Op) -> Wire:
    """Use a CONV_2D whose weights are zero outside each channel's own outputs."""
    x, weights = op.inputs[:2]
    depth, units = x.shape[3], weights.shape[3]
    require(weights.is_constant and units > depth and depth <= MOST_PARTS and not count_open([depth]))
    require(x.is_float == weights.is_float, _ONE_SCALE)
    if x.is_float:
        b.rounds()  # A zero weight turns an infinite input into NaN.
    kernel = np.full(
        (units, *weights.shape[1:3], depth), weights.scaling[1] if weights.scaling else 0, weights.dtype
    )
    kernel[np.arange(units), :, :, np.arange(units) // (units // depth)] = np.moveaxis(
        b.value(weights)[0], 2, 0
    )
    parameters = weights.quantization and replace(weights.quantization, axis=0)
    inputs = [x, constant_wire(kernel, weights.type, parameters), op.operand(2) or zero_bias(op)]
    options = Conv2DOptions(*(op.option(name) for name in Conv2DOptions._fields))
    return b.emit("CONV_2D", inputs, wire_like(op.out, op.out.shape), options)


@rewrite("TRANSPOSE_CONV")
def crop_afterwards(b: PatchBuilder, op: Op) -> Wire:
    """Use VALID padding, and slice the result."""
    _, weights, x = op.inputs[:3]
    require(op.option("padding") == Padding.SAME)
    require(not (x.is_open or op.out.is_open), OPEN_SIZE)
    sides, spans = [], []
    for axis, side in SIDES.items():
        size, stride, wanted = weights.shape[axis], op.option(f"stride_{side}"), op.out.shape[axis]
        require(x.shape[axis] == -(-wanted // stride))
        reach = (x.shape[axis] - 1) * stride + size
        start = max(reach - wanted, 0) // 2
        sides.append(max(reach, x.shape[axis] * stride))
        spans.append(range(start, start + wanted))
    shape = (x.shape[0], *sides, op.out.shape[3])
    full = b.again(op, [b.ints(shape), *op.operands[1:]], shape, padding=Padding.VALID)
    return emitting.crop(b, full, [None, *spans, None])


@rewrite("TRANSPOSE_CONV")
def extend_kernel_to_stride(b: PatchBuilder, op: Op) -> Wire:
    """Append zeros to its kernel, until that is as large as its stride."""
    weights, x = op.inputs[1:3]
    missing = [max(op.option(f"stride_{side}") - weights.shape[axis], 0) for axis, side in SIDES.items()]
    require(
        max(missing) <= MOST_PARTS
        and any(missing)
        and weights.is_constant
        and op.option("padding") == Padding.SAME
    )
    require(
        all(op.out.shape[axis] == x.shape[axis] * op.option(f"stride_{side}") for axis, side in SIDES.items())
    )
    if x.is_float:
        b.rounds()  # A zero weight turns an infinite input into NaN.
    widths = [(0, 0), *((0, count) for count in missing), (0, 0)]
    kernel = np.pad(b.value(weights), widths, constant_values=weights.scaling[1] if weights.scaling else 0)
    return b.again(op, [op.inputs[0], b.constant(kernel, weights), *op.operands[2:]], op.out.shape)


def channels_of(b: PatchBuilder, wire: Wire, start: int, count: int) -> Wire:
    """Return some output channels of constant weights or of a bias, with their scales."""
    require(not wire.tensor.block_quantization)
    taken, parameters = slice(start, start + count), wire.quantization
    if parameters and parameters.per_channel:
        parameters = Quantization(parameters.scales[taken], parameters.zero_points[taken], parameters.axis)
    return constant_wire(b.value(wire)[taken], wire.type, parameters)


@rewrite("BATCH_TO_SPACE_ND")
def dilate_in_place_of_batches(b: PatchBuilder, op: Op) -> Wire:
    """Use one dilated convolution in place of SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND."""
    convolution = found(b.through(op.inputs[0], CONVOLUTIONS))
    first = found(b.through(convolution.inputs[0], "SPACE_TO_BATCH_ND"))
    x, blocks = first.inputs[0], b.integers(op.inputs[1])
    require(x.rank == 4 and blocks == b.integers(first.inputs[1]) and x.is_coded_like(first.out))
    require(x.is_float == convolution.inputs[1].is_float and not count_open(x.shape[1:]))
    slides = [slide_of(convolution, axis) for axis in SIDES]
    require(all((each.stride, each.dilation, each.after) == (1, 1, 0) for each in slides))
    widths, crops = b.value(first.inputs[2]).tolist(), b.value(op.inputs[2]).tolist()
    sides = [x.shape[axis] + sum(width) for axis, width in zip(SIDES, widths, strict=True)]
    if np.any(widths):
        x = b.emit(
            "PAD", [x, b.ints([[0, 0], *widths, [0, 0]])], wire_like(x, (x.shape[0], *sides, x.shape[3]))
        )
    sides = [side - (each.size - 1) * block for side, each, block in zip(sides, slides, blocks, strict=True)]
    options = {"padding": Padding.VALID, "dilation_h_factor": blocks[0], "dilation_w_factor": blocks[1]}
    full = b.again(
        convolution, [x, *convolution.operands[1:]], (x.shape[0], *sides, op.out.shape[3]), **options
    )
    spans = (range(before, side - after) for side, (before, after) in zip(sides, crops, strict=True))
    return emitting.crop(b, full, [None, *spans, None])
