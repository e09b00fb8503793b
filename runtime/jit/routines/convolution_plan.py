"""Fits `Convolve` to a layer: the dot product, the register tile, the packed weights and the bands."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tfemu.delegate.counting import ceil_div, round_up
from tfemu.delegate.graph import DType
from tfemu.delegate.layers.convolution import BatchMatMul, Contraction, Convolution, FullyConnected
from tfemu.delegate.layers.window import Window
from tfemu.parsers.model import Array, Shape
from tfemu.runtime.jit.formula import Formula, Strides, merge_axes
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.bands import band_height
from tfemu.runtime.jit.routines.convolution import Convolve, runs_in_row
from tfemu.runtime.jit.routines.dot import PAIRED_DEPTH, Dot, Sums, centered, finish_sums
from tfemu.runtime.jit.routines.packing import blocks_of, pack
from tfemu.runtime.jit.routines.staging import Image, Staging, blank_row
from tfemu.runtime.jit.routines.tile import Tile, Weights, best_tile
from tfemu.runtime.jit.routines.winograd import plan_winograd, suits_winograd
from tfemu.runtime.jit.task import Argument, Task, element_strides
from tfemu.runtime.jit.vector import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64
from tfemu.runtime.memory import ALIGNMENT
from tfemu.runtime.views import View
from tfemu.runtime.weights import Packed, aligned

_POINT = Window((1, 1))

# Sizes that suit the first two cache levels of every current core.
_NEAR_BYTES, _FAR_BYTES = 16 << 10, 160 << 10
# Larger weights are packed vector by vector, a layout that serves every tile and so every input shape.
_LARGEST_PRIVATE_WEIGHTS = 256 << 10
# Cycles. Ctrl-C is seen only between items, and a whole matrix product can be one row.
_LONGEST_ITEM = 100_000_000


@dataclass(frozen=True)
class _Problem:
    """A layer in the routine's terms."""

    image: Image
    window: Window
    out_shape: Shape
    formula: Formula
    dot: Dot
    offset: int
    """What staging adds to the input."""
    groups: int = 1
    channels_first: bool = False
    adds_input_sums: bool = False

    @property
    def inputs(self) -> int:
        return self.image.shape[3] // self.groups

    @property
    def staging(self) -> Staging | None:
        # The last step of a run reads a whole `depth`, which must not reach past the input's end.
        readable = self.image.dtype == self.dot.operand and self.inputs % self.dot.depth == 0
        if readable and not self.offset and self.window.padding == _POINT.padding:
            return None
        return Staging.of(self.image, self.window, self.out_shape[2], self.dot.operand, self.offset)

    def best_tile(self, width: int, isa: InstructionSet) -> tuple[Tile, float]:
        outputs, taps = self.out_shape[3] // self.groups, self.inputs * prod(self.window.size)
        return best_tile(width, outputs, taps, self.dot, self.formula.cost, isa)


def plan_convolution(request: Request, layer: Convolution) -> Task:
    return plan_filters(request, layer, layer.window, *request.inputs)


def plan_fully_connected(request: Request, layer: FullyConnected) -> Task:
    x, weights, bias = request.inputs
    return plan_filters(request, layer, _POINT, x[None, None], weights[:, None, None], bias)


def plan_filters(
    request: Request, layer: Contraction, window: Window, x: View, filters: View, bias: View
) -> Task:
    """Plan for constant filters, which are packed when the program is linked."""
    sums = Sums(request, layer, filters, bias)
    if suits_winograd(sums, window, x, request.out.shape):
        return plan_winograd(request, sums, window, x, layer.input_zero_point)
    x, window = _skip_unread(x, window)
    lacking = sums.center_on_bytes() if window == _POINT and x.shape[3] == filters.shape[3] else 0
    if filters.shape[3] % PAIRED_DEPTH == 0 and request.out.size > request.out.shape[-1]:
        sums.pair_pixels()
    formula, arguments, starts = sums.finish()
    out_shape, groups = _four_axes(request.out.shape, 1), x.shape[3] // filters.shape[3]
    problem = _Problem(
        Image.of(x),
        window,
        out_shape,
        _in_four_axes(formula),
        sums.dot,
        sums.offset,
        groups,
        adds_input_sums=bool(lacking),
    )
    if request.order and request.order.channels_first and window.size != (1, 1):
        problem = replace(problem, channels_first=True)
    if window == _POINT:
        # Many weights are better divided among the threads than fetched by each.
        problem = _regroup_pixels(
            problem, request.isa, request.threads if filters.nbytes <= 2 * _FAR_BYTES else 1
        )
    tile, _ = problem.best_tile(problem.out_shape[2], request.isa)
    packed, weights, size = _plan_packing(problem, sums, tile)
    blank = blank_row(problem.staging, layer.input_zero_point)
    arguments += [
        x,
        packed,
        View.of(aligned(blocks_of(starts, tile, groups))),
        blank,
        View.of(lacking, INT32),
    ]
    return _task(problem, weights, arguments, request, blocks_outermost=size > _FAR_BYTES)


