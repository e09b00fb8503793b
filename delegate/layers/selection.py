"""Layers that choose elements by their values."""

from dataclasses import dataclass

import numpy as np

from tfemu.delegate.graph import DType, EagerLayer, Layer, Spec, require


@dataclass(frozen=True)
class TopK(Layer):
    """The largest elements along the last axis, and their indices. Ties keep their order; NaN is last."""

    count: int
    index_dtype: DType

    def infer(self, x: Spec) -> list[Spec]:
        fits = x.rank > 0 and 0 <= self.count <= x.shape[-1]
        require(fits, f"it cannot take {self.count} elements from the last axis of {list(x.shape)}")
        require(x.shape[-1] <= np.iinfo(self.index_dtype).max, f"{self.index_dtype} cannot index {x}")
        shape = (*x.shape[:-1], self.count)
        return [Spec(shape, x.dtype), Spec(shape, self.index_dtype)]


@dataclass(frozen=True)
class Nonzero(Layer):
    """The coordinates of the elements that are not zero, padded with zeros, and how many there are."""

    def infer(self, x: Spec) -> list[Spec]:
        return [Spec((x.size, x.rank), np.dtype(np.int64)), Spec((), np.dtype(np.int32))]


@dataclass(frozen=True)
class Where(EagerLayer):
    """The int64 coordinates of the elements that are not zero."""


@dataclass(frozen=True)
class Unique(EagerLayer):
    """A vector's distinct elements in order of appearance, and each element's index among them."""

    index_dtype: DType
