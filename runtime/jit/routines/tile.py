"""A block of sums: how products enter it, and how it passes through the formula into the output."""

import functools
from dataclasses import dataclass

from tfemu.delegate.counting import ceil_div, round_up
from tfemu.delegate.graph import DType
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.formula import Formula, Position, Strides
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.routines.dot import PAIRED_DEPTH, Dot
from tfemu.runtime.jit.vector import FLOAT32, INT32, Vec, join, padded

# A formula this short is applied straight to the registers. Repeating a longer one would only slow
# the compiler, so those sums pass through the stack and a loop.
_LONGEST_UNROLLED = 6


@dataclass(frozen=True)
class Tile:
    """Pixels of one row, by channels that fill vectors of `lanes` but for the last."""

    pixels: int
    channels: int
    lanes: int

    @property
    def vectors(self) -> int:
        return ceil_div(self.channels, self.lanes)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def block(self) -> "Tile":
        """What of it decides how weights are packed."""
        return Tile(1, self.channels, self.lanes)

    def room(self, code: Code, dtype: DType, count: int = 1) -> Ptr:
        """Return room for the sums of `count` tiles, each as [pixels][width]."""
        return code.array(count * self.pixels * self.width, dtype)

    def write(self, code: Code, formula: Formula, sums: Ptr, place: Position) -> None:
        """Store the tile that starts at `place`, which ends with its first pixel and its first channel."""
        *outer, column, channel = place
        unrolled = formula.cost <= _LONGEST_UNROLLED
        # Float steps wait long for each other, so they get as many vectors at once as the registers allow.
        is_wide = formula.output.dtype == FLOAT32 and code.isa.registers >= 32 and self.vectors % 4 == 0
        chunk = self.lanes if unrolled else max(code.isa.sweep, 4 * self.lanes * is_wide)
        for first in range(0, self.channels, chunk):
            count = min(chunk, self.channels - first)
            # Loads as wide as the stores before them are forwarded without a stall.
            span = max(padded(count), self.lanes)
            offsets = [min(at, self.width - self.lanes) for at in range(first, first + span, self.lanes)]
            # Few channels would leave lanes idle, so several pixels then share a vector.
            together = 1 if unrolled else min(chunk // padded(count), 1 << self.pixels.bit_length() - 1, 8)
            lanes = [(pixel, lane) for pixel in range(together) for lane in range(count)]
            write = formula.writer(code, (*outer, None, channel + first), lanes)
            for pixel in code.tiles(self.pixels, together, unrolled):
                start = sums + pixel * self.width
                loaded = [
                    (start + n * self.width + at).load(self.lanes) for n in range(together) for at in offsets
                ]
                chosen = [n * span + lane for n, lane in lanes]
                source = join(loaded).pick(chosen + chosen[-1:] * (padded(len(chosen)) - len(chosen)))
                write((*outer, column + pixel, channel + first), source)


@dataclass(frozen=True)
class Weights:
    """Where weights lie: packed as [block][step][channel][depth], or as the model has them."""

    dtype: DType
    strides: Strides
    """For batch, row, block and first channel."""
    step: int
    width: int
    """How many channels may be read at one step."""
    zero_point: int = 0
    vector: int | None = None
    """From one vector of channels to the next, where each is packed as a block of its own."""


class Accumulators:
    """A tile's sums in registers. Each activation is broadcast, and meets a vector of weights."""

    def __init__(
        self,
        code: Code,
        tile: Tile,
        dot: Dot,
        weights: Weights,
        starts: Ptr | None,
        extras: Ptr | None = None,
    ) -> None:
        """`starts` has a number for each channel, and `extras` one for each pixel."""
        self._code, self._tile, self._dot, self._weights = code, tile, dot, weights
        zero = code.constant(0, dot.total, tile.lanes)
        initial = [
            (starts + at).load(tile.lanes) if starts else zero for at in range(0, tile.width, tile.lanes)
        ]
        self._totals = [
            [code.variable(start + (extras + pixel).load() if extras else start) for start in initial]
            for pixel in range(tile.pixels)
        ]

    def add(self, source: Ptr, pixel: int, weights: Ptr, steps: int) -> None:
        """Sum a run of adjacent inputs for each pixel, the pixels lying `pixel` elements apart."""
        for step in self._code.repeat(steps, 2 if steps > 3 and self._unrolls else 1):
            factors = self._factors(weights + step * self._weights.step)
            for number, totals in enumerate(self._totals):
                activations = self._dot.broadcast(
                    source + step * self._dot.depth + number * pixel, self._tile.lanes
                )
                for total, factor in zip(totals, factors, strict=True):
                    total.set(self._dot.add(self._code, total.get(), activations, factor))

    def store(self, room: Ptr) -> None:
        for number, total in enumerate(total for totals in self._totals for total in totals):
            (room + number * self._tile.lanes).store(total.get())

    @property
    def _unrolls(self) -> bool:
        """LLVM mingles unrolled steps, and then spills a large tile, or a tall one of fused float sums."""
        tile = self._tile
        tall = tile.vectors == 1 and tile.pixels >= self._code.isa.registers // 2 and self._dot.depth == 1
        return tile.pixels * tile.vectors < 24 and not tall

    def _factors(self, weights: Ptr) -> list[Vec]:
        lanes, depth, factors = self._tile.lanes, self._dot.depth, []
        for first in range(0, self._tile.width, lanes):
            count = min(lanes, self._weights.width - first)
            start = first // lanes * self._weights.vector if self._weights.vector else first * depth
            loaded = (weights + start).load(count * depth).resize(lanes * depth)
            if self._weights.zero_point:
                loaded = loaded.cast(INT32) - self._weights.zero_point
            factors.append(loaded.cast(self._dot.weight))
        return factors


@functools.lru_cache(1024)
def best_tile(
    width: int, channels: int, taps: int, dot: Dot, finish: float, isa: InstructionSet
) -> tuple[Tile, float]:
    """Return the tile with the fewest estimated cycles for a row of pixels, and those cycles.

    `finish` is the instructions that each vector of finished sums takes.
    """
    lanes, steps = dot.lanes(isa), ceil_div(taps, dot.depth)
    fused = (
        (dot.total.kind == "f" and not dot.rounds_products) or dot.depth == 4 or not isa.dot_needs_temporary
    )

    together = 2 if dot.depth == PAIRED_DEPTH else 1

    def registers(pixels: int, vectors: int) -> int:
        held = vectors if pixels > 1 or together > 1 else 0
        return round_up(pixels, together) * vectors + together * held + (together if fused else 2)

    def cycles(tile: Tile) -> float:
        products, loads = (
            round_up(tile.pixels, together) * tile.vectors,
            tile.pixels + tile.vectors * together,
        )
        # Two products and two loads start in each cycle, and a fused sum is ready four cycles later.
        step = max(products / 2, loads / 1.7, 4.4 if fused else 1) + 0.03 * loads + 0.3
        return (
            ceil_div(width, tile.pixels)
            * ceil_div(channels, tile.channels)
            * (steps * step + products * finish / 3.5 + 12)
        )

    tiles = [
        Tile(pixels, min(vectors * lanes, channels), lanes)
        for vectors in range(1, min(ceil_div(channels, lanes), 8) + 1)
        for pixels in range(1, min(width, 12) + 1)
        if registers(pixels, vectors) <= isa.registers
    ]
    best = min(tiles, key=cycles)
    return best, cycles(best)
