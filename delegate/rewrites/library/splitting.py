"""Resizes, pools, kernels and tensors that are too large, in two smaller pieces."""

from math import isqrt, prod

from tfemu.delegate.rewrites.core import emitting, families
from tfemu.delegate.rewrites.core.builder import OPEN_SIZE, PatchBuilder
from tfemu.delegate.rewrites.core.rewrite import found, require, rewrite
from tfemu.delegate.rewrites.core.sizes import Open, count_open, with_rank, with_size
from tfemu.delegate.rewrites.core.wires import Op, Wire, wire_like
from tfemu.delegate.rewrites.library.convolutions import (
    CONVOLUTIONS,
    SIDES,
    channels_of,
    padded_input,
    slide_of,
)
from tfemu.delegate.rewrites.library.joins import is_power_of_two
from tfemu.delegate.rewrites.library.operands import zero_bias
from tfemu.parsers.enums import Padding
from tfemu.parsers.operators import REDUCTIONS
from tfemu.parsers.options import Pool2DOptions

# No known delegate objects to less for its size, and halving it would only waste the search's time.
_FEWEST_CHANNELS_HALVED = 256
_FEWEST_ELEMENTS_HALVED = 1 << 16


def _near_root(number: int) -> int:
    """Return the largest factor up to the square root: 1 for a prime."""
    return next(factor for factor in range(isqrt(number), 0, -1) if number % factor == 0)


