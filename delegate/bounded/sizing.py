"""What a rule works with: its operator, and layers that compute with sizes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tfemu.delegate.bounded.sizes import INT32, LARGEST, Algebra, Bounded, Size, is_list
from tfemu.delegate.graph import EagerLayer, Value
from tfemu.delegate.layers.control import Require
from tfemu.delegate.layers.elementwise import BinaryOp, Comparison
from tfemu.delegate.layers.indexing import Gather
from tfemu.delegate.layers.movement import Slice
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.registry import Lowered
from tfemu.errors import Error, ModelError

Rule = Callable[..., Bounded | Sequence[Bounded]]
"""Takes a `Sizing` and the operator's inputs. Returns its outputs, or raises NotStatic."""
Function = TypeVar("Function", bound=Rule)

RULES: dict[str, Rule] = {}

# Outside a loop, more work on padding than this costs more than a stage for the true shapes would.
_AFFORDABLE = 1_000_000


class NotStatic(Exception):
    """No graph of static shapes does what the operator does."""


def bounds(*operators: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def static_if(condition: object) -> None:
    if not condition:
        raise NotStatic


@dataclass
class Sizing:
    builder: Builder
    algebra: Algebra
    lowering: Callable[[Sequence[Value | None]], Lowered]
    description: str
    """How a message names the operator."""
    is_in_loop: bool

    def lower(self, *operands: Bounded | Value | None) -> list[Value]:
        """Lower the operator as usual, on the whole capacities."""
        lowered = self.lowering([x.value if isinstance(x, Bounded) else x for x in operands])
        if isinstance(lowered, EagerLayer):
            raise NotStatic
        return [lowered] if isinstance(lowered, Value) else list(lowered)

    def afford(self, work: int) -> None:
        static_if(self.is_in_loop or work <= _AFFORDABLE)

    def elements(self, x: Bounded) -> list[Size]:
        static_if(not x.axes and (is_list(x.value) or not x.value.size))
        return self.algebra.elements(x.value)

    def constants(self, x: Bounded) -> tuple[int, ...]:
        return self.builder.constant_ints(x.value)

    def capacity(self, size: Size) -> int:
        most = self.algebra.most(size)
        if most is None or most <= 0:
            raise NotStatic
        return most

    def scalar(self, size: Size) -> Value:
        """Return the size as an int32 value."""
        build, total = self.builder, None
        for (source, position), factor in size.factors.items():
            term = source
            if source.size > 1:
                term = self.cut(build.reshape(source, [source.size]), 0, range(position, position + 1))
            if term.dtype != INT32:
                term = self.clamp(term, ~LARGEST, LARGEST)
            term = build.cast(build.reshape(term, ()), INT32)
            term = term if factor == 1 else build.binary(BinaryOp.MUL, term, factor)
            total = build.binary(BinaryOp.ADD, total, term) if total else term
        if total is None:
            return build.constant(size.offset, INT32)
        return build.binary(BinaryOp.ADD, total, size.offset) if size.offset else total

    def clamp(self, x: Value, least: Value | int, most: Value | int) -> Value:
        return self.builder.binary(BinaryOp.MINIMUM, self.builder.binary(BinaryOp.MAXIMUM, x, least), most)

    def compare(self, a: Size, op: Comparison, b: Size | int) -> Value:
        b = Size(b) if isinstance(b, int) else b
        if a.equals(b):
            a = b = Size()
        return self.builder.compare(op, self.scalar(a), self.scalar(b))

    def check(
        self, conditions: Iterable[Value], message: str, *numbers: Value, error: type[Error] = ModelError
    ) -> None:
        """Fail the run unless all the conditions hold. The numbers fill the message's fields."""
        holds = None
        for condition in conditions:
            if condition.constant is None:
                holds = self.builder.binary(BinaryOp.LOGICAL_AND, holds, condition) if holds else condition
            else:
                static_if(condition.constant.all())
        if holds:
            self.builder.add_multiple(Require(f"{self.description}: {message}", error), holds, *numbers)

    def check_equal(self, a: Size, b: Size, message: str) -> None:
        if not a.equals(b):
            self.check([self.compare(a, Comparison.EQUAL, b)], message, self.scalar(a), self.scalar(b))

    def count_up(self, length: int, trailing_axes: int = 0) -> Value:
        self.builder.folder.reserve(4 * length, f"an axis of size {length}")
        return Value.of(np.arange(length, dtype=INT32).reshape(length, *[1] * trailing_axes))

    def masked(self, x: Bounded, fill: ArrayLike, axes: Iterable[int] | None = None) -> Bounded:
        """Return the tensor with `fill` in its padding, along these axes or all."""
        build, value = self.builder, x.value
        for axis in x.axes if axes is None else sorted(set(axes).intersection(x.axes)):
            static_if(not value.dtype.hasobject)
            positions = self.count_up(value.shape[axis], x.rank - axis - 1)
            is_real = build.compare(Comparison.LESS, positions, self.scalar(x.sizes[axis]))
            value = build.select(is_real, value, build.constant(fill, value.dtype))
        return self.like(x, value, x.sizes)

    def cut(self, x: Value, axis: int, taken: range) -> Value:
        if taken == range(x.shape[axis]):
            return x
        ranges = tuple(taken if each == axis else range(size) for each, size in enumerate(x.shape))
        return self.builder.add(Slice(ranges), x)

    def resized(self, x: Bounded, axis: int, size: Size, capacity: int) -> Bounded:
        """Return the leading part of an axis."""
        static_if(capacity <= x.value.shape[axis])
        return self.like(x, self.cut(x.value, axis, range(capacity)), replaced(x.sizes, axis, size))

    def taken(self, x: Bounded, axis: int, indices: Value, size: Size) -> Bounded:
        """Return the elements at these indices. Any that lie outside the capacity give padding."""
        inside = self.clamp(indices, 0, x.value.shape[axis] - 1)
        return self.like(x, self.builder.add(Gather(axis), x.value, inside), replaced(x.sizes, axis, size))

    def matched(self, parts: Sequence[tuple[Bounded, int]], message: str) -> list[Bounded]:
        """Require one size of an axis of each tensor, and give those axes one capacity."""
        sizes = [x.sizes[axis] for x, axis in parts]
        size = min(sizes, key=lambda each: bool(each.factors))
        for other in sizes:
            self.check_equal(size, other, message)
        least = min(x.value.shape[axis] for x, axis in parts)
        return [self.resized(x, axis, size, least if size.factors else size.offset) for x, axis in parts]

    @staticmethod
    def like(x: Bounded, value: Value, sizes: Sequence[Size]) -> Bounded:
        """Return an operand to lower in place of `x`, and so with its quantisation."""
        if value is not x.value:
            value.tensor = x.value.tensor
        return Bounded(value, tuple(sizes))


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])
