"""Matrix products that read their weights where the file has them, so that no packed copy is ever kept.

Their own arguments are the input, the weights, the rows' zero points and the blocks' scales.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfemu.delegate.counting import ceil_div, round_up
from tfemu.delegate.graph import DType
from tfemu.delegate.packed import WeightFormat
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, tile_start, unravel
from tfemu.runtime.jit.formula import Formula, Strides
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.routines.bands import bands
from tfemu.runtime.jit.routines.dot import FLOATS
from tfemu.runtime.jit.routines.row_dots import MOST_ROWS, RowDots
from tfemu.runtime.jit.routines.tile import Accumulators, Tile, Weights
from tfemu.runtime.jit.routines.transposition import row_starts, runs, transpose
from tfemu.runtime.jit.routines.unpacking import CACHE_LINE, StoredRows
from tfemu.runtime.jit.vector import FLOAT32, INT8, INT32, UINT8, Index, Vec


@dataclass(frozen=True)
class Operands:
    """Strides are for the batch axes and then the rows."""

    shape: Shape
    """The output's: the batch axes, the rows and the channels."""
    stored: StoredRows
    input_strides: Strides
    weight_strides: Strides
    zero_point_strides: Strides
    scale_type: DType
    formula: Formula

    @property
    def blocks(self) -> int:
        return self.stored.depth // self.stored.format.block if self.stored.format.block else 0

    def row(self, code: Code, position: Sequence[Index]) -> tuple[Ptr, Ptr]:
        """Return one row of the input, and its zero point."""
        first = self.formula.arguments
        x, zero_points = code.argument(first, self.stored.input_type), code.argument(first + 2, INT8)
        return x.at(position, self.input_strides), zero_points.at(position, self.zero_point_strides)

    def channel(self, code: Code, batch: Sequence[Index], channel: Index) -> tuple[Ptr, Ptr]:
        """Return one channel's weights, and their blocks' scales."""
        first = self.formula.arguments
        weights = code.argument(first + 1, UINT8).at((*batch, 0), self.weight_strides)
        scales = code.argument(first + 3, self.scale_type)
        return weights + channel * self.stored.stride, scales + channel * self.blocks


@dataclass(frozen=True)
class RowProduct:
    """For a few rows, which wait for memory and not for arithmetic. An item is one vector of channels."""

    operands: Operands

    def emit(self, code: Code) -> None:
        operands, stored, lanes = self.operands, self.operands.stored, code.isa.lanes
        *batches, rows, outputs = operands.shape
        tile = Tile(ceil_div(rows, ceil_div(rows, MOST_ROWS)), min(lanes, outputs), lanes)
        staged, pitch, groups = (
            code.scratch.view(stored.dot.operand),
            stored.pitch(lanes),
            ceil_div(outputs, lanes),
        )
        for number, first, count in bands(code, groups, groups):
            batch = unravel(number, batches)
            for row in code.loop(rows):
                stored.stage(code, *operands.row(code, (*batch, row)), staged + row * pitch, lanes)
            for group in code.between(first, first + count):
                channel, room = tile_start(group, outputs, tile.channels), tile.room(code, FLOAT32)
                weights, scales = operands.channel(code, batch, channel)
                for top in code.tiles(rows, tile.pixels):
                    zero_points = [operands.row(code, (*batch, top + row))[1] for row in range(tile.pixels)]
                    sums = RowDots(stored, tile).emit(
                        code, staged + top * pitch, weights, zero_points, scales
                    )
                    for row, vector in enumerate(sums):
                        (room + row * lanes).store(vector)
                    tile.write(code, operands.formula, room, (*batch, top, channel))


class _Scratch(NamedTuple):
    """Byte offsets of the parts of a thread's scratch memory."""

    panel: int
    scales: int
    sums: int
    """Those of one tile."""
    weight_sums: int
    ones: int
    rows: int
    end: int


