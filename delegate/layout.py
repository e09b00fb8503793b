"""Reshaping, transposing and broadcasting as a change of strides, which moves no element."""

from math import prod
from typing import NamedTuple

from tfemu.parsers.model import Shape


class Layout(NamedTuple):
    """A way to index the elements of a dense value. Strides count elements."""

    shape: Shape
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, shape: Shape) -> "Layout":
        return cls(shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def reach(self) -> int:
        """How many elements the value must have."""
        return 1 + sum((size - 1) * stride for size, stride in zip(*self, strict=True))

    def transposed(self, permutation: tuple[int, ...]) -> "Layout":
        return Layout(*(tuple(part[axis] for axis in permutation) for part in self))

    def broadcast(self, shape: Shape) -> "Layout":
        kept = (stride if size > 1 else 0 for size, stride in zip(*self, strict=True))
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + tuple(kept))

    def reshaped(self, shape: Shape) -> "Layout | None":
        """Axes can always be split, but joined only where their strides agree. The size must not be 0."""
        old = [(size, stride) for size, stride in zip(*self, strict=True) if size > 1]
        strides, left, step = [], 1, 1
        for size in reversed(shape):
            while left % size:
                more, stride = old.pop()
                if left > 1 and stride != left * step:
                    return None
                left, step = left * more, step if left > 1 else stride
            strides.append(step)
            left, step = left // size, step * size
        return Layout(shape, tuple(reversed(strides)))
