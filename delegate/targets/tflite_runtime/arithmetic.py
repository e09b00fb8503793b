"""The reference kernels as they were in tflite-runtime 2.14."""

from dataclasses import replace

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Derivation, Operation
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.micro.arithmetic import with_float32_products, with_wide_sums

_FLOAT32_IN_2_14 = {
    "MUL",
    "LEAKY_RELU",
    "PRELU",
    "SVDF",
    "ABS",
    "RELU",
    "RELU6",
    "RELU_N1_TO_1",
    "RELU_0_TO_1",
}


def _is_odd_in_2_14(operation: Operation) -> bool:
    """Whether that release is known to give other results, mostly wrong ones, which are not reproduced."""
    match operation.name:
        case "CONV_2D":
            is_packed = operation.has(np.int16) and any(x.type_name == "int4" for x in operation.inputs)
            return is_packed or (operation.is_hybrid and operation.has_channel_scales)
        case "LSTM":
            return operation.has(np.uint8)
        case "FULLY_CONNECTED":
            keeps_axes = any(len(x.shape) > 2 for x in operation.outputs)
            return (operation.is_hybrid or keeps_axes) and operation.has_channel_scales
        case "TRANSPOSE_CONV":
            return operation.has(np.int16) and not operation.has(np.int64)
    return operation.name == "SUM" and operation.is_quantized


def _refine_2_14(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    name = operation.name
    if _is_odd_in_2_14(operation):
        return None
    if name in _FLOAT32_IN_2_14:
        return replace(arithmetic, derivation=Derivation.FLOAT32)
    return with_wide_sums(with_float32_products(arithmetic, operation), operation)


TFLITE_RUNTIME = Arithmetic(
    "tflite-runtime",
    "tested against tflite-runtime 2.14's reference kernels; integers to the bit",
    _refine_2_14,
    fully_connected_rounding=Rounding.DOUBLE,
)
