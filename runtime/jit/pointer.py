"""Typed addresses. A load or store touches exactly the elements that it names, and none beyond."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tfemu.delegate.graph import DType
from tfemu.runtime.jit.vector import (
    BOOL,
    INT32,
    INT64,
    POINTER,
    UINT8,
    Index,
    Vec,
    call_intrinsic,
    constant,
    llvm_type,
    padded,
)

# Elements at most this far apart are cheaper to load together, with those between them.
_WIDEST_GAP = 4


@dataclass(frozen=True, eq=False, slots=True)
class Ptr:
    builder: Any
    value: Any
    dtype: DType

    def __add__(self, elements: Index) -> "Ptr":
        if elements == 0:
            return self
        offset = elements if isinstance(elements, Vec) else constant(self.builder, elements, INT64)
        address = self.builder.gep(self.value, [offset.value], source_etype=llvm_type(self._stored))
        return Ptr(self.builder, address, self.dtype)

    @property
    def _stored(self) -> DType:
        return UINT8 if self.dtype == BOOL else self.dtype

    def view(self, dtype: DTypeLike) -> "Ptr":
        return replace(self, dtype=np.dtype(dtype))

    def where(self, condition: Vec, otherwise: "Ptr") -> "Ptr":
        return replace(self, value=self.builder.select(condition.value, self.value, otherwise.value))

    def at(self, position: Sequence[Index], strides: Sequence[int]) -> "Ptr":
        pointer = self
        for index, stride in zip(position, strides, strict=True):
            pointer += index * stride if stride else 0
        return pointer

    def load(self, count: int = 1) -> Vec:
        """Return `count` elements, in a vector whose width is the next power of two."""
        loaded = self.builder.load(self.value, typ=llvm_type(self._stored, count), align=1)
        return Vec(self.builder, loaded, self._stored, count).resize(padded(count)).cast(self.dtype)

    def store(self, vector: Vec, count: int | None = None) -> None:
        """Store the first `count` lanes, by default all."""
        assert vector.dtype == self.dtype, f"{vector.dtype} into {self.dtype}"
        self.builder.store(vector.cast(self._stored).resize(count or vector.lanes).value, self.value, align=1)

    def prefetch(self, near: bool = True) -> None:
        """Ask for this cache line, in the first level or the second. Any address is harmless."""
        options = (constant(self.builder, option, INT32).value for option in (0, 3 if near else 2, 1))
        call_intrinsic(self.builder, "llvm.prefetch.p0", ir.VoidType(), [self.value, *options])

    def gather(self, offsets: Sequence[int]) -> Vec:
        """Return the elements at these offsets. It may also read what lies between two of them."""
        lanes = padded(len(offsets))
        wanted = [*offsets, *[offsets[-1]] * (lanes - len(offsets))]
        result = None
        for span in _spans(offsets):
            loaded = (self + span.start).load(len(span))
            part = loaded.pick([offset - span.start if offset in span else 0 for offset in wanted])
            blend = [lane + lanes * (offset in span) for lane, offset in enumerate(wanted)]
            result = part if result is None else result.pick(blend, part)
        assert result is not None
        return result

    def scatter(self, vector: Vec, offsets: Sequence[int]) -> None:
        """Store the lanes at these offsets, adjacent ones together."""
        starts = [lane for lane, offset in enumerate(offsets) if not lane or offset != offsets[lane - 1] + 1]
        for start, end in pairwise([*starts, len(offsets)]):
            (self + offsets[start]).store(vector.pick(range(start, end)))

    def load_pointer(self, dtype: DTypeLike) -> "Ptr":
        return Ptr(self.builder, self.builder.load(self.value, typ=POINTER), np.dtype(dtype))

    @classmethod
    def at_address(cls, address: Vec, dtype: DTypeLike) -> "Ptr":
        return cls(address.builder, address.builder.inttoptr(address.value, POINTER), np.dtype(dtype))

    def address(self) -> Vec:
        return Vec(self.builder, self.builder.ptrtoint(self.value, llvm_type(INT64)), INT64)

    def call(self, signature: Any, *arguments: "Vec | Ptr") -> Any:
        """Call the function whose address is stored here."""
        function = self.builder.load(self.value, typ=signature.as_pointer())
        return self.builder.call(function, [argument.value for argument in arguments])

    def load_shared(self) -> Vec:
        """Load a word that other threads write. This and the two below are sequentially consistent."""
        return Vec(
            self.builder, self.builder.load_atomic(self.value, "seq_cst", 8, typ=llvm_type(INT64)), INT64
        )

    def exchange(self, word: Vec) -> Vec:
        return Vec(self.builder, self.builder.atomic_rmw("xchg", self.value, word.value, "seq_cst"), INT64)

    def increase(self, amount: int) -> None:
        self.builder.atomic_rmw("add", self.value, constant(self.builder, amount, INT64).value, "seq_cst")


def _spans(offsets: Sequence[int]) -> list[range]:
    ordered = sorted(set(offsets))
    starts = [ordered[0], *(b for a, b in pairwise(ordered) if b - a > _WIDEST_GAP)]
    lasts = [*(a for a, b in pairwise(ordered) if b - a > _WIDEST_GAP), ordered[-1]]
    return [range(start, last + 1) for start, last in zip(starts, lasts, strict=True)]
