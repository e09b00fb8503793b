"""Where LiteRT's optimised kernels for AArch64 leave its reference kernels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Operation
from tfemu.delegate.lowering.common.quantized import BYTES, CODES
from tfemu.delegate.lowering.registry import Lowered
from tfemu.delegate.targets.arm_cpu import elementwise, lstm, products, reductions, resize
from tfemu.delegate.targets.on_reals import MOVES_CODES, names
from tfemu.errors import ModelError
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Tensor

_Lower = Callable[..., Lowered]

# The types are those of the output. With any other, the operator equals the reference.
_LOWERINGS: dict[str, tuple[_Lower, tuple[type, ...]]] = {
    "ADD": (elementwise.lower_add, CODES),
    "CONV_2D": (products.lower_conv_2d, CODES),
    "DEPTHWISE_CONV_2D": (products.lower_depthwise, BYTES),
    "FULLY_CONNECTED": (products.lower_connected, CODES),
    "HARD_SWISH": (elementwise.lower_hard_swish, BYTES),
    "LOGISTIC": (elementwise.lower_wide_sigmoid, (np.int16,)),
    "LOG_SOFTMAX": (reductions.lower_log_softmax, BYTES),
    "LSTM": (lstm.lower_lstm, (np.int8,)),
    "MEAN": (reductions.lower_mean, BYTES),
    "RESIZE_BILINEAR": (resize.lower_bilinear, (np.uint8,)),
    "RESIZE_NEAREST_NEIGHBOR": (resize.lower_nearest, (np.uint8,)),
    "SUM": (reductions.lower_sum, CODES),
    "TANH": (elementwise.lower_wide_sigmoid, (np.int16,)),
    "TRANSPOSE_CONV": (products.lower_transpose_conv, CODES),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (lstm.lower_lstm, (np.int8,)),
}
_MODELLED = {*_LOWERINGS, *MOVES_CODES} | names(
    "ABS ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BIDIRECTIONAL_SEQUENCE_LSTM "
    "BIDIRECTIONAL_SEQUENCE_RNN BITCAST BITWISE_XOR CEIL CONCATENATION COS DENSIFY DILATE DIV ELU "
    "EMBEDDING_LOOKUP EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HASHTABLE_LOOKUP IF "
    "L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG MAXIMUM MAX_POOL_2D MINIMUM MUL NEG NOT_EQUAL PRELU "
    "QUANTIZE RANK READ_VARIABLE REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_WINDOW RELU RELU6 RELU_0_TO_1 "
    "RELU_N1_TO_1 RIGHT_SHIFT RNN ROUND RSQRT SIN SOFTMAX SPARSE_TO_DENSE SQRT SQUARED_DIFFERENCE "
    "STABLEHLO_ADD STABLEHLO_COMPOSITE STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM "
    "STABLEHLO_MULTIPLY STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW STABLEHLO_SCATTER SUB SVDF "
    "TFLite_Detection_PostProcess TOPK_V2 UNIDIRECTIONAL_SEQUENCE_RNN UNIQUE WHERE WHILE ZEROS_LIKE"
)
_WRAPPING: dict[str, _Lower] = {
    "ADD": partial(elementwise.lower_add, wraps=True),
    "MUL": elementwise.lower_wrapping_mul,
}
_WRAPS = (
    "on Arm's CPU, an 8-bit ADD or MUL can give the lowest code for the highest, or the reverse, if its "
    "result lies over 32,000 steps outside the output's range; the scales of this model allow that"
)


def _is_affine(tensor: Tensor) -> bool:
    is_whole = tensor.type in (TensorType.INT8, TensorType.UINT8, TensorType.INT16)
    return bool(is_whole and tensor.quantization and not tensor.quantization.per_channel)


def _lowering(operation: Operation) -> _Lower | None:
    x, output = operation.inputs[0], operation.outputs[0]
    if operation.name == "DEQUANTIZE":
        has_offset = _is_affine(x) and x.quantization and x.quantization.zero_point
        return elementwise.lower_dequantize if has_offset else None
    if not _is_affine(output):
        return None
    if operation.name == "QUANTIZE" and x.dtype == np.float32:
        return elementwise.lower_quantize
    if operation.name == "QUANTIZE":
        return elementwise.lower_requantize if x.dtype in BYTES and output.dtype in BYTES else None
    if operation.name == "LSTM" and output.dtype == np.uint8:
        return lstm.lower_basic_lstm
    if operation.name == "SOFTMAX":
        return reductions.lower_softmax if x.dtype in BYTES else None
    lower, dtypes = _LOWERINGS.get(operation.name, (None, ()))
    return lower if output.dtype in dtypes and not operation.has(np.float32) else None


def _can_wrap(operation: Operation) -> bool:
    tensors = (*operation.inputs, *operation.outputs)
    if operation.name not in _WRAPPING or not all(x.dtype in BYTES and _is_affine(x) for x in tensors):
        return False
    # The lowering gives the error for a scale or a zero point that makes no sense.
    with suppress(ModelError):
        return elementwise.can_wrap(operation.name, operation.inputs, operation.outputs[0])
    return False


def _refine(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if not (operation.is_quantized and operation.inputs and operation.outputs):
        return arithmetic
    if operation.name not in _MODELLED:
        return None
    if _can_wrap(operation):
        return replace(arithmetic, lowering=_WRAPPING[operation.name], caution=_WRAPS)
    return replace(arithmetic, lowering=_lowering(operation))


ARM_CPU = Arithmetic(
    "arm-cpu",
    "tested against LiteRT 2.4's optimised kernels for AArch64 Linux; integers to the bit",
    _refine,
    fuses_products=True,
)
