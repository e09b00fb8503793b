"""Depthwise convolution: a row of pixels shares each input column that it loads.

A dot product needs its terms side by side, so for integers staging interleaves neighbouring rows.
A window may start at any row of such a group, and there is a set of weights for each of those phases.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.layers.convolution import DepthwiseConvolution
from tfemu.delegate.layers.window import Window
from tfemu.parsers.model import Array, Shape
from tfemu.runtime.jit.code import Code, tile_start
from tfemu.runtime.jit.formula import Formula
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.bands import band_height, bands
from tfemu.runtime.jit.routines.convolution_plan import plan_filters
from tfemu.runtime.jit.routines.dot import Dot, Sums, centered
from tfemu.runtime.jit.routines.staging import Image, Staging, blank_row
from tfemu.runtime.jit.routines.tile import Tile
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import FLOAT32, Index, Vec, greatest, least, padded
from tfemu.runtime.views import View
from tfemu.runtime.weights import Packed, aligned

_WIDEST_UNROLLED = 7
_STAGED_BYTES = 96 << 10


class _Line(NamedTuple):
    """What one output row reads: the kernel rows from `begin` to `end`, each `pitch` below the last."""

    corner: Ptr
    pitch: int
    pixel: int
    weights: Ptr
    begin: Index
    end: Index


@dataclass(frozen=True)
class Depthwise:
    """An item is one output row. Its own arguments: the input, the weights, the starting sums, a blank row.

    Without staging, it skips the taps that fall on the padding.
    """

    image: Image
    staging: Staging | None
    window: Window
    out_shape: Shape
    dot: Dot
    tile: Tile
    band: int
    formula: Formula

    def emit(self, code: Code) -> None:
        window, (height, width, channels) = self.window, self.out_shape[1:]
        x, blank = (code.argument(self.formula.arguments + n, self.image.dtype) for n in (0, 3))
        for batch, first, rows in bands(code, height, self.band):
            source = x + batch * self.image.strides[0]
            if self.staging:
                count = (rows - 1) * window.strides[0] + window.span(0)
                staged = code.scratch.view(self.dot.operand)
                self.staging.emit(code, source, blank, first * window.strides[0], count, staged)
            for row in code.loop(rows):
                line = self._staged_line(code, row) if self.staging else self._line(code, source, first + row)
                for column, columns in self._tiles(code, width):
                    for channel in code.tiles(channels, self.tile.channels):
                        sums = self._emit_sums(code, line, column, columns, channel)
                        self.tile.write(code, self.formula, sums, (batch, first + row, column, channel))

    def _staged_line(self, code: Code, row: Index) -> _Line:
        assert self.staging
        window, depth = self.window, self.dot.depth
        top, pitch = row * window.strides[0], self.staging.pitch
        phase = top % depth if window.strides[0] % depth else 0
        weights = code.argument(self.formula.arguments + 1, self.dot.weight)
        if depth == 1:
            rows: Index = window.size[0]
        else:
            weights += phase * (_row_groups(window, depth) * window.size[1] * self.staging.pixel)
            rows = (phase + window.span(0) + depth - 1) // depth
            rows = _row_groups(window, depth) if (window.span(0) - 1) % depth == 0 else rows
        corner = code.scratch.view(self.dot.operand) + top // depth * pitch
        return _Line(
            corner, pitch * (window.dilations[0] if depth == 1 else 1), self.staging.pixel, weights, 0, rows
        )

    def _line(self, code: Code, source: Ptr, row: Index) -> _Line:
        window, (_, pitch, pixel), gap = self.window, self.image.strides, self.window.dilations[0]
        top = row * window.strides[0] - window.padding[0][0]
        corner = source + (top * pitch - window.padding[1][0] * pixel)
        weights = code.argument(self.formula.arguments + 1, self.dot.weight)
        line = _Line(corner, pitch * gap, pixel, weights, 0, window.size[0])
        if window.padding[0] == (0, 0):
            return line
        above, inside = (greatest(rows, 0) + gap - 1 for rows in (-top, self.image.shape[1] - top))
        return line._replace(begin=above // gap, end=least(inside // gap, window.size[0]))

    def _tiles(self, code: Code, width: int) -> Iterator[tuple[Index, range]]:
        """Yield each tile's first pixel, and which of the columns under it are not padding."""
        pixels, stride = self.tile.pixels, self.window.strides[1]
        whole = range(self.window.reach(1, pixels))
        count = ceil_div(width, pixels)
        inner = (
            range(count) if self.staging else _inner_tiles(self.window, self.image.shape[2], width, pixels)
        )
        for number in code.between(inner.start, inner.stop):
            yield tile_start(number, width, pixels), whole
        for edge in (*range(inner.start), *range(inner.stop, count)):
            column = min(edge * pixels, width - pixels)
            left = column * stride - self.window.padding[1][0]
            yield column, range(-left, self.image.shape[2] - left)

    def _emit_sums(self, code: Code, line: _Line, column: Index, columns: range, channel: Index) -> Ptr:
        tile, window, dot = self.tile, self.window, self.dot
        count, taps = min(tile.lanes, tile.channels), window.size[1]
        at_once, tap_size = taps if taps <= _WIDEST_UNROLLED else 1, self.out_shape[3] * dot.depth

        def load(source: Ptr) -> Vec:
            return source.load(count * dot.depth).resize(tile.lanes * dot.depth)

        sums = tile.room(code, dot.total)
        for vector in code.loop(tile.vectors):
            lane = channel + vector * tile.lanes
            start = (
                (code.argument(self.formula.arguments + 2, dot.total) + lane).load(count).resize(tile.lanes)
            )
            totals = [code.variable(start) for _ in range(tile.pixels)]
            for kernel_row in code.between(line.begin, line.end):
                for group in code.loop(taps // at_once):
                    source = line.corner + kernel_row * line.pitch + lane * dot.depth
                    source += (column * window.strides[1] + group * window.dilations[1]) * line.pixel
                    weights = line.weights + (kernel_row * taps + group) * tap_size + lane * dot.depth
                    factors = [load(weights + tap * tap_size) for tap in range(at_once)]
                    for offset, uses in self._uses(factors).items():
                        if offset in columns:
                            inputs = load(source + offset * line.pixel)
                            for number, factor in uses:
                                totals[number].set(dot.add(code, totals[number].get(), inputs, factor))
            for number, total in enumerate(totals):
                (sums + number * tile.width + vector * tile.lanes).store(total.get())
        return sums

    def _uses(self, factors: list[Vec]) -> dict[int, list[tuple[int, Vec]]]:
        """Return, for each input column in order, the pixels that read it and their weights."""
        uses: dict[int, list[tuple[int, Vec]]] = {}
        for pixel in range(self.tile.pixels):
            for tap, factor in enumerate(factors):
                column = pixel * self.window.strides[1] + tap * self.window.dilations[1]
                uses.setdefault(column, []).append((pixel, factor))
        return dict(sorted(uses.items()))


def _inner_tiles(window: Window, in_width: int, width: int, pixels: int) -> range:
    """Return the tiles of a row that touch no padding."""
    count, reach = ceil_div(width, pixels), window.reach(1, pixels)
    lefts = (min(n * pixels, width - pixels) * window.strides[1] - window.padding[1][0] for n in range(count))
    inner = [number for number, left in enumerate(lefts) if 0 <= left <= in_width - reach]
    return range(inner[0], inner[-1] + 1) if inner else range(0)


def _row_groups(window: Window, depth: int) -> int:
    """Return the most groups of interleaved rows that one window touches."""
    return ceil_div(window.span(0) + depth - 1, depth)


def plan_depthwise(request: Request, layer: DepthwiseConvolution) -> Task:
    x, filters, bias = request.inputs
    window, (batches, height, width, channels) = layer.window, request.out.shape
    if channels != x.shape[3]:
        return plan_filters(request, layer, window, x, filters.transpose((3, 1, 2, 0)), bias)
    sums = Sums(request, layer, filters[0].transpose((2, 0, 1)), bias)
    if window.dilations[0] > 1 or window.size[0] == 1:
        # Interleaved neighbours would mostly meet zero weights.
        sums.sum_one_by_one()
    dot, (formula, arguments, starts) = sums.dot, sums.finish()
    image, tile = Image.of(x), _best_tile(window, width, channels, dot, formula, request.isa)
    edges = ceil_div(width, tile.pixels) - len(_inner_tiles(window, x.shape[2], width, tile.pixels))
    staging, band, scratch = None, height, 0
    if x.dtype != FLOAT32 or edges > 3 or (edges and window.size[1] > _WIDEST_UNROLLED):
        staging = Staging.of(image, window, width, dot.operand, sums.offset, dot.depth)
        row_bytes = staging.pitch // dot.depth * dot.operand.itemsize
        band = band_height(height, _STAGED_BYTES, row_bytes, window.strides[0], window.span(0))
        scratch = (window.reach(0, band) + dot.depth - 1) * row_bytes
    routine = Depthwise(image, staging, window, request.out.shape, dot, tile, band, formula)
    constants = (
        Packed(_pack, (sums.weights, sums.zero_point, _row_groups(window, dot.depth), dot)),
        View.of(aligned(starts)),
    )
    arguments += [x, *constants, blank_row(staging, layer.input_zero_point)]
    cycles = (
        request.out.size / tile.lanes * (prod(window.size) / 2 + prod(window.strides) / 2 + formula.cost / 3)
    )
    return Task(routine, arguments, batches * height, cycles, scratch)


def _pack(weights: Array, zero_point: int, row_groups: int, dot: Dot) -> Array:
    """Return [phase][group of rows][tap][channel][depth], from [channel][row][tap]."""
    channels, rows, taps = weights.shape
    groups = rows if dot.depth == 1 else row_groups
    packed = np.zeros((dot.depth, groups * dot.depth, taps, channels), dot.weight)
    for phase in range(dot.depth):
        packed[phase, phase : phase + rows] = centered(weights, zero_point).transpose(1, 2, 0)
    return packed.reshape(dot.depth, groups, dot.depth, taps, channels).transpose(0, 1, 3, 4, 2)


def _best_tile(
    window: Window, width: int, channels: int, dot: Dot, formula: Formula, isa: InstructionSet
) -> Tile:
    lanes = dot.lanes(isa) if dot.depth > 1 else min(dot.lanes(isa), padded(channels))
    most = min(isa.registers - min(window.size[1], _WIDEST_UNROLLED) - 2, 10, width)
    # Fewer than eight sums cannot hide their latency, and each tile loads a few columns more than it has.
    pixels = min(range(1, most + 1), key=lambda n: ceil_div(width, n) * (max(n, 6) + 1.5))
    paired = formula.output.dtype.itemsize < 4 and (channels % (2 * lanes) == 0 or channels > 8 * lanes)
    return Tile(pixels, min(2 * lanes if paired else lanes, channels), lanes)
