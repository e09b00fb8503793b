"""Dot products of a few staged rows with rows of weights, each of which is read once, front to back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from tfemu.delegate.counting import ceil_div
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.routines.tile import Tile
from tfemu.runtime.jit.routines.transposition import row_starts, runs, sum_lanes
from tfemu.runtime.jit.routines.unpacking import CACHE_LINE, StoredRows, widen
from tfemu.runtime.jit.vector import FLOAT32, Index, Vec, least

MOST_ROWS = 4
# Far enough ahead to cover the memory's latency. Hardware alone stops at the end of each page.
_PREFETCH_BYTES = 4096


def suits_row_dots(stored: StoredRows, lanes: int) -> bool:
    """Every register of a row must find its blocks' scales in the same lanes."""
    block, length = stored.format.block, lanes * stored.per_word
    return not block or length % block == 0 or block % length == 0


@dataclass(frozen=True)
class RowDots:
    stored: StoredRows
    tile: Tile
    """At most one vector wide."""

    def emit(
        self,
        code: Code,
        staged: Ptr,
        weights: Ptr,
        zero_points: Sequence[Ptr] = (),
        scales: Ptr | None = None,
    ) -> list[Vec]:
        """Return each row's float32 sums with the tile's channels. Other lanes are junk."""
        stored, rows, lanes = self.stored, self.tile.pixels, self.tile.lanes
        dtype = FLOAT32 if stored.format.block else stored.dot.total
        together = 4 if rows * 8 <= code.isa.registers else 2
        offsets = [self._splat(code, each) for each in zero_points] if stored.keeps_zero_points else []
        room = code.array(rows * lanes * lanes, dtype)
        for group in code.loop(ceil_div(self.tile.channels, together)):
            first = group * together
            sources = row_starts(weights, first, together, self.tile.channels, stored.stride)
            totals = [[code.variable(code.constant(0, dtype, lanes)) for _ in range(rows)] for _ in sources]
            for start, count in runs(code, stored.nbytes, 4 * lanes):
                for channel, source in enumerate(sources):
                    self._prefetch(sources[0], start, channel, together)
                    planes = stored.unpack(code, stored.load(code, source + start, count))
                    factors = self._scales(code, scales, first + channel, start, count) if scales else None
                    for row, total in enumerate(totals[channel]):
                        inputs = staged + row * stored.pitch(lanes) + start * stored.per_word // 4
                        total.set(
                            self._add(code, total.get(), inputs, planes, offsets[row : row + 1], factors)
                        )
            for channel, by_row in enumerate(totals):
                for row, total in enumerate(by_row):
                    (room + (row * lanes + first + channel) * lanes).store(total.get())
        partial = [(room + number * lanes).load(lanes) for number in range(rows * lanes)]
        return [sum_lanes(partial[row * lanes : (row + 1) * lanes]).cast(FLOAT32) for row in range(rows)]

    def _prefetch(self, first: Ptr, start: Index, channel: int, together: int) -> None:
        stored = self.stored
        if stored.stride == stored.nbytes:
            ahead = max(_PREFETCH_BYTES, together * stored.stride) + channel * 4 * self.tile.lanes
            if channel * 4 * self.tile.lanes % CACHE_LINE == 0:
                (first + start * together + ahead).prefetch()
        else:
            (first + start + (channel + self.tile.lanes) * stored.stride).prefetch()

    def _splat(self, code: Code, zero_point: Ptr) -> Vec:
        operand = zero_point.load().cast(self.stored.dot.operand)
        return (operand ^ self.stored.offset).splat(4 * self.tile.lanes)

    def _add(
        self,
        code: Code,
        total: Vec,
        inputs: Ptr,
        planes: list[Vec],
        zero_point: list[Vec],
        factors: Vec | None,
    ) -> Vec:
        dot, length = self.stored.dot, planes[0].lanes
        zero = code.constant(0, dot.total, self.tile.lanes)
        sums = zero if factors or zero_point or len(planes) > 1 else total
        for number, plane in enumerate(planes):
            sums = dot.add(code, sums, (inputs + number * length).load(length), plane)
        if zero_point:
            # Weights narrower than a byte leave room for the sum of their planes.
            sums -= dot.add(code, zero, zero_point[0], reduce(add, planes))
        if factors:
            return sums.cast(FLOAT32).multiply_add(factors, total)
        return total + sums if zero_point or len(planes) > 1 else sums

    def _scales(self, code: Code, scales: Ptr, channel: Index, start: Index, count: int) -> Vec | None:
        """Return each lane's scale, for the register of weights that begins at byte `start` of its row."""
        stored, lanes = self.stored, self.tile.lanes
        if not (block := stored.format.block):
            return None
        block_bytes = block * stored.format.bits // 8
        row = scales + (
            channel if self.tile.channels == lanes else least(channel, self.tile.channels - 1)
        ) * (stored.depth // block)
        loaded = (row + start // block_bytes).load(present := max(count // block_bytes, 1))
        return widen(code, loaded.resize(max(loaded.lanes, 4))).pick(
            [min(4 * lane // block_bytes, present - 1) for lane in range(lanes)]
        )
