"""Layers that only move elements, in a pattern that the shapes fix. Axes are non-negative."""

from dataclasses import dataclass
from math import prod

from tfemu.delegate.graph import Layer, Spec, require
from tfemu.delegate.layers.elementwise import broadcast_shape, common_dtype
from tfemu.parsers.model import Array, Shape


class Movement(Layer):
    """The base of layers that are a few strided copies."""


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        fits = min(self.shape, default=0) >= 0 and prod(self.shape) == x.size
        require(fits, f"{list(x.shape)} cannot be reshaped to {list(self.shape)}")
        return Spec(self.shape, x.dtype)


@dataclass(frozen=True)
class Transpose(Movement):
    permutation: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        fits = sorted(self.permutation) == list(range(x.rank))
        require(fits, f"{list(self.permutation)} is no permutation of the axes of {list(x.shape)}")
        return Spec(tuple(x.shape[axis] for axis in self.permutation), x.dtype)


@dataclass(frozen=True)
class Slice(Movement):
    """The indices to take along each axis. Steps may be negative."""

    ranges: tuple[range, ...]

    def infer(self, x: Spec) -> Spec:
        fits = len(self.ranges) == x.rank and all(
            not taken or (0 <= taken[0] < size and 0 <= taken[-1] < size)
            for taken, size in zip(self.ranges, x.shape, strict=True)
        )
        require(fits, f"{list(self.ranges)} reach outside {list(x.shape)}")
        return Spec(tuple(map(len, self.ranges)), x.dtype)

    def view(self, x: Array) -> Array:
        return x[self.index] if x.ndim else x

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(
            slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step) if taken else slice(0, 0)
            for taken in self.ranges
        )


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def infer(self, *inputs: Spec) -> Spec:
        others = {(spec.shape[: self.axis], spec.shape[self.axis + 1 :]) for spec in inputs}
        fits = len(others) == 1 and all(0 <= self.axis < spec.rank for spec in inputs)
        require(fits, f"{[list(spec.shape) for spec in inputs]} cannot be joined along axis {self.axis}")
        ((before, after),) = others
        return Spec((*before, sum(spec.shape[self.axis] for spec in inputs), *after), common_dtype(*inputs))


@dataclass(frozen=True)
class Pad(Movement):
    """Surround the first input with the second, a scalar, by (before, after) along each axis."""

    paddings: tuple[tuple[int, int], ...]

    def infer(self, x: Spec, fill: Spec) -> Spec:
        fits = len(self.paddings) == x.rank and all(min(pair) >= 0 for pair in self.paddings)
        require(fits, f"the paddings {[list(pair) for pair in self.paddings]} do not fit {list(x.shape)}")
        require(fill.rank == 0, f"its padding value must be a scalar, not {list(fill.shape)}")
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, self.paddings, strict=True))
        return Spec(shape, common_dtype(x, fill))


@dataclass(frozen=True)
class Tile(Movement):
    multiples: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        count = len(self.multiples)
        require(count == x.rank, f"it has {count} multiples, but its input {list(x.shape)} has rank {x.rank}")
        require(min(self.multiples, default=0) >= 0, f"its multiples {list(self.multiples)} are negative")
        return Spec(tuple(size * times for size, times in zip(x.shape, self.multiples, strict=True)), x.dtype)


@dataclass(frozen=True)
class BroadcastTo(Movement):
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        result = Spec(self.shape, x.dtype)
        fits = broadcast_shape(x, result) == self.shape
        require(fits, f"{list(x.shape)} cannot be broadcast to {list(self.shape)}")
        return result


@dataclass(frozen=True)
class ChannelShuffle(Movement):
    """With K channels in each group, channel g * K + k of the axis moves to k * groups + g."""

    groups: int
    axis: int

    def infer(self, x: Spec) -> Spec:
        fits = 0 <= self.axis < x.rank and self.groups > 0 and x.shape[self.axis] % self.groups == 0
        require(fits, f"axis {self.axis} of {list(x.shape)} does not divide into {self.groups} groups")
        return x
