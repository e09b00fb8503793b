"""Attention for many queries. A tile of them meets the keys a block at a time, with a running softmax.

The queries lie along the lanes. So the softmax needs no step across lanes, and keys and values are read one
number at a time, from wherever they lie. The arguments are the operands of `Heads` and then the constants.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.attention import LARGEST_FLOAT
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, unravel
from tfemu.runtime.jit.formula import Strides
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.routines.tile import Tile
from tfemu.runtime.jit.routines.transposition import row_starts, runs, transpose
from tfemu.runtime.jit.transcendental import softmax_weight
from tfemu.runtime.jit.vector import BOOL, FLOAT32, INT32, Index, Vec

# A multiple of every vector's lanes, and of the heights of tiles.
_KEY_BLOCK = 96


@dataclass(frozen=True)
class Matrix:
    """One head's part of an operand."""

    start: Ptr
    strides: Strides

    def at(self, row: Index, column: Index) -> "Matrix":
        return Matrix(self.start.at((row, column), self.strides), self.strides)

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.start, self.strides[::-1])

    def load(self, count: int) -> Vec:
        """Return the first elements of the first row."""
        return self.start.gather([column * self.strides[1] for column in range(count)])

    def store(self, vector: Vec, count: int) -> None:
        self.start.scatter(vector, [column * self.strides[1] for column in range(count)])


@dataclass(frozen=True)
class Heads:
    """The sizes of an attention layer, and the strides of its queries, keys, values, result and mask."""

    batch: Shape
    queries: int
    keys: int
    depth: int
    channels: int
    strides: tuple[Strides, ...]
    mask_type: DType | None

    def matrices(self, code: Code, head: Sequence[Index]) -> list[Matrix]:
        dtypes = [*[FLOAT32] * 4, BOOL if self.mask_type == BOOL else FLOAT32]
        return [
            Matrix(code.argument(number, dtypes[number]).at(head, strides[:-2]), strides[-2:])
            for number, strides in enumerate(self.strides)
        ]

    def scale(self, code: Code) -> Vec:
        return code.argument(len(self.strides), FLOAT32).load()

    def masked(self, code: Code, scores: Vec, mask: Vec) -> Vec:
        if self.mask_type != BOOL:
            return (scores + mask).clamp(-LARGEST_FLOAT, LARGEST_FLOAT)
        return scores.where(mask.cast(BOOL), (code.argument(len(self.strides), FLOAT32) + 1).load())


def outer_products(
    code: Code, numbers: Matrix, vectors: Matrix, steps: int, totals: Sequence[Sequence[Vec]]
) -> list[list[Vec]]:
    """Return totals[i][j] plus the sum over the steps s of numbers[i, s] times vector j of row s."""
    variables = [[code.variable(total) for total in row] for row in totals]
    for step in code.repeat(steps, 2):
        lanes, row = totals[0][0].lanes, vectors.at(step, 0)
        factors = [row.at(0, number * lanes).load(lanes) for number in range(len(totals[0]))]
        column = numbers.at(0, step)
        for number, sums in enumerate(variables):
            activation = column.at(number, 0).start.load().splat(lanes)
            for total, factor in zip(sums, factors, strict=True):
                total.set(activation.multiply_add(factor, total.get()))
    return [[total.get() for total in row] for row in variables]


