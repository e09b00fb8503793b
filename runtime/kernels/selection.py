"""Choosing elements by their values."""

import numpy as np

from tfemu.delegate.layers.selection import Nonzero, TopK, Unique, Where
from tfemu.limits import Limit
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Step
from tfemu.runtime.kernels.registry import Host, eager_kernel, kernel


@kernel(TopK)
def top_k(layer: TopK, x: Array, values: Array, indices: Array) -> Step:
    # Both reverse the order. Negating the lowest integer would overflow.
    descending = np.negative if x.dtype.kind == "f" else np.invert

    def step() -> None:
        order = _first_in_order(descending(x).reshape(-1, x.shape[-1]), layer.count).reshape(indices.shape)
        np.copyto(indices, order)
        np.copyto(values, np.take_along_axis(x, order, -1))

    return step


def _first_in_order(keys: Array, count: int) -> Array:
    """Return the start of each row's stable argsort, sorting only the keys that can be in it."""
    cutoffs = np.partition(keys, count - 1)[:, count - 1, None]
    rows, columns = np.nonzero(~(keys > cutoffs))
    ranked = columns[np.lexsort((keys[rows, columns], rows))]
    return np.asarray(ranked[np.searchsorted(rows, np.arange(len(keys)))[:, None] + np.arange(count)])


@kernel(Nonzero)
def nonzero(layer: Nonzero, x: Array, coordinates: Array, count: Array) -> Step:
    def step() -> None:
        found = np.argwhere(x)
        coordinates[: len(found)], coordinates[len(found) :] = found, 0
        count.fill(len(found))

    return step


@eager_kernel(Where)
def where(layer: Where, host: Host, condition: Array) -> list[Array]:
    Limit.TENSOR_BYTES.check(8 * condition.ndim * int(np.count_nonzero(condition)), "its result")
    return [np.ascontiguousarray(np.argwhere(condition), np.int64)]


@eager_kernel(Unique)
def unique(layer: Unique, host: Host, x: Array) -> list[Array]:
    _, firsts, sorted_indices = np.unique(x.ravel(), return_index=True, return_inverse=True)
    appearance = np.argsort(firsts)
    return [x.take(firsts[appearance]), np.argsort(appearance)[sorted_indices].astype(layer.index_dtype)]
