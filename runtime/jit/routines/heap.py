"""A binary heap in scratch memory. It makes the same moves as `heapq`, so it breaks ties the same way."""

from collections.abc import Callable
from typing import NamedTuple

from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.vector import INT64, Index, Vec

ENTRY_BYTES = 16


class Entry(NamedTuple):
    key: Vec
    position: Vec


def has_lower_key(a: Entry, b: Entry) -> Vec:
    return a.key < b.key


class Heap:
    """`room` has the keys' type, and ENTRY_BYTES for each entry. The top is the one before all others."""

    def __init__(self, code: Code, room: Ptr, before: Callable[[Entry, Entry], Vec] = has_lower_key) -> None:
        self._code, self._room, self._before = code, room, before
        self._size = code.variable(0)

    @property
    def size(self) -> Vec:
        return self._size.get()

    @property
    def top(self) -> Entry:
        return self._load(0)

    def push(self, entry: Entry) -> None:
        self._rise(entry, self.size, 0)
        self._size.set(self.size + 1)

    def pop(self) -> Entry:
        top = self.top
        self._size.set(self.size - 1)
        self._sink(self._load(self.size), 0)
        return top

    def keep_last(self, count: int, total: int, entry: Callable[[Vec], Entry]) -> None:
        """Of `total` entries, hold the `count` that come last in the heap's order."""
        code = self._code
        self._size.set(code.index(count))
        for position in code.loop(count):
            self._store(position, entry(code.index(position)))
        for number in code.loop(count // 2):
            self._sink(self._load(parent := count // 2 - 1 - number), parent)
        for position in code.between(count, total):
            with code.when(self._before(self.top, rival := entry(code.index(position)))):
                self._sink(rival, 0)

    def _sink(self, entry: Entry, start: Index) -> None:
        """Move the hole down to a leaf, and let the entry rise from there."""
        code, hole = self._code, self._code.variable(start)
        with code.forever() as leave_if:
            leave_if((left := 2 * hole.get() + 1) >= self.size)
            right = (left + 1).minimum(self.size - 1)
            child = left.where(self._before(self._load(left), self._load(right)), right)
            self._store(hole.get(), self._load(child))
            hole.set(child)
        self._rise(entry, hole.get(), start)

    def _rise(self, entry: Entry, start: Vec, highest: Index) -> None:
        hole = self._code.variable(start)
        with self._code.forever() as leave_if:
            leave_if(hole.get() <= highest)
            above = self._load(parent := hole.get() - 1 >> 1)
            leave_if(~self._before(entry, above))
            self._store(hole.get(), above)
            hole.set(parent)
        self._store(hole.get(), entry)

    def _load(self, slot: Index) -> Entry:
        words = self._room.view(INT64) + 2 * slot
        return Entry(words.view(self._room.dtype).load(), (words + 1).load())

    def _store(self, slot: Index, entry: Entry) -> None:
        words = self._room.view(INT64) + 2 * slot
        words.view(self._room.dtype).store(entry.key)
        (words + 1).store(entry.position)