@rewrite("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", repeats=True)
def resize_in_two_steps(b: PatchBuilder, op: Op) -> Wire:
    """Resize in two steps, each by a smaller whole factor."""
    x, corners = op.inputs[0], int(op.option("align_corners"))
    require(x.rank == 4 and x.is_coded_like(op.out))
    require(not count_open(x.shape[1:] + op.out.shape[1:]), OPEN_SIZE)
    if op.name == "RESIZE_BILINEAR":
        require(
            not op.option("half_pixel_centers"), "with half-pixel centres, two steps give another picture"
        )
        b.rounds(2)
    else:
        require(not corners, "with aligned corners, two steps pick other pixels")
    sides = []
    for axis in SIDES:
        old, new = x.shape[axis] - corners, op.out.shape[axis] - corners
        require(old > 0 and new % old == 0, "its scale factors are not whole numbers")
        require(
            op.name == "RESIZE_BILINEAR" or is_power_of_two(new // old) or op.option("half_pixel_centers")
        )
        sides.append(old * _near_root(new // old) + corners)
    require(tuple(sides) != x.shape[1:3])
    halfway = b.again(op, [x, b.ints(sides)], (x.shape[0], *sides, x.shape[3]))
    return b.again(op, [halfway, b.ints(op.out.shape[1:3])], op.out.shape)


def _pool(
    b: PatchBuilder, op: Op, x: Wire, sizes: list[int], strides: list[int], activation: int = 0
) -> Wire:
    sides = [
        (x.shape[axis] - size) // stride + 1 for axis, size, stride in zip(SIDES, sizes, strides, strict=True)
    ]
    options = Pool2DOptions(Padding.VALID, strides[1], strides[0], sizes[1], sizes[0], activation)
    return b.again(op, [x], (x.shape[0], *sides, x.shape[3]), options)


@rewrite("MAX_POOL_2D AVERAGE_POOL_2D", repeats=True)
def pool_blocks_first(b: PatchBuilder, op: Op) -> Wire:
    """Pool small blocks first, and then pool those."""
    slides = [slide_of(op, axis) for axis in SIDES]
    if op.name == "AVERAGE_POOL_2D":
        require(not any(slide.after for slide in slides), "its windows at the border hold fewer values")
        b.rounds()
    blocks = []
    for axis, slide in zip(SIDES, slides, strict=True):
        # The stride does not matter where there is only one window.
        factors = [n for n in range(2, isqrt(slide.size) + 1) if slide.size % n == 0]
        factors += [slide.size // n for n in factors]
        fitting = [n for n in factors if op.out.shape[axis] == 1 or slide.stride % n == 0]
        blocks.append(min(fitting, key=lambda n: abs(n * n - slide.size), default=1))
    require(max(blocks) > 1, "its window and its stride share no factor")
    small = _pool(b, op, padded_input(b, op), blocks, blocks)
    sizes = [slide.size // block for slide, block in zip(slides, blocks, strict=True)]
    strides = [
        slide.stride // block if op.out.shape[axis] > 1 else max(small.shape[axis] - size + 1, 1)
        for axis, slide, block, size in zip(SIDES, slides, blocks, sizes, strict=True)
    ]
    return _pool(b, op, small, sizes, strides, op.option("fused_activation_function"))


@rewrite("MAX_POOL_2D", repeats=True)
def pool_overlapping_halves(b: PatchBuilder, op: Op) -> Wire:
    """Take the maximum over a window half as large, and then over those maxima."""
    slides = [slide_of(op, axis) for axis in SIDES]
    require(max(slide.size for slide in slides) > 2)
    halves = [slide.size // 2 + 1 for slide in slides]
    first = _pool(b, op, padded_input(b, op), halves, [1, 1])
    rest = [slide.size - half + 1 for slide, half in zip(slides, halves, strict=True)]
    return _pool(
        b, op, first, rest, [slide.stride for slide in slides], op.option("fused_activation_function")
    )


@rewrite("MEAN", repeats=True)
def mean_in_two_steps(b: PatchBuilder, op: Op) -> Wire:
    """Average blocks of its longest axis first, and then average those."""
    x = op.inputs[0]
    axes = sorted(set(emitting.axes_of(b, op.inputs[1], x.rank)))
    require(axes and x.rank and not x.is_open)
    axis = max(axes, key=lambda axis: x.shape[axis])
    block = _near_root(x.shape[axis])
    require(block > 1 and x.shape[axis] > 64)
    # The means of the blocks keep the input's scale, so each is up to half an input step off.
    b.rounds(1 if x.is_float else 1 + int(found(x.scaling)[0] / found(op.out.scaling)[0]))
    require(
        x.is_float or found(x.scaling)[0] <= 2 * found(op.out.scaling)[0],
        "its blocks' means would be too coarse",
    )
    rows = prod(x.shape[: axis + 1]) // block
    means = emitting.reduce(b, "MEAN", b.reshape(x, (1, rows, block, x.size // rows // block)), 2)
    return b.again(
        op, [b.reshape(means, with_size(x.shape, axis, x.shape[axis] // block)), op.inputs[1]], op.out.shape
    )


@rewrite(REDUCTIONS)
def reduce_axis_by_axis(b: PatchBuilder, op: Op) -> Wire:
    """Reduce one axis at a time."""
    x = op.inputs[0]
    axes = sorted(set(emitting.axes_of(b, op.inputs[1], x.rank)))
    require(len(axes) > 1)
    if op.name in ("MEAN", "SUM", "REDUCE_PROD"):
        require(x.is_float, "its partial results would be rounded")
        b.rounds()
    for axis in reversed(axes):
        x = emitting.reduce(b, op.name, x, axis)
    return b.reshape(x, op.out.shape)


@rewrite("MEAN")
def mean_as_pool(b: PatchBuilder, op: Op) -> Wire:
    """Use AVERAGE_POOL_2D over the whole picture."""
    x = op.inputs[0]
    require(
        x.rank == 4 and sorted(emitting.axes_of(b, op.inputs[1], 4)) == [1, 2] and x.is_coded_like(op.out)
    )
    require(not count_open(x.shape[1:]), OPEN_SIZE)
    b.rounds()
    options = Pool2DOptions(Padding.VALID, 1, 1, x.shape[2], x.shape[1])
    pooled = b.emit("AVERAGE_POOL_2D", [x], wire_like(x, (x.shape[0], 1, 1, x.shape[3])), options)
    return b.reshape(pooled, op.out.shape)


@rewrite(CONVOLUTIONS, repeats=True)
def split_kernel(b: PatchBuilder, op: Op) -> Wire:
    """Convolve with each half of the kernel, and add the results."""
    weights = op.inputs[1]
    axis = max(SIDES, key=lambda axis: weights.shape[axis])
    slide = slide_of(op, axis)
    require(slide.size > 3 and weights.is_constant)
    require(weights.is_float, "the quantised sum of each half would be rounded and could overflow")
    b.rounds()
    x, halves, biases = padded_input(b, op), [], [op.operand(2) or zero_bias(op), zero_bias(op)]
    for taps, bias in zip((range(slide.size // 2), range(slide.size // 2, slide.size)), biases, strict=True):
        length = (op.out.shape[axis] - 1) * slide.stride + (len(taps) - 1) * slide.dilation + 1
        inputs = [
            emitting.take(b, x, axis, taps.start * slide.dilation, length),
            emitting.take(b, weights, axis, taps.start, len(taps)),
            bias,
        ]
        halves.append(b.again(op, inputs, op.out.shape, padding=Padding.VALID, fused_activation_function=0))
    return emitting.add(b, halves[0], halves[1], op.option("fused_activation_function"))


@rewrite("CONV_2D FULLY_CONNECTED", repeats=True)
def split_output_channels(b: PatchBuilder, op: Op) -> Wire:
    """Compute each half of its output channels on its own, and join them."""
    x, weights = op.inputs[:2]
    units = weights.shape[0]
    require(units >= _FEWEST_CHANNELS_HALVED and weights.is_constant and not op.option("weights_format"))
    require(op.name != "CONV_2D" or x.shape[3] == weights.shape[3])
    parts = []
    for start, count in _halves(units):
        stored = [each and channels_of(b, each, start, count) for each in op.operands[1:]]
        parts.append(b.again(op, [x, *stored], with_size(op.out.shape, -1, count)))
    return emitting.concatenate(b, parts, -1)


@rewrite(f"{families.ELEMENTWISE} {families.ALONG_THE_LAST_AXIS} TRANSPOSE", repeats=True)
def split_tensor(b: PatchBuilder, op: Op) -> Wire:
    """Apply it to each half of its longest axis, and join the results."""
    out = op.out
    free = range(out.rank - (op.name in families.ALONG_THE_LAST_AXIS.split()))
    axis = found(
        max((a for a in free if not isinstance(out.shape[a], Open)), key=out.shape.__getitem__, default=None)
    )
    require(
        out.size > _FEWEST_ELEMENTS_HALVED
        and out.shape[axis] > 1
        and (op.name != "SELECT" or families.is_elementwise(op))
    )
    parts = []
    for start, count in _halves(out.shape[axis]):
        if op.name == "TRANSPOSE":
            inputs = [
                emitting.take(b, op.inputs[0], emitting.order_of(b, op)[axis], start, count),
                op.inputs[1],
            ]
        else:
            inputs = [
                x
                if with_rank(x.shape, out.rank)[axis] == 1
                else emitting.take(b, x, axis - out.rank, start, count)
                for x in op.inputs
            ]
        parts.append(b.again(op, inputs, with_size(out.shape, axis, count)))
    return emitting.concatenate(b, parts, axis)


def _halves(length: int) -> tuple[tuple[int, int], ...]:
    return (0, length // 2), (length // 2, length - length // 2)
