"""The files that the compiler can read. It holds a TFLite of mid-2021, so what 2.7 lacks, it lacks too."""

from collections.abc import Iterator

from tfemu.delegate.targets.dynamic import static_outputs
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.rule import rule

# What the default kernels of the real tflite-runtime 2.7.0 register.
_NEWEST_VERSIONS = {
    1: (
        "ADD_N ASSIGN_VARIABLE BROADCAST_ARGS CALL_ONCE CEIL COMPLEX_ABS CONV_3D CONV_3D_TRANSPOSE COS "
        "CUMSUM DENSIFY ELU EMBEDDING_LOOKUP_SPARSE EXP EXPAND_DIMS FLOOR FLOOR_MOD HARD_SWISH HASHTABLE "
        "HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_LOOKUP HASHTABLE_SIZE IF IMAG L2_POOL_2D "
        "LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LSH_PROJECTION MATRIX_DIAG "
        "MATRIX_SET_DIAG NEG NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 ONE_HOT POW PRELU "
        "RANDOM_STANDARD_NORMAL RANGE RANK READ_VARIABLE REAL REDUCE_ALL REDUCE_ANY RELU_N1_TO_1 RESHAPE "
        "REVERSE_SEQUENCE RFFT2D ROUND SCATTER_ND SEGMENT_SUM SELECT_V2 SHAPE SIN SKIP_GRAM SQRT SQUARE "
        "UNIQUE VAR_HANDLE WHERE WHILE ZEROS_LIKE"
    ),
    2: (
        "ARG_MAX ARG_MIN CAST DEPTH_TO_SPACE DIV FAKE_QUANT FLOOR_DIV GREATER GREATER_EQUAL "
        "L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG_SOFTMAX MIRROR_PAD REDUCE_PROD RSQRT SELECT "
        "SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE SQUEEZE SUM TILE TOPK_V2"
    ),
    3: (
        "AVERAGE_POOL_2D BATCH_TO_SPACE_ND BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN "
        "CONCATENATION EMBEDDING_LOOKUP EQUAL FILL GATHER_ND LOGISTIC MAX_POOL_2D MEAN NOT_EQUAL PACK "
        "QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 REVERSE_V2 RNN SOFTMAX SPACE_TO_BATCH_ND SPARSE_TO_DENSE "
        "TANH TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN"
    ),
    4: (
        "ABS ADD BATCH_MATMUL LSTM MAXIMUM MINIMUM PAD PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT "
        "SVDF UNPACK"
    ),
    5: "CONV_2D DEQUANTIZE GATHER MUL SLICE SUB TRANSPOSE",
    6: "DEPTHWISE_CONV_2D STRIDED_SLICE",
    9: "FULLY_CONNECTED",
}
_VERSIONS = {
    **{name: range(1, newest + 1) for newest, names in _NEWEST_VERSIONS.items() for name in names.split()},
    "BROADCAST_TO": range(2, 4),
}


@rule(
    "too-new",
    "each built-in operator, with its version,",
    "one that TFLite 2.7 has",
    "Convert with TensorFlow 2.7, or avoid what came later, such as GELU, an int8 EXP, grouped convolutions "
    "and per-channel dense layers.",
)
def _too_new(node: ModelNode) -> Iterator[str]:
    if node.operator.code != "CUSTOM" and node.operator.version not in _VERSIONS.get(node.name, ()):
        yield f"{node.name} of version {node.operator.version}"


REJECTED_FILES = tuple(each.causing("compilation fails") for each in (static_outputs, _too_new))
