"""What a correct kernel may do to one operator's result.

docs/compare.md has these figures beside what LiteRT's and TFLite Micro's kernels were seen to do.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil

from tfemu.delegate.layers.resize import WEIGHT_BITS
from tfemu.delegate.lowering.combining.resize import spans
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.model import ABSENT, Operator, Subgraph
from tfemu.parsers.operators import facts_of
from tfemu.parsers.options import ResizeBilinearOptions


@dataclass(frozen=True, order=True)
class Allowance:
    of_peak: float
    """For a float result, as a share of its largest magnitude."""
    steps: int
    """For a quantised result of 8 bits."""
    wide_steps: int
    """For a wider one."""
    drift: float = 1
    """The mean error, in steps, that is allowed in one direction."""


MOVEMENT = Allowance(0, 0, 0)
# Rounding twice, as the reference does, leans up to a quarter of a step away from zero.
PRODUCT = Allowance(1e-4, 1, 2, drift=0.3)
# Where scales are in the ratio of two, half of all results are ties, which kernels break differently.
ARITHMETIC = Allowance(1e-4, 1, 2, drift=0.65)
# Kernels approximate these each in their own way, and for 16 bits interpolate in a table.
FUNCTION = Allowance(1e-4, 2, 32)
# Each turn feeds its rounding into the next.
RECURRENCE = Allowance(1e-3, 4, 256)
# Each kernel set has its own way to quantise the input at run time.
HYBRID = Allowance(0.12, 4, 256)

_LEAST_DRIFT = 0.1

HALF_OF_PEAK = 2e-2
"""For any float result of a side that computes in float16."""

RUINED_SQNR_DB = 3
"""At this ratio the noise has half the power of the signal. No allowance reaches that far."""

_MOST_SLIP = 0.25

_ARITHMETIC = (
    "ABS ADD ADD_N AVERAGE_POOL_2D CONCATENATION DEQUANTIZE LEAKY_RELU MAXIMUM MINIMUM MUL PRELU "
    "QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SQUARED_DIFFERENCE SUB"
)


def _by_kind(name: str) -> Allowance:
    facts = facts_of(name)
    if facts.moves_data or facts.selects:
        return MOVEMENT
    if facts.macs:
        return RECURRENCE if facts.is_recurrent else PRODUCT
    return ARITHMETIC if name in _ARITHMETIC.split() else FUNCTION


def allowance_for(subgraph: Subgraph, operator: Operator) -> Allowance:
    if called_subgraphs(operator):
        return RECURRENCE
    if operator.code == "RESIZE_BILINEAR":
        return _resizing(subgraph, operator)
    allowance = _by_kind(operator.name)
    types = [subgraph.tensors[index].dtype for index in operator.inputs if index != ABSENT]
    quantises_input = {"f", "iu"} <= {"iu" if t.kind in "iu" and t.itemsize == 1 else t.kind for t in types}
    return HYBRID if allowance in (PRODUCT, RECURRENCE) and quantises_input else allowance


def _resizing(subgraph: Subgraph, operator: Operator) -> Allowance:
    """On signed codes the reference rounds its step to ten bits, so its samples slip along each axis."""
    x, y = (subgraph.tensors[indices[0]] for indices in (operator.inputs, operator.outputs))
    if x.dtype.kind != "i" or not (len(x.shape) == len(y.shape) == 4 and y.size):
        return FUNCTION
    aligned, pixels = operator.options_as(ResizeBilinearOptions).align_corners, 0.0
    for old, new in zip(x.shape[1:3], y.shape[1:3], strict=True):
        source, target = spans(old, new, aligned)
        step = (source << WEIGHT_BITS) / target
        pixels += new * abs(round(step) - step) / (1 << WEIGHT_BITS)
    pixels = min(pixels, _MOST_SLIP)
    steps, wide_steps = FUNCTION.steps + ceil(pixels * 2**8), FUNCTION.wide_steps + ceil(pixels * 2**16)
    return replace(FUNCTION, steps=steps, wide_steps=wide_steps)


def overall_drift(subgraph: Subgraph, operator: Operator, allowance: Allowance) -> float:
    """Return the drift allowed over a whole tensor. Rounding twice leans by no more than the multiplier."""
    operands = (subgraph.tensors[index] for index in (*operator.inputs, *operator.outputs) if index != ABSENT)
    scales = [
        float(t.quantization.scales.max()) for t in operands if t.quantization and t.dtype.itemsize <= 2
    ]
    if allowance_for(subgraph, operator) != PRODUCT or len(scales) != 3 or not scales[2] > 0:
        return allowance.drift
    return min(_LEAST_DRIFT + scales[0] * scales[1] / scales[2], allowance.drift)


def combined(allowances: Iterable[Allowance]) -> tuple[Allowance, bool]:
    """Return the allowance for operators in a row, and whether one may amplify the rounding of another."""
    computing = [allowance for allowance in allowances if allowance != MOVEMENT]
    widest = max(computing, default=MOVEMENT)
    return widest, len(computing) > 1 or widest in (RECURRENCE, HYBRID)
