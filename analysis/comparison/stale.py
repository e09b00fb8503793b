"""Dumps whose inner tensors were read after the runtime had given their memory to later ones."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfemu.analysis.comparison.dumps import Dump
from tfemu.analysis.comparison.engines import PLAIN
from tfemu.analysis.comparison.frames import Tensors
from tfemu.errors import Error
from tfemu.parsers.model import Array, Model, Subgraph

# TFLite Micro aligns tensors to this many bytes, and LiteRT to a multiple of it.
_ALIGNMENT = 16
_LEAST_DISTINCT_BYTES = 4
_PLACES_TRIED = 4


class Overlap(NamedTuple):
    earlier: int
    later: int
    offset: int
    """Where the later tensor starts, in bytes from the start of the earlier one."""


def overwritten(model: Model, number: int, dump: Dump, inputs: Tensors) -> Overlap | None:
    """Find a tensor that holds the bytes of one that was written after its last use, and should not."""
    subgraph = model.subgraphs[number]
    try:
        dumped = dump.tensors(subgraph, inputs)
        overlaps = sorted(_overlaps(subgraph, dumped))
        if not overlaps:
            return None
        shown = tuple({index for overlap in overlaps for index in overlap[:2]} - inputs.keys())
        right = inputs | PLAIN.open(model, number, replace(subgraph, outputs=shown))(inputs, shown)
    except Error:
        return None
    for overlap in overlaps:
        seen, proper = _shared(dumped, overlap), _shared(right, overlap)
        # Only a dump's input can be wrong and still agree with the run that started from it.
        is_wrong = overlap.earlier in inputs or not _are_alike(seen[0], proper[0])
        if is_wrong and not _are_alike(*proper):
            return overlap
    return None


def _overlaps(subgraph: Subgraph, tensors: Tensors) -> Iterator[Overlap]:
    written = {i: position for position, op in enumerate(subgraph.operators) for i in op.outputs}
    last_use = written | {i: position for position, op in enumerate(subgraph.operators) for i in op.inputs}
    blocks = {index: _blocks(array) for index, array in tensors.items() if not array.dtype.hasobject}
    # Of two tensors that overlap, one starts inside the other. Its first telling block finds the place.
    starts = defaultdict(list)
    for index, own in blocks.items():
        telling = (n for n, block in enumerate(own) if len(set(block.tobytes())) >= _LEAST_DISTINCT_BYTES)
        if (first := next(telling, None)) is not None:
            starts[int(own[first, 0])].append((index, first))
    keys = np.array(list(starts), np.uint64)
    for index, own in blocks.items():
        tries: dict[int, int] = defaultdict(int)
        for place in np.flatnonzero(np.isin(own[:, 0], keys)).tolist():
            for other, first in starts[int(own[place, 0])]:
                offset, tries[other] = (place - first) * _ALIGNMENT, tries[other] + 1
                for found in Overlap(index, other, offset), Overlap(other, index, -offset):
                    is_free = written.get(found.later, -1) >= last_use.get(found.earlier, 0)
                    is_free &= index != other and found.earlier not in subgraph.outputs
                    if is_free and tries[other] <= _PLACES_TRIED and np.array_equal(*_shared(tensors, found)):
                        yield found


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).ravel().view(np.uint8)


def _blocks(array: Array) -> Array:
    data = _bytes(array)
    return data[: data.size - data.size % _ALIGNMENT].view(np.uint64).reshape(-1, _ALIGNMENT // 8)


def _shared(tensors: Tensors, overlap: Overlap) -> tuple[Array, Array]:
    earlier = _bytes(tensors[overlap.earlier])[max(overlap.offset, 0) :]
    later = _bytes(tensors[overlap.later])[max(-overlap.offset, 0) :]
    return earlier[: later.size], later[: earlier.size]


def _are_alike(first: Array, second: Array) -> bool:
    """A device rounds in its own way, so some bytes may differ."""
    return first.size == second.size and int(np.count_nonzero(first != second)) <= first.size // 8
