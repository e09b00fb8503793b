"""Normalisation along the last axis."""

import numpy as np

from tfemu.delegate.fixed_point import inverse_square_root
from tfemu.delegate.layers.normalization import Normalize, QuantizedL2Normalization, WindowSum
from tfemu.delegate.quantization import Requantization, Rescale
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Step
from tfemu.runtime.kernels.registry import kernel


@kernel(QuantizedL2Normalization)
def quantized_l2_normalization(layer: QuantizedL2Normalization, x: Array, out: Array) -> Step:
    # With a row in each column, the rows take the place of a rescale's channels.
    columns, results = (array.reshape(-1, x.shape[-1]).T for array in (x, out))
    middle = int(np.iinfo(out.dtype).min) + 128

    def step() -> None:
        centred = columns.astype(np.int64) - layer.zero_point
        mantissas, exponents = inverse_square_root((centred * centred).sum(0))
        # The int8 reference folds the 128 into the shift, which rounds differently.
        if out.dtype == np.int8:
            exponents += 7
        else:
            centred *= 128
        rescale = Rescale.of_fixed_point(mantissas, exponents, layer.rounding)
        np.copyto(results, Requantization.to(out.dtype, middle, rescale).apply(centred))

    return step


@kernel(WindowSum)
def window_sum(layer: WindowSum, x: Array, out: Array) -> Step:
    def overlap(array: Array, offset: int) -> Array:
        return array[..., offset:] if offset >= 0 else array[..., :offset]

    pairs = [(overlap(out, -offset), overlap(x, offset)) for offset in layer.offsets]

    def step() -> None:
        out.fill(0)
        for total, term in pairs:
            np.add(total, term, total)

    return step


@kernel(Normalize)
def normalize(layer: Normalize, x: Array, out: Array) -> Step:
    def step() -> None:
        rows = np.subtract(x, x.mean(-1, keepdims=True), out=out) if layer.centred else x
        power = np.einsum("...i,...i->...", rows, rows)[..., None] / np.float32(x.shape[-1])
        np.multiply(rows, 1 / np.sqrt(power + np.float32(layer.epsilon)), out=out)

    return step
