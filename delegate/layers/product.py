"""Matrix products that read their weights as the file stores them, and the quantisation of their inputs."""

from dataclasses import dataclass

import numpy as np

from tfemu.delegate.graph import Layer, Spec, require
from tfemu.delegate.layers.elementwise import FLOAT32
from tfemu.delegate.packed import WeightFormat

INT8 = np.dtype(np.int8)


@dataclass(frozen=True)
class QuantizeRows(Layer):
    """TFLite's dynamic quantisation, with a range for each index of all but the last `axes` axes.

    It makes int8 codes, float32 scales and int8 zero points; the last two broadcast against the codes.
    Each step has the precision and the order of TFLite's, since one flipped code changes a whole row.
    NaN takes no part in a range, and gets the zero point as its code.
    """

    asymmetric: bool
    axes: int = 1

    def infer(self, x: Spec) -> list[Spec]:
        require(x.dtype == FLOAT32, f"only float32 can be quantised, not {x.dtype}")
        require(0 < self.axes <= x.rank, f"its input {list(x.shape)} has too few axes")
        ranges = x.shape[: -self.axes] + (1,) * self.axes
        return [Spec(x.shape, INT8), Spec(ranges, FLOAT32), Spec(ranges, INT8)]


@dataclass(frozen=True)
class PackedProduct(Layer):
    """[..., rows, depth] times the transpose of [..., outputs, depth], as float32.

    The weights have no leading axes, or those of the input. The input is float32, or else int8 codes with
    a zero point for each row; sums of codes are exact, and wrap to 32 bits. If the format has blocks, each
    block's sum is multiplied by its scale, from [outputs, blocks].
    """

    format: WeightFormat

    def infer(
        self, x: Spec, weights: Spec, zero_points: Spec | None = None, block_scales: Spec | None = None
    ) -> Spec:
        fits = x.rank >= 2 and weights.rank >= 2 and weights.shape[:-2] in ((), x.shape[:-2])
        fits = fits and x.shape[-1] == weights.shape[-1] * self.format.per_element
        require(fits, f"its weights {list(weights.shape)} do not fit the input {list(x.shape)}")
        if zero_points is None:
            typed = x.dtype == FLOAT32 and weights.dtype in (INT8, np.float16, FLOAT32)
        else:
            typed = x.dtype == weights.dtype == INT8 and zero_points == Spec((*x.shape[:-1], 1), INT8)
        require(typed and weights.dtype == self.format.dtype, "its operands' types do not go together")
        if block := self.format.block:
            blocks = (weights.shape[0], x.shape[-1] / block)
            fits = block_scales is not None and weights.rank == 2 and block_scales.shape == blocks
            require(fits, f"its scales do not fit blocks of {block}")
        return Spec((*x.shape[:-1], weights.shape[-2]), FLOAT32)
