"""Weights that stay in the file's own format, so that a large model takes no more memory than its file."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfemu.delegate.graph import DType, Spec, Value
from tfemu.limits import Limit
from tfemu.parsers.constants import constant_array
from tfemu.parsers.model import Array, Tensor


@dataclass(frozen=True)
class WeightFormat:
    """How the weights of one row are stored. The first weight of a byte is in its lowest bits."""

    dtype: DType
    """The type of the stored array, and of one weight once it is unpacked."""
    bits: int
    block: int = 0
    """How many consecutive weights share a scale, or 0 if the row has no blocks."""

    @classmethod
    def plain(cls, dtype: DType) -> "WeightFormat":
        return cls(dtype, 8 * dtype.itemsize)

    @property
    def per_element(self) -> int:
        """The number of weights in one element of the stored array."""
        return 8 * self.dtype.itemsize // self.bits


class PackedValue(Value):
    """A constant that is smaller in the file than its type says. Reading `constant` expands it.

    Its codes are narrower than a byte or, if it is float32, they stand behind a DEQUANTIZE. Products and
    look-ups read `source` instead, and so never expand it.
    """

    def __init__(self, source: Tensor, dtype: DType, tensor: Tensor | None = None) -> None:
        self.spec, self.tensor, self.source = Spec(source.shape, dtype), tensor, source

    @property
    def is_constant(self) -> bool:
        return True

    @cached_property
    def constant(self) -> Array:  # type: ignore[override]
        Limit.TENSOR_BYTES.check(self.spec.nbytes, f"the expanded tensor {self.source.name!r}")
        values = constant_array(self.source)
        if self.dtype == values.dtype:
            return values
        real = values.astype(self.dtype)
        if values.dtype.kind != "f":
            scales, zero_points = self.row_quantization
            with np.errstate(all="ignore"):
                real -= zero_points[:, None]
                real *= scales[:, None]
        real.flags.writeable = False
        return real

    @property
    def row_quantization(self) -> tuple[Array, Array]:
        """The float32 scales and zero points of a dequantised matrix: one of each, or one for each row."""
        assert self.source.quantization
        return self.source.quantization.scales, self.source.quantization.zero_points.astype(np.float32)

    def __repr__(self) -> str:
        return f"PackedValue({self.spec}, {self.source.name!r})"
