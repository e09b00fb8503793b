"""Integers that only a run can tell, as sums of elements of values, so that equal sizes are seen to be."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import TypeAlias

import numpy as np

from tfemu.delegate.graph import Node, Value
from tfemu.delegate.layers.elementwise import Binary, BinaryOp, Cast
from tfemu.delegate.layers.movement import Concat, Reshape, Slice

Element: TypeAlias = tuple[Value, int]
"""An integer value, and a row-major position in it."""

INT32 = np.dtype(np.int32)
LARGEST = 2**31 - 1
LONGEST_LIST = 32
"""Longer values hold data, and not sizes."""
_DEEPEST = 24


def _wrapped(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


@dataclass(frozen=True, eq=False)
class Size:
    """offset + the sum of factor * element. It wraps as the int32 arithmetic that it stands for does."""

    offset: int = 0
    factors: Mapping[Element, int] = field(default_factory=dict)

    @classmethod
    def of(cls, value: Value, position: int = 0) -> "Size":
        return cls(0, {(value, position): 1})

    @property
    def constant(self) -> int | None:
        return None if self.factors else self.offset

    @property
    def unknowns(self) -> frozenset[tuple[Element, int]]:
        return frozenset(self.factors.items())

    def equals(self, other: "Size | int") -> bool:
        """Tell whether the two are equal in every run."""
        return (self - other).constant == 0

    def __add__(self, other: "Size | int") -> "Size":
        other = Size(other) if isinstance(other, int) else other
        factors = dict(self.factors)
        for element, factor in other.factors.items():
            factors[element] = _wrapped(factors.get(element, 0) + factor)
        return Size(_wrapped(self.offset + other.offset), {e: f for e, f in factors.items() if f})

    def __sub__(self, other: "Size | int") -> "Size":
        return self + other * -1

    def __mul__(self, times: int) -> "Size":
        return Size() + Size(self.offset * times, {e: f * times for e, f in self.factors.items()})


@dataclass(frozen=True, eq=False)
class Bounded:
    """A tensor whose elements fill the leading corner of a value. The rest of that may hold anything.

    Along an axis whose size is constant, the value has exactly that size.
    """

    value: Value
    sizes: tuple[Size, ...]

    @classmethod
    def whole(cls, value: Value) -> "Bounded":
        return cls(value, tuple(map(Size, value.shape)))

    @property
    def axes(self) -> list[int]:
        """The axes whose sizes depend on data."""
        return [axis for axis, size in enumerate(self.sizes) if size.factors]

    @property
    def rank(self) -> int:
        return len(self.sizes)


class Algebra:
    """What is known of the integers in a graph so far."""

    def __init__(self, outer: "Algebra | None" = None) -> None:
        """What a nested graph learns stays in it, because it may never run."""
        self._producers: ChainMap[Value, Node] = outer._producers.new_child() if outer else ChainMap()
        self._most: ChainMap[object, int] = outer._most.new_child() if outer else ChainMap()
        self._least: ChainMap[object, int] = outer._least.new_child() if outer else ChainMap()
        self._elements: dict[Value, list[Size]] = {}

    def learn(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if len(node.outputs) == 1 and is_list(node.output):
                self._producers[node.output] = node

    def limit(self, size: Size, most: int) -> None:
        key, most = size.unknowns, most - size.offset
        self._most[key] = min(most, self._most.get(key, most))

    def mark_count(self, size: Size) -> None:
        key, least = size.unknowns, -size.offset
        self._least[key] = max(least, self._least.get(key, least))

    def is_count(self, size: Size) -> bool:
        """Tell whether the size is known not to be negative."""
        least = self._least.get(size.unknowns) if size.factors else 0
        return least is not None and least + size.offset >= 0

    def most(self, size: Size) -> int | None:
        """Return an upper bound, if one is known."""
        most = self._most.get(size.unknowns) if size.factors else 0
        return None if most is None else most + size.offset

    def elements(self, x: Value, depth: int = 0) -> list[Size]:
        """Return the elements of a short list. One that is too large for int32 counts as its limit."""
        if x.constant is not None:
            return [Size(max(min(number, LARGEST), ~LARGEST)) for number in x.constant.ravel().tolist()]
        if x not in self._elements:
            node = self._producers.get(x)
            traced = None
            if node and depth < _DEEPEST and all(map(is_list, node.inputs)):
                traced = self._trace(node, [self.elements(operand, depth + 1) for operand in node.inputs])
            self._elements[x] = traced or [Size.of(x, position) for position in range(x.size)]
        return self._elements[x]

    def _trace(self, node: Node, parts: list[list[Size]]) -> list[Size] | None:
        out = node.output
        match node.layer:
            case Reshape():
                return parts[0]
            case Cast() if node.inputs[0].dtype == INT32:
                return parts[0]
            case Concat(axis=axis) if prod(out.shape[:axis]) == 1:
                return [size for part in parts for size in part]
            case Slice(ranges=(taken,)):
                return [parts[0][position] for position in taken]
            case Binary(op=op) if out.dtype == INT32 and all(len(part) in (1, out.size) for part in parts):
                pairs = enumerate(zip(*(part * (out.size // len(part)) for part in parts), strict=True))
                return [self._combine(op, a, b, Size.of(out, position)) for position, (a, b) in pairs]
        return None

    def _combine(self, op: BinaryOp, a: Size, b: Size, unknown: Size) -> Size:
        match op, a.constant, b.constant:
            case BinaryOp.ADD, _, _:
                return a + b
            case BinaryOp.SUB, _, _:
                return a - b
            case BinaryOp.MUL, int(times), _:
                return b * times
            case BinaryOp.MUL, _, int(times):
                return a * times
            case BinaryOp.MINIMUM, _, _:
                for most in filter(None, map(self.most, (a, b))):
                    self.limit(unknown, most)
                if self.is_count(a) and self.is_count(b):
                    self.mark_count(unknown)
        return unknown


def is_list(x: Value) -> bool:
    return x.dtype.kind == "i" and x.dtype.itemsize >= 4 and 0 < x.size <= LONGEST_LIST
