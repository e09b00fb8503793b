"""An order of operators in which few bytes are in use at once. It is found by a beam search."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tfemu.delegate.partitioning import predecessors
from tfemu.parsers.model import Subgraph

# The beam narrows for large graphs, so that the work stays near this many states.
_STATES = 20_000
_WIDEST_BEAM = 256
_MOST_CHOICES = 12


class _Prefix(NamedTuple):
    """The operators so far. The better prefix compares less."""

    peak: int
    live: int
    order: tuple[int, ...]
    done: int
    """The same operators, as a bit for each."""
    ready: tuple[int, ...]


def lean_order(subgraph: Subgraph, sizes: Mapping[int, int], scratch: Sequence[int]) -> tuple[int, ...]:
    """`sizes` has the tensors that take memory, and `scratch` what each operator needs besides."""
    search = _Search(subgraph, sizes, scratch)
    width = max(1, min(_STATES // max(len(subgraph.operators), 1), _WIDEST_BEAM))
    beam = [search.start()]
    for _ in subgraph.operators:
        best: dict[int, _Prefix] = {}
        for longer in (each for prefix in beam for each in search.extensions(prefix)):
            best[longer.done] = min(longer, best.get(longer.done, longer))
        beam = heapq.nsmallest(width, best.values())
    return beam[0].order


class _Search:
    def __init__(self, subgraph: Subgraph, sizes: Mapping[int, int], scratch: Sequence[int]) -> None:
        self._subgraph, self._sizes, self._scratch = subgraph, sizes, scratch
        self._touched = [
            {at for at in each.inputs + each.outputs if at in sizes} for each in subgraph.operators
        ]
        self._kept = frozenset(subgraph.outputs)
        self._users = dict.fromkeys(sizes, 0)
        self._waits_for = [0] * len(subgraph.operators)
        self._followers: list[list[int]] = [[] for _ in subgraph.operators]
        for index, earlier in enumerate(predecessors(subgraph)):
            for tensor in self._touched[index]:
                self._users[tensor] |= 1 << index
            for other in earlier:
                self._waits_for[index] |= 1 << other
                self._followers[other].append(index)

    def start(self) -> _Prefix:
        """No order stays under the hungriest operator's need, so prefixes under it count as equal."""
        floor = max(map(sum, zip(map(self._bytes, self._touched), self._scratch, strict=True)), default=0)
        live = self._bytes({at for at in self._subgraph.inputs if self._users.get(at)})
        return _Prefix(floor, live, (), 0, tuple(at for at, mask in enumerate(self._waits_for) if not mask))

    def extensions(self, prefix: _Prefix) -> Iterator[_Prefix]:
        for position, index in enumerate(prefix.ready[:_MOST_CHOICES]):
            done, touched = prefix.done | 1 << index, self._touched[index]
            live = prefix.live + self._bytes(touched.intersection(self._subgraph.operators[index].outputs))
            freed = self._bytes({at for at in touched - self._kept if not self._users[at] & ~done})
            opened = [at for at in self._followers[index] if not self._waits_for[at] & ~done]
            ready = sorted([*prefix.ready[:position], *prefix.ready[position + 1 :], *opened])
            peak = max(prefix.peak, live + self._scratch[index])
            yield _Prefix(peak, live - freed, (*prefix.order, index), done, tuple(ready))

    def _bytes(self, tensors: set[int]) -> int:
        return sum(self._sizes[at] for at in tensors)
