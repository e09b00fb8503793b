"""TFLite Micro's kernels, which are relatives of the reference ones, and CMSIS-NN's."""

from dataclasses import replace
from functools import partial

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Derivation, Operation
from tfemu.delegate.quantization import Rounding
from tfemu.delegate.targets.micro import cmsis_nn, hazards, lowerings, lstm, rules
from tfemu.delegate.targets.node import ModelGraph
from tfemu.delegate.targets.rule import findings
from tfemu.delegate.targets.target import RuleTable
from tfemu.parsers.model import Model

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_CONVOLUTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"}
_IN_CMSIS_NN = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SVDF", LSTM}
_IN_CMSIS_NN_UNLESS_BROADCAST = {"ADD", "MUL"}


def with_wide_sums(arithmetic: Arithmetic, operation: Operation) -> Arithmetic:
    """A FULLY_CONNECTED with a 64-bit accumulator cuts its multiplier short, as the convolutions do."""
    is_wide = operation.has(np.int16) and not operation.has(np.int32)
    return replace(arithmetic, fully_connected_rounding=Rounding.REDUCED) if is_wide else arithmetic


def with_float32_products(arithmetic: Arithmetic, operation: Operation) -> Arithmetic:
    """Older TFLite, and Vela after it, multiply the input's and the weights' scale in float32 here."""
    is_product = operation.name in ("FULLY_CONNECTED", "BATCH_MATMUL") and not operation.has_channel_scales
    if is_product or (operation.name in _CONVOLUTIONS and operation.has(np.uint8)):
        return replace(arithmetic, derivation=Derivation.FLOAT32_PRODUCT)
    return arithmetic


def with_micro_lstm(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    # The input, two states, and three tensors for each of four gates.
    is_plain = [len(tensor.shape) for tensor in operation.inputs[1:13]] == [2] * 8 + [1] * 4
    is_plain &= len(operation.inputs) == 15
    return replace(arithmetic, lowering=lstm.lower_micro_lstm) if is_plain else None


def _goes_wrong(operation: Operation, warnings: RuleTable) -> bool:
    """These faults are not reproduced: most of them read or write memory that is not the tensor's."""
    faults = warnings.get(operation.name, ())
    return bool(faults and findings(faults, ModelGraph(Model((operation.alone,)), 0).nodes[0]))


def _refine_micro(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if operation.name not in rules.OPERATORS or _goes_wrong(operation, hazards.FAULTS):
        return None
    match operation.name:
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return with_micro_lstm(arithmetic, operation)
        case "RSQRT" if operation.has(np.int16):
            return None
        case "SOFTMAX":
            return replace(arithmetic, derivation=Derivation.FLOAT32)
        case "ADD" | "SUB" if operation.has(np.int16):
            return replace(arithmetic, lowering=lowerings.lower_scaled_add)
    return with_wide_sums(arithmetic, operation)


def _is_in_cmsis_nn(operation: Operation) -> bool:
    if operation.name in _IN_CMSIS_NN_UNLESS_BROADCAST:
        return len({tensor.size for tensor in operation.inputs + operation.outputs}) == 1
    if operation.name in ("BATCH_MATMUL", "TRANSPOSE_CONV"):
        return not operation.has(np.int16)
    return operation.name in _IN_CMSIS_NN


def _refine_cmsis_nn(rounding: Rounding, arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if _goes_wrong(operation, cmsis_nn.FAULTS):
        return None
    if rounding is Rounding.SINGLE and _is_in_cmsis_nn(operation):
        arithmetic = replace(arithmetic, rounding=rounding, fully_connected_rounding=rounding)
    refined = _refine_micro(arithmetic, operation)
    if refined and operation.name == LSTM and operation.is_quantized:
        return replace(refined, lowering=lstm.lower_forgetful_lstm)
    return refined


MICRO = Arithmetic(
    "tflite-micro",
    "tested against the tflite-micro package's portable kernels; integers to the bit",
    _refine_micro,
    fully_connected_rounding=Rounding.DOUBLE,
)
CMSIS_NN = replace(
    MICRO,
    name="cmsis-nn",
    verification="read from the source of Micro's CMSIS-NN kernels",
    refine=partial(_refine_cmsis_nn, Rounding.DOUBLE),
)
CMSIS_NN_SINGLE_ROUNDING = replace(
    CMSIS_NN, name="cmsis-nn-single-rounding", refine=partial(_refine_cmsis_nn, Rounding.SINGLE)
)
