"""Attention, a band of queries at a time, and rotary embeddings."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tfemu.delegate.layers.attention import LARGEST_FLOAT, Attention, Rotary
from tfemu.parsers.model import Array, Shape
from tfemu.runtime.backend import Step
from tfemu.runtime.kernels.registry import kernel

_BAND_SCORES = 1 << 18


@kernel(Attention)
def attention(layer: Attention, *operands: Array) -> Step:
    queries, keys, values, *masks, out = (
        as_strided(array, layout.shape, [stride * array.itemsize for stride in layout.strides])
        for array, layout in zip(operands, layer.layouts, strict=True)
    )
    keys = keys.swapaxes(-1, -2)

    def step() -> None:
        for heads, rows in _bands(queries.shape[:-1], keys.shape[-1]):
            scores = (queries[heads][rows] * np.float32(layer.scale)) @ keys[heads]
            for mask in masks:
                if layer.masked_score is None:
                    scores += mask[heads][rows]
                    scores.clip(-LARGEST_FLOAT, LARGEST_FLOAT, out=scores)
                else:
                    np.copyto(scores, np.float32(layer.masked_score), where=~mask[heads][rows])
            scores -= scores.max(-1, keepdims=True)
            np.exp(scores, out=scores)
            np.divide(scores @ values[heads], scores.sum(-1, keepdims=True), out=out[heads][rows])

    return step


def _bands(queries: Shape, keys: int) -> Iterator[tuple[Any, Any]]:
    """Yield an index of the leading axes and an index of the queries, until every query is covered."""
    outer = 0
    while outer < len(queries) - 1 and prod(queries[outer:]) * keys > _BAND_SCORES:
        outer += 1
    height = max(_BAND_SCORES // keys, 16)
    for heads in np.ndindex(queries[:outer]):
        for start in range(0, queries[-1], height):
            yield heads, np.s_[..., start : start + height, :]


@kernel(Rotary)
def rotary(layer: Rotary, *operands: Array) -> Step:
    half = operands[0].shape[-1] // 2
    x, cosines, sines, out = (array.reshape(*array.shape[:-1], -1, half) for array in operands)
    signs = np.array([[-1], [1]], np.float32)
    return lambda: np.add(x * cosines, x[..., ::-1, :] * signs * sines, out=out)