def _plan_packing(problem: _Problem, sums: Sums, tile: Tile) -> tuple[Packed, Weights, int]:
    """Return the packed filters, how a tile finds its own among them, and their size in bytes."""
    dot, outputs = sums.dot, problem.out_shape[3]
    pixel = problem.image.shape[3] if problem.staging else problem.image.strides[2]
    _, run = runs_in_row(problem.window, problem.inputs, pixel)
    filters = sums.weights.transpose((0, 3, 1, 2)) if problem.channels_first else sums.weights
    taps = filters[0].size // run * round_up(run, dot.depth)
    # With so few pixels, fetching the weights takes longer than widening them.
    narrow = dot.operand == INT16 and prod(problem.out_shape[:3]) <= 2 and sums.fit_bytes
    dtype = INT8 if narrow else dot.weight
    if filters.nbytes > _LARGEST_PRIVATE_WEIGHTS and outputs // problem.groups % tile.lanes == 0:
        block = Tile(1, tile.lanes, tile.lanes)
        weights = Weights(dtype, (0, 0, 0, taps), tile.lanes * dot.depth, tile.width, 0, taps * tile.lanes)
    else:
        block = tile.block
        weights = Weights(dtype, (0, 0, taps * tile.width, 0), tile.width * dot.depth, tile.width)
    packed = Packed(_pack_filters, (filters, sums.zero_point, run, block, dot, problem.groups, dtype))
    return packed, weights, taps * max(outputs, tile.width) * dtype.itemsize


def _pack_filters(
    filters: Array, zero_point: int, run: int, tile: Tile, dot: Dot, groups: int, dtype: DType
) -> Array:
    return pack(centered(filters, zero_point), run, tile, dot, groups).astype(dtype, copy=False)


def plan_batch_matmul(request: Request, layer: BatchMatMul) -> Task:
    """The second operand is read where it lies, so it need not be constant."""
    batch = request.out.shape[:-2]
    x, other = (operand.broadcast_to(batch + operand.shape[-2:]) for operand in request.inputs)
    total = _exact_sum_type(x, other)
    formula, arguments = finish_sums(request, layer, total, np.zeros((), INT64) if x.dtype == INT16 else None)
    layouts = [element_strides(x), element_strides(other), *formula.layouts]
    batch, outer = merge_axes((1, *batch), [(0, *strides[:-2]) for strides in layouts])
    x_strides, other_strides, *rest = (
        _four_axes(strides + full[-2:], 0) for strides, full in zip(outer, layouts, strict=True)
    )
    out_shape = _four_axes(batch + request.out.shape[-2:], 1)
    image = Image((*out_shape[:3], x.shape[-1]), x_strides[:3], x.dtype)
    dot = Dot(total, total, total, rounds_products=request.order is not None)
    problem = _Problem(image, _POINT, out_shape, formula.with_layouts(rest), dot, -layer.input_zero_point)
    tile, _ = problem.best_tile(out_shape[2], request.isa)
    strides = (*other_strides[:2], 0, 1)
    weights = Weights(other.dtype, strides, other_strides[2], tile.channels, layer.weight_zero_point)
    starts = View.of(blocks_of(np.zeros(out_shape[3], total), tile))
    return _task(problem, weights, [*arguments, x, other, starts, blank_row(problem.staging, 0)], request)


