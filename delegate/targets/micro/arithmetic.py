"""TFLite Micro's kernels, which are relatives of the reference ones."""

from dataclasses import replace

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Derivation, Operation
from tfemu.delegate.quantization import Rounding

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def with_wide_sums(arithmetic: Arithmetic, operation: Operation) -> Arithmetic:
    """A FULLY_CONNECTED with a 64-bit accumulator cuts its multiplier short, as the convolutions do."""
    is_wide = operation.has(np.int16) and not operation.has(np.int32)
    return replace(arithmetic, fully_connected_rounding=Rounding.REDUCED) if is_wide else arithmetic


def with_micro_lstm(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    # The input, two states, and three tensors for each of four gates.
    is_plain = [len(tensor.shape) for tensor in operation.inputs[1:13]] == [2] * 8 + [1] * 4
    return replace(arithmetic, micro_lstm=True) if is_plain and len(operation.inputs) == 15 else None


def _is_odd_in_micro(operation: Operation) -> bool:
    """Whether Micro is known to give other results, mostly wrong ones, which are not reproduced."""
    match operation.name:
        case "RELU6":
            return operation.changes_scale
        case "TANH":
            scales = [
                x.quantization.scale for x in operation.outputs if x.quantization and x.dtype == np.int8
            ]
            return scales not in ([], [1 / 128]) or operation.has_output_offset
        case "MUL":
            return operation.has(np.int16) and operation.has(np.int8, np.uint8)
        case "RSQRT":
            return operation.has(np.int16)
        case "TRANSPOSE_CONV":
            return operation.has(np.int16) and any(x.dtype == np.int32 for x in operation.inputs[3:])
        case "BATCH_MATMUL":
            return operation.has_channel_scales
        case "SPACE_TO_BATCH_ND":
            return operation.has_output_offset
    return operation.is_hybrid and operation.name != "TFLite_Detection_PostProcess"


def _tailor_micro(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if _is_odd_in_micro(operation):
        return None
    if operation.name == _LSTM:
        return with_micro_lstm(arithmetic, operation)
    if operation.name == "SOFTMAX":
        return replace(arithmetic, derivation=Derivation.FLOAT32)
    return with_wide_sums(arithmetic, operation)


MICRO = Arithmetic(
    "tflite-micro",
    "tested against the tflite-micro package's portable kernels; integers to the bit",
    _tailor_micro,
    adds_by_shifting=False,
    fully_connected_rounding=Rounding.DOUBLE,
)
