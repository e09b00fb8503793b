"""How the delegate's backends compute. CpuRef does every quantised layer in float32."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Operation
from tfemu.delegate.lowering.combining.normalization import lower_symmetric_response_normalization
from tfemu.delegate.lowering.common.quantized import CODES
from tfemu.delegate.lowering.common.tables import c_function, c_logistic
from tfemu.delegate.lowering.movement.reordering import lower_pad
from tfemu.delegate.lowering.registry import Lowered
from tfemu.delegate.targets import on_reals
from tfemu.delegate.targets.armnn import layers, lowerings, quirks
from tfemu.parsers.model import ABSENT, Array
from tfemu.parsers.options import SqueezeOptions

Lowering = Callable[..., Lowered]

_TRUNCATES = "as in Arm NN 23.08, an integer FLOOR_DIV truncates: -7 by 2 gives -3 in place of -4"
_FUSES_ACTIVATIONS = on_reals.names(layers.FUSES_ACTIVATION)


def tabulated(function: Callable[[Array], Array]) -> Lowering:
    return partial(lowerings.table, function=function)


TABLES = {
    "LOGISTIC": tabulated(c_logistic),
    "EXP": tabulated(lambda x: c_function("expf")(x)),
    # From glibc 2.41, tanhf is correctly rounded.
    "TANH": tabulated(lambda x: np.tanh(x.astype(np.float64)).astype(np.float32)),
}
FLOAT_LOWERINGS: dict[str, Lowering] = {
    "LOCAL_RESPONSE_NORMALIZATION": lower_symmetric_response_normalization,
    "RESIZE_BILINEAR": lowerings.resize_bilinear,
    "TRANSPOSE_CONV": lowerings.transpose_conv,
}


def cpu_ref_formulas(
    arithmetic: Arithmetic,
    operation: Operation,
    floats: Mapping[str, Lowering] = FLOAT_LOWERINGS,
    tables: Mapping[str, Lowering] = TABLES,
) -> Arithmetic | None:
    """Return what CpuRef computes in every release, apart from its faults."""
    name = operation.name
    if on_reals.computes_on_reals(operation):
        lower = lowerings.softmax if name == "SOFTMAX" else floats.get(name)
        return replace(arithmetic, lowering=tables.get(name, partial(lowerings.quantized, lower=lower)))
    if operation.is_quantized:
        return arithmetic if name in on_reals.MOVES_CODES else None
    if name in floats and operation.has(np.float32):
        return replace(arithmetic, lowering=floats[name])
    return (
        replace(arithmetic, lowering=lowerings.with_fused_tanh) if name in _FUSES_ACTIVATIONS else arithmetic
    )


def _delegate_fault(arithmetic: Arithmetic, operation: Operation, version: str) -> Arithmetic | None:
    """Return the arithmetic of a fault of the delegate or the optimiser, which every backend shares."""
    match operation.name:
        case "FLOOR_DIV" if version == "23.08" and operation.has(np.int32):
            # It is a Div and then a Floor, which integers go without.
            return replace(arithmetic, lowering=lowerings.truncating_div, caution=_TRUNCATES)
        case "FLOOR_DIV" if version == "23.08" and operation.has(np.float32):
            return replace(arithmetic, lowering=on_reals.lower_floor_div)
        case "DEQUANTIZE" if quirks.is_folded_to_zeros(operation):
            return replace(arithmetic, lowering=lowerings.zeros)
        case "MIRROR_PAD" if quirks.is_folded_as_zeros(operation):
            return replace(arithmetic, lowering=lower_pad)
        case "LSTM" | layers.SEQUENCE_LSTM if operation.has(np.float32):
            return replace(arithmetic, lowering=lowerings.stateless_lstm)
    return None


def _has_no_model(operation: Operation) -> bool:
    """Whether it reads memory that is not its own, or departs from TFLite in a way not reproduced here."""
    if operation.name == "CONV_2D":
        return len({x.shape[-1:] for x in operation.inputs[:2]}) > 1
    if operation.name in layers.LSTMS.split():
        (lstm,) = operation.alone.operators
        is_unbiased = [index != ABSENT for index in lstm.inputs[16:18]] == [True, False]
        # With no activation it gates the candidate in place of the cell, as TFLite's own kernel does.
        return is_unbiased or not getattr(operation.options, "fused_activation_function", 0)
    if isinstance(operation.options, SqueezeOptions):
        axes = operation.options.squeeze_dims or ()
        return len(axes) > 1 and min(axes) < 0
    is_moved = operation.name in quirks.REQUANTIZED_MOVES and operation.name in on_reals.MOVES_CODES
    return is_moved and operation.changes_scale


def _cpu_ref_fault(operation: Operation) -> Lowering | None:
    name, data = operation.name, [x.dtype for x in operation.inputs[:1]]
    if name in ("PAD", "PADV2") and any(len(x.shape) > 4 for x in operation.inputs):
        return lowerings.only_padding
    if name == "CAST" and any(y.dtype in CODES for y in operation.outputs):
        return lowerings.rounding_cast
    if name in quirks.INTEGERS_THROUGH_FLOAT and data == [np.int32]:
        return lowerings.through_float
    return lowerings.zeros if quirks.is_cropped_away(operation) else None


def _refine_cpu_ref(arithmetic: Arithmetic, operation: Operation, version: str) -> Arithmetic | None:
    if _has_no_model(operation):
        return None
    if lowering := _cpu_ref_fault(operation):
        return replace(arithmetic, lowering=lowering)
    return _delegate_fault(arithmetic, operation, version) or cpu_ref_formulas(arithmetic, operation)


def _refine_compute_library(arithmetic: Arithmetic, operation: Operation, version: str) -> Arithmetic | None:
    """Its float kernels follow the same formulas as CpuRef's. Its integer kernels round in many ways."""
    if fault := _delegate_fault(arithmetic, operation, version):
        return fault
    if operation.is_quantized and operation.name not in on_reals.MOVES_CODES:
        return None
    return cpu_ref_formulas(arithmetic, operation)


ARMNN_23_08 = Arithmetic(
    "armnn-23.08",
    "tested against CpuRef in Debian's Arm NN 23.08",
    partial(_refine_cpu_ref, version="23.08"),
)
ARMNN = Arithmetic(
    "armnn",
    "CpuRef's formulas, tested against Arm NN 23.08; later changes were read from source, and never run",
    partial(_refine_cpu_ref, version="24.11"),
)


def compute_library_arithmetic(backend: str, version: str) -> Arithmetic:
    checked = "close to Arm NN 23.08's CpuAcc in floats, not equal to the bit"
    verification = checked if backend == "CpuAcc" else "CpuAcc's formulas; GpuAcc was never run"
    return Arithmetic(backend, verification, partial(_refine_compute_library, version=version))
