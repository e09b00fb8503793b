"""Tensors as views of buffers that have no address yet. Plans are made of these, and linking binds them."""

from dataclasses import dataclass, replace
from math import prod
from types import EllipsisType
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfemu.delegate.graph import DType, Spec
from tfemu.parsers.model import Array, Shape

Subscript: TypeAlias = int | slice | EllipsisType | None


@dataclass(eq=False)
class Allocation:
    """Memory that a run may write. Its identity is its name."""

    spec: Spec

    @classmethod
    def of_bytes(cls, size: int) -> "Allocation":
        return cls(Spec((size,), np.dtype(np.uint8)))


@dataclass(frozen=True, eq=False)
class Constant:
    """Memory whose contents are known while planning."""

    array: Array


def dense_strides(shape: Shape, itemsize: int = 1) -> tuple[int, ...]:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    """Where a tensor's elements lie. The members mean what they do in NumPy, and none of them copies."""

    buffer: Allocation | Constant
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    """In bytes, as the offset is."""
    dtype: DType

    @classmethod
    def dense(cls, buffer: Allocation | Constant, spec: Spec, offset: int = 0) -> "View":
        return cls(buffer, offset, spec.shape, dense_strides(spec.shape, spec.dtype.itemsize), spec.dtype)

    @classmethod
    def new(cls, spec: Spec) -> "View":
        """Return the whole of a new allocation."""
        return cls.dense(Allocation(spec), spec)

    @classmethod
    def of(cls, values: ArrayLike, dtype: DTypeLike | None = None) -> "View":
        """Return the whole of a constant."""
        array = np.asarray(values, dtype, order="C")
        return cls.dense(Constant(array), Spec(array.shape, array.dtype))

    @property
    def is_constant(self) -> bool:
        return isinstance(self.buffer, Constant)

    @property
    def values(self) -> Array:
        """The elements of a constant."""
        assert isinstance(self.buffer, Constant)
        return self.within(self.buffer.array)

    def within(self, array: Array) -> Array:
        """Return the elements, given the array that its buffer is bound to."""
        if self.offset == 0 and self.shape == array.shape and self.dtype == array.dtype and self.is_dense:
            return array
        return np.ndarray(self.shape, self.dtype, array, self.offset if self.size else 0, self.strides)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape, self.itemsize), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def overlaps(self, other: "View") -> bool:
        """Tell whether the two may have an element in common."""
        mine, theirs = self._extent(), other._extent()
        return self.buffer is other.buffer and max(mine.start, theirs.start) < min(mine.stop, theirs.stop)

    def _extent(self) -> range:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first, last = (self.offset + sum(end(reach, 0) for reach in reaches) for end in (min, max))
        return range(first, last + self.itemsize if self.size else first)

    def view(self, dtype: DTypeLike) -> "View":
        """Return the same bits as another type of the same size."""
        assert np.dtype(dtype).itemsize == self.itemsize
        return replace(self, dtype=np.dtype(dtype))

    def transpose(self, axes: tuple[int, ...]) -> "View":
        return self._with_axes([(self.shape[axis], self.strides[axis]) for axis in axes])

    def swapaxes(self, first: int, second: int) -> "View":
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(tuple(axes))

    def broadcast_to(self, shape: Shape) -> "View":
        own = self[(None,) * (len(shape) - self.ndim)]
        axes = zip(shape, own.shape, own.strides, strict=True)
        return self._with_axes([(size, stride if size == old else 0) for size, old, stride in axes])

    def reshape(self, shape: Shape) -> "View":
        """Axes can always be split, but joined only where their strides agree."""
        assert prod(shape) == self.size, f"{self.shape} as {shape}"
        old = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        axes, left, step = [], 1, self.itemsize
        for size in reversed(shape):
            while self.size and left % size:
                more, stride = old.pop()
                assert left == 1 or stride == left * step, "the axes cannot be joined"
                left, step = left * more, step if left > 1 else stride
            axes.append((size, step))
            left, step = left // max(size, 1), step * size
        return self._with_axes(axes[::-1])

    def __getitem__(self, index: Subscript | tuple[Subscript, ...]) -> "View":
        subscripts = list(index) if isinstance(index, tuple) else [index]
        at = subscripts.index(...) if ... in subscripts else len(subscripts)
        named = sum(isinstance(subscript, int | slice) for subscript in subscripts)
        subscripts[at : at + 1] = [slice(None)] * (self.ndim - named)
        old, axes, offset = zip(self.shape, self.strides, strict=True), [], self.offset
        for subscript in subscripts:
            size, stride = (1, 0) if subscript is None else next(old)
            if isinstance(subscript, int):
                offset += range(size)[subscript] * stride
            else:
                taken = range(size)[subscript] if isinstance(subscript, slice) else range(1)
                offset += taken.start * stride
                axes.append((len(taken), taken.step * stride))
        return replace(self._with_axes(axes), offset=offset)

    def _with_axes(self, axes: list[tuple[int, int]]) -> "View":
        shape, strides = (tuple(axis[part] for axis in axes) for part in (0, 1))
        return View(self.buffer, self.offset, shape, strides, self.dtype)