@dataclass(frozen=True)
class PanelProduct:
    """For many rows. An item is a band of rows times a panel, which is one tile's width of channels.

    Each panel is unpacked and transposed into scratch memory, while the next is fetched into the cache.
    """

    operands: Operands
    tile: Tile
    band: int

    @property
    def grid(self) -> Shape:
        *batches, rows, outputs = self.operands.shape
        return (*batches, ceil_div(rows, self.band), ceil_div(outputs, self.tile.channels))

    @property
    def scratch(self) -> _Scratch:
        stored, line = self.operands.stored, 4 * self.tile.width
        row = self._pitch * stored.dot.operand.itemsize if stored.dot.depth > 1 else 0
        sizes = stored.steps * line, self.operands.blocks * line, self.tile.pixels * line, line, row
        offsets = [0]
        for size in (*sizes, self.band * row):
            offsets.append(offsets[-1] + round_up(size, CACHE_LINE))
        return _Scratch(*offsets)

    @property
    def _pitch(self) -> int:
        return self.operands.stored.pitch(self.tile.lanes)

    def emit(self, code: Code) -> None:
        operands, tile, (*_, rows, outputs) = self.operands, self.tile, self.operands.shape
        for number, first, count in bands(code, self.grid[-1], self.grid[-1]):
            *batch, band = unravel(number, self.grid[:-1])
            top = tile_start(band, rows, self.band)
            source, pitch = self._stage(code, batch, top)
            for panel in code.between(first, first + count):
                channel = tile_start(panel, outputs, tile.channels)
                weights, scales = operands.channel(code, batch, channel)
                self._pack_panel(code, weights, scales)
                for turn in code.loop(ceil_div(self.band, tile.pixels)):
                    row = tile_start(turn, self.band, tile.pixels)
                    sums = self._sums(code, tile, source + row * pitch, pitch, (weights, scales, turn))
                    room = self._finish(code, sums, batch, top + row)
                    tile.write(code, operands.formula, room, (*batch, top + row, channel))

    def _stage(self, code: Code, batch: Sequence[Index], top: Index) -> tuple[Ptr, int]:
        """Return the band's first row as the dot product takes it, and the distance to the next."""
        operands, stored = self.operands, self.operands.stored
        if stored.dot.depth == 1:
            return operands.row(code, (*batch, top))[0], operands.input_strides[-1]
        staged = (code.scratch + self.scratch.rows).view(stored.dot.operand)
        for row in code.loop(self.band):
            stored.stage(code, *operands.row(code, (*batch, top + row)), staged + row * self._pitch, 1)
        if stored.keeps_zero_points:
            for start in code.tiles(self._pitch, length := 4 * self.tile.lanes):
                (code.scratch + self.scratch.ones + start).store(code.constant(1, UINT8, length))
        return staged, self._pitch

    def _pack_panel(self, code: Code, weights: Ptr, scales: Ptr) -> None:
        operands, stored = self.operands, self.operands.stored
        self._pack(code, stored, weights, code.scratch + self.scratch.panel)
        if blocks := operands.blocks:
            by_block = StoredRows(
                WeightFormat.plain(scales.dtype), blocks, blocks * scales.dtype.itemsize, FLOATS
            )
            self._pack(code, by_block, scales.view(UINT8), code.scratch + self.scratch.scales)
        if stored.keeps_zero_points:
            ones = (code.scratch + self.scratch.ones).view(stored.dot.operand)
            sums = self._sums(code, replace(self.tile, pixels=1), ones, 0, None)
            for at in range(0, self.tile.width, self.tile.lanes):
                kept = (code.scratch + self.scratch.weight_sums).view(sums.dtype)
                (kept + at).store((sums + at).load(self.tile.lanes))

    def _pack(self, code: Code, stored: StoredRows, source: Ptr, target: Ptr) -> None:
        """Lay the tile's channels out as [step][channel][depth]."""
        tile, lanes = self.tile, self.tile.lanes
        for offset, count in runs(code, stored.nbytes, 4 * lanes):
            for vector in code.loop(tile.vectors):
                starts = row_starts(source, vector * lanes, lanes, tile.channels, stored.stride)
                words = transpose([stored.load(code, start + offset, count) for start in starts])
                planes = [
                    plane for word in words[: ceil_div(count, 4)] for plane in stored.unpack(code, word)
                ]
                steps = replace(stored, depth=8 * count // stored.format.bits).steps
                first = target + offset * (stored.planes * tile.width) + vector * (4 * lanes)
                for step, plane in enumerate(planes[:steps]):
                    (first + step * 4 * tile.width).view(plane.dtype).store(plane)

    def _sums(
        self, code: Code, tile: Tile, source: Ptr, pitch: int, ahead: tuple[Ptr, Ptr, Index] | None
    ) -> Ptr:
        """Return [rows][width] sums. Those of blocks are scaled, and so float32."""
        stored, dot, blocks = self.operands.stored, self.operands.stored.dot, self.operands.blocks
        panel = (code.scratch + self.scratch.panel).view(dot.weight)
        layout = Weights(dot.weight, (), tile.width * dot.depth, tile.width)
        if not blocks:
            totals = Accumulators(code, tile, dot, layout, None)
            for start, steps in self._prefetching(code, runs(code, stored.steps, 16), 16, ahead):
                totals.add(source + start * dot.depth, pitch, panel + start * layout.step, steps)
            totals.store(room := tile.room(code, dot.total))
            return room
        # A tile of integer sums fills the registers, so the scaled ones stay in memory.
        scaled, scales = (
            (code.scratch + at).view(FLOAT32) for at in (self.scratch.sums, self.scratch.scales)
        )
        places = range(0, tile.pixels * tile.width, tile.lanes)
        for at in places:
            (scaled + at).store(code.constant(0, FLOAT32, tile.lanes))
        length = stored.steps // blocks
        for start, steps in self._prefetching(code, runs(code, stored.steps, length), length, ahead):
            totals = Accumulators(code, tile, dot, layout, None)
            totals.add(source + start * dot.depth, pitch, panel + start * layout.step, steps)
            totals.store(room := tile.room(code, dot.total))
            factors = [
                (scales + start // length * tile.width + at).load(tile.lanes) for at in places[: tile.vectors]
            ]
            for number, at in enumerate(places):
                sums, before = (room + at).load(tile.lanes).cast(FLOAT32), (scaled + at).load(tile.lanes)
                (scaled + at).store(sums.multiply_add(factors[number % tile.vectors], before))
        return scaled

    def _prefetching(
        self,
        code: Code,
        parts: Iterator[tuple[Index, int]],
        length: int,
        ahead: tuple[Ptr, Ptr, Index] | None,
    ) -> Iterator[tuple[Index, int]]:
        """Before each part of a tile's sums, ask for an equal share of the next panel's weights."""
        stored, tile = self.operands.stored, self.tile
        count, size = ceil_div(stored.steps, length), tile.channels * stored.stride
        lines = min(ceil_div(size, CACHE_LINE * count * ceil_div(self.band, tile.pixels)), length)
        for start, steps in parts:
            if ahead:
                weights, scales, turn = ahead
                part = turn * count + start // length
                for line in range(lines):
                    (weights + size + (part * lines + line) * CACHE_LINE).prefetch(near=False)
                if blocks := self.operands.blocks:
                    (scales + tile.channels * blocks + part * 8).prefetch(near=False)
            yield start, steps

    def _finish(self, code: Code, sums: Ptr, batch: Sequence[Index], top: Index) -> Ptr:
        """Take each row's zero point times the weights' sums off, and convert to float32."""
        tile, stored, room = self.tile, self.operands.stored, self.tile.room(code, FLOAT32)
        weight_sums = (code.scratch + self.scratch.weight_sums).view(sums.dtype)
        for row in range(tile.pixels):
            zero_point: Vec | None = None
            if stored.keeps_zero_points:
                zero_point = (
                    self.operands.row(code, (*batch, top + row))[1].load().cast(INT32) + stored.offset
                )
            for at in range(0, tile.width, tile.lanes):
                total = (sums + row * tile.width + at).load(tile.lanes)
                if zero_point:
                    total -= (weight_sums + at).load(tile.lanes) * zero_point.cast(sums.dtype)
                (room + row * tile.width + at).store(total.cast(FLOAT32))
        return room
