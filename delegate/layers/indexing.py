"""Layers that move elements to or from places that another input names. Axes are non-negative."""

from dataclasses import dataclass

import numpy as np

from tfemu.delegate.graph import Layer, Spec, require
from tfemu.delegate.layers.elementwise import common_dtype
from tfemu.delegate.layers.reduction import ReduceOp
from tfemu.parsers.model import Array, Shape


def require_indices(indices: Spec) -> None:
    require(indices.dtype.kind == "i", f"its indices must be signed integers, not {indices.dtype}")


def stray_index(indices: Array, size: int) -> str | None:
    """Return the complaint, if an index lies outside an axis of this size."""
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not 0 <= index < size:
            return f"index {index} is out of range for an axis of size {size}"
    return None


def stray_point(points: Array, sizes: Array) -> str | None:
    """Return the complaint, if a row of coordinates lies outside axes of these sizes."""
    outside = (points < 0) | (points >= sizes)
    if not outside.any():
        return None
    return f"index {points[outside.any(1)][0].tolist()} is out of range for {sizes.tolist()}"


@dataclass(frozen=True)
class Gather(Layer):
    """Take along an axis. The first `batch_dims` axes are common to the data and the indices.

    An index that is negative or past the end is a RunError.
    """

    axis: int
    batch_dims: int = 0

    def infer(self, x: Spec, indices: Spec) -> Spec:
        require_indices(indices)
        axis, batch = self.axis, self.batch_dims
        require(
            0 <= batch <= axis < x.rank and x.shape[:batch] == indices.shape[:batch],
            f"indices {list(indices.shape)} with {batch} batch axes "
            f"do not fit axis {axis} of {list(x.shape)}",
        )
        return Spec(x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :], x.dtype)


@dataclass(frozen=True)
class FlatIndex(Layer):
    """The row-major position, in an array of this shape, of the coordinates along the last axis."""

    shape: Shape

    def infer(self, coordinates: Spec) -> Spec:
        require_indices(coordinates)
        fits = coordinates.shape[-1:] == (len(self.shape),) and min(self.shape, default=0) >= 0
        require(fits, f"indices {list(coordinates.shape)} are not coordinates in {list(self.shape)}")
        return Spec(coordinates.shape[:-1], np.dtype(np.int64))


@dataclass(frozen=True)
class Scatter(Layer):
    """Start from `rows` rows, or a scalar in each, and combine each update, in order, with its own row.

    With no `op` an update replaces the row. One with a negative index is dropped.
    """

    op: ReduceOp | None
    rows: int

    def infer(self, fill: Spec, indices: Spec, updates: Spec) -> Spec:
        require_indices(indices)
        shape = (self.rows, *updates.shape[indices.rank :])
        require(fill.shape in ((), shape), f"its default value must be a scalar, not {list(fill.shape)}")
        require(self.rows >= 0, f"it cannot make {self.rows} rows")
        fits = updates.shape[: indices.rank] == indices.shape
        require(fits, f"its values {list(updates.shape)} do not fit indices {list(indices.shape)}")
        return Spec(shape, common_dtype(fill, updates))


@dataclass(frozen=True)
class KeyLookup(Layer):
    """The row of each query's key, or zeros, and whether it was found. The keys must ascend."""

    def infer(self, queries: Spec, keys: Spec, rows: Spec) -> list[Spec]:
        require_indices(keys)
        common_dtype(queries, keys)
        fits = queries.rank == keys.rank == 1 and keys.size > 0 and rows.shape[:1] == keys.shape
        require(fits, f"queries {queries}, keys {keys} and values {rows} do not make a lookup")
        return [Spec(queries.shape + rows.shape[1:], rows.dtype), Spec(queries.shape, np.dtype(np.uint8))]


@dataclass(frozen=True)
class UpdateSlice(Layer):
    """Overwrite a block. Its start is moved as far as needed for it to fit."""

    def infer(self, x: Spec, update: Spec, start: Spec) -> Spec:
        require_indices(start)
        require(start.shape == (x.rank,), f"it needs {x.rank} start indices, not {list(start.shape)}")
        fits = update.rank == x.rank and all(np.less_equal(update.shape, x.shape))
        require(fits, f"the update {list(update.shape)} does not fit in {list(x.shape)}")
        return Spec(x.shape, common_dtype(x, update))


@dataclass(frozen=True)
class ReverseSequence(Layer):
    """Reverse the start of each sequence in a batch, as far as its length."""

    axis: int
    batch_axis: int

    def infer(self, x: Spec, lengths: Spec) -> Spec:
        require_indices(lengths)
        require(self.axis != self.batch_axis, f"axis {self.axis} cannot be both the sequence and the batch")
        count = x.shape[self.batch_axis]
        require(lengths.shape == (count,), f"it needs {count} lengths, not {list(lengths.shape)}")
        return x
