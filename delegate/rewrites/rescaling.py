"""Keeps values that are too large for float16 in range, by computing them at a smaller scale.

The factors are powers of two, so float32 gives the same digits. Unlike the library's rewrites, this one needs
the values' sizes, which only a run can tell.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import ceil, log2

import numpy as np

from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.draft import Draft
from tfemu.delegate.rewrites.core.emitting import apply
from tfemu.delegate.rewrites.core.rewrite import Rewrite, require
from tfemu.delegate.rewrites.core.wires import Op, Wire, in_order
from tfemu.parsers.enums import ActivationFunctionType

_RISKY, _SAFE = 2.0**15, 2.0**13
"""A value with less than twice its size to spare is brought to where it has eight times."""
_LARGEST_SHIFT = 14  # Two to this power, and its inverse, are normal float16 numbers.

# Scaling every float input by a factor scales the result by it.
_LINEAR = (
    "ABS ADD ADD_N AVERAGE_POOL_2D BROADCAST_TO CONCATENATION CUMSUM DEPTH_TO_SPACE EXPAND_DIMS GATHER "
    "LEAKY_RELU MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD NEG PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU "
    "RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SELECT SELECT_V2 SLICE SPACE_TO_DEPTH SQUEEZE "
    "STRIDED_SLICE SUB SUM TILE TRANSPOSE"
)
_PRODUCTS = "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MUL"
_POWERS = {"SQUARE": 2, "SQUARED_DIFFERENCE": 2, "SQRT": 0.5, "RSQRT": -0.5, "L2_NORMALIZATION": 0}
_SCALABLE = frozenset({*_LINEAR.split(), *_PRODUCTS.split(), *_POWERS, "DIV"})

Peaks = Mapping[Wire, float]
"""The largest magnitude that each tensor holds."""


def risky_regions(draft: Draft, peaks: Peaks) -> Iterator[list[Op]]:
    """Yield each set of operators that pass risky values to each other, in order."""
    seen: set[Op] = set()
    for first in list(draft.ops):
        region, pending = [], [first] if any(_is_risky(wire, peaks) for wire in first.wires) else []
        while pending:
            if (op := pending.pop()) not in seen:
                seen.add(op)
                region.append(op)
                for wire in (each for each in op.wires if _is_risky(each, peaks) and not each.is_constant):
                    pending += filter(None, (wire.writer, *wire.readers))
        if region:
            yield in_order(region)


def rescaling(region: Sequence[Op], peaks: Peaks) -> Rewrite:
    """Return the rewrite of one region. Offer it the region's first operator."""
    return Rewrite("rescale", "Compute at a smaller scale.", frozenset(), partial(_rescale, region, peaks))


def _is_risky(wire: Wire, peaks: Peaks) -> bool:
    return wire.is_float and peaks.get(wire, 0) >= _RISKY


def _rescale(region: Sequence[Op], peaks: Peaks, b: PatchBuilder, _: Op) -> None:
    for op in region:
        is_float = all(wire.is_float or not wire.quantization for wire in op.wires) and op.out.is_float
        require(
            op.name in _SCALABLE and op.is_understood and is_float, f"{op.name} does not commute with a scale"
        )
        activation = op.option("fused_activation_function")
        commutes = activation in (ActivationFunctionType.NONE, ActivationFunctionType.RELU)
        require(commutes, f"the activation in {op.name} does not commute with a scale")
        for wire in (each for each in op.wires if _is_risky(each, peaks)):
            require(not wire.is_output, "an output itself is too large")
            require(wire.writer or wire.is_constant, "an input itself is too large")
    scaler = _Scaler(b, peaks)
    for op in region:
        scaler.redo(op)


class _Scaler:
    """A tensor at shift n holds its values divided by two to the n."""

    def __init__(self, b: PatchBuilder, peaks: Peaks) -> None:
        self._b, self._peaks = b, peaks
        self._shifted: dict[Wire, tuple[Wire, int]] = {}
        self._made: dict[tuple[Wire, int], Wire] = {}

    def redo(self, op: Op) -> None:
        shifts, shift = self._plan(op)
        operands = [
            self._at(wire, each) if wire and wire.is_float else wire
            for wire, each in zip(op.operands, shifts, strict=False)
        ]
        result = self._b.again(op, operands, op.out.shape)
        if _is_risky(op.out, self._peaks):
            self._shifted[op.out] = result, shift
            self._b.remove(op)
        else:
            self._b.replace(op, self._shift(result, -shift))

    def _plan(self, op: Op) -> tuple[list[int], int]:
        """Return the shift of each operand, and that of the result."""
        least, count = self._least(op.out), len(op.operands)
        held = [self._shifted[w][1] if w in self._shifted else self._least(w) for w in op.operands]
        if op.name in _POWERS:
            power, shift = _POWERS[op.name], max(held)
            shift = max(shift, ceil(least / power)) if power > 0 else shift
            shift += shift % 2 if power % 1 else 0
            require(power >= 0 or not least, f"the result of {op.name} is large because its input is small")
            return [shift] * count, int(shift * power)
        if op.name == "DIV":
            above = max(held[0], least + held[1]) if least else held[0]
            return [above, held[1]], above - held[1]
        if op.name not in _PRODUCTS.split():
            return [max(least, *held)] * count, max(least, *held)
        # The larger factor has more digits to lose before they turn subnormal.
        factors, sizes = held[:2], [self._peaks.get(wire, 0) for wire in op.inputs[:2]]
        while sum(factors) < max([least, *held[2:]]):
            factors[sizes[1] / 2 ** factors[1] > sizes[0] / 2 ** factors[0]] += 1
        return [*factors, sum(factors)], sum(factors)

    def _least(self, wire: Wire | None) -> int:
        return ceil(log2(self._peaks[wire] / _SAFE)) if wire and _is_risky(wire, self._peaks) else 0

    def _at(self, wire: Wire, shift: int) -> Wire:
        if (wire, shift) not in self._made:
            source, held = self._shifted.get(wire, (wire, 0))
            if source is wire and wire.is_static and shift:
                self._made[wire, shift] = self._b.constant(np.ldexp(self._b.value(wire), -shift), wire)
            else:
                self._made[wire, shift] = self._shift(source, shift - held)
        return self._made[wire, shift]

    def _shift(self, wire: Wire, shift: int) -> Wire:
        while shift:
            step = min(max(shift, -_LARGEST_SHIFT), _LARGEST_SHIFT)
            wire, shift = apply(self._b, "MUL", wire, 2.0**-step), shift - step
        return wire
