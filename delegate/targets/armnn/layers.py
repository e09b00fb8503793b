"""Operators by the kind of Arm NN layer that they become, and the types that layers take."""

from collections.abc import Iterator

from tfemu.delegate.targets.checks import same_type, types
from tfemu.delegate.targets.rule import Rule

FLOAT = "float32 float16"
BYTES = "int8 uint8"
CODES = f"{BYTES} int16"
REAL = f"{FLOAT} {CODES}"

ACTIVATIONS = "RELU RELU6 LOGISTIC TANH ELU HARD_SWISH LEAKY_RELU"
UNARY = "ABS CEIL EXP LOG NEG RSQRT SIN SQRT"
FUSED_BINARY = "ADD SUB MUL DIV"
BINARY = f"{FUSED_BINARY} MAXIMUM MINIMUM POW SQUARED_DIFFERENCE FLOOR_DIV"
LOGICAL = "LOGICAL_AND LOGICAL_OR"
CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D CONV_3D"
WEIGHTED = f"{CONVOLUTIONS} TRANSPOSE_CONV FULLY_CONNECTED"
POOLS = "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"
FUSES_ACTIVATION = f"{FUSED_BINARY} {CONVOLUTIONS} {POOLS} FULLY_CONNECTED CONCATENATION"
VOLUME_POOLS = "AveragePool3D MaxPool3D"
REDUCES = "SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD"
ARG_MIN_MAX = "ARG_MAX ARG_MIN"
RESHAPES = "RESHAPE SQUEEZE EXPAND_DIMS"
SPLITS = "SPLIT SPLIT_V UNPACK"
PADS = "PAD PADV2 MIRROR_PAD"
RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
BLOCK_MOVES = "SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND"
SEQUENCE_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
LSTMS = f"LSTM {SEQUENCE_LSTM}"

NOT_MIXED = "Use float32 or full 8-bit quantisation; hybrid and 16x8 are not taken."


def of_one_type(names_by_types: dict[str, str]) -> Iterator[tuple[str, list[Rule]]]:
    """Yield the rows for operators whose data inputs and outputs share one of the listed types."""
    return ((names, [types(kinds), same_type]) for kinds, names in names_by_types.items())
