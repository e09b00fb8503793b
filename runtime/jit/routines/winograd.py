"""3x3 convolution by Winograd's F(2x2, 3x3): 16 products for four outputs, in place of 36.

With the weights' transform doubled along each axis, every step stays in whole numbers, and the result
is exactly four times the sum. Transformed bytes fit int16, so integer layers lose nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.layers.window import Window
from tfemu.parsers.model import Array, Shape
from tfemu.runtime.jit.code import Code, tile_start, unravel
from tfemu.runtime.jit.formula import Formula
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.bands import bands
from tfemu.runtime.jit.routines.dot import FLOATS, Dot, Sums, centered
from tfemu.runtime.jit.routines.packing import blocks_of, pack
from tfemu.runtime.jit.routines.rows import lanes_for
from tfemu.runtime.jit.routines.staging import Image, Staging, blank_row
from tfemu.runtime.jit.routines.tile import Accumulators, Tile, Weights, best_tile
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import INT16, Index, Vec
from tfemu.runtime.views import View
from tfemu.runtime.weights import Packed, aligned

_DOUBLED_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
_POINTS = 16
# The transformed weights are 16/9 of the plain ones. Beyond this size, fetching them eats the gain.
_LARGEST_WEIGHTS = 4 << 20


def _transform_inputs(a: Vec, b: Vec, c: Vec, d: Vec) -> list[Vec]:
    return [a - c, b + c, c - b, b - d]


def _transform_sums(a: Vec, b: Vec, c: Vec, d: Vec) -> list[Vec]:
    return [a + b + c, b - c - d]


def _along_both_axes(
    transform: Callable[..., list[Vec]], element: Callable[[int, int], Vec]
) -> list[list[Vec]]:
    columns = [transform(*(element(y, x) for y in range(4))) for x in range(4)]
    return [transform(*row) for row in zip(*columns, strict=True)]


@dataclass(frozen=True)
class Winograd:
    """An item is two output rows. A tile's "pixels" are squares of 2x2 outputs.

    Its own arguments are those of `Convolve`. Scratch holds a band's transformed inputs, as
    [row][tile][point][square][channel], and behind them its staged rows.
    """

    staging: Staging
    out_shape: Shape
    dot: Dot
    weights: Weights
    tile: Tile
    band: int
    formula: Formula

    @property
    def channels(self) -> int:
        return self.staging.image.shape[3]

    @property
    def tiles_in_row(self) -> int:
        return ceil_div(self.out_shape[2], 2 * self.tile.pixels)

    @property
    def tile_size(self) -> int:
        return _POINTS * self.tile.pixels * self.channels

    @property
    def transformed_size(self) -> int:
        return self.band * self.tiles_in_row * self.tile_size

    def emit(self, code: Code) -> None:
        (_, height, width, outputs), image = self.out_shape, self.staging.image
        x, blank = (code.argument(self.formula.arguments + n, image.dtype) for n in (0, 3))
        transformed = code.scratch.view(self.dot.operand)
        staged = transformed + self.transformed_size

        def corner(first: Index, number: Index) -> tuple[Index, Index]:
            row, tile = unravel(number, (self.band, self.tiles_in_row))
            return tile_start(first + row, height, 2), tile_start(tile, width, 2 * self.tile.pixels)

        for batch, first, rows in bands(code, ceil_div(height, 2), self.band):
            top = tile_start(first, height, 2)
            self.staging.emit(code, x + batch * image.strides[0], blank, top, 2 * rows + 2, staged)
            for number in code.loop(rows * self.tiles_in_row):
                row, column = corner(first, number)
                source = staged + (row - top) * self.staging.pitch + column * self.channels
                self._emit_inputs(code, source, transformed + number * self.tile_size)
            for block in code.loop(ceil_div(outputs, self.tile.channels)):
                for number in code.loop(rows * self.tiles_in_row):
                    sums = self._emit_products(code, transformed + number * self.tile_size, block)
                    self._emit_outputs(code, sums, block, batch, *corner(first, number))

    def _emit_inputs(self, code: Code, source: Ptr, into: Ptr) -> None:
        channels, squares, pitch = self.channels, self.tile.pixels, self.staging.pitch
        lanes = lanes_for(channels, 4 * code.isa.lanes // self.dot.operand.itemsize)
        for square in code.loop(squares):
            for channel in code.tiles(channels, lanes):
                start, target = source + square * (2 * channels) + channel, into + square * channels + channel
                points = _along_both_axes(_transform_inputs, _reader(start, pitch, channels, lanes))
                for point, values in enumerate(value for row in points for value in row):
                    (target + point * squares * channels).store(values)

    def _emit_products(self, code: Code, source: Ptr, block: Index) -> Ptr:
        tile, steps = self.tile, self.channels // self.dot.depth
        weights = (
            code.argument(self.formula.arguments + 1, self.weights.dtype) + block * self.weights.strides[2]
        )
        sums = tile.room(code, self.dot.total, _POINTS)
        for point in code.loop(_POINTS):
            totals = Accumulators(code, tile, self.dot, self.weights, None)
            inputs = source + point * (tile.pixels * self.channels)
            totals.add(inputs, self.channels, weights + point * (steps * self.weights.step), steps)
            totals.store(sums + point * (tile.pixels * tile.width))
        return sums

    def _emit_outputs(
        self, code: Code, sums: Ptr, block: Index, batch: Index, row: Index, column: Index
    ) -> None:
        tile, plane = self.tile, self.tile.pixels * self.tile.width
        pixels = replace(tile, pixels=2 * tile.pixels)
        results = pixels.room(code, self.dot.total, 2)
        starts = code.argument(self.formula.arguments + 2, self.dot.total) + block * tile.width
        for square in code.loop(tile.pixels):
            for vector in code.loop(tile.vectors):
                lane = vector * tile.lanes
                reader = _reader(sums + square * tile.width + lane, 4 * plane, plane, tile.lanes)
                start = (starts + lane).load(tile.lanes)
                for y, pair in enumerate(_along_both_axes(_transform_sums, reader)):
                    for x, total in enumerate(pair):
                        whole = total >> 2 if self.dot.total.kind == "i" else total
                        (results + 2 * y * plane + (2 * square + x) * tile.width + lane).store(whole + start)
        channel = tile_start(block, self.out_shape[3], tile.channels)
        for line in code.loop(2):
            pixels.write(
                code, self.formula, results + line * (2 * plane), (batch, row + line, column, channel)
            )


def _reader(start: Ptr, row_stride: int, column_stride: int, lanes: int) -> Callable[[int, int], Vec]:
    return lambda y, x: (start + (y * row_stride + x * column_stride)).load(lanes)


def suits_winograd(sums: Sums, window: Window, x: View, out_shape: Shape) -> bool:
    """Tell whether it is exact enough for the layer, and faster."""
    outputs, _, _, inputs = sums.weights.shape
    plain = window == Window((3, 3), padding=window.padding) and inputs == x.shape[3]
    large = min(inputs, outputs) >= 8 and inputs % sums.dot.depth == 0 and min(out_shape[1:3]) >= 6
    if not (plain and large and _POINTS * outputs * inputs * sums.dot.weight.itemsize <= _LARGEST_WEIGHTS):
        return False
    if sums.dot is FLOATS:
        return all(abs(extreme) < 1e30 for extreme in sums.extremes)
    return sums.dot.operand == INT16 and sums.are_bytes and 4 * sums.largest() < 1 << 31


def _pack_transformed(weights: Array, zero_point: int, tile: Tile, dot: Dot) -> Array:
    outputs, _, _, inputs = weights.shape
    transform = _DOUBLED_G / 2 if dot == FLOATS else _DOUBLED_G
    taps = centered(weights, zero_point).reshape(outputs, 9, inputs)
    return pack(np.kron(transform, transform).astype(np.float32) @ taps, inputs, tile, dot)


def plan_winograd(request: Request, sums: Sums, window: Window, x: View, zero_point: int) -> Task:
    (batches, height, width, outputs), inputs, dot = request.out.shape, x.shape[3], sums.dot
    formula, arguments, starts = sums.finish()
    tile, cycles = best_tile(width // 2, outputs, inputs, dot, 8, request.isa)
    packed = Packed(_pack_transformed, (sums.weights, sums.zero_point, tile.block, dot))
    block_size = _POINTS * inputs * tile.width
    packed_bytes = ceil_div(outputs, tile.channels) * block_size * dot.weight.itemsize
    weights = Weights(dot.weight, (0, 0, block_size, 0), tile.width * dot.depth, tile.width)
    staging = Staging.of(Image.of(x), window, width, dot.operand, 0)
    routine = Winograd(staging, request.out.shape, dot, weights, tile, 1, formula)
    # Each band reads all the weights, so with many of them it pays to make it longer.
    pairs, budget = ceil_div(height, 2), min(max(packed_bytes, 48 << 10), 192 << 10)
    routine = replace(routine, band=min(max(budget // (routine.transformed_size * x.itemsize * 2), 1), pairs))
    scratch = (routine.transformed_size + (2 * routine.band + 2) * staging.pitch) * dot.operand.itemsize
    arguments += [
        x,
        packed,
        View.of(aligned(blocks_of(starts, tile))),
        blank_row(staging, zero_point),
    ]
    return Task(routine, arguments, batches * pairs, _POINTS * cycles * batches * pairs, scratch)
