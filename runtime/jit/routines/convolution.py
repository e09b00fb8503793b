"""Direct convolution: a tile of pixels by channels stays in registers while the products are summed.

Fully connected layers and matrix products are the case of a 1x1 window.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.layers.window import Window
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, tile_start, unravel
from tfemu.runtime.jit.formula import Formula
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.routines.bands import bands
from tfemu.runtime.jit.routines.dot import PAIRED_DEPTH, Dot
from tfemu.runtime.jit.routines.paired import PairedAccumulators
from tfemu.runtime.jit.routines.rows import sum_bytes
from tfemu.runtime.jit.routines.staging import Image, Staging
from tfemu.runtime.jit.routines.tile import Accumulators, Tile, Weights
from tfemu.runtime.jit.vector import INT32, Index, least


@dataclass(frozen=True)
class Convolve:
    """An item is one output row for one part of the channel blocks.

    Its own arguments are the input, the weights, each block's starting sums, a blank row, and the
    factor for `input_sums`.
    """

    image: Image
    staging: Staging | None
    window: Window
    out_shape: Shape
    groups: int
    dot: Dot
    weights: Weights
    tile: Tile
    band: int
    parts: int
    blocks_outermost: bool
    """Whether a block's weights stay in the cache while pixels stream by, or the other way round."""
    channels_first: bool
    """Whether one input channel's whole window is summed before the next. The dot's depth is then one."""
    formula: Formula
    input_sums: int | None = None
    """Where scratch holds a multiple of each pixel's sum of inputs, if its results start from that too."""

    @property
    def blocks_per_group(self) -> int:
        return ceil_div(self.out_shape[3] // self.groups, self.tile.channels)

    def emit(self, code: Code) -> None:
        batches, height, width, _ = self.out_shape
        x = code.argument(self.formula.arguments, self.image.dtype)
        for image, first, rows in bands(code, height, self.band):
            part, batch = unravel(image, (self.parts, batches))
            source, top = x + batch * self.image.strides[0], first * self.window.strides[0]
            if self.staging:
                blank = code.argument(self.formula.arguments + 3, x.dtype)
                staged = code.scratch.view(self.dot.operand)
                count = (rows - 1) * self.window.strides[0] + self.window.span(0)
                self.staging.emit(code, source, blank, top, count, staged)
                source, pitch, pixel = staged, self.staging.pitch, self.image.shape[3]
            else:
                source, (_, pitch, pixel) = source + top * self.image.strides[1], self.image.strides
            if self.input_sums is not None:
                self._emit_input_sums(code, source, pitch, pixel, rows)
            for block, row, column in self._tiles(code, part, rows, width):
                corner = (
                    source
                    + row * (self.window.strides[0] * pitch)
                    + column * (self.window.strides[1] * pixel)
                )
                self._emit_tile(code, corner, pitch, pixel, block, (batch, first + row, column), row)

    def _input_sum(self, code: Code, row: Index, column: Index) -> Ptr | None:
        if self.input_sums is None:
            return None
        return (code.scratch + self.input_sums).view(INT32) + row * self.out_shape[2] + column

    def _emit_input_sums(self, code: Code, source: Ptr, pitch: int, pixel: int, rows: Index) -> None:
        factor, channels = code.argument(self.formula.arguments + 4, INT32).load(), self.image.shape[3]
        for row in code.loop(rows):
            for column in code.loop(self.out_shape[2]):
                target = self._input_sum(code, row, column)
                assert target
                target.store(sum_bytes(code, source + row * pitch + column * pixel, channels) * factor)

    def _tiles(
        self, code: Code, part: Index, rows: Index, width: int
    ) -> Iterator[tuple[Index, Index, Index]]:
        blocks = self.groups * self.blocks_per_group
        share = ceil_div(blocks, self.parts)
        first, last = part * share, least((part + 1) * share, blocks)
        if self.blocks_outermost:
            for block in code.between(first, last):
                for row in code.loop(rows):
                    for column in code.tiles(width, self.tile.pixels):
                        yield block, row, column
        else:
            for row in code.loop(rows):
                for column in code.tiles(width, self.tile.pixels):
                    for block in code.between(first, last):
                        yield block, row, column

    def _emit_tile(
        self,
        code: Code,
        corner: Ptr,
        pitch: int,
        pixel: int,
        block: Index,
        place: tuple[Index, Index, Index],
        row_in_band: Index,
    ) -> None:
        tile, dot, window = self.tile, self.dot, self.window
        inputs, outputs = self.image.shape[3] // self.groups, self.out_shape[3] // self.groups
        group, block_in_group = unravel(block, (self.groups, self.blocks_per_group))
        channel = group * outputs + tile_start(block_in_group, outputs, tile.channels)
        weights = code.argument(self.formula.arguments + 1, self.weights.dtype)
        weights = weights.at((*place[:2], block, channel), self.weights.strides)
        starts = code.argument(self.formula.arguments + 2, dot.total) + block * tile.width
        kind = PairedAccumulators if dot.depth == PAIRED_DEPTH else Accumulators
        totals = kind(code, tile, dot, self.weights, starts, self._input_sum(code, row_in_band, place[2]))
        passes = inputs if self.channels_first else 1
        runs, length = (window.size[1], 1) if self.channels_first else runs_in_row(window, inputs, pixel)
        steps = ceil_div(length, dot.depth)
        for first_input in code.loop(passes):
            for kernel_row in code.loop(window.size[0]):
                for run in code.loop(runs):
                    source = (
                        corner + group * inputs + first_input + kernel_row * (window.dilations[0] * pitch)
                    )
                    source += run * (window.dilations[1] * pixel)
                    number = (first_input * window.size[0] + kernel_row) * runs + run
                    run_weights = weights + number * (steps * self.weights.step)
                    totals.add(source, window.strides[1] * pixel, run_weights, steps)
        totals.store(sums := tile.room(code, dot.total))
        tile.write(code, self.formula, sums, (*place, channel))


def runs_in_row(window: Window, channels: int, pixel_stride: int) -> tuple[int, int]:
    """Return how many runs of adjacent inputs one row of the window reads, and their length."""
    adjacent = window.dilations[1] * pixel_stride == channels
    return (1, window.size[1] * channels) if adjacent else (window.size[1], channels)
