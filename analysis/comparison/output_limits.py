"""How far apart the user allows the two sides' outputs to be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfemu.analysis.comparison.pairs import Pair
from tfemu.errors import InputError
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.model import Subgraph

# A limit that is a whole number of steps must admit that many, however the products round.
_SLACK = 1 + 1e-12


@dataclass(frozen=True)
class Limits:
    atol: float | None = None
    rtol: float | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (math.isfinite(value) and value >= 0):
                raise InputError(f"{name} must be a finite number from 0, not {value}")

    def check_outputs(self, subgraph: Subgraph) -> None:
        if self.max_steps is not None and not any(step_of(subgraph, index) for index in subgraph.outputs):
            raise InputError("max_steps has no meaning here, since no output is quantised; use atol or rtol")

    def broken(self, pair: Pair, step: float | None) -> Iterator[str]:
        if self.max_steps is not None and step:
            most = round(pair.largest_distance() / step, 2)
            if most > self.max_steps:
                yield f"is {most:g} steps off, and the limit is {self.max_steps}"
        if self.atol is not None or self.rtol is not None:
            atol, rtol = self.atol or 0, self.rtol or 0
            beyond = (
                block.distances() > atol * _SLACK + rtol * np.nan_to_num(np.abs(block.expected), posinf=0)
                for block in pair.blocks()
            )
            if count := sum(map(np.count_nonzero, beyond)):
                yield f"has {count:,} of {pair.got.size:,} values beyond atol {atol:g} and rtol {rtol:g}"


def step_of(subgraph: Subgraph, index: int) -> float | None:
    """Return the real size of one step of a tensor, or of the one from which it is dequantised."""
    sources = (op.inputs[0] for op in subgraph.operators if op.code == "DEQUANTIZE" and index in op.outputs)
    tensor = subgraph.tensors[next(sources, index)]
    if quantization := quantization_of(tensor):
        return float(quantization.scales.max())
    return 1 if tensor.dtype.kind in "biu" else None
