"""Packs buffers into one arena, so that two overlap only if they are never in use together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

# Buffers are placed in batches of this many, which keeps packing linear in their number.
_BATCH = 256
# A batch sees at most this many of the earlier buffers. Where more are alive, neighbours count as one.
_CARRIED = 64


@dataclass
class Buffer:
    """Memory that is in use from the node at `first` to the node at `last`, both included."""

    size: int
    first: int
    last: int


class Packing(NamedTuple):
    size: int
    offsets: list[int]


class _Block(NamedTuple):
    """Bytes that are taken for a span of nodes."""

    start: int
    end: int
    first: int
    last: int


def peak(buffers: Sequence[Buffer]) -> int:
    """Return the most bytes that are in use at one time."""
    return max(in_use(buffers))


def in_use(buffers: Sequence[Buffer]) -> list[int]:
    """Return the bytes that are in use at each node, until there are none."""
    changes = [0] * (max((buffer.last for buffer in buffers), default=0) + 2)
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    return list(accumulate(changes))


def pack(buffers: Sequence[Buffer]) -> Packing:
    """Place buffers that are sorted by `first`.

    Largest first is best for most graphs. Where it misses the peak, filling an arena of that size from
    both ends in order of use may do better: for a chain of layers it is perfect.
    """
    least = peak(buffers)
    by_size = _pack(buffers, lambda buffer: -buffer.size, ceiling=0)
    if by_size.size == least:
        return by_size
    return min(by_size, _pack(buffers, lambda buffer: buffer.first, least), key=lambda packing: packing.size)


def _pack(buffers: Sequence[Buffer], turn: Callable[[Buffer], int], ceiling: int) -> Packing:
    offsets, size = [0] * len(buffers), 0
    taken: list[_Block] = []
    for start in range(0, len(buffers), _BATCH):
        taken = _carry_over([block for block in taken if block.last >= buffers[start].first])
        for index in sorted(range(len(buffers))[start : start + _BATCH], key=lambda i: turn(buffers[i])):
            buffer = buffers[index]
            first, last = buffer.first, buffer.last
            rivals = sorted(block for block in taken if block.first <= last and first <= block.last)
            offset = offsets[index] = _nearest_an_end(rivals, buffer.size, ceiling)
            taken.append(_Block(offset, offset + buffer.size, first, last))
            size = max(size, offset + buffer.size)
    return Packing(size, offsets)


def _nearest_an_end(rivals: Sequence[_Block], size: int, ceiling: int) -> int:
    """Return the free offset that is nearest to zero or to the ceiling."""
    gaps = list(_gaps(rivals, size, ceiling))
    if not gaps:
        return max((block.end for block in rivals), default=0)
    (lowest, _), (_, top) = gaps[0], gaps[-1]
    return top - size if 0 <= ceiling - top < lowest else lowest


def _gaps(rivals: Sequence[_Block], size: int, ceiling: int) -> Iterator[tuple[int, int]]:
    floor = 0
    for start, end, _, _ in (*rivals, _Block(ceiling, ceiling, 0, 0)):
        if start - floor >= size:
            yield floor, start
        floor = max(floor, end)


def _carry_over(alive: list[_Block]) -> list[_Block]:
    """Return few enough blocks, which cover all of these."""
    alive.sort()
    while len(alive) > _CARRIED:
        pairs = (alive[start : start + 2] for start in range(0, len(alive), 2))
        alive = [
            _Block(pair[0].start, max(block.end for block in pair), 0, max(block.last for block in pair))
            for pair in pairs
        ]
    return alive
