"""Sums of products: convolutions and matrix multiplications."""

from dataclasses import dataclass

import numpy as np

from tfemu.delegate.graph import Layer, Spec, require
from tfemu.delegate.layers.elementwise import broadcast_shape, require_channels
from tfemu.delegate.layers.window import Window
from tfemu.delegate.quantization import Requantization, Stage
from tfemu.errors import ModelError
from tfemu.parsers.model import Shape


@dataclass(frozen=True, kw_only=True)
class Contraction(Layer):
    """stage(sum((x - input zero point) * (weight - weight zero point)) + bias).

    Operands are all float32, or all integers. Integer sums are exact, and then wrap to 32 bits unless
    the bias is int64. Padding holds the input's zero point, so it adds nothing.
    """

    stage: Stage
    input_zero_point: int = 0
    weight_zero_point: int = 0

    def _result(self, shape: Shape, x: Spec, weights: Spec, bias: Spec | None = None) -> Spec:
        operands = [x, weights] if bias is None else [x, weights, bias]
        if x.dtype == np.float32:
            typed = self.stage.dtype == np.float32 and all(spec.dtype == np.float32 for spec in operands)
        else:
            typed = all(spec.dtype in (np.int8, np.uint8, np.int16) for spec in (x, weights))
            typed &= bias is None or bias.dtype in (np.int32, np.int64)
        if not typed:  # NumPy is slow to name a type, so the message is made only when needed.
            raise ModelError(f"the types {', '.join(str(s.dtype) for s in operands)} do not go together")
        if bias is not None:
            require(
                bias.shape == shape[-1:], f"its bias {list(bias.shape)} does not fit {shape[-1]} channels"
            )
        if isinstance(self.stage, Requantization):
            require_channels(self.stage.rescale.channels, shape)
        return Spec(shape, self.stage.dtype)


@dataclass(frozen=True, kw_only=True)
class Convolution(Contraction):
    """Input NHWC, weights [outputs, height, width, inputs in one group], bias [outputs]."""

    window: Window

    def infer(self, x: Spec, weights: Spec, bias: Spec) -> Spec:
        size = self.window.output_size(x)
        fits = weights.rank == 4 and weights.size > 0 and weights.shape[1:3] == self.window.size
        groups, spare = divmod(x.shape[3], weights.shape[3]) if fits else (0, 0)
        fits = groups > 0 and not spare and weights.shape[0] % groups == 0
        require(fits, f"its weights {list(weights.shape)} do not fit the input {list(x.shape)}")
        return self._result((x.shape[0], *size, weights.shape[0]), x, weights, bias)


@dataclass(frozen=True, kw_only=True)
class DepthwiseConvolution(Contraction):
    """Input NHWC, weights [1, height, width, outputs]. Output c reads input c // (outputs / inputs)."""

    window: Window

    def infer(self, x: Spec, weights: Spec, bias: Spec) -> Spec:
        size = self.window.output_size(x)
        fits = weights.rank == 4 and weights.size > 0 and weights.shape[:3] == (1, *self.window.size)
        fits = fits and x.shape[3] > 0 and weights.shape[3] % x.shape[3] == 0
        require(fits, f"its weights {list(weights.shape)} do not fit the input {list(x.shape)}")
        return self._result((x.shape[0], *size, weights.shape[3]), x, weights, bias)


@dataclass(frozen=True, kw_only=True)
class FullyConnected(Contraction):
    """Input [rows, depth], weights [outputs, depth], bias [outputs]."""

    def infer(self, x: Spec, weights: Spec, bias: Spec) -> Spec:
        fits = x.rank == weights.rank == 2 and x.shape[1] == weights.shape[1]
        require(fits, f"its weights {list(weights.shape)} do not fit the input {list(x.shape)}")
        return self._result((x.shape[0], weights.shape[0]), x, weights, bias)


@dataclass(frozen=True, kw_only=True)
class BatchMatMul(Contraction):
    """[..., rows, depth] times [..., depth, columns], the leading axes broadcast.

    There is no bias. Sums over an int16 input do not wrap.
    """

    def infer(self, x: Spec, weights: Spec) -> Spec:
        fits = x.rank >= 2 and weights.rank >= 2 and x.shape[-1] == weights.shape[-2]
        require(fits, f"{list(x.shape)} and {list(weights.shape)} cannot be multiplied")
        batch = broadcast_shape(*(Spec(spec.shape[:-2], spec.dtype) for spec in (x, weights)))
        return self._result((*batch, x.shape[-2], weights.shape[-1]), x, weights)
