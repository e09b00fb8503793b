"""Square blocks of 32-bit elements, turned over in registers."""

from collections.abc import Iterator, Sequence

from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.vector import Index, Vec, least

# Shuffles are cheapest if they stay within 16 bytes, or else move those whole.
_QUAD = 4


def _deal(vectors: Sequence[Vec], unit: int, span: int) -> list[list[Vec]]:
    """For each pair, return its even runs of `unit` lanes and its odd ones, within every `span` lanes."""
    lanes = vectors[0].lanes
    even = [
        start + source + run + lane
        for start in range(0, lanes, span)
        for source in (0, lanes)
        for run in range(0, span, 2 * unit)
        for lane in range(unit)
    ]
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    return [[a.pick([lane + shift for lane in even], b) for a, b in pairs] for shift in (0, unit)]


def _turn(vectors: Sequence[Vec], unit: int, span: int) -> Sequence[Vec]:
    for _ in range(len(vectors).bit_length() - 1):
        even, odd = _deal(vectors, unit, span)
        vectors = even + odd
    return vectors


def transpose(rows: Sequence[Vec]) -> list[Vec]:
    """Return the columns of as many vectors as each has lanes."""
    lanes = len(rows)
    quads = [_turn(rows[start : start + _QUAD], 1, _QUAD) for start in range(0, lanes, _QUAD)]
    columns = [_turn(same_place, _QUAD, lanes) for same_place in zip(*quads, strict=True)]
    return [columns[column % _QUAD][column // _QUAD] for column in range(lanes)]


def sum_lanes(rows: Sequence[Vec]) -> Vec:
    """Return the vector of the sums of as many vectors as each has lanes."""
    lanes = len(rows)
    while len(rows) > 1:
        unit, span = (1, _QUAD) if len(rows) > lanes // _QUAD else (_QUAD, lanes)
        rows = [even + odd for even, odd in zip(*_deal(rows, unit, span), strict=True)]
    return rows[0]


def runs(code: Code, size: int, length: int) -> Iterator[tuple[Index, int]]:
    """Yield the start and the length of each run. A shorter one at the end is emitted separately."""
    for number in code.loop(size // length):
        yield number * length, length
    if size % length:
        yield size - size % length, size % length


def row_starts(source: Ptr, first: Index, count: int, rows: int, stride: int) -> list[Ptr]:
    """Return `count` rows from the `first`, a multiple of it below `rows`. Spare ones repeat the last."""
    if rows % count == 0:
        start = source + first * stride
        return [start + row * stride for row in range(count)]
    return [source + least(first + row, rows - 1) * stride for row in range(count)]


def load_filled(source: Ptr, count: int, lanes: int) -> Vec:
    """Return `count` elements and then zeros."""
    loaded = source.load(count).resize(lanes)
    return loaded.pick([lane if lane < count else lanes for lane in range(lanes)], loaded.like(0))
