"""Operators that rewrites treat alike."""

from tfemu.delegate.rewrites.core.wires import Op
from tfemu.parsers.operators import COMPARISONS, facts_of

UNARY = (
    "ABS CAST CEIL COS DEQUANTIZE ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT LOGISTIC NEG "
    "QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH"
)
BROADCASTING = (
    "ADD SUB MUL DIV MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD POW SQUARED_DIFFERENCE LOGICAL_AND LOGICAL_OR "
    f"PRELU SELECT_V2 {COMPARISONS}"
)
ELEMENTWISE = f"{UNARY} {BROADCASTING} SELECT"
PADS = "PAD PADV2 MIRROR_PAD"
SLICES = "SLICE STRIDED_SLICE"
ALONG_THE_LAST_AXIS = "SOFTMAX LOG_SOFTMAX L2_NORMALIZATION"
MOVING_ONE_TENSOR = (
    f"RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE {SLICES} TILE MIRROR_PAD RESIZE_NEAREST_NEIGHBOR GATHER "
    "GATHER_ND EMBEDDING_LOOKUP REVERSE_V2 DEPTH_TO_SPACE SPACE_TO_DEPTH"
)
"""Each result is a copy of an element of one input."""

_FIXED_BY_IEEE = (
    "ABS ADD ARG_MAX ARG_MIN CAST CEIL CONCATENATION DEQUANTIZE DIV EMBEDDING_LOOKUP FLOOR FLOOR_DIV "
    "FLOOR_MOD LEAKY_RELU MAXIMUM MINIMUM MUL NEG PRELU QUANTIZE RANGE RANK RELU RELU6 RELU_0_TO_1 "
    f"RELU_N1_TO_1 ROUND RSQRT SHAPE SIGN SQRT SQUARE SQUARED_DIFFERENCE SUB {COMPARISONS}"
)
_ELEMENTWISE = frozenset(ELEMENTWISE.split())


def is_elementwise(op: Op) -> bool:
    if op.name not in _ELEMENTWISE or not op.is_understood or not all(wire.is_plain for wire in op.wires):
        return False
    # SELECT spreads a condition of one axis along the first axis, and either kind may make a scalar.
    is_even = op.name != "SELECT" or op.inputs[0].shape == op.out.shape
    return is_even and op.out.rank == max(x.rank for x in op.inputs)


def is_reproducible(op: Op) -> bool:
    """Whether every implementation gives the same bits: no float sums, and no transcendental functions."""
    return keeps_bits(op.name) or all(wire.dtype.kind not in "fc" for wire in op.wires)


def keeps_bits(name: str) -> bool:
    """Whether that holds for the operator even on floats."""
    return facts_of(name).moves_data or facts_of(name).selects or name in _FIXED_BY_IEEE.split()
