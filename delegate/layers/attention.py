"""The parts of a transformer's attention that passes put together from several operators."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tfemu.delegate.graph import Layer, Spec, require
from tfemu.delegate.layers.elementwise import BOOL, FLOAT32, broadcast_shape
from tfemu.delegate.layout import Layout
from tfemu.parsers.model import Shape

LARGEST_FLOAT = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Attention(Layer):
    """softmax(scale * queries @ keys.T, masked) @ values, in float32. The scores never exist whole.

    Each operand is read through a layout, so that heads need no transposing. The layouts share their
    leading axes. A bool mask chooses the scores that stay. A float32 mask is added, and as in TFLite's ADD
    the sum is clamped to finite numbers, so a query whose keys are all masked weighs them equally.
    """

    queries: Layout
    """[..., queries, depth]"""
    keys: Layout
    """[..., keys, depth]"""
    values: Layout
    """[..., keys, channels]"""
    result: Layout
    """[..., queries, channels], within an output of `shape`."""
    shape: Shape
    scale: float = 1.0
    mask: Layout | None = None
    """[..., queries, keys]"""
    masked_score: float | None = None
    """What a bool mask puts in place of the other scores."""

    @property
    def layouts(self) -> list[Layout]:
        """Those of the inputs, and then that of the output."""
        return [self.queries, self.keys, self.values, *filter(None, [self.mask]), self.result]

    def infer(self, *inputs: Spec) -> Spec:
        *batch, rows, depth = self.queries.shape
        count, channels = self.values.shape[-2:]
        wanted = [(rows, depth), (count, depth), (count, channels), *[(rows, count)] * bool(self.mask)]
        types = [FLOAT32] * 3 + [FLOAT32 if self.masked_score is None else BOOL]
        fits = len(inputs) == len(wanted) and all(
            layout.shape == (*batch, *matrix) and 0 < layout.reach <= spec.size and spec.dtype == dtype
            for layout, matrix, spec, dtype in zip(self.layouts, wanted, inputs, types, strict=False)
        )
        fits = (
            fits and self.result.shape == (*batch, rows, channels) and self.result.reach == prod(self.shape)
        )
        require(fits, "its layouts do not fit its operands")
        return Spec(self.shape, FLOAT32)


@dataclass(frozen=True)
class Rotary(Layer):
    """x * cosines + (minus the second half of x, and then its first half) * sines, along the last axis.

    The cosines and sines broadcast against x, or against each of its halves.
    """

    def infer(self, x: Spec, cosines: Spec, sines: Spec) -> Spec:
        for factor in cosines, sines:
            fits = x.dtype == factor.dtype == FLOAT32 and x.shape[-1] % 2 == 0
            fits = fits and factor.shape[-1:] in (x.shape[-1:], (x.shape[-1] // 2,))
            require(
                fits and broadcast_shape(_rows(x), _rows(factor)) == x.shape[:-1],
                f"{factor} does not fit {x}",
            )
        return x


def _rows(spec: Spec) -> Spec:
    return Spec(spec.shape[:-1], spec.dtype)
