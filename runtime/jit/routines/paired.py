"""A tile's sums by the instruction that multiplies two rows of eight bytes with two columns."""

from tfemu.delegate.counting import ceil_div
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.routines.dot import Dot
from tfemu.runtime.jit.routines.tile import Accumulators, Tile, Weights
from tfemu.runtime.jit.vector import join

# A register holds two pixels by two channels. These lanes of two others make the one, or undo it.
_HALVES = (0, 1, 4, 5), (2, 3, 6, 7)


class PairedAccumulators(Accumulators):
    """Pixels go in pairs. An odd one out is paired with itself."""

    def __init__(
        self,
        code: Code,
        tile: Tile,
        dot: Dot,
        weights: Weights,
        starts: Ptr | None,
        extras: Ptr | None = None,
    ) -> None:
        super().__init__(code, tile, dot, weights, starts, extras)
        self._pairs = [(2 * n, min(2 * n + 1, tile.pixels - 1)) for n in range(ceil_div(tile.pixels, 2))]
        self._squares = [
            [
                code.variable(upper.get().pick(half, lower.get()))
                for upper, lower in zip(*(self._totals[pixel] for pixel in pair), strict=True)
                for half in _HALVES
            ]
            for pair in self._pairs
        ]

    def add(self, source: Ptr, pixel: int, weights: Ptr, steps: int) -> None:
        depth = self._dot.depth
        for step in self._code.loop(steps):
            factors = self._factors(weights + step * self._weights.step)
            columns = [half for factor in factors for half in factor.split(2 * depth)]
            for pair, squares in zip(self._pairs, self._squares, strict=True):
                rows = join([(source + step * depth + number * pixel).load(depth) for number in pair])
                for square, column in zip(squares, columns, strict=True):
                    square.set(self._code.isa.multiply_byte_matrices(square.get(), rows, column))

    def store(self, room: Ptr) -> None:
        for pair, squares in zip(self._pairs, self._squares, strict=True):
            for pixel, half in zip(pair, _HALVES, strict=True):
                for total, left, right in zip(self._totals[pixel], squares[::2], squares[1::2], strict=True):
                    total.set(left.get().pick(half, right.get()))
        super().store(room)
