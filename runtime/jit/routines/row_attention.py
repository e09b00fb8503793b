"""Attention for the few queries of a decoding step, which reads each key and each value once."""

from dataclasses import dataclass
from math import prod

from tfemu.delegate.counting import round_up
from tfemu.delegate.packed import WeightFormat
from tfemu.runtime.jit.code import Code, unravel
from tfemu.runtime.jit.routines.attention import Heads, Matrix, outer_products
from tfemu.runtime.jit.routines.dot import FLOATS
from tfemu.runtime.jit.routines.row_dots import RowDots
from tfemu.runtime.jit.routines.rows import lanes_for
from tfemu.runtime.jit.routines.softmax import emit_softmax
from tfemu.runtime.jit.routines.tile import Tile
from tfemu.runtime.jit.routines.transposition import runs
from tfemu.runtime.jit.routines.unpacking import StoredRows
from tfemu.runtime.jit.vector import FLOAT32, UINT8


@dataclass(frozen=True)
class RowAttention:
    """An item is one head. The arguments are those of `TiledAttention`."""

    heads: Heads
    lanes: int

    @property
    def _pitches(self) -> list[int]:
        """Of the queries, the scores and the results in scratch memory. The softmax's row follows."""
        return [
            round_up(size, self.lanes) for size in (self.heads.depth, self.heads.keys, self.heads.channels)
        ]

    @property
    def scratch_bytes(self) -> int:
        return 4 * (self.heads.queries * sum(self._pitches) + self.heads.keys)

    @property
    def cycles(self) -> float:
        return prod(self.heads.batch) * self.heads.keys * (self.heads.depth + self.heads.channels) / 2

    def emit(self, code: Code) -> None:
        heads, rows, pitches = self.heads, self.heads.queries, self._pitches
        starts = [code.scratch.view(FLOAT32) + rows * sum(pitches[:number]) for number in range(4)]
        staged, scores, results = (
            Matrix(start, (pitch, 1)) for start, pitch in zip(starts, pitches, strict=False)
        )
        zeros = code.constant(0, FLOAT32, self.lanes)
        for item in code.between(code.begin, code.end):
            queries, keys, values, out, *masks = heads.matrices(code, unravel(item, heads.batch))
            for row in code.loop(rows):
                # Dot products read whole vectors, so the rows must end in zeros.
                for padded, pitch in zip((staged, scores), pitches, strict=False):
                    padded.at(row, pitch - self.lanes).start.store(zeros)
                for start, count in runs(code, heads.depth, self.lanes):
                    staged.at(row, start).store(queries.at(row, start).load(count) * heads.scale(code), count)
            self._multiply(code, staged, keys, scores, heads.keys, heads.depth)
            for row in code.loop(rows):
                for start, count in runs(code, heads.keys, self.lanes) if masks else ():
                    part, mask = scores.at(row, start), masks[0].at(row, start).load(count)
                    part.store(heads.masked(code, part.load(count), mask), count)
                line = scores.at(row, 0).start
                emit_softmax(code, heads.keys, line, line, starts[3], code.constant(1, FLOAT32))
            self._multiply(code, scores, values.transposed, results, heads.channels, heads.keys)
            for row in code.loop(rows):
                for start, count in runs(code, heads.channels, self.lanes):
                    out.at(row, start).store(results.at(row, start).load(count), count)

    def _multiply(
        self, code: Code, x: Matrix, weights: Matrix, out: Matrix, outputs: int, depth: int
    ) -> None:
        """Multiply by the transpose of [outputs, depth], along whichever axis its elements are adjacent."""
        rows = self.heads.queries
        if weights.strides[1] == 1:
            tile = Tile(rows, min(self.lanes, outputs), self.lanes)
            dots = RowDots(
                StoredRows(WeightFormat.plain(FLOAT32), depth, 4 * weights.strides[0], FLOATS), tile
            )
            for first in code.tiles(outputs, tile.channels):
                for row, sums in enumerate(dots.emit(code, x.start, weights.at(first, 0).start.view(UINT8))):
                    out.at(row, first).store(sums, tile.channels)
            return
        lanes = lanes_for(outputs, self.lanes)
        vectors = min(outputs // lanes, code.isa.registers // (2 * rows + 2))
        for first in code.tiles(outputs, vectors * lanes):
            zeros = [[code.constant(0, FLOAT32, lanes)] * vectors] * rows
            for row, totals in enumerate(
                outer_products(code, x, weights.at(first, 0).transposed, depth, zeros)
            ):
                for number, total in enumerate(totals):
                    out.at(row, first + number * lanes).start.store(total)