def _exact_sum_type(x: View, other: View) -> DType:
    if x.dtype == INT16:
        return FLOAT64
    # 256 products of bytes stay below 2**24, and float32 multiplies faster than int32.
    few_bytes = x.itemsize == other.itemsize == 1 and x.shape[-1] <= 256
    return FLOAT32 if x.dtype == FLOAT32 or few_bytes else INT32


def _four_axes(values: tuple[int, ...], missing: int) -> tuple[int, ...]:
    return (missing,) * (4 - len(values)) + values


def _in_four_axes(formula: Formula) -> Formula:
    return formula.with_layouts([_four_axes(strides, 0) for strides in formula.layouts])


def _skip_unread(x: View, window: Window) -> tuple[View, Window]:
    """Make a strided 1x1 window a plain one, over just the pixels that it reads."""
    if window.size != (1, 1) or window.padding != _POINT.padding:
        return x, window
    return x[:, :: window.strides[0], :: window.strides[1]], _POINT


def _regroup_pixels(problem: _Problem, isa: InstructionSet, shares: int) -> _Problem:
    """Under a 1x1 window rows mean nothing, so choose their length to leave no tile half empty."""
    image, formula = problem.image, problem.formula
    (pixels, *others), layouts = merge_axes(
        image.shape[:3], [image.strides, *(s[:3] for s in formula.layouts)]
    )
    if others:
        return problem
    tile = problem.best_tile(pixels, isa)[0].pixels
    row_bytes = image.shape[3] * problem.dot.operand.itemsize
    longest = max(_FAR_BYTES // row_bytes, tile)
    lengths = [n for n in range(1, min(pixels, 16 * longest, 4096) + 1) if pixels % n == 0]

    def cost(width: int) -> float:
        # Each row costs a little to start, and one too long for the cache costs more. Threads do best
        # with the same pixels in every layer, so the rows should divide evenly among the `shares`.
        rows = ceil_div(pixels, width * shares)
        return rows * (round_up(width, tile) + 0.4) * (1 + 0.02 * (width // min(longest, 100)))

    width = min([*lengths, pixels], key=cost)

    def regrouped(stride: int) -> Strides:
        return (0, stride * width if pixels > width else 0, stride)

    shape = (1, pixels // width, width)
    pairs = zip(layouts[1:], formula.layouts, strict=True)
    return replace(
        problem,
        image=Image((*shape, image.shape[3]), regrouped(layouts[0][0]), image.dtype),
        out_shape=(*shape, problem.out_shape[3]),
        formula=formula.with_layouts([(*regrouped(new[0]), old[3]) for new, old in pairs]),
    )


def _task(
    problem: _Problem,
    weights: Weights,
    arguments: list[Argument],
    request: Request,
    blocks_outermost: bool = False,
) -> Task:
    (batches, height, width, outputs), window, staging = problem.out_shape, problem.window, problem.staging
    tile, cycles = problem.best_tile(width, request.isa)
    rows, row_cycles = batches * height, cycles * problem.groups
    uneven = round_up(rows, request.threads) > 1.2 * rows
    blocks = problem.groups * ceil_div(outputs // problem.groups, tile.channels)
    parts = min(max(request.threads if uneven else 1, int(row_cycles // _LONGEST_ITEM)), blocks)

    pitch = staging.pitch if staging else width * window.strides[1] * problem.image.shape[3]
    row_bytes, budget = pitch * problem.dot.operand.itemsize, _FAR_BYTES if blocks_outermost else _NEAR_BYTES
    band = band_height(height, budget, row_bytes, window.strides[0], window.span(0))
    # The last step may read up to a word past the staged rows.
    scratch = window.reach(0, band) * row_bytes + 4 if staging else 0
    input_sums = round_up(scratch, ALIGNMENT) if problem.adds_input_sums else None
    routine = Convolve(
        image=problem.image,
        staging=staging,
        window=window,
        out_shape=problem.out_shape,
        groups=problem.groups,
        dot=problem.dot,
        weights=weights,
        tile=tile,
        band=band,
        parts=parts,
        blocks_outermost=blocks_outermost,
        channels_first=problem.channels_first,
        formula=problem.formula,
        input_sums=input_sums,
    )
    scratch = scratch if input_sums is None else input_sums + 4 * band * width
    return Task(routine, arguments, parts * rows, row_cycles * rows, scratch)
