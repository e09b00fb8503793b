"""Sizes that the application may change, such as an open batch."""

from collections.abc import Iterable

from tfemu.parsers.model import Shape


class Open(int):
    """An axis that may be resized. Its value is its size at the stored input shapes.

    It never equals a fixed size, and arithmetic on it is open too. So a rewrite written for fixed
    shapes cannot mistake an open batch for 1, and the builder refuses to store a size that may change.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Open) and int(self) == int(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return int(self)

    def __add__(self, other: int) -> "Open":
        return Open(int(self) + int(other))

    def __sub__(self, other: int) -> "Open":
        return Open(int(self) - int(other))

    def __rsub__(self, other: int) -> "Open":
        return Open(int(other) - int(self))

    def __mul__(self, other: int) -> "Open":
        return Open(int(self) * int(other))

    def __floordiv__(self, other: int) -> "Open":
        return Open(int(self) // int(other))

    def __rfloordiv__(self, other: int) -> "Open":
        return Open(int(other) // int(self))

    __radd__ = __add__
    __rmul__ = __mul__


def count_open(sizes: Iterable[int]) -> int:
    return sum(isinstance(size, Open) for size in sizes)


def stored(shape: Iterable[int]) -> Shape:
    return tuple(int(size) for size in shape)


def signature_of(shape: Shape) -> Shape | None:
    return tuple(-1 if isinstance(size, Open) else size for size in shape) if count_open(shape) else None


def open_axes(shape: Shape, signature: Shape | None) -> Shape:
    """Return the shape, with each axis open that the signature leaves open."""
    if signature is None or len(signature) != len(shape):
        return shape
    return tuple(Open(size) if mark < 0 else size for size, mark in zip(shape, signature, strict=True))


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*(with_rank(shape, rank) for shape in shapes), strict=True)
    return tuple(min((size for size in column if size != 1), key=_is_open, default=1) for column in columns)


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], size, *shape[axis + 1 :])


def _is_open(size: int) -> bool:
    return isinstance(size, Open)
