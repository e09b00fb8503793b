"""Kernels for the loop over time and for the normalisation of an LSTM's gates."""

import numpy as np

from tfemu.delegate.fixed_point import inverse_square_root
from tfemu.delegate.layers.recurrent import Scan, Standardize
from tfemu.delegate.quantization import Rescale
from tfemu.parsers.model import Array
from tfemu.runtime.backend import Step
from tfemu.runtime.kernels.registry import kernel
from tfemu.runtime.memory import new_array
from tfemu.runtime.program import Program
from tfemu.runtime.settings import Settings

_FRACTION_BITS = 10


@kernel(Scan)
def scan(layer: Scan, sequence: Array, *operands: Array) -> Step:
    body = layer.body
    others, (result, *states) = operands[: len(body.inputs) - 1], operands[len(body.inputs) - 1 :]
    initial, captured = others[: len(states)], others[len(states) :]
    row = new_array(body.inputs[0].spec)
    # The body reads its states from our outputs, so after the last step they are already in place.
    given = dict(zip(body.inputs, [row, *states, *captured], strict=True))
    program = Program(body, Settings(backends=("numpy",)), given)
    order = slice(None, None, -1 if layer.backwards else 1)
    sources, targets = (array.swapaxes(0, layer.time_axis)[order] for array in (sequence, result))

    def step() -> None:
        for state, start in zip(states, initial, strict=True):
            state[...] = start
        for source, target in zip(sources, targets, strict=True):
            row[...] = source
            program.run()
            for state, new in zip(states, program.outputs, strict=True):
                state[...] = new
            target[...] = states[0]

    return step


@kernel(Standardize)
def standardize(layer: Standardize, x: Array, *others: Array) -> Step:
    out = others[-1]

    def real() -> None:
        np.subtract(x, x.mean(axis=1, keepdims=True), out=out)
        variance = np.square(out).mean(axis=1, keepdims=True)
        np.multiply(out, 1 / np.sqrt(variance + np.float32(layer.guard)), out=out)

    def integer() -> None:
        # Each row becomes a column, since a Rescale has its multipliers along the last axis.
        out.T[...] = _standard_columns(layer, x.T.astype(np.int64), others[0][:, 0])

    return real if x.dtype == np.float32 else integer


def _standard_columns(layer: Standardize, codes: Array, squares: Array) -> Array:
    unit, count = 1 << _FRACTION_BITS, len(codes)
    mean = np.trunc(codes.sum(axis=0) * unit / count).astype(np.int64)
    # TFLite truncates 2^20 / count before it multiplies, which is exact only for a power of two.
    variance = (squares * (unit**2 // count) - np.square(mean)) // unit**2
    inverse = inverse_square_root(np.where(variance < 1, int(layer.guard), variance))
    return Rescale.of_fixed_point(*inverse, layer.rounding).apply(codes * unit - mean)
