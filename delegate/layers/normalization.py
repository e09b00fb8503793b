"""Layers that scale each element by its neighbours along the last axis."""

from dataclasses import dataclass

from tfemu.delegate.graph import Layer, Spec
from tfemu.delegate.quantization import Rounding


@dataclass(frozen=True)
class QuantizedL2Normalization(Layer):
    """128 * (x - zero point) / the row's norm, in fixed point, around the middle code of an 8-bit type."""

    zero_point: int
    rounding: Rounding

    def infer(self, x: Spec) -> Spec:
        return x


@dataclass(frozen=True)
class WindowSum(Layer):
    """For each channel, the sum of those at these offsets from it, in order, where they exist."""

    offsets: range

    def infer(self, x: Spec) -> Spec:
        return x


@dataclass(frozen=True)
class Normalize(Layer):
    """x / sqrt(mean(x * x) + epsilon), in float32. If it is centred, x first loses its mean."""

    centred: bool
    epsilon: float

    def infer(self, x: Spec) -> Spec:
        return x
