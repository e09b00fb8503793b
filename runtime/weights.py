"""One owner for a model's rearranged weights, so that every signature, shape and segment shares them."""

import hashlib
import mmap
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from tfemu.parsers.model import Array
from tfemu.runtime.memory import ALIGNMENT, aligned_bytes
from tfemu.runtime.views import Constant, View

Fact = TypeVar("Fact")

# Giving fewer pages back to the system would not repay the call.
_SMALLEST_RELEASE = 256 << 10


@dataclass(frozen=True)
class Packed:
    """The array `function(*arguments)`, each constant View among the arguments standing for its values.

    The function is a module's own, and the other arguments are hashable: together they name the layout.
    """

    function: Callable[..., Array]
    arguments: tuple[Hashable, ...]


class WeightStore:
    """Packs weights when a program is linked, and keeps them for as long as some program holds them."""

    def __init__(self) -> None:
        self._packed: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
        self._facts: dict[Hashable, Any] = {}
        self._names: WeakKeyDictionary[Constant, Hashable] = WeakKeyDictionary()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._packed.values())

    def array(self, packed: Packed) -> Array:
        """Return the packed weights, dense and starting on a cache line."""
        key = self._key(packed.function, packed.arguments)
        if (array := self._packed.get(key)) is None:
            array = self._packed[key] = aligned(_apply(packed.function, packed.arguments))
        return array

    def fact(self, function: Callable[..., Fact], *arguments: Hashable) -> Fact:
        """Return a small result that planning needs, such as the weights' sums. It is computed once."""
        key = self._key(function, arguments)
        if key not in self._facts:
            self._facts[key] = _apply(function, arguments)
        return cast(Fact, self._facts[key])

    def _key(self, function: Callable[..., Any], arguments: tuple[Hashable, ...]) -> Hashable:
        return function, *(self._name(each) if isinstance(each, View) else each for each in arguments)

    def _name(self, view: View) -> Hashable:
        """Weights in the file are known by their place. Those that lowering computed, by their contents."""
        buffer = view.buffer
        assert isinstance(buffer, Constant)
        if buffer not in self._names:
            self._names[buffer] = _place_in_file(buffer.array) or hashlib.sha256(buffer.array.data).digest()
        return self._names[buffer], view.offset, view.shape, view.strides, view.dtype


def aligned(array: Array) -> Array:
    """Return the array, or a dense copy of it, from which no vector load straddles two cache lines."""
    if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
        return array
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _apply(function: Callable[..., Fact], arguments: tuple[Hashable, ...]) -> Fact:
    result = function(*(each.values if isinstance(each, View) else each for each in arguments))
    for each in arguments:
        if isinstance(each, View) and isinstance(each.buffer, Constant):
            release_pages(each.buffer.array)
    return result


def _place_in_file(array: Array) -> tuple[bytes | mmap.mmap, int] | None:
    """Return the unchanging content that the array is a view of, and its offset there."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    content = base.obj if isinstance(base, memoryview) else base
    if not (isinstance(content, bytes | mmap.mmap) and memoryview(content).readonly):
        return None
    return content, array.ctypes.data - np.frombuffer(content, np.uint8).ctypes.data


def release_pages(array: Array) -> None:
    """Give a mapped file's pages back, or they would count as a second copy. Reading brings them in again."""
    content, offset = (array.nbytes >= _SMALLEST_RELEASE and _place_in_file(array)) or (None, 0)
    if isinstance(content, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        start = offset - offset % mmap.PAGESIZE
        with suppress(OSError):  # Locked pages stay.
            content.madvise(mmap.MADV_DONTNEED, start, offset + array.nbytes - start)