@dataclass(frozen=True)
class TiledAttention:
    """An item is one tile of one head's queries, which are the tile's channels. Tiles divide them evenly."""

    heads: Heads
    tile: Tile

    @property
    def grid(self) -> Shape:
        return (*self.heads.batch, self.heads.queries // self.tile.channels)

    @property
    def _heights(self) -> tuple[int, ...]:
        """The rows in scratch memory of the queries, the scores, the results and the statistics."""
        return self.heads.depth, _KEY_BLOCK, self.heads.channels, 3

    @property
    def scratch_bytes(self) -> int:
        return 4 * self.tile.width * sum(self._heights)

    @property
    def cycles(self) -> float:
        heads = self.heads
        return prod(self.grid) * self.tile.vectors * heads.keys * (heads.depth + heads.channels + 20) / 2

    def emit(self, code: Code) -> None:
        heads, tile = self.heads, self.tile
        whole = Matrix(code.scratch.view(FLOAT32), (tile.width, 1))
        staged, scores, results, statistics = (whole.at(sum(self._heights[:n]), 0) for n in range(4))
        for item in code.between(code.begin, code.end):
            *head, number = unravel(item, self.grid)
            queries, keys, values, out, *masks = heads.matrices(code, head)
            first = number * tile.channels
            for row, lane, column in self._columns(code, queries.at(first, 0), heads.depth):
                staged.at(row, lane).start.store(column * heads.scale(code))
            self._fill(code, results, heads.channels + 3, 0)
            self._fill(code, statistics, 1, -LARGEST_FLOAT)
            for start, count in runs(code, heads.keys, _KEY_BLOCK):
                self._score(code, keys.at(start, 0), staged, scores, count)
                for row, lane, mask in self._columns(code, masks[0].at(first, start), count) if masks else ():
                    place = scores.at(row, lane).start
                    place.store(heads.masked(code, place.load(tile.lanes), mask))
                self._exponentiate(code, scores, statistics, count)
                self._weigh(code, values.at(start, 0), scores, results, statistics.at(2, 0), count)
            self._write(code, results, statistics.at(1, 0), out.at(first, 0))

    def _fill(self, code: Code, target: Matrix, rows: int, value: float) -> None:
        for number in code.loop(rows * self.tile.vectors):
            (target.start + number * self.tile.lanes).store(code.constant(value, FLOAT32, self.tile.lanes))

    def _columns(self, code: Code, source: Matrix, columns: int) -> Iterator[tuple[Index, Index, Vec]]:
        """Yield each column of the tile's rows, a vector at a time, after its number and its first lane."""
        tile, lanes = self.tile, self.tile.lanes
        for vector in code.loop(tile.vectors):
            if source.strides[0] == 0:
                for column in code.loop(columns):
                    yield column, vector * lanes, source.at(0, column).start.load().splat(lanes)
                continue
            starts = row_starts(source.start, vector * lanes, lanes, tile.channels, source.strides[0])
            for first, count in runs(code, columns, lanes):
                rows = [
                    Matrix(start, source.strides).at(0, first).load(count).resize(lanes) for start in starts
                ]
                words = [row.cast(INT32) if row.dtype == BOOL else row for row in rows]
                for number, loaded in enumerate(transpose(words)[:count]):
                    yield first + number, vector * lanes, loaded

    def _vectors(self, row: Matrix) -> list[Ptr]:
        return [row.start + lane for lane in range(0, self.tile.width, self.tile.lanes)]

    def _score(self, code: Code, keys: Matrix, staged: Matrix, scores: Matrix, count: int) -> None:
        tile, zero = self.tile, code.constant(0, FLOAT32, self.tile.lanes)
        for first, height in runs(code, count, tile.pixels):
            totals = [[zero] * tile.vectors] * height
            for row, sums in enumerate(
                outer_products(code, keys.at(first, 0), staged, self.heads.depth, totals)
            ):
                for place, total in zip(self._vectors(scores.at(first + row, 0)), sums, strict=True):
                    place.store(total)

    def _exponentiate(self, code: Code, scores: Matrix, statistics: Matrix, count: int) -> None:
        """Update each query's largest score and its sum, and note what earlier results shrink by."""
        width = self.tile.width
        peaks, sums, factors = (statistics.at(row, 0) for row in range(3))
        largest = code.variable(before := peaks.load(width))
        for key in code.repeat(count, 2):
            largest.set(scores.at(key, 0).load(width).maximum(largest.get()))
        peaks.store(peak := largest.get(), width)
        factors.store(shrink := softmax_weight(before - peak), width)
        total = code.variable(sums.load(width) * shrink)
        for key in code.loop(count):
            row = scores.at(key, 0)
            row.store(weights := softmax_weight(row.load(width) - peak), width)
            total.set(total.get() + weights)
        sums.store(total.get(), width)

    def _weigh(
        self, code: Code, values: Matrix, weights: Matrix, results: Matrix, factors: Matrix, count: int
    ) -> None:
        lanes = self.tile.lanes
        for first, height in runs(code, self.heads.channels, self.tile.pixels):
            places = [self._vectors(results.at(first + row, 0)) for row in range(height)]
            shrinks = [factor.load(lanes) for factor in self._vectors(factors)]
            before = [
                [p.load(lanes) * shrink for p, shrink in zip(row, shrinks, strict=True)] for row in places
            ]
            after = outer_products(code, values.transposed.at(first, 0), weights, count, before)
            for row, totals in zip(places, after, strict=True):
                for place, total in zip(row, totals, strict=True):
                    place.store(total)

    def _write(self, code: Code, results: Matrix, sums: Matrix, out: Matrix) -> None:
        """Spare lanes repeat the last query, so they may be written in its place."""
        tile, lanes = self.tile, self.tile.lanes
        for vector in code.loop(tile.vectors):
            share = 1 / sums.at(0, vector * lanes).load(lanes)
            starts = row_starts(out.start, vector * lanes, lanes, tile.channels, out.strides[0])
            for first, count in runs(code, self.heads.channels, lanes):
                columns = [
                    results.at(first + min(n, count - 1), vector * lanes).load(lanes) for n in range(lanes)
                ]
                for start, row in zip(starts, transpose([column * share for column in columns]), strict=True):
                    Matrix(start, out.strides).at(0, first).store(row, count)
