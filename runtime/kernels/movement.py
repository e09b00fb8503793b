"""Kernels that only move elements."""

import numpy as np

from tfemu.delegate.layers.movement import Movement
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Step
from tfemu.runtime.copies import Copy, copies_of
from tfemu.runtime.kernels.registry import kernel

# NumPy pays for each run of its innermost loop, so a large copy must not have a short last axis.
_LARGE = 4096
_LONGEST_UNROLLED = 8


@kernel(Movement, takes_windows=True)
def move(layer: Movement, *operands: Array) -> Step:
    copies = [part for copy in copies_of(layer, *operands) for part in _with_long_rows(copy)]

    def step() -> None:
        for target, source in copies:
            np.copyto(target, source)

    return step


def _with_long_rows(copy: Copy[Array]) -> list[Copy[Array]]:
    """Return the same copy with rows moved as single items, or a short last axis column by column."""
    if copy.target.size < _LARGE or copy.target.dtype.hasobject:
        return [copy]
    target, source = copy.target.squeeze(), np.broadcast_to(copy.source, copy.target.shape).squeeze()
    if target.strides[-1] == source.strides[-1] == target.itemsize:
        row = np.dtype((np.void, target.shape[-1] * target.itemsize))
        return [Copy(target.view(row), source.view(row))]
    if target.shape[-1] <= _LONGEST_UNROLLED:
        return [Copy(target[..., column], source[..., column]) for column in range(target.shape[-1])]
    return [copy]
