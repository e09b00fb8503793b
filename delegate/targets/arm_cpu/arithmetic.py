"""Where LiteRT's optimised kernels for AArch64 leave its reference kernels."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Operation
from tfemu.delegate.lowering.common.quantized import BYTES, CODES
from tfemu.delegate.lowering.registry import Lowered
from tfemu.delegate.targets.arm_cpu import elementwise, lstm, products, reductions, resize
from tfemu.delegate.targets.on_reals import MOVES_CODES, names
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
    "BIDIRECTIONAL_SEQUENCE_RNN BITCAST CEIL CONCATENATION COS DENSIFY DILATE DIV ELU EMBEDDING_LOOKUP "
    "EQUAL EXP FLOOR GELU GREATER GREATER_EQUAL IF L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG "
    "MAXIMUM MAX_POOL_2D MINIMUM MUL NEG NOT_EQUAL PRELU QUANTIZE RANK READ_VARIABLE REDUCE_MAX "
    "REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RNN ROUND RSQRT SIN SOFTMAX SQRT "
    "SQUARED_DIFFERENCE STABLEHLO_COMPOSITE SUB SVDF TFLite_Detection_PostProcess "
    "UNIDIRECTIONAL_SEQUENCE_RNN WHILE ZEROS_LIKE"
)
# Results are cut to 16 bits before they are clamped, and the zero point needs some of that room.
_MOST_STEPS = 2**15 - 256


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
    if operation.name == "SOFTMAX":
        return reductions.lower_softmax if x.dtype in BYTES else None
    lower, dtypes = _LOWERINGS.get(operation.name, (None, ()))
    return lower if output.dtype in dtypes and not operation.has(np.float32) else None


def _largest_scale(tensor: Tensor) -> float:
    return float(tensor.quantization.scales.max()) if tensor.quantization else 1


def _reach(tensor: Tensor) -> float:
    limits, zero_point = np.iinfo(tensor.dtype), tensor.quantization.zero_point if tensor.quantization else 0
    return _largest_scale(tensor) * max(limits.max - zero_point, zero_point - limits.min)


def _has_no_model(operation: Operation) -> bool:
    """These have kernels of their own that tfemu does not follow, or ones that can overflow."""
    inputs, output = operation.inputs, operation.outputs[0]
    step = _largest_scale(output)
    match operation.name:
        case "ADD" | "MUL" if all(tensor.dtype in BYTES for tensor in (*inputs, output)):
            reaches = [_reach(tensor) for tensor in inputs]
            return (sum(reaches) if operation.name == "ADD" else prod(reaches)) > _MOST_STEPS * step
        case "DEPTHWISE_CONV_2D" if output.dtype == np.int8 and len(inputs) > 1:
            # The 3x3 kernel would shift left only after it has rounded.
            return inputs[1].shape[1:3] == (3, 3) and prod(map(_largest_scale, inputs[:2])) >= step
        case "LSTM" | "UNIDIRECTIONAL_SEQUENCE_LSTM" if not operation.is_hybrid:
            return output.dtype != np.int8 or any(operation.has_input(position) for position in range(20, 24))
    return operation.name not in _MODELLED


def _refine(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if not (operation.is_quantized and operation.inputs and operation.outputs):
        return arithmetic
    if _has_no_model(operation):
        return None
    return replace(arithmetic, lowering=_lowering(operation))


ARM_CPU = Arithmetic(
    "arm-cpu",
    "tested against LiteRT 2.4's optimised kernels for AArch64 Linux; integers to the bit",
    _refine,
    fuses_products=True,
)
